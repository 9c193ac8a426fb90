"""Convolutions of (N, C, ...) tensors, with PyTorch's weight layouts and an optional bias.

Sums run in float32 and round once, to the attribute `dtype`.
"""

from __future__ import annotations

from typing import Any

from opgraph.ir import Dim, DType, Kind, Value, dims
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import reduce
from opgraph.l0.core.sources import zeros
from opgraph.l0.core.structural import MatMul
from opgraph.l0.core.views import Update, Window, narrow, reshaped
from opgraph.l0.declare import compound, widen
from opgraph.l0.families.matmul import Contract, swap_last_axes
from opgraph.l0.families.shape import Pads
from opgraph.l0.helpers.sliding import Sliding

Sizes = tuple[int, ...]


@compound(Kind.CONTRACTION, widens=False)
def Conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Sizes,
    pads: Pads,
    dilations: Sizes,
    groups: int,
    dtype: DType,
) -> Value:
    """The grouped cross-correlation of x with weight, plus bias."""
    x, weight = widen([x, weight])
    sliding = Sliding(kernel_of(weight), strides, pads, dilations)
    windows = sliding.windows(x, 0)
    filters = reshaped(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
    return finished(grouped_sums(filters, windows), bias, dtype)


def grouped_sums(filters: Value, windows: Value) -> Value:
    """(groups, filters, channels, *kernel) times (batch, all channels, *kernel, *counts)."""
    (groups, count, channels), batch, rank = filters.shape[:3], windows.shape[0], filters.ndim - 3
    windows = reshaped(windows, (batch, groups, channels, *windows.shape[2:]))
    total = Contract(filters, windows, depth=1 + rank, columns=rank)
    return reshaped(total, (batch, groups * count, *total.shape[3:]))


def kernel_of(weight: Any) -> Sizes:
    return tuple([dims.fixed(size, "it is a kernel's") for size in weight.shape[2:]])


def finished(total: Value, bias: Value | None, dtype: DType) -> Value:
    if bias is not None:
        total = total + views.unsqueeze(bias.to(total.dtype), range(1, total.ndim - 1))
    return total.to(dtype)


@compound(Kind.CONTRACTION, widens=False)
def ConvTranspose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    strides: Sizes,
    pads: Pads,
    dilations: Sizes,
    output_padding: Sizes,
    groups: int,
    dtype: DType,
) -> Value:
    """Conv's transpose: a product of each element with each tap, whose overlaps are summed."""
    x, weight = widen([x, weight])
    batch, channels, *sizes = x.shape
    filters = reshaped(weight, (groups, channels // groups, dims.product(weight.shape[1:])))
    columns = reshaped(x, (batch, groups, channels // groups, dims.product(sizes)))
    total = MatMul(swap_last_axes(filters), columns)
    total = reshaped(total, (batch, groups * weight.shape[1], *weight.shape[2:], *sizes))
    for axis, (before, after) in enumerate(pads):
        position = total.ndim - len(sizes) + axis
        total = _overlap_add(total, position, strides[axis], dilations[axis], output_padding[axis])
        total = narrow(total, position - 1, before, total.shape[position - 1] - before - after)
    return finished(total, bias, dtype)


def _overlap_add(x: Value, axis: int, stride: int, dilation: int, extra: int) -> Value:
    """Sum over the taps on axis 2, after moving element i of `axis` to i*stride + tap*dilation."""
    taps = x.shape[2]
    length = (x.shape[axis] - 1) * stride + (taps - 1) * dilation + 1 + extra
    # Each tap gets a row of zeros. With the rows end to end, one window reaches every place.
    before, after = (*x.shape[:2], *x.shape[3:axis]), x.shape[axis + 1 :]
    steps: list[Dim] = [1] * x.ndim
    steps[2], steps[axis] = length + dilation, stride
    walked = (0, 1, axis - 1, *range(2, x.ndim - 1))
    places = Window(x.shape, walked, (0,) * (x.ndim - 1), tuple(steps))
    blank = zeros((*before, taps * length, *after), x.dtype)
    rows = reshaped(Update(blank, x, **places._asdict()), (*before, taps, length, *after))
    return reduce(rows, "sum", (axis - 1,), keepdims=False)
