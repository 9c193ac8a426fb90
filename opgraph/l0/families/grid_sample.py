"""Sampling at a grid's points. Their coordinates run from -1 to 1, and name the last axis first."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce as fold
from typing import Any, NamedTuple

from opgraph.ir import Dim, Kind, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import reduce
from opgraph.l0.core.arithmetic import Floor, Minimum, Rint, SelectV2
from opgraph.l0.core.sources import Iota, size_of, zeros
from opgraph.l0.core.structural import Concat
from opgraph.l0.declare import compound
from opgraph.l0.families.reduce import index_dtype
from opgraph.l0.helpers.taps import Taps, cubic, cubic_derivative, index_within

_CHANNEL, _TAP = 1, 2  # axes of [batch, channel, tap, point]
_WIDTHS = {"nearest": 1, "bilinear": 2, "bicubic": 4}


class _AxisTaps(NamedTuple):
    """The taps along one axis of the image, [batch, 1, an axis of taps for each axis, point]."""

    place: Value  # a whole number, which may lie outside the image
    is_inside: Value
    weight: Value
    derivative: Value  # of the weight, by the grid's coordinate


def _padded(at: Value, size: Dim, padding: str, align_corners: bool) -> tuple[Value, Value]:
    """Where the padding reads for a place, and the derivative of that."""
    derivative = at.like(1)
    if padding == "zeros":
        return at, derivative
    if padding == "reflection":
        edge = 0 if align_corners else -0.5
        period = size_of(dims.maximum(2 * (size - align_corners), 1), at.dtype)
        distance = abs(at - edge)
        phase = distance - Floor(distance / period) * period
        derivative = SelectV2((at < edge) ^ (phase > period - phase), at.like(-1), 1)
        at = Minimum(phase, period - phase) + edge
    last = size_of(size - 1, at.dtype)
    return SelectV2(at > 0, Minimum(at, last), 0), SelectV2((at > 0) & (at < last), derivative, 0)


def _axis_taps(
    coordinate: Value, tap: Value, size: Dim, *, mode: str, padding: str, align_corners: bool
) -> _AxisTaps:
    half = size_of(size - align_corners, coordinate.dtype) / 2
    at = (coordinate + 1) * half if align_corners else (coordinate + 1) * half - 0.5
    if mode == "bicubic":  # pads each tap, where the others pad the point
        offset = (at - Floor(at)) - (tap - 1)
        place, _ = _padded(Floor(at) + (tap - 1), size, padding, align_corners)
        weight = cubic(abs(offset))
        derivative = cubic_derivative(abs(offset)) * SelectV2(offset < 0, -half, half)
    else:
        at, moves = _padded(at, size, padding, align_corners)
        place = Rint(at) if mode == "nearest" else Floor(at) + tap
        weight = SelectV2(tap > 0, at - Floor(at), 1 - (at - Floor(at)))
        derivative = SelectV2(tap > 0, half, -half) * moves
    is_inside = (place >= 0) & (place < size_of(size, at.dtype))
    return _AxisTaps(place, is_inside, weight, derivative)


def _sampling(sizes: Shape, grid: Value, **sampling: Any) -> tuple[Taps, list[_AxisTaps]]:
    """The taps into a flattened image, and their factors in the order of the grid's coordinates."""
    (batch, *points, _), rank = grid.shape, len(sizes)
    flat = views.reshaped(grid, (batch, *[1] * (rank + 1), dims.product(points), rank))
    width, dtype = _WIDTHS[sampling["mode"]], index_dtype(dims.product(sizes))
    axes, offsets = [], []
    for number, size in enumerate(reversed(sizes)):
        coordinate = views.squeeze(views.narrow(flat, rank + 3, number, 1), [rank + 3])
        tap = views.along(Iota(size=width), rank + 1 - number, rank + 3).to(grid.dtype)
        axes.append(_axis_taps(coordinate, tap, size, **sampling))
        stride = size_of(dims.product(sizes[rank - number :]), dtype)
        offsets.append(index_within(axes[-1].place, size, dtype) * stride)
    weight = _at_corners(operator.mul, [axis.weight for axis in axes]) if width > 1 else None
    is_inside = _at_corners(operator.and_, [axis.is_inside for axis in axes])
    is_used = is_inside if sampling["padding"] == "zeros" else None
    return Taps(_at_corners(operator.add, offsets), weight, is_used), axes


def _at_corners(combine: Callable[[Value, Value], Value], parts: list[Value]) -> Value:
    """Every combination of one tap from each axis, along one axis of taps."""
    made = fold(combine, parts)
    batch, _, *widths, points = made.shape
    return views.reshaped(made, (batch, 1, dims.product(widths), points))


def _by_position(images: Value) -> Value:
    """[batch, channel, every position]."""
    return views.reshaped(images, (*images.shape[:2], dims.product(images.shape[2:])))


@compound(Kind.OPAQUE)
def GridSample(x: Value, grid: Value, **sampling: Any) -> Value:
    """x at the grid's points."""
    taps, _ = _sampling(x.shape[2:], grid, **sampling)
    return views.reshaped(
        taps.interpolate(_by_position(x), _TAP), (*x.shape[:2], *grid.shape[1:-1])
    )


@compound(Kind.OPAQUE)
def GridSampleGrad(grad: Value, x: Value, grid: Value, **sampling: Any) -> list[Value]:
    """The gradients of GridSample, for x and for the grid."""
    taps, axes = _sampling(x.shape[2:], grid, **sampling)
    grad, images = _by_position(grad), _by_position(x)
    for_x = views.reshaped(taps.spread(grad, _TAP, images.shape[2]), x.shape)
    if taps.weight is None:
        return [for_x, zeros(grid.shape, grid.dtype)]
    products = taps.read(images, _TAP) * views.unsqueeze(grad, [_TAP])
    for_weights, parts = reduce(products, "sum", (_CHANNEL,)), []
    for moved in axes:
        factors = [axis.derivative if axis is moved else axis.weight for axis in axes]
        part = reduce(for_weights * _at_corners(operator.mul, factors), "sum", (_TAP,))
        parts.append(views.reshaped(part, (*grid.shape[:-1], 1)))
    return [for_x, Concat(*parts, axis=grid.ndim - 1)]


@compound(Kind.OPAQUE)
def AffineGrid(theta: Value, *, sizes: Shape, align_corners: bool) -> Value:
    """The grid that each matrix of theta makes of the points of an image with sizes."""
    rank = len(sizes)
    columns = [views.squeeze(views.narrow(theta, 2, k, 1), [2]) for k in range(rank + 1)]
    *factors, grid = [views.unsqueeze(column, range(1, rank + 1)) for column in columns]
    for axis, (size, factor) in enumerate(zip(sizes, reversed(factors), strict=True), 1):
        from_centre = (Iota(size=size) * 2 - size_of(size - 1, dt.int64)).to(theta.dtype)
        places = from_centre / size_of(dims.maximum(size - align_corners, 1), theta.dtype)
        grid = grid + factor * views.unsqueeze(places, [k for k in range(rank + 2) if k != axis])
    return grid
