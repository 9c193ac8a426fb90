"""Resizing the axes after the first two, one at a time. A scale of 0 follows from the sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from opgraph.ir import Dim, DType, Kind, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import reduce
from opgraph.l0.core.arithmetic import Equal, Floor, Maximum, Minimum, NotEqual, SelectV2
from opgraph.l0.core.sources import Iota, constant, size_of
from opgraph.l0.declare import compound
from opgraph.l0.helpers.taps import Taps, cubic, index_within, merged_axes, triangle


class _Axis(NamedTuple):
    """One axis to resize, from `source` elements to `target` points."""

    number: int
    rank: int
    source: Dim
    target: Dim
    scale: float
    align_corners: bool
    dtype: DType  # of coordinates and weights
    is_backward: bool

    def steps(self, length: Dim, offset: int) -> Value:
        return views.along(Iota(size=length), self.number + offset, self.rank + 1).to(self.dtype)

    def taps(self, count: Dim) -> Value:
        """0, 1, ... along the axis of taps."""
        return self.steps(count, 0)

    @property
    def points(self) -> Value:
        """0, 1, ... along the axis of points."""
        return self.steps(self.target, 1)

    @property
    def is_kept(self) -> Value:
        return Equal(size_of(self.source, dt.int64), size_of(self.target, dt.int64))

    @property
    def spans(self) -> tuple[Dim, Dim] | None:
        """The lengths whose quotient is the stride, unless the scale gives that."""
        if self.align_corners:
            return self.source - 1, dims.maximum(self.target - 1, 1)
        return None if self.scale else (self.source, self.target)

    @property
    def stride(self) -> Value:
        """The distance from one point to the next, in source elements."""
        if self.spans is None:
            return constant(1 / self.scale, self.dtype)
        stride = size_of(self.spans[0], self.dtype) / size_of(self.spans[1], self.dtype)
        has_one_point = size_of(self.target, dt.int64) < 2
        return SelectV2(has_one_point, stride.like(0), stride) if self.align_corners else stride

    @property
    def stride_unless_kept(self) -> Value:
        """Some modes copy an axis that keeps its size, whatever its scale."""
        return SelectV2(self.is_kept, constant(1, self.dtype), self.stride)

    def coordinates(self, stride: Value) -> Value:
        return stride * self.points if self.align_corners else stride * (self.points + 0.5) - 0.5


def _nearest(offset: float, axis: _Axis) -> Taps:
    axis = axis._replace(dtype=dt.float32)
    return Taps(index_within(axis.stride * (axis.points + offset), axis.source))


def _linear(axis: _Axis) -> Taps:
    at = Maximum(axis.coordinates(axis.stride_unless_kept), 0)
    first, taps = Floor(at), axis.taps(2)
    weight = SelectV2(taps > 0, at - first, 1 - (at - first))
    return Taps(index_within(SelectV2(axis.is_kept, first, first + taps), axis.source), weight)


def _cubic(axis: _Axis) -> Taps:
    at, offsets = axis.coordinates(axis.stride), axis.taps(4) - 1
    first = Minimum(Floor(at), size_of(axis.source - 1, axis.dtype))
    weight = cubic(abs(offsets - Minimum(at - first, 1)))
    return Taps(index_within(first + offsets, axis.source), weight)


def _widest_window(axis: _Axis, width: int) -> Dim:
    if axis.spans is None:
        stretched: Dim = math.ceil(min(width / axis.scale, dt.int32.max))
    else:
        stretched = (width * axis.spans[0] + axis.spans[1] - 1) // axis.spans[1]
    return dims.minimum(dims.maximum(stretched, width), axis.source)


def _antialiased(weigh: Callable[[Value], Value], width: int, axis: _Axis) -> Taps:
    """A filter that spans `width` elements, or `width` points where those lie further apart."""
    stride = axis.stride if axis.is_backward else axis.stride_unless_kept  # as in PyTorch
    stretch, centre = Maximum(stride, 1), stride * (axis.points + 0.5)
    reach = stretch * (width / 2)
    places = Maximum(Floor(centre - reach + 0.5), 0) + axis.taps(_widest_window(axis, width))
    end = Minimum(Floor(centre + reach + 0.5), size_of(axis.source, axis.dtype))
    is_used = SelectV2(Equal(stride, 1), Equal(places, axis.points), places < end)
    weight = SelectV2(is_used, weigh(abs((places - centre + 0.5) / stretch)), 0)
    total = reduce(weight, "sum", (axis.number,))
    weight = weight / SelectV2(NotEqual(total, 0), total, 1)
    return Taps(index_within(places, axis.source), weight, is_used)


_MODES: dict[str, Callable[[_Axis], Taps]] = {
    "nearest": partial(_nearest, 0),
    "nearest-exact": partial(_nearest, 0.5),
    "linear": _linear,
    "cubic": _cubic,
    "linear-antialiased": partial(_antialiased, triangle, 2),
    "cubic-antialiased": partial(_antialiased, partial(cubic, slope=-0.5), 4),
}


def _taps_by_axis(
    sources: Shape,
    targets: Shape,
    dtype: DType,
    *,
    mode: str,
    scales: tuple[float, ...],
    align_corners: bool,
    is_backward: bool = False,
) -> Iterator[tuple[int, Taps]]:
    rank = len(sources) + 2
    for number, (source, target, scale) in enumerate(zip(sources, targets, scales, strict=True), 2):
        axis = _Axis(number, rank, source, target, scale, align_corners, dtype, is_backward)
        yield number, _MODES[mode](axis)


def _resized(x: Value, sizes: Shape, **resizing: Any) -> Value:
    """The last axis goes first, so that its gathers, which cost most, meet the fewest rows.

    Before that, an outer axis of which half or less is read is cut down to what its taps pick.
    """
    remaining = dict(_taps_by_axis(x.shape[2:], sizes, x.dtype, **resizing))
    for axis, taps in [*remaining.items()][:-1]:
        count = taps.picks.spec.size
        if dims.is_nonnegative(x.shape[axis] - 2 * count):
            x = merged_axes(taps.read(x, axis), axis)
            remaining[axis] = Taps(views.reshaped(Iota(size=count), taps.picks.shape), taps.weight)
            if taps.weight is None:
                del remaining[axis]
    for axis, taps in reversed(remaining.items()):
        x = taps.interpolate(x, axis)
    return x


@compound(Kind.OPAQUE, widens=False, exact=True)
def UpsampleNearest(x: Value, *, sizes: Shape, **resizing: Any) -> Value:
    """x at sizes, by a mode that picks one element."""
    return _resized(x, sizes, **resizing)


@compound(Kind.OPAQUE)
def Upsample(x: Value, *, sizes: Shape, **resizing: Any) -> Value:
    """x interpolated to sizes."""
    return _resized(x, sizes, **resizing)


@compound(Kind.OPAQUE)
def UpsampleGrad(grad: Value, *, sizes: Shape, **resizing: Any) -> Value:
    """The gradient of Upsample or UpsampleNearest, whose operand has sizes."""
    by_axis = _taps_by_axis(sizes, grad.shape[2:], grad.dtype, is_backward=True, **resizing)
    for axis, taps in by_axis:
        grad = taps.spread(grad, axis, sizes[axis - 2])
    return grad
