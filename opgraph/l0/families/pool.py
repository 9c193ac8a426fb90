"""Pooling over a tensor's last axes. A maximum's index is its flat position in those axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from opgraph.ir import Dim, Kind, Number, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import Axes, mean, reduce
from opgraph.l0.core.arithmetic import Equal, IntDiv, Maximum, Minimum, NotEqual, SelectV2
from opgraph.l0.core.sources import Iota, size_of
from opgraph.l0.core.views import reshaped
from opgraph.l0.declare import compound
from opgraph.l0.families.index import take_slices
from opgraph.l0.families.shape import pad_with
from opgraph.l0.helpers.sliding import Sliding

_NOWHERE = dt.int64.max  # the position of padding

# Arranges a tensor in windows, and pads them with the number.
Windows = Callable[[Value, Number], Value]


def flat_positions(shape: Shape, rank: int) -> Value:
    """Each element's index in the last `rank` axes, in a shape that broadcasts to `shape`."""
    sizes = shape[-rank:]
    return reshaped(Iota(size=dims.product(sizes)), (*[1] * (len(shape) - rank), *sizes))


def _maxima(x: Value, rank: int, windows: Windows, taps: Axes) -> list[Value]:
    """Each window's maximum and its index, which as in PyTorch is the first, or the last NaN's."""
    values, places = windows(x, -math.inf), windows(flat_positions(x.shape, rank), _NOWHERE)
    top = reduce(values, "max", taps)
    claims = SelectV2(Equal(values, top), places, _NOWHERE)
    # A NaN claims with ~place, which is negative and falls as place rises, so the last NaN wins.
    best = reduce(SelectV2(NotEqual(values, values), ~places, claims), "min", taps, keepdims=False)
    return [views.squeeze(top, taps), Maximum(best, ~best)]


@compound(Kind.OPAQUE)
def MaxPoolV3(x: Value, **geometry: Any) -> Value:
    """Each window's maximum. Pooling attributes are the fields of `Sliding`."""
    sliding = Sliding(**geometry).trimmed(x.shape)
    return reduce(sliding.windows(x, -math.inf), "max", sliding.taps(x.ndim), keepdims=False)


@compound(Kind.OPAQUE)
def MaxPoolWithArgmaxV3(x: Value, **geometry: Any) -> list[Value]:
    """Each window's maximum, and its index."""
    sliding = Sliding(**geometry).trimmed(x.shape)
    return _maxima(x, sliding.rank, sliding.windows, sliding.taps(x.ndim))


def mask_shape(shape: Shape, sliding: Sliding) -> Shape:
    """That of MaxPoolWithArgmaxV1's mask. CANN gives each 16 windows 32 bytes, and 32 more."""
    blocks = (dims.product(sliding.counts(shape)) + 15) // 16 + 1
    return (*shape[: -sliding.rank], math.prod(sliding.kernel), blocks * 32)


@compound(Kind.OPAQUE)
def MaxPoolWithArgmaxV1(x: Value, **geometry: Any) -> list[Value]:
    """Each window's maximum, and an int8 mask (..., taps, padded windows) of where it lies."""
    sliding = Sliding(**geometry)
    taps = sliding.taps(x.ndim)
    top, index = _maxima(x, sliding.rank, sliding.trimmed(x.shape).windows, taps)
    places = sliding.windows(flat_positions(x.shape, sliding.rank), -1)
    count = dims.product(sliding.counts(x.shape))
    mask = Equal(places, views.unsqueeze(index, taps)).to(dt.int8)
    mask = reshaped(mask, (*x.shape[: -sliding.rank], math.prod(sliding.kernel), count))
    spare = mask_shape(x.shape, sliding)[-1] - count
    return [top, pad_with(mask, mask.like(0), (*[(0, 0)] * (mask.ndim - 1), (0, spare)))]


@compound(Kind.OPAQUE)
def AvgPoolV2(x: Value, *, count_include_pad: bool, divisor: int, **geometry: Any) -> Value:
    """Each window's sum over divisor, or over its number of elements if that is 0."""
    sliding = Sliding(**geometry)
    windows = sliding.trimmed(x.shape).windows(x, 0)
    total = reduce(windows, "sum", sliding.taps(x.ndim), keepdims=False)
    return averaged(total, x.shape, sliding, count_include_pad, divisor)


