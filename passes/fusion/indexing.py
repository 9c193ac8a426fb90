"""Affine maps from loop axes to a tensor's axes. A "long" axis is one whose size is not 1."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from opgraph.ir import Dim, Shape
from opgraph.ir.dims import divide_exactly
from opgraph.ir.spec import row_major
from opgraph.l0.core.views import Window
from opgraph.passes.analysis.patterns import long_axes


class Position(NamedTuple):
    """`start` plus, for each (axis, step), the step times the position along that axis."""

    start: Dim = 0
    steps: tuple[tuple[int, Dim], ...] = ()


# A position along each axis of a tensor. Axes of size 1 are never among the steps.
Index = tuple[Position, ...]
FIRST = Position()


def spread(shape: Shape, axes: Iterable[int]) -> Index:
    """The index that walks the long axes of `shape`, in order, by `axes`."""
    remaining = iter(axes)
    return tuple([FIRST if n == 1 else Position(0, ((next(remaining), 1),)) for n in shape])


@lru_cache(maxsize=256)
def identity(shape: Shape) -> Index:
    """The index that walks a tensor from loops over all its axes."""
    return spread(shape, long_axes(shape))


@lru_cache(maxsize=256)
def packed(shape: Shape) -> Index:
    """The index that walks a tensor from loops over its long axes only."""
    return spread(shape, range(len(shape)))


def picked(index: Index, axis: int, loops: int) -> Index:
    """`index`, with `axis` left to an index tensor, which counts as one loop after the `loops`."""
    return (*index[:axis], Position(0, ((loops, 1),)), *index[axis + 1 :])


def axes_of(index: Index) -> set[int]:
    return {axis for position in index for axis, _ in position.steps}


@lru_cache(maxsize=1024)
def compose(inner: Index, outer: Index) -> Index:
    """`inner`, with each of its loop axes replaced by that axis's position in `outer`."""
    return tuple([_substitute(position, outer) for position in inner])


def _substitute(position: Position, outer: Index) -> Position:
    start, steps = position
    if start == 0 and len(steps) == 1 and steps[0][1] == 1:
        return outer[steps[0][0]]
    total: dict[int, Dim] = {}
    for via, factor in steps:
        start += factor * outer[via].start
        for axis, step in outer[via].steps:
            total[axis] = total.get(axis, 0) + factor * step
    return Position(start, tuple([(axis, total[axis]) for axis in sorted(total) if total[axis]]))


def strided(shape: Shape, strides: Sequence[Dim], start: Dim = 0) -> Position:
    """The position that loops over `shape` reach with these strides."""
    walks = enumerate(zip(shape, strides, strict=True))
    return Position(start, tuple([(axis, step) for axis, (n, step) in walks if n != 1 and step]))


def flattened(index: Index, shape: Shape) -> Position:
    """The row-major position that `index` reaches in a tensor of this shape."""
    return _substitute(strided(shape, row_major(shape)), index)


def unflattened(position: Position, sizes: Sequence[int], shape: Sequence[int]) -> Index | None:
    """The index whose row-major position this is, in loops of these sizes.

    None if a loop carries over from one axis to the next. The steps are positive numbers.
    """
    index = []
    for size, unit in zip(shape, row_major(tuple(shape)), strict=True):
        start = position.start // unit % size
        steps = [(axis, step // unit % size) for axis, step in position.steps]
        if start + sum([step * (sizes[axis] - 1) for axis, step in steps]) >= size:
            return None
        index.append(Position(start, tuple(steps)))
    return tuple(index)


def of_window(window: Window) -> Index:
    """The index of a View."""

    def position(axis: int, start: Dim) -> Position:
        walks = zip(window.axes, window.steps, strict=True)
        return strided(window.shape, [step if via == axis else 0 for via, step in walks], start)

    return tuple([position(axis, start) for axis, start in enumerate(window.starts)])


def of_split(source: Shape, shape: Shape) -> Index | None:
    """The index of a Reshape, unless it joins axes, which no affine map can undo."""
    axes = list(long_axes(shape))
    positions = []
    for size in source:
        steps = []
        left: Dim | None = size
        while left != 1:
            left = divide_exactly(left, shape[axes[0]]) if axes and left else None
            if left is None:
                return None
            steps.append((axes.pop(0), left))
        positions.append(Position(0, tuple(steps)))
    return tuple(positions)


def revisits(index: Index, sizes: Shape) -> bool:
    """Whether the axes that `index` walks may reach an element twice, as sliding windows do."""
    for _, steps in index:
        if len(steps) < 2:
            continue
        strides = {step for _, step in steps}
        nested = sum(step * sizes[axis] in strides for axis, step in steps)
        if len(strides) < len(steps) or nested < len(steps) - 1:
            return True
    return False
