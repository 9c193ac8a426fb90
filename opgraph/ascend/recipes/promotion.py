"""The rules by which CANN's elementwise APIs choose the dtype that they compute in."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.steps import spec_of
from opgraph.ir import DType
from opgraph.ir import dtypes as dt
from opgraph.lowering.operands import Argument, Out, Scalar, Tensor
from opgraph.lowering.promotion import promote_types, promote_with_scalar, promote_with_zero_d

FLOAT32_EPSILON = 2.0**-23
EXACT_IN_FLOAT32 = 2**24  # up to which float32 holds every integer


def as_tensors(x: Argument, y: Argument) -> DType:
    """The table for two tensors, which some APIs apply to a scalar too."""
    return promote_types(x.dtype, y.dtype) or x.dtype


def as_in_pytorch(tensor: Argument, scalar: Argument) -> DType:
    """The 950's rule for a scalar, by which a float meets an integer tensor in float32."""
    return promote_with_scalar(tensor.dtype, scalar.dtype) or tensor.dtype


def by_kind(tensor: Argument, scalar: Argument) -> DType:
    """The older chips' usual rule, by which a float64 meets an integer tensor in float64."""
    if tensor.dtype.is_float and not scalar.dtype.is_complex:
        return tensor.dtype
    if scalar.dtype in dt.INEXACT or tensor.dtype is dt.bool_:
        return as_tensors(tensor, scalar)
    return tensor.dtype


def by_kind_and_output(tensor: Argument, scalar: Scalar, out: Out) -> DType:
    """As `by_kind`, but a float32 output keeps an integer tensor from becoming float64."""
    is_whole = tensor.dtype not in dt.INEXACT
    if is_whole and scalar.dtype is dt.float64 and spec_of(out).dtype is dt.float32:
        return dt.float32
    return by_kind(tensor, scalar)


def by_rank(chip: Chip, x: Tensor, y: Tensor) -> DType:
    """The rule of comparisons and extremes: on the 950, a lone 0-d tensor counts for less."""
    if not chip.is_950 or bool(x.ndim) == bool(y.ndim):
        return as_tensors(x, y)
    higher, lower = (x, y) if x.ndim else (y, x)
    return promote_with_zero_d(higher.dtype, lower.dtype) or higher.dtype


def nearly_survives(scalar: Scalar, dtype: DType) -> bool:
    """CANN's test of whether a float type holds a value. Infinities fail it."""
    return bool(abs(dtype.convert(scalar.value) - scalar.value) <= FLOAT32_EPSILON)


def widened_for(dtype: DType, *scalars: Scalar) -> DType:
    """The 950 leaves a half type for float32 if it would round one of the scalars."""
    is_rounded = dtype.is_half and not all(nearly_survives(x, dtype) for x in scalars)
    return dt.float32 if is_rounded else dtype
