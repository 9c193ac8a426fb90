"""Core ops that change an element's type."""

from __future__ import annotations

import numpy as np

from opgraph.ir import DType, GraphError, Kind, Primitive, TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Array
from opgraph.l0.declare import FLOATS_OR_INTEGERS, core


def cast_array(x: Array, *, dtype: DType) -> Array:
    """Round once to nearest even; to an integer, truncate and saturate, with NaN giving 0."""
    source = dt.as_dtype(x.dtype)
    if source is dtype:
        return x
    if dtype is dt.bool_:
        return np.asarray(x != 0)
    if source.is_complex and not dtype.is_complex:
        return cast_array(x.real, dtype=dtype)
    if source.is_half:
        return cast_array(x.astype(np.float32), dtype=dtype)
    if source.is_float and dtype.is_integer:
        return _saturate(x.astype(np.float64), dtype)
    if dtype is dt.bfloat16 and source is not dt.float32:
        x = _float32_rounded_to_odd(x)
    return x.astype(dtype.numpy)


def _saturate(x: Array, dtype: DType) -> Array:
    too_high = x >= float(dtype.max + 1)
    inside = np.where(too_high | np.isnan(x), 0, np.maximum(x, dtype.min))
    return np.where(too_high, np.array(dtype.max, dtype.numpy), inside.astype(dtype.numpy))


def _float32_rounded_to_odd(x: Array) -> Array:
    """ml_dtypes goes through float32; an odd last bit there keeps that from rounding twice."""
    if x.dtype.kind in "iu" and x.itemsize == 8:
        low_bits = x & 0x7FF
        sticky = (x - low_bits) | np.where(low_bits != 0, 0x800, 0).astype(x.dtype)
        x = np.where(np.abs(x.astype(np.float64)) >= 2.0**53, sticky, x)
    wide = x.astype(np.float64)
    nearest = wide.astype(np.float32)
    toward_zero = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(wide)).astype(np.uint32)
    return np.asarray(toward_zero | (nearest != wide).astype(np.uint32)).view(np.float32)


def _bitcast_rule(x: TensorSpec, *, dtype: DType) -> TensorSpec:
    if x.dtype.itemsize != dtype.itemsize or not {x.dtype, dtype} <= FLOATS_OR_INTEGERS:
        raise GraphError(f"cannot read the bits of {x.dtype} as {dtype}")
    return x.dense(dtype)


def _complex(real: Array, imag: Array) -> Array:
    shape = np.broadcast_shapes(real.shape, imag.shape)
    made = np.empty(shape, np.result_type(real, np.complex64))
    made.real, made.imag = real, imag
    return made


Cast = Primitive("Cast", Kind.POINTWISE, lambda x, *, dtype: x.dense(dtype), cast_array, exact=True)
Bitcast = Primitive(
    "Bitcast", Kind.POINTWISE, _bitcast_rule, lambda x, *, dtype: x.view(dtype.numpy), exact=True
)
Real = core("Real", 1, dt.COMPLEX, np.real, lambda dtype: dtype.real)
Imag = core("Imag", 1, dt.COMPLEX, np.imag, lambda dtype: dtype.real)
Complex = core(
    "Complex", 2, dt.FLOATS, _complex, lambda t: dt.complex128 if t is dt.float64 else dt.complex64
)
