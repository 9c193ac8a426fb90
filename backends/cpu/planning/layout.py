"""Merges and orders the axes of loops, and picks the one along which vectors lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.backends.cpu.body import KernelBody
from opgraph.backends.cpu.codegen.frame import Style
from opgraph.backends.cpu.codegen.prefetcher import CACHE_LINE
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.planning.nests import BoundNest, Order

# Below this many elements no layout matters, and plain choices let shapes share kernels.
SMALL = 2048


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]  # of the body's slots


class Layout(NamedTuple):
    """A kernel's loops: over independent rows, over reduced axes, and along the vectors."""

    style: Style
    outer: list[Axis]
    inner: list[Axis]
    vector: Axis


def lay_out(nest: BoundNest, target: Processor) -> Layout:
    """Vectors lie along the cheapest axis that the order of accumulation allows."""
    body = nest.body
    kept, reduced = merged_axes(nest)
    choices = kept if nest.order is Order.SEQUENTIAL else kept + reduced[-1:]
    if nest.order is Order.LANES and not _can_bank(body, reduced):
        reduced = reduced or [_dense_unit(body)]
        choices = reduced[-1:]
    if len(choices) > 1 and math.prod(nest.sizes) >= SMALL:
        costs = _Costs(nest, kept, reduced, target)
        vector = min(reversed(choices), key=costs.per_element)
    else:
        vector = choices[-1] if choices else _dense_unit(body)
    outer = [axis for axis in kept if axis is not vector]
    if reduced and vector is reduced[-1]:
        return Layout(Style.ROWS, outer, reduced[:-1], vector)
    if not body.accumulations:
        return Layout(Style.ROWS, outer, [], vector)
    return Layout(Style.COLUMNS, outer, reduced or [unit_loop(body)], vector)


def _can_bank(body: KernelBody, reduced: Sequence[Axis]) -> bool:
    """Whether a COLUMNS kernel can sum in `Order.LANES`, with an accumulator for each lane."""
    return len(reduced) == 1 and not body.scans


def unit_loop(body: KernelBody) -> Axis:
    """An axis of one element, for a loop that the kernel has and the nest lacks."""
    return Axis(1, (0,) * len(body.slots))


def _dense_unit(body: KernelBody) -> Axis:
    """An axis of size 1 with contiguous strides, so that the contiguous kernel is reused."""
    dense = [term.dtype.itemsize * (term.op in ("Load", "Store")) for term in body.accesses]
    return Axis(1, tuple(dense))


def merged_axes(nest: BoundNest) -> tuple[list[Axis], list[Axis]]:
    """The kept and the reduced axes, widest stride first where order is free, and joined."""
    kept: list[Axis] = []
    reduced: list[Axis] = []
    by_slot = [nest.operands[slot].strides for slot in nest.body.slots]
    for axis, (size, strides) in enumerate(
        zip(nest.sizes, zip(*by_slot, strict=True), strict=True)
    ):
        if size > 1:
            _append(reduced if axis in nest.reduced else kept, Axis(size, strides))
    return _by_stride(kept), _by_stride(reduced) if nest.order is Order.ANY else reduced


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
    """A stride in elements, or None if kernels have no vector code for it."""
    if stride in (0, itemsize):
        return stride // itemsize
    if op == "Load" and target.has_masks and itemsize <= 4 and stride in (2 * itemsize, -itemsize):
        return stride // itemsize
    return None


def dense_axis(axes: Sequence[Axis], position: int, itemsize: int) -> Axis | None:
    """The axis along which a slot's elements lie side by side."""
    return next((axis for axis in axes if axis.strides[position] == itemsize), None)


def reuse(kept: Sequence[Axis], position: int) -> int:
    """How many times each element of a slot is read."""
    return math.prod([axis.size for axis in kept if not axis.strides[position]])


class _Costs(NamedTuple):
    """Rough cycles, for comparing the axes along which vectors could lie."""

    nest: BoundNest
    kept: list[Axis]
    reduced: list[Axis]
    target: Processor

    def per_element(self, axis: Axis) -> float:
        body, lanes = self.nest.body, self.target.lanes
        moving = {slot for slot, stride in zip(body.slots, axis.strides, strict=True) if stride}
        arithmetic = body.arithmetic - body.gathers_saved(moving)
        per_vector = 0.5 + (arithmetic - body.arithmetic_per_row * bool(self.reduced)) / 3
        for position, term in enumerate(body.accesses):
            repeats = not self.reduced or term.op == "Take" or term.detail in body.along
            if term.op != "Index" and repeats:
                per_vector += self._access(axis, position)
        per_row = 0.5 if self.reduced else 3
        if self.reduced and axis is self.reduced[-1]:
            per_row = 2 + body.arithmetic_per_row / 2 + 12 * (len(body.passes) - 1)
        elif self.nest.order is Order.LANES:
            per_vector += 2 * lanes * len(body.passes) / self.reduced[-1].size
        return (per_vector * -(-axis.size // lanes) + per_row) / axis.size

    def _access(self, axis: Axis, position: int) -> float:
        op, dtype, *_ = self.nest.body.accesses[position]
        stride, lanes = axis.strides[position], self.target.lanes
        step = step_of(op, dtype.itemsize, stride, self.target)
        if step is not None:
            return 0.75 if step in (0, 1) else 2
        dense = dense_axis(self.kept + self.reduced, position, dtype.itemsize)
        if dense and op != "Take":
            copy: float = 6 if op == "Store" else 5
            if op == "Load" or stride != dense.size * dtype.itemsize:  # or else it interleaves
                copy *= lanes / min(lanes, dense.size)
            return 0.75 + copy / (min(reuse(self.kept, position), 32) if self.reduced else 1)
        return min(lanes, axis.size) * (4 if abs(stride) >= CACHE_LINE else 1.5)
