"""From floats to the integers of quantized models. All of them compute in float32."""

from __future__ import annotations

from opgraph.ir import DType, Kind, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.accumulate import reduce
from opgraph.l0.core.arithmetic import Ceil, Floor, Maximum, Minimum, Rint, Trunc
from opgraph.l0.core.views import reshaped, squeeze
from opgraph.l0.declare import compound, widen
from opgraph.l0.families.index import take_slices
from opgraph.l0.helpers.groups import checked_ends, group_of_each
from opgraph.l0.helpers.packed import pack_int4

ROUNDINGS = {"round": Rint, "floor": Floor, "ceil": Ceil, "trunc": Trunc}


@compound(Kind.POINTWISE, widens=False, exact=True, costly=True)
def Quantize(x: Value, scale: Value, zero_point: Value | None = None, *, dtype: DType) -> Value:
    """x / scale + zero_point, rounded to even and saturated."""
    steps = x.to(dt.float32) / scale.to(dt.float32)
    return Rint(steps if zero_point is None else steps + zero_point.to(dt.float32)).to(dtype)


@compound(Kind.POINTWISE, widens=False, exact=True, costly=True)
def FakeQuantAffineCachemask(
    x: Value, scale: Value, zero_point: Value, *, low: int, high: int
) -> tuple[Value, Value]:
    """x quantized and brought back, and whether it fell within low to high."""
    step, zero = scale.to(dt.float32), zero_point.to(dt.float32)
    steps = x.to(dt.float32) * (1 / step)  # as the kernel and PyTorch do, though the docs divide
    level = Rint(steps + zero) if zero_point.dtype.is_float else Rint(steps) + zero
    clamped = Minimum(Maximum(level, level.like(low)), level.like(high))
    return ((clamped - zero) * step).to(x.dtype), (level >= low) & (level <= high)


def _smoothed(x: Value, smooth: Value | None = None, ends: Value | None = None) -> Value:
    if smooth is None:
        return x.to(dt.float32)
    if ends is not None:
        rows = dims.product(x.shape[:-1])
        group = group_of_each(rows, checked_ends(ends.to(dt.int64), rows))
        smooth = take_slices(smooth, reshaped(group, x.shape[:-1]), 0)
    return x.to(dt.float32) * smooth.to(dt.float32)


def _level_type(dtype: DType) -> DType:
    return dt.int8 if dtype is dt.int8 else dt.int4


def _stored(whole: Value, dtype: DType) -> Value:
    if dtype is not dt.int32:
        return whole.to(dtype)
    levels = whole.to(dt.int8)  # not int4, which older ONNX opsets lack
    return pack_int4(Minimum(Maximum(levels, levels.like(-8)), levels.like(7)))


@compound(lambda attrs: Kind.OPAQUE if attrs["dtype"] is dt.int32 else Kind.POINTWISE, widens=False)
def AscendQuantV2(
    x: Value, scale: Value, *offset: Value, twice: bool, rounding: str, dtype: DType
) -> Value:
    """x times scale, once or twice, plus offset, rounded and saturated. int32 holds eight int4."""
    x, scale, *offsets = widen([x, scale, *offset])
    steps = x * scale * scale if twice else x * scale
    return _stored(ROUNDINGS[rounding](sum(offsets, steps)), dtype)


@compound(Kind.REDUCE, widens=False)
def DynamicQuant(x: Value, *smoothing: Value, dtype: DType) -> tuple[Value, Value]:
    """Each row scaled to fill int8 or int4, and its scale. int32 holds eight int4.

    `smoothing` is a factor by column, or one by group and column and then the groups' ends.
    """
    x, last = _smoothed(x, *smoothing), (x.ndim - 1,)
    scale = reduce(abs(x), "max", last) / _level_type(dtype).max
    return _stored(Rint(x / scale), dtype), squeeze(scale, last)


@compound(Kind.REDUCE, widens=False)
def DynamicQuantV2(x: Value, *smoothing: Value, dtype: DType) -> tuple[Value, Value, Value]:
    """As DynamicQuant, with an offset that takes each row's extremes to those of the type."""
    x, last, levels = _smoothed(x, *smoothing), (x.ndim - 1,), _level_type(dtype)
    highest = reduce(x, "max", last)
    scale = (highest - reduce(x, "min", last)) / (levels.max - levels.min)
    offset = levels.max - highest / scale
    return _stored(Rint(x / scale + offset), dtype), squeeze(scale, last), squeeze(offset, last)
