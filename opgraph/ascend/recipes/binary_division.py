"""Recipes for quotients and remainders."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.elementwise import cast_on_device, load_for, pointwise
from opgraph.ascend.recipes.promotion import as_in_pytorch, as_tensors, by_kind
from opgraph.ascend.recipes.steps import broadcast_to_an_axis, cast, launch, spec_of, store
from opgraph.ir import DType, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.casts import Cast
from opgraph.l0.families.layout import BroadcastTo
from opgraph.lowering.frames.elementwise import inexact, load
from opgraph.lowering.operands import Argument, InOut, Out, Scalar, Tensor
from opgraph.lowering.promotion import promote_types

_TRUNC, _FLOOR = 1, 2  # the modes of DivMod
_TRUNCATED_UNCAST = ({dt.float32, dt.float16}, {dt.float32, dt.int32})


def _divides_uncast(chip: Chip, self: Tensor, other: Argument) -> bool:
    """The 910B's division kernels take any two of AI Core's float types."""
    return chip.is_910b and {self.dtype, other.dtype} <= dt.CORE_FLOATS


def _real_div_dtype(chip: Chip, self: Tensor, other: Argument, promoted: DType) -> DType:
    """Integers become float32 first, but for the bool and int32 that RealDiv converts itself."""
    if chip.is_950:
        is_taken = promoted in (dt.bool_, dt.int32)
    else:
        taken = (dt.bool_, dt.int32) if chip.is_910b else (dt.bool_,)
        is_taken = self.dtype is other.dtype and promoted in taken
    return promoted if is_taken else inexact(promoted)


def _real_div(x: Value, y: Value) -> Value:
    return pointwise("RealDiv", x, y, dtype=inexact(x.dtype))


@recipe("aclnnDiv")
def div(chip: Chip, self: Tensor, other: Tensor, out: Out) -> None:
    promoted = as_tensors(self, other)
    if _divides_uncast(chip, self, other):
        dtype = self.dtype if isinstance(self, InOut) else promoted
        return store(out, pointwise("RealDiv", self.load(), other.load(), dtype=dtype))
    dtype = _real_div_dtype(chip, self, other, promoted)
    return store(out, _real_div(*[load_for(chip, "RealDiv", dtype, x) for x in (self, other)]))


@recipe("aclnnDivs")
def divs(chip: Chip, self: Tensor, other: Scalar, out: Out) -> None:
    """One RealDiv, whose result has the tensor's type. The 950 multiplies by the inverse."""
    if _divides_uncast(chip, self, other):
        return store(out, launch("RealDiv", self.load(), other.load()))
    if chip.is_910b and (self.dtype, other.dtype) == (dt.bfloat16, dt.float64):
        return store(out, launch("RealDiv", self.load(), other.load(dt.float32)))
    promoted = as_tensors(self, other)
    dtype = self.dtype if self.dtype in dt.INEXACT else dt.float32
    if other.dtype.is_complex:
        dtype = promote_types(dtype, other.dtype) or dtype
    elif promoted not in dt.INEXACT:
        dtype = _real_div_dtype(chip, self, other, promoted)
    dtype = dtype.widened if chip.is_950 else dtype
    has_floats = self.dtype in dt.CORE_FLOATS and other.dtype.is_float
    if chip.is_950 and has_floats and (self.spec.is_contiguous or other.dtype is not dt.float64):
        return store(out, launch("Muls", self.load(dtype)))
    return store(out, _real_div(load_for(chip, "RealDiv", dtype, self), other.load(dtype)))


def _floor_dtype(chip: Chip, self: Tensor, other: Argument) -> DType:
    is_like_pytorch = chip.is_950 and isinstance(other, Scalar)
    dtype = as_in_pytorch(self, other).widened if is_like_pytorch else as_tensors(self, other)
    return dt.float32 if dtype is dt.bool_ else dtype


@recipe("aclnnFloorDivide", "aclnnFloorDivides")
def floor_divide(chip: Chip, self: Tensor, other: Argument, out: Out) -> None:
    store(out, pointwise("FloorDiv", *load(_floor_dtype(chip, self, other), self, other)))


def _unfloored_dtype(chip: Chip, self: Tensor, other: Argument) -> DType:
    """For DivMod's other two modes. Before the 950, float64 divides as float32."""
    promoted = as_tensors(self, other)
    if isinstance(other, Scalar) and chip.is_950:
        promoted = as_in_pytorch(self, other).widened
    elif isinstance(other, Scalar) and promoted.is_float:
        promoted = inexact(self.dtype)
    dtype = _real_div_dtype(chip, self, other, promoted)
    return dt.float32 if dtype is dt.float64 and not chip.is_950 else dtype


