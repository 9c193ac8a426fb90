"""Adds the calls without which CANN's result would be unspecified.

CANN documents neither negative strides nor an output that overlaps an input, while opgraph gives
both a meaning. A program with neither, on the layouts it was traced with, comes back unchanged.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opgraph.ascend.program.canonical import is_pointwise
from opgraph.ascend.storage import Roots, named_slots, same_elements, stores
from opgraph.ir import Graph, Input, Node, Origin, TensorSpec, Value
from opgraph.ir.calls import Slot
from opgraph.ir.graph import Array
from opgraph.ir.spec import row_major
from opgraph.l0.core import views
from opgraph.l0.core.views import Reshape, Update, View
from opgraph.l0.families.layout import Empty
from opgraph.l0.families.reinterpret import Reinterpret, reinterpreted_in_place
from opgraph.lowering.program import Call, call_node
from opgraph.lowering.registry import find_api
from opgraph.lowering.signatures.parameters import Role
from opgraph.lowering.tracing.overlap import overlap

_ANCHOR = np.empty(1, np.uint8)  # where each imaginary storage begins


def legalize(program: Graph, packed: Collection[int] = ()) -> Graph:
    """The program with copies and flips wherever CANN needs them.

    The host makes reversed inputs dense as it uploads them, and also those at positions `packed`.
    """
    inputs = [
        Input(spec=_packed(value.spec), name=value.node.attrs["name"])
        if position in packed or _reversed_axes(value.spec)
        else value
        for position, value in enumerate(program.inputs)
    ]
    return program.map(_Legalizer().build, inputs)


def _packed(spec: TensorSpec) -> TensorSpec:
    """`spec` without gaps or reversals. Axes keep their order in memory, for later views."""
    if spec.is_contiguous or views.overlaps_itself(spec):
        return spec.dense()
    order = sorted(range(spec.ndim), key=lambda axis: -abs(int(spec.strides[axis])))
    strides = dict(zip(order, row_major(tuple([spec.shape[axis] for axis in order])), strict=True))
    return TensorSpec(spec.shape, spec.dtype, [strides[axis] for axis in range(spec.ndim)])


class _Legalizer:
    def __init__(self) -> None:
        self.roots = Roots()
        self.origin = Origin()

    def build(self, node: Node, operands: list[Value]) -> Sequence[Value] | None:
        self.origin = node.origin or Origin()
        if node.op is Call:
            call = _with_output_size(node.with_operands(operands))
            results = self._legalized(call)
            return None if results == node.results else results
        if node.op is Reshape:
            x, shape = operands[0], node.attrs["shape"]
            if views.reshaped_strides(x.shape, x.spec.strides, shape) is None:
                return [Reshape(self._copy(x), shape=shape)]
        if node.op is Reinterpret and not reinterpreted_in_place(operands[0].spec, **node.attrs):
            return [Reinterpret(self._copy(operands[0]), **node.attrs)]
        if node.op is Update:
            whole, part = operands
            place = View(whole, **node.attrs)
            if self.roots[part] is not self.roots[whole] or not same_elements(part, place):
                (part,) = self._legalized(self._call("aclnnInplaceCopy", place, part))
                return [Update(whole, part, **node.attrs)]
        return None

    def _legalized(self, call: Node) -> tuple[Value, ...]:
        """The call's results, with temporaries for its reversed and overlapping tensors."""
        operands = list(call.operands)
        destinations = [slot for _, slot, _ in stores(call)]
        overlapped = overlapped_slots(call, self.roots)
        for parameter, _, slot in named_slots(call):
            x, reads = operands[slot], parameter.role is not Role.OUT
            if axes := _reversed_axes(x.spec):
                fresh = Empty(shape=x.shape, dtype=x.dtype)
                operands[slot] = self._flip(_flipped_view(x, axes), axes, fresh) if reads else fresh
            elif not x.spec.is_contiguous and _is_foreach(call) and slot in destinations:
                operands[slot] = self._copy(x) if reads else Empty(shape=x.shape, dtype=x.dtype)
            elif slot in overlapped:
                operands[slot] = self._copy(x)
        results = list(call.with_operands(operands).results)
        for index, written in enumerate(destinations):
            if written is not None and (axes := _reversed_axes(call.operands[written].spec)):
                forward = _flipped_view(call.operands[written], axes)
                results[index] = _flipped_view(self._flip(results[index], axes, forward), axes)
            elif written is not None and operands[written] is not call.operands[written]:
                copy = self._call("aclnnInplaceCopy", call.operands[written], results[index])
                results[index] = copy.result
        return tuple(results)

    def _copy(self, x: Value) -> Value:
        copy = self._call("aclnnInplaceCopy", Empty(shape=x.shape, dtype=x.dtype), x)
        return self._legalized(copy)[0]

    def _flip(self, x: Value, axes: Sequence[int], out: Value) -> Value:
        return self._call("aclnnFlip", x, axes, out).result

    def _call(self, api: str, *args: Any) -> Node:
        node = call_node(find_api(api), args)
        node.origin = dataclasses.replace(self.origin, api=api)
        return node


