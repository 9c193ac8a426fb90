"""Which memory each value of a program lives in, once its writes happen in place."""

from __future__ import annotations

from collections.abc import Iterator

from opgraph.ir import Graph, Node, Value
from opgraph.ir.calls import Slot, fill_slots
from opgraph.l0.views import Reshape, Update, View
from opgraph.lowering.parameters import Parameter
from opgraph.lowering.program import Call, Effects, effects
from opgraph.lowering.registry import find_api


def stores(call: Node) -> Effects:
    specs = tuple([operand.spec for operand in call.operands])
    return effects(call.attrs["api"], call.attrs["args"], specs)


def named_slots(call: Node) -> Iterator[tuple[Parameter, str, int]]:
    """For each tensor that a call is given: its parameter, its name and its operand's number."""
    parameters = find_api(call.attrs["api"]).parameters
    for parameter, arg in zip(parameters, call.attrs["args"], strict=True):
        if isinstance(arg, Slot):
            yield parameter, parameter.name, arg.index
        elif parameter.is_tensor and isinstance(arg, tuple):
            for position, index in enumerate(fill_slots(arg, range(len(call.operands)))):
                yield parameter, f"{parameter.name}[{position}]", index


def parent(value: Value) -> Value | None:
    """The earlier value whose memory this one shares: what it is a view of, or overwrites."""
    node = value.node
    if node.op is Call:
        slot = stores(node)[value.index][1]
        return None if slot is None else node.operands[slot]
    return node.operands[0] if node.op in (View, Reshape, Update) else None


def roots(program: Graph) -> dict[Value, Value]:
    """For each value, the input, Empty or allocated output that owns its memory."""
    found = {value: value for value in program.inputs}
    for node in program.nodes:
        for value in node.results:
            shared = parent(value)
            found[value] = value if shared is None else found[shared]
    return found
