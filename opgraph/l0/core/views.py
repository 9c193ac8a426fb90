"""Core ops that pick or place elements without computing: View, Reshape and Update.

One View covers transposes, slices, flips, broadcasts, new and dropped axes and sliding windows,
and two Views in a row are again one. Result axis `k` walks operand axis `axes[k]` by `steps[k]`
(or stays put where `axes[k]` is None), and the walk begins at the operand's element `starts`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opgraph.ir import Dim, GraphError, Kind, Primitive, Shape, TensorSpec, Value, dims
from opgraph.ir.conditions import falls_below
from opgraph.ir.dims import format_shape
from opgraph.ir.graph import Array
from opgraph.ir.spec import row_major


def check_broadcast(source: Shape, shape: Shape) -> None:
    if dims.broadcast_shapes(source, shape) != shape:
        raise GraphError(f"{format_shape(source)} does not broadcast to {format_shape(shape)}")


class Window(NamedTuple):
    """The attributes of a View or an Update."""

    shape: Shape
    axes: tuple[int | None, ...]
    starts: Shape
    steps: Shape

    @classmethod
    def of(cls, shape: Sequence[Dim], axes: Sequence[int | None], operand_rank: int) -> Window:
        """A window that begins at the first element and takes unit steps."""
        steps = tuple([0 if axis is None else 1 for axis in axes])
        return cls(tuple(shape), tuple(axes), (0,) * operand_rank, steps)

    @classmethod
    def whole(cls, shape: Shape) -> Window:
        return cls.of(shape, range(len(shape)), len(shape))

    @classmethod
    def broadcasting(cls, source: Shape, shape: Shape) -> Window:
        check_broadcast(source, shape)
        added = len(shape) - len(source)
        kept = [axis if size == shape[added + axis] else None for axis, size in enumerate(source)]
        return cls.of(shape, [None] * added + kept, len(source))

    def then(self, outer: Window) -> Window:
        """The one window that gives what `outer` picks from this window's result."""
        starts = list(self.starts)
        for axis, step, start in zip(self.axes, self.steps, outer.starts, strict=True):
            if axis is not None:
                starts[axis] += step * start
        axes = tuple([None if via is None else self.axes[via] for via in outer.axes])
        steps = [
            0 if via is None or axis is None else step * self.steps[via]
            for via, axis, step in zip(outer.axes, axes, outer.steps, strict=True)
        ]
        return Window(outer.shape, axes, tuple(starts), tuple(steps))

    def layout(self, strides: Sequence[Any]) -> tuple[tuple[Any, ...], Any]:
        """The result's strides and added offset, for an operand with these strides."""
        walks = zip(self.axes, self.steps, strict=True)
        offset = sum(start * stride for start, stride in zip(self.starts, strides, strict=True))
        return tuple([0 if axis is None else step * strides[axis] for axis, step in walks]), offset

    def check(self, source: Shape) -> None:
        """Refuse a window that leaves its operand. Named sizes are checked once they are known."""
        ranks_fit = len(self.shape) == len(self.axes) == len(self.steps)
        axes_fit = {*self.axes} <= {None, *range(len(source))}
        if not (ranks_fit and axes_fit and len(self.starts) == len(source)):
            raise GraphError(f"{self} does not fit an operand of {format_shape(source)}")
        if any(falls_below(length, 0) for length in self.shape):
            raise GraphError(f"shape {format_shape(self.shape)} has a negative or impossible size")
        if 0 in self.shape:
            return
        lows, highs = list(self.starts), list(self.starts)
        for axis, length, step in zip(self.axes, self.shape, self.steps, strict=True):
            if axis is not None:
                ends = lows if isinstance(step, int) and step < 0 else highs
                ends[axis] += (length - 1) * step
        for axis, (low, high, size) in enumerate(zip(lows, highs, source, strict=True)):
            if falls_below(low, 0) or falls_below(size - 1, high):
                raise GraphError(f"indices {low} to {high} leave axis {axis}, of size {size}")

    def __call__(self, x: Value) -> Value:
        return View(x, **self._asdict())


def _view_rule(x: TensorSpec, **window_fields: Any) -> TensorSpec:
    window = Window(**window_fields)
    window.check(x.shape)
    strides, offset = window.layout(x.strides)
    return TensorSpec(window.shape, x.dtype, strides, x.offset + offset, x.storage, x.format)


def view_array(x: Array, **attrs: Any) -> Array:
    window = Window(**attrs)
    shape: Any = window.shape
    if 0 in shape:
        return np.empty(shape, x.dtype)
    first: Any = (*[slice(start, None) for start in window.starts], ...)
    raw = x[first].view(f"V{x.itemsize}")  # as_strided does not know bfloat16
    return as_strided(raw, shape, window.layout(x.strides)[0]).view(x.dtype)