def _with_output_size(call: Node) -> Node:
    """Fill in RepeatInterleaveIntWithDim's outputSize: given 0, CANN writes no output."""
    if call.attrs["api"] != "aclnnRepeatInterleaveIntWithDim" or call.attrs["args"][3] != 0:
        return call
    x, repeats, dim, _, out = call.attrs["args"]
    args = x, repeats, dim, call.result.shape[dim], out
    sized = Node(Call, call.operands, {**call.attrs, "args": args})
    sized.origin = call.origin
    return sized


def overlapped_slots(call: Node, roots: Roots) -> set[int]:
    """The operands of which the call might overwrite an element before it has read it."""
    written = [slot for _, slot, _ in stores(call) if slot is not None]
    outputs: dict[Value, list[tuple[int, Value]]] = defaultdict(list)  # by root, with their places
    for place, slot in enumerate(written):
        outputs[roots[call.operands[slot]]].append((place, call.operands[slot]))

    def is_harmed(slot: int, place: int, out: Value) -> bool:
        x = call.operands[slot]
        if same_elements(x, out) and _is_foreach(call) and _is_member(call, slot, place):
            return False
        if same_elements(x, out) and len(written) == 1 and is_pointwise(call):
            return False
        if roots[x].spec.names or x.spec.names or out.spec.names:
            return True
        if not roots[x].dtype is x.dtype is out.dtype:  # their offsets count in other units
            return True
        # A reversed output is computed in a tensor of its own.
        return not _reversed_axes(out.spec) and overlap(_addresses(x.spec), _addresses(out.spec))

    read = set(range(len(call.operands))) - set(written)
    return {x for x in read if any(is_harmed(x, *out) for out in outputs[roots[call.operands[x]]])}


def _is_foreach(call: Node) -> bool:
    """Foreach APIs may update a list's member in place, and most ignore an output's strides."""
    return find_api(call.attrs["api"]).family == "foreach"


def _is_member(call: Node, slot: int, place: int) -> bool:
    """Whether the operand stands at this place in a list. Other outputs come after the list's."""
    lists = [arg for arg in call.attrs["args"] if isinstance(arg, tuple)]
    return any(place < len(members) and members[place] == Slot(slot) for members in lists)


def _reversed_axes(spec: TensorSpec) -> list[int]:
    walks = enumerate(zip(spec.shape, spec.strides, strict=True))
    return [axis for axis, (size, stride) in walks if stride < 0 and size > 1 and spec.size]


def _flipped_view(x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        x = views.flip(x, axis)
    return x


def _addresses(spec: TensorSpec) -> Array:
    """An array laid out like `spec` in an imaginary storage. It must never be read."""
    layout: Any = spec
    start = as_strided(_ANCHOR, (layout.offset + 1,), (1,))[layout.offset :]
    return as_strided(start, layout.shape, layout.strides)