def _gathered(self: Tensor, other: Argument) -> tuple[Value, Value]:
    """DivMod gathers its divisor first."""
    y = other.load()
    return self.load(), y


def _converted(x: Value, y: Value, dtype: DType) -> tuple[Value, Value]:
    return Cast(x, dtype=dtype), Cast(y, dtype=dtype)


def _truncated_on_950(chip: Chip, self: Tensor, other: Argument) -> Value:
    x, y = _gathered(self, other)
    if isinstance(other, Tensor) and not other.ndim:
        y = BroadcastTo(y, shape=(1,))
    if {x.dtype, y.dtype} in _TRUNCATED_UNCAST:
        return pointwise("TruncateDiv", x, y, dtype=dt.float32)
    dtype = x.dtype if x.dtype is y.dtype and x.dtype.is_half else _floor_dtype(chip, self, other)
    return pointwise("TruncateDiv", *_converted(x, y, dtype))


def _uncast_quotient(self: Tensor, other: Argument, mode: int, is_in_place: bool) -> Value:
    x, y = _gathered(self, other)
    keeps_dtype = mode != _TRUNC and (is_in_place or isinstance(other, Scalar))
    dtype = self.dtype if keeps_dtype else as_tensors(self, other)
    quotient = pointwise("FloorDiv" if mode == _FLOOR else "RealDiv", x, y, dtype=dtype)
    return launch("InplaceTrunc", quotient) if mode == _TRUNC else quotient


def _floored(chip: Chip, self: Tensor, other: Argument) -> Value:
    dtype = _floor_dtype(chip, self, other)
    working = dt.int32 if chip.is_950 and dtype is dt.int16 else dtype
    quotient = pointwise("FloorDiv", *_converted(*_gathered(self, other), working))
    return cast(quotient, dtype, "the 950 divides int16 as int32")


@recipe("aclnnDivMod", "aclnnDivMods")
def div_mod(chip: Chip, self: Tensor, other: Argument, mode: int, out: Out) -> None:
    if chip.is_950 and mode == _TRUNC:
        quotient = _truncated_on_950(chip, self, other)
    elif _divides_uncast(chip, self, other):
        quotient = _uncast_quotient(self, other, mode, isinstance(self, InOut))
    elif mode == _FLOOR:
        quotient = _floored(chip, self, other)
    else:
        x, y = _converted(*_gathered(self, other), _unfloored_dtype(chip, self, other))
        stays_whole = mode == _TRUNC and x.dtype is dt.int32
        quotient = pointwise("RealDiv", x, y) if stays_whole else _real_div(x, y)
        quotient = launch("Trunc", quotient) if mode == _TRUNC else quotient
    store(out, quotient)


@recipe("aclnnFmodScalar")
def fmod_scalar(chip: Chip, self: Tensor, other: Scalar, out: Out) -> None:
    dtype = by_kind(self, other) if chip.is_950 else as_tensors(self, other)
    store(out, launch("Mod", self.load(dtype), cast_on_device(other.load(), dtype)))


def _with_an_axis(x: Tensor, dtype: DType) -> Value:
    """Before the 950, FloorMod takes no 0-d tensor."""
    return Cast(broadcast_to_an_axis(x.load()), dtype=dtype)


def _spread(scalar: Scalar, dtype: DType, tensor: Tensor) -> Value:
    return BroadcastTo(scalar.load(dtype), shape=tensor.shape or (1,))


@recipe("aclnnRemainderTensorTensor", "aclnnRemainderTensorScalar")
def remainder(chip: Chip, self: Tensor, other: Argument, out: Out) -> None:
    """Only the 950's AI Core kernel broadcasts by itself."""
    dtype = by_kind(self, other) if isinstance(other, Scalar) else as_tensors(self, other)
    if chip.is_950 and dtype is not dt.float64:
        operands = load(dtype, self, other)
    elif isinstance(other, Scalar):
        operands = [_with_an_axis(self, dtype), _spread(other, dtype, self)]
    else:
        shape = spec_of(out).shape
        operands = [_with_an_axis(x, dtype) for x in (self, other)]
        operands = [
            x if x.shape == shape else BroadcastTo(x, shape=shape or (1,)) for x in operands
        ]
    store(out, pointwise("FloorMod", *operands))


@recipe("aclnnRemainderScalarTensor")
def remainder_of_scalar(chip: Chip, self: Scalar, other: Tensor, out: Out) -> None:
    if chip.is_950:
        operands = load(by_kind(other, self), self, other)
    else:
        dtype = spec_of(out).dtype
        operands = [_spread(self, dtype, other), _with_an_axis(other, dtype)]
    store(out, pointwise("FloorMod", *operands))