def reshaped_strides(source: Shape, strides: Sequence[Any], shape: Shape) -> tuple[Any, ...] | None:
    """Strides that show the same elements in another shape, if a copy is not needed."""
    if 0 in source:
        return row_major(shape)
    runs: list[tuple[Dim, Any]] = []  # evenly spaced elements, innermost first
    for size, stride in zip(reversed(source), reversed(strides), strict=True):
        if size != 1 and runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * size, runs[-1][1])
        elif size != 1:
            runs.append((size, stride))
    made = []
    left: Dim | None = 1
    step: Any = 1
    for size in reversed(shape):
        if left == 1 and runs:
            left, step = runs.pop(0)
        made.append(step)
        step = step * size
        left = dims.divide_exactly(left or 0, size)
        if left is None:
            return None
    return tuple(reversed(made))


def _reshape_rule(x: TensorSpec, *, shape: Shape) -> TensorSpec:
    made = TensorSpec(shape, x.dtype)
    if made.size != x.size:
        raise GraphError(f"{format_shape(x.shape)} and {format_shape(shape)} differ in size")
    strides = reshaped_strides(x.shape, x.strides, made.shape)
    if strides is None:
        return made
    return TensorSpec(shape, x.dtype, strides, x.offset, x.storage, x.format)


def _update_rule(x: TensorSpec, part: TensorSpec, **window_fields: Any) -> TensorSpec:
    place = _view_rule(x, **window_fields)
    if (part.shape, part.dtype) != (place.shape, place.dtype):
        raise GraphError(f"cannot put {part} in the place of {place}")
    return x


def _update_array(x: Array, part: Array, **attrs: Any) -> Array:
    updated = x.copy()
    view_array(updated, **attrs)[...] = part
    return updated


View = Primitive(
    "View",
    Kind.VIEW,
    _view_rule,
    view_array,
    exact=True,
    doc="The elements of x in a window. Result axis k walks axes[k] by steps[k], from starts.",
)
Reshape = Primitive(
    "Reshape",
    Kind.VIEW,
    _reshape_rule,
    lambda x, *, shape: x.reshape(shape),
    exact=True,
    doc="The elements of x, in row-major order, in another shape.",
)
Update = Primitive(
    "Update",
    Kind.OPAQUE,
    _update_rule,
    _update_array,
    exact=True,
    doc="x with part in the place of a window, as in View, that does not overlap itself.",
)


def permute(x: Value, order: Sequence[int]) -> Value:
    return Window.of([x.shape[axis] for axis in order], order, x.ndim)(x)


def broadcast_to(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else Window.broadcasting(x.shape, shape)(x)


def reshaped(x: Value, shape: Shape) -> Value:
    return x if x.shape == shape else Reshape(x, shape=shape)


def flattened(x: Value) -> Value:
    return reshaped(x, (x.spec.size,))


def with_an_axis(x: Value) -> Value:
    """`x`, with shape [1] if it is 0-d."""
    return reshaped(x, x.shape or (1,))


def narrow(x: Value, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Value:
    whole = Window.whole(x.shape)
    return Window(
        replaced(whole.shape, axis, length),
        whole.axes,
        replaced(whole.starts, axis, start),
        replaced(whole.steps, axis, step),
    )(x)


def corner(x: Value, shape: Shape) -> Value:
    """The part of `x` that has this shape and begins at its first element."""
    return x if x.shape == shape else Window.whole(shape)(x)


def flip(x: Value, axis: int) -> Value:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    """New axes of size 1 at these positions of the result."""
    old = iter(range(x.ndim))
    walked = [None if axis in axes else next(old) for axis in range(x.ndim + len(axes))]
    return Window.of([1 if axis is None else x.shape[axis] for axis in walked], walked, x.ndim)(x)


def along(vector: Value, axis: int, rank: int) -> Value:
    """`vector` as this axis of a tensor of that rank, whose other sizes are 1."""
    return unsqueeze(vector, [other for other in range(rank) if other != axis])


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return Window.of([x.shape[axis] for axis in kept], kept, x.ndim)(x)


def replaced(shape: Shape, axis: int, size: Dim) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def overlaps_itself(spec: TensorSpec) -> bool:
    """Whether two elements have one address. True for an irregular layout too large to check."""
    if spec.is_contiguous:
        return False
    walks: list[Any] = [(s, n) for s, n in zip(spec.strides, spec.shape, strict=True) if n != 1]
    if any(stride == 0 for stride, _ in walks):
        return True
    if names := dims.names_in((*spec.strides, *spec.shape)):
        walks = list(dims.substitute(tuple(walks), dict.fromkeys(names, 64)))
    span = 1
    for stride, size in sorted((abs(stride), size) for stride, size in walks):
        if stride < span:
            break
        span += stride * (size - 1)
    else:
        return False
    if math.prod(size for _, size in walks) > 2**24:
        return True
    places = np.asarray(sum(np.ix_(*[stride * np.arange(size) for stride, size in walks])))
    return np.unique(places).size < places.size