def averaged(
    total: Value, shape: Shape, sliding: Sliding, count_include_pad: bool, divisor: int
) -> Value:
    """A number for each window of a tensor of `shape`, over that window's divisor."""
    if divisor:
        return total / divisor
    if not sliding.ceil_mode and (count_include_pad or {*sliding.pads} == {(0, 0)}):
        return total / math.prod(sliding.kernel)
    lengths = []
    for axis, (before, after) in enumerate(sliding.pads):
        size, count = shape[axis - sliding.rank], total.shape[axis - sliding.rank]
        low, high = (0, before + size + after) if count_include_pad else (before, before + size)
        starts = Iota(size=count) * sliding.strides[axis]
        ends = Minimum(starts + sliding.kernel[axis], size_of(high, dt.int64))
        lengths.append(ends - Maximum(starts, size_of(low, dt.int64)))
    return total / _volumes(lengths).to(total.dtype)


def _volumes(lengths: list[Value]) -> Value:
    """The number of elements in each window, from its length along each axis."""
    volumes, *others = lengths
    for length in others:
        volumes = views.unsqueeze(volumes, [volumes.ndim]) * length
    return volumes


def adaptive_bounds(size: Dim, count: Dim) -> tuple[Value, Value]:
    """Where each of `count` adaptive windows starts and ends."""
    whole, index = size_of(size, dt.int64), Iota(size=count)
    parts = count if isinstance(count, int) else size_of(count, dt.int64)
    return IntDiv(index * whole, parts), IntDiv((index + 1) * whole + (parts - 1), parts)


def _divides(count: Dim, size: Dim) -> bool:
    return dims.divide_exactly(size, count) is not None


def _adaptive_windows(x: Value, filler: Number, counts: Shape) -> Value:
    """`x` with each pooled axis split in two: the place in a window, then the window."""
    for offset, count in enumerate(counts, start=-len(counts)):
        axis, size = x.ndim + offset, x.shape[offset]
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        if _divides(count, size):
            x = reshaped(x, (*before, count, size // count, *after))
            x = views.permute(x, [*range(axis), axis + 1, axis, *range(axis + 2, x.ndim)])
            continue
        common = math.gcd(size, count) if isinstance(size, int) and isinstance(count, int) else 1
        longest = (size + 2 * count - common - 1) // count
        starts, ends = adaptive_bounds(size, count)
        places = views.unsqueeze(Iota(size=longest), [1]) + starts
        inside = views.unsqueeze(places < ends, range(2, 2 + len(after)))
        last = size_of(size - 1, dt.int64)
        x = SelectV2(inside, take_slices(x, Minimum(places, last), axis), filler)
    return x


def _adaptive_taps(x: Value, counts: Shape) -> Axes:
    return tuple(range(x.ndim - len(counts), x.ndim + len(counts), 2))


@compound(Kind.OPAQUE)
def AdaptiveAvgPool(x: Value, *, counts: Shape) -> Value:
    """The mean of each of counts windows that share out the last axes."""
    windows, taps = _adaptive_windows(x, 0, counts), _adaptive_taps(x, counts)
    sizes = x.shape[-len(counts) :]
    if all(map(_divides, counts, sizes)):
        return mean(windows, taps, keepdims=False)
    total = reduce(windows, "sum", taps, keepdims=False)
    return total / adaptive_volumes(sizes, counts).to(x.dtype)


def adaptive_volumes(sizes: Shape, counts: Shape) -> Value:
    return _volumes([ends - starts for starts, ends in map(adaptive_bounds, sizes, counts)])


@compound(Kind.OPAQUE)
def AdaptiveMaxPool(x: Value, *, counts: Shape) -> list[Value]:
    """The maximum of each of counts windows that share out the last axes, and its index."""

    def windows(source: Value, filler: Number) -> Value:
        return _adaptive_windows(source, filler, counts)

    return _maxima(x, len(counts), windows, _adaptive_taps(x, counts))
