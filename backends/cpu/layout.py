"""Merges and orders the axes of loops, and picks the one along which vectors lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.backends.cpu.codegen.frame import Style
from opgraph.backends.cpu.llvm import Processor
from opgraph.backends.cpu.loops import Loops, Order
from opgraph.backends.cpu.program import Program

# Below this many elements no layout matters, and plain choices let shapes share kernels.
SMALL = 2048


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # of the program's slots


class Layout(NamedTuple):
    style: Style
    outer: list[Axis]
    inner: list[Axis]
    vector: Axis


def lay_out(loops: Loops, target: Processor) -> Layout:
    program = loops.program
    kept, reduced = _merged_axes(loops)
    if loops.order is Order.LANES:
        return Layout(Style.ROWS, kept, reduced[:-1], reduced[-1] if reduced else _unit(program))
    choices = kept + reduced[-1:] if loops.order is Order.ANY else kept
    if len(choices) > 1 and math.prod(loops.sizes) >= SMALL:
        costs = _Costs(program, kept, reduced, target)
        vector = min(reversed(choices), key=costs.per_element)
    else:
        vector = choices[-1] if choices else _unit(program)
    outer = [axis for axis in kept if axis is not vector]
    if reduced and vector is reduced[-1]:
        return Layout(Style.ROWS, outer, reduced[:-1], vector)
    if not program.accumulations:
        return Layout(Style.ROWS, outer, [], vector)
    return Layout(Style.COLUMNS, outer, reduced or [still(program)], vector)


def prefers_columns(loops: Loops, target: Processor) -> bool:
    if math.prod(loops.sizes) < 8 * SMALL:
        return False
    kept, reduced = _merged_axes(loops)
    cost = _Costs(loops.program, kept, reduced, target).per_element
    return any(1.5 * cost(axis) < cost(reduced[-1]) for axis in kept)


def still(program: Program) -> Axis:
    return Axis(1, (0,) * len(program.slots))


def _unit(program: Program) -> Axis:
    """An axis of one element that looks dense, so that the usual kernel serves."""
    dense = [term.dtype.itemsize * (term.op in ("Load", "Store")) for term in program.accesses]
    return Axis(1, tuple(dense))


def _merged_axes(loops: Loops) -> tuple[list[Axis], list[Axis]]:
    kept: list[Axis] = []
    reduced: list[Axis] = []
    by_slot = [loops.operands[slot].strides for slot in loops.program.slots]
    for axis, (size, strides) in enumerate(
        zip(loops.sizes, zip(*by_slot, strict=True), strict=True)
    ):
        if size > 1:
            _append(reduced if axis in loops.reduced else kept, Axis(size, strides))
    return _by_stride(kept), _by_stride(reduced) if loops.order is Order.ANY else reduced


def _append(axes: list[Axis], inner: Axis) -> None:
    size, strides = inner
    if axes and axes[-1].strides == tuple([size * stride for stride in strides]):
        axes[-1] = Axis(axes[-1].size * size, strides)
    else:
        axes.append(inner)


def _by_stride(axes: list[Axis]) -> list[Axis]:
    if len(axes) < 2:
        return axes
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: -sum(map(abs, axis.strides))):
        _append(merged, axis)
    return merged


def step_of(op: str, itemsize: int, stride: int, target: Processor) -> int | None:
    """The spacing in elements, if a kernel has vector code for it."""
    if stride in (0, itemsize):
        return stride // itemsize
    if op == "Load" and target.has_masks and itemsize <= 4 and stride in (2 * itemsize, -itemsize):
        return stride // itemsize
    return None


def dense_axis(axes: Sequence[Axis], position: int, itemsize: int) -> Axis | None:
    """The axis along which a slot's elements lie side by side."""
    return next((axis for axis in axes if axis.strides[position] == itemsize), None)


class _Costs(NamedTuple):
    """Rough cycles, for comparing the axes along which vectors could lie."""

    program: Program
    kept: list[Axis]
    reduced: list[Axis]
    target: Processor

    def per_element(self, axis: Axis) -> float:
        program, lanes = self.program, self.target.lanes
        per_vector = 1 + program.arithmetic / 2
        for position, term in enumerate(program.accesses):
            if term.op != "Index" and (not self.reduced or term.detail in program.along):
                per_vector += self._access(axis, position)
        per_row = 12 if any(axis is other for other in self.reduced) else 3
        return (per_vector * -(-axis.size // lanes) + per_row) / axis.size

    def _access(self, axis: Axis, position: int) -> float:
        term, stride, lanes = (
            self.program.accesses[position],
            axis.strides[position],
            self.target.lanes,
        )
        step = step_of(term.op, term.dtype.itemsize, stride, self.target)
        if step is not None:
            return 1 if step in (0, 1) else 2
        dense = dense_axis(self.kept + self.reduced, position, term.dtype.itemsize)
        if dense and term.op != "Take":
            return (7 if term.op == "Store" else 6) * lanes / min(lanes, dense.size)
        return min(lanes, axis.size) * (4 if abs(stride) >= 64 else 1.5)
