"""Casts that round once and saturate, where ONNX's Cast rounds twice or is undefined."""

from __future__ import annotations

import math

import numpy as np

from opgraph.ir import DType
from opgraph.ir import dtypes as dt
from opgraph.l0.core.casts import Bitcast, Cast

from .arithmetic import is_negative, where
from .builder import OnnxValue, element_type
from .rules import formula


@formula(Cast)
def cast(x: OnnxValue, *, dtype: DType) -> OnnxValue:
    if x.dtype is dtype or x.value is not None:
        return x.to(dtype)
    if x.dtype in dt.QUANTIZED:
        return cast(x.to(dt.float32 if x.dtype.is_float else dt.int32), dtype=dtype)
    if dtype is dt.int4:
        return _to_int4(x)
    if dtype in dt.FLOAT8:
        return _to_float8(x, dtype)
    if x.dtype.is_float and dtype.is_integer:
        return _saturate(x.to(x.dtype.widened), dtype)
    # Integers that float32 rounds are far beyond float16's range.
    if dtype.is_half and x.dtype is dt.float64:
        return _round_once(x, dtype)
    if dtype is dt.bfloat16 and x.dtype.is_integer and x.dtype.bits > 16:
        return _round_once(_sticky_float64(x), dtype)
    return x.to(dtype)


def _to_int4(x: OnnxValue) -> OnnxValue:
    whole = cast(x, dtype=dt.int32)
    if x.dtype.is_float:
        return whole.apply("Max", -8).apply("Min", 7).to(dt.int4)
    return ((whole.apply("Mod", 16) + 8).apply("Mod", 16) - 8).to(dt.int4)


def _to_float8(x: OnnxValue, dtype: DType) -> OnnxValue:
    """Round first, by adding and taking away a number whose last place is the result's."""
    wide = x.to(x.dtype.widened).to(dt.float64)
    size = abs(wide)
    # Veltkamp's split keeps the leading bits. Subnormals have a fixed last place.
    scaled = size * (2.0 ** (53 - dtype.precision) + 1)
    offset = 2.0 ** (dtype.min_exponent + 53 - dtype.precision)
    is_tiny = size < 2.0**dtype.min_exponent
    rounded = where(is_tiny, size + offset - offset, scaled - (scaled - size))
    overflow = dtype.convert(math.inf)
    rounded = where((size > 2 * dtype.max) | (rounded > dtype.max), overflow, rounded)
    sign = where(is_negative(wide), wide.like(-1), 1)
    return (rounded * sign).to(dt.float32).to(dtype)


def _saturate(x: OnnxValue, dtype: DType) -> OnnxValue:
    too_high = float(dtype.max + 1)
    highest = min(dtype.max, int(np.nextafter(x.dtype.numpy.type(too_high), 0)))
    inside = where(x.is_nan(), 0, x.apply("Clip", dtype.min, highest)).to(dtype)
    return inside if highest == dtype.max else where(x >= too_high, dtype.max, inside)


def _round_once(x: OnnxValue, half: DType) -> OnnxValue:
    """float64 to a half type with one rounding, where Cast rounds to float32 first.

    That errs only if the float32 value lies halfway between two results, so take the nearer one.
    """

    def rounded(wide: OnnxValue) -> OnnxValue:
        return wide.to(dt.float32).to(half).to(dt.float32).to(dt.float64)

    overflow = half.max + 2.0 ** (half.max_exponent - half.precision - 1)
    x = where(abs(x) >= overflow, x, x.apply("Clip", half.min, half.max))
    first = rounded(x)
    second = rounded(x.to(dt.float32).to(dt.float64) * 2 - first)
    return where(abs(x - second) < abs(x - first), second, first).to(dt.float32).to(half)


def _sticky_float64(x: OnnxValue) -> OnnxValue:
    """An integer as float64. Above 2**53, a sticky bit replaces the low bits, to round rightly."""
    wide = x.to(dt.float64)
    if x.dtype.bits < 64:
        return wide
    low = x.apply("Mod", 4096)
    sticky = x - low + low.apply("Min", 1) * 2048
    return where(abs(wide) < 2.0**53, wide, sticky.to(dt.float64))


@formula(Bitcast)
def bitcast(x: OnnxValue, *, dtype: DType) -> OnnxValue:
    if x.dtype is dtype or (x.dtype.is_integer and dtype.is_integer):
        return x.to(dtype)
    return x.apply("BitCast", dtype=dtype, to=element_type(dtype))
