"""Exactly specified pointwise core ops. Integers wrap, and nothing traps."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from opgraph.ir import Kind, Primitive, TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Array
from opgraph.l0.core.casts import Complex
from opgraph.l0.declare import FLOATS_OR_INTEGERS, common_dtype, common_shape, core

_BITS = dt.INTEGERS | dt.BOOL

# The types that CANN's kernels take together, with no Cast before them.
MIXED = frozenset(frozenset({half, dt.float32}) for half in dt.HALVES)
MIXED_IN_DIVISION = MIXED | {dt.HALVES}


def _multiply(x: Array, y: Array) -> Array:
    """x * y. Complex products are spelt out, since NumPy uses an FMA for some layouts only."""
    if x.dtype.kind != "c":
        return np.asarray(x * y)
    assert Complex.evaluate
    real, imag = x.real * y.real - x.imag * y.imag, x.real * y.imag + x.imag * y.real
    return np.asarray(Complex.evaluate(np.asarray(real), np.asarray(imag)))


def _divide_integers(x: Array, y: Array) -> Array:
    """x / y, truncated. x / 0 is 0, and the minimum / -1 wraps to the minimum."""
    return np.asarray((x - np.fmod(x, y)) // y)


def _extreme(pick: np.ufunc, merge_bits: np.ufunc) -> Callable[[Array, Array], Array]:
    """Maximum or Minimum, in which NaN wins and -0 is below +0, in either order of operands."""

    def evaluate(x: Array, y: Array) -> Array:
        if x.dtype.kind != "f":
            return np.asarray(pick(x, y))
        bits = f"u{x.itemsize}"
        tie = np.asarray(merge_bits(x.view(bits), y.view(bits))).view(x.dtype)
        return np.where(x == y, tie, pick(x, y))

    return evaluate


def _select_rule(condition: TensorSpec, x: TensorSpec, y: TensorSpec) -> TensorSpec:
    common_dtype([condition], dt.BOOL)
    return TensorSpec(common_shape([condition, x, y]), common_dtype([x, y], dt.ALL))


Add = core("Add", 2, dt.NUMERIC, np.add, "x + y.", mixed=MIXED)
Sub = core("Sub", 2, dt.NUMERIC, np.subtract, "x - y.")
Mul = core("Mul", 2, dt.NUMERIC, _multiply, "x * y.", mixed=MIXED)
# RealDiv and Sqrt are not exact for complex types.
RealDiv = core("RealDiv", 2, dt.INEXACT, np.divide, "x / y.", costly=True, mixed=MIXED_IN_DIVISION)
Sqrt = core("Sqrt", 1, dt.INEXACT, np.sqrt, "The square root of x.", costly=True)
IntDiv = core("IntDiv", 2, dt.INTEGERS, _divide_integers, "x / y, truncated.", costly=True)
Mod = core("Mod", 2, FLOATS_OR_INTEGERS, np.fmod, "The remainder with x's sign.", costly=True)
Neg = core("Neg", 1, dt.NUMERIC, np.negative, "-x.")
Abs = core("Abs", 1, dt.REAL, np.abs, "|x|.")
Maximum = core("Maximum", 2, dt.REAL, _extreme(np.maximum, np.bitwise_and), "max(x, y), or NaN.")
Minimum = core("Minimum", 2, dt.REAL, _extreme(np.minimum, np.bitwise_or), "min(x, y), or NaN.")
Floor = core("Floor", 1, dt.FLOATS, np.floor, "x rounded down.")
Ceil = core("Ceil", 1, dt.FLOATS, np.ceil, "x rounded up.")
Trunc = core("Trunc", 1, dt.FLOATS, np.trunc, "x rounded toward zero.")
Rint = core("Rint", 1, dt.FLOATS, np.rint, "x rounded to a whole number, with ties to even.")

Equal = core("Equal", 2, dt.ALL, np.equal, "x == y.", result=dt.bool_)
NotEqual = core("NotEqual", 2, dt.ALL, np.not_equal, "x != y.", result=dt.bool_)
Less = core("Less", 2, dt.REAL, np.less, "x < y.", result=dt.bool_)
LessEqual = core("LessEqual", 2, dt.REAL, np.less_equal, "x <= y.", result=dt.bool_)
Greater = core("Greater", 2, dt.REAL, np.greater, "x > y.", result=dt.bool_)
GreaterEqual = core("GreaterEqual", 2, dt.REAL, np.greater_equal, "x >= y.", result=dt.bool_)
SelectV2 = Primitive(
    "SelectV2", Kind.POINTWISE, _select_rule, np.where, exact=True, doc="x if condition else y."
)

BitwiseAnd = core("BitwiseAnd", 2, _BITS, np.bitwise_and, "x & y.")
BitwiseOr = core("BitwiseOr", 2, _BITS, np.bitwise_or, "x | y.")
BitwiseXor = core("BitwiseXor", 2, _BITS, np.bitwise_xor, "x ^ y.")
Invert = core("Invert", 1, _BITS, np.invert, "~x.")
# A count that is negative or not below the width shifts every bit out.
LeftShift = core("LeftShift", 2, dt.INTEGERS, np.left_shift, "x << y.")
RightShift = core("RightShift", 2, dt.INTEGERS, np.right_shift, "x >> y, keeping the sign.")
