"""Recipes for logic, operations on bits, and shifts."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.kernels.table import ai_core_dtypes
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.elementwise import gather_then_cast, pointwise
from opgraph.ascend.recipes.promotion import as_in_pytorch, as_tensors
from opgraph.ascend.recipes.steps import spec_of, store
from opgraph.ir import DType, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.views import unsqueeze
from opgraph.l0.families.reduce import ReduceAny
from opgraph.l0.families.reinterpret import Reinterpret
from opgraph.lowering.frames.elementwise import expanded, load
from opgraph.lowering.operands import Argument, Out, Scalar, Tensor
from opgraph.lowering.promotion import promote_types

_ON_BOOL = {"BitwiseAnd": "LogicalAnd", "BitwiseOr": "LogicalOr", "BitwiseXor": "NotEqual"}


@recipe("aclnnLogicalOr")
def logical_or(chip: Chip, self: Tensor, other: Tensor, out: Out) -> None:
    """The 950's kernel takes numbers of one type as they are."""
    is_taken = self.dtype is other.dtype and self.dtype in ai_core_dtypes("LogicalOr", chip)
    operands = gather_then_cast(self.dtype if is_taken else dt.bool_, self, other)
    store(out, pointwise("LogicalOr", *operands, dtype=dt.bool_))


def _is_nonzero(x: Tensor) -> Value:
    if not x.dtype.is_complex:
        return x.load(dt.bool_)
    part = dt.float32 if x.dtype is dt.complex64 else dt.float64
    parts = Reinterpret(unsqueeze(x.load(), [x.ndim]), dtype=part)
    return ReduceAny(Cast(parts, dtype=dt.bool_), axes=(x.ndim,), keepdims=False)


@recipe("aclnnLogicalXor")
def logical_xor(chip: Chip, self: Tensor, other: Tensor, out: Out) -> None:
    store(out, pointwise("NotEqual", _is_nonzero(self), _is_nonzero(other)))


def _bits_dtype(chip: Chip, op: str, self: Tensor, other: Argument) -> DType:
    """Before the 950 a scalar promotes like a tensor. Or and Xor take a small int64 as int32."""
    if isinstance(other, Scalar) and chip.is_950:
        return as_in_pytorch(self, other)
    is_small = isinstance(other, Scalar) and other.dtype is dt.int64 and other.survives(dt.int32)
    if is_small and op != "BitwiseAnd":
        return promote_types(self.dtype, dt.int32) or self.dtype
    return as_tensors(self, other)


def _bitwise(op: str, *apis: str) -> None:
    @recipe(*apis)
    def bitwise(chip: Chip, self: Tensor, other: Argument, out: Out) -> None:
        dtype = _bits_dtype(chip, op, self, other)
        operands = gather_then_cast(dtype, self, other)
        store(out, pointwise(_ON_BOOL[op] if dtype is dt.bool_ else op, *operands))


_bitwise("BitwiseAnd", "aclnnBitwiseAndScalar")
_bitwise("BitwiseOr", "aclnnBitwiseOrScalar")
_bitwise("BitwiseXor", "aclnnBitwiseXorScalar", "aclnnBitwiseXorTensor")


@recipe("aclnnLeftShift", "aclnnLeftShifts")
def left_shift(chip: Chip, self: Tensor, count: Argument, out: Out) -> None:
    operands = load(as_tensors(self, count), self, count)
    store(out, pointwise("LeftShift", *[expanded(x, spec_of(out).shape) for x in operands]))
