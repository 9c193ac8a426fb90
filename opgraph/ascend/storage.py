"""Which memory each value of a program lives in, once its writes happen in place."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

from opgraph.ir import Dim, Graph, Input, Node, TensorSpec, Value, dims
from opgraph.ir.calls import Slot, fill_slots
from opgraph.ir.opaque import Opaque
from opgraph.l0.core.views import Reshape, Update, View
from opgraph.l0.families.reinterpret import Reinterpret
from opgraph.lowering.program import Call, Effects, effects
from opgraph.lowering.registry import find_api
from opgraph.lowering.signatures.parameters import Parameter


def stores(call: Node) -> Effects:
    """The tensors that a call writes."""
    specs = tuple([operand.spec for operand in call.operands])
    return effects(call.attrs["api"], call.attrs["args"], specs)


def described(node: Node) -> str:
    """A node's API or op, and its source line, for a message."""
    source = node.origin.source if node.origin else ""
    return f"{node.attrs.get('api', node.op.name)}{source and ' at ' + source}"


def alone(call: Node) -> Graph:
    """A program of just this call, with an input for each of its tensors."""
    inputs = [Input(spec=x.spec, name=f"operand{i}") for i, x in enumerate(call.operands)]
    return Graph.of(inputs, call.with_operands(inputs).results)


def named_slots(call: Node) -> Iterator[tuple[Parameter, str, int]]:
    """For each tensor that a call is given: its parameter, its name and its operand's number."""
    parameters = find_api(call.attrs["api"]).parameters
    for parameter, arg in zip(parameters, call.attrs["args"], strict=True):
        if isinstance(arg, Slot):
            yield parameter, parameter.name, arg.index
        elif parameter.is_tensor and isinstance(arg, tuple):
            for position, index in enumerate(fill_slots(arg, range(len(call.operands)))):
                yield parameter, f"{parameter.name}[{position}]", index


def descriptor_spec(value: Value) -> TensorSpec:
    """The layout that CANN is told of.

    CANN launches a BroadcastTo for any stride of 0, so a view's axes of size 1 get the stride that
    PyTorch's unsqueeze would give them. An input keeps the strides that the user stated.
    """
    spec = value.spec
    if value.op is Input or 1 not in spec.shape:
        return spec
    strides = list(spec.strides)
    following: Dim = 1
    for axis in reversed(range(spec.ndim)):
        if spec.shape[axis] == 1 and (strides[axis] == 0 or dims.is_negative(strides[axis])):
            strides[axis] = following
        following = strides[axis] * spec.shape[axis] or following
    return TensorSpec(spec.shape, spec.dtype, strides, spec.offset, spec.storage, spec.format)


def parents(node: Node) -> list[Value | None]:
    """For each result, the value whose memory it shares: what it is a view of, or overwrites."""
    slots: Sequence[int | None]
    if node.op is Call:
        slots = [slot for _, slot, _ in stores(node)]
    elif node.op is Opaque:
        slots = [None] * len(node.attrs["results"]) + list(node.attrs["writes"])
    else:
        slots = [0 if node.op in (View, Reshape, Reinterpret, Update) else None] * len(node.results)
    return [None if slot is None else node.operands[slot] for slot in slots]


def parent(value: Value) -> Value | None:
    return parents(value.node)[value.index]


class Roots(dict[Value, Value]):
    """For any value, the input, Empty or allocated output that owns its memory."""

    def __init__(self) -> None:
        self._parents = lru_cache(maxsize=None)(parents)  # a foreach call has hundreds of results

    def __missing__(self, value: Value) -> Value:
        path = [value]
        while (last := path[-1]) not in self:
            if (shared := self._parents(last.node)[last.index]) is None:
                break
            path.append(shared)
        root = self.get(path[-1], path[-1])
        self.update(dict.fromkeys(path, root))
        return root


def same_elements(first: Value, second: Value) -> bool:
    """Whether two values of one root have each element in the same place."""
    a, b = first.spec, second.spec
    if a.shape != b.shape or a.dtype.itemsize != b.dtype.itemsize:
        return False
    walks = zip(a.shape, a.strides, b.strides, strict=True)
    return a.is_empty or (a.offset == b.offset and all(n == 1 or s == t for n, s, t in walks))
