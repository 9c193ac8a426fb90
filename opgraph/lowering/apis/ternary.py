"""Selection, clamping, interpolation and multiply-add."""

from __future__ import annotations

from opgraph.ir import DType, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.limits import MAX_RANK
from opgraph.l0.core.accumulate import identity
from opgraph.l0.core.arithmetic import SelectV2
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.sources import constant
from opgraph.l0.families.ternary import Addcdiv, Addcmul, ClipByValueV2, Lerp, MaskedFill
from opgraph.lowering.checks import broadcast, promote, require_broadcasts_to, same_dtype
from opgraph.lowering.errors import NULL_POINTER, AclnnError
from opgraph.lowering.frames.elementwise import load, load_saturated
from opgraph.lowering.operands import Argument, Casts, InOut, Out, Scalar, Tensor
from opgraph.lowering.promotion import can_cast
from opgraph.lowering.registry import Twin, api

_CLAMP_DTYPES = {
    "self out": dt.COMMON_REAL - dt.BOOL,
    "clipValueMin clipValueMax max": dt.COMMON_REAL,
}
_MASKED_FILL_DTYPES = {
    "selfRef": dt.CORE_FLOATS | dt.INDICES | {dt.int8, dt.bool_},
    "mask": dt.BOOL,
}


@api("aclnnSWhere", "where", {"condition": dt.BOOL | {dt.uint8}})
def s_where(condition: Tensor, self: Tensor, other: Tensor, out: Out) -> None:
    """self where condition holds, and other elsewhere."""
    dtype = promote(self, other)
    broadcast(condition, self, other)
    out.store(SelectV2(condition.load().to(dt.bool_), self.load(dtype), other.load(dtype)))


@api("aclnnInplaceMaskedFillScalar", "masked_fill_", _MASKED_FILL_DTYPES, scalars="value")
@api("aclnnInplaceMaskedFillTensor", "masked_fill_", _MASKED_FILL_DTYPES)
def masked_fill(selfRef: InOut, mask: Tensor, value: Argument) -> None:
    """value, written into selfRef where mask holds."""
    require_broadcasts_to(mask, selfRef.shape)
    if isinstance(value, Tensor):
        require_broadcasts_to(value, selfRef.shape)
    filled = MaskedFill(selfRef.load(), mask.load(dt.bool_), value.load(selfRef.dtype))
    selfRef.store(filled, Casts.NONE)


def _bound(given: Argument | None, dtype: DType, combine: str) -> Value:
    """A missing bound is the identity of `combine`, which clamps nothing."""
    return load_saturated(given, dtype) if given else constant(identity(combine, dtype), dtype)


@api(
    "aclnnClamp",
    "clamp",
    _CLAMP_DTYPES,
    scalars="clipValueMin clipValueMax",
    example="f16[4,4] 0 1",
)
@api("aclnnClampTensor", "clamp", _CLAMP_DTYPES)
def clamp(
    self: Tensor, clipValueMin: Argument | None, clipValueMax: Argument | None, out: Out
) -> None:
    """min(max(self, clipValueMin), clipValueMax); one bound may be missing."""
    bounds = [bound for bound in (clipValueMin, clipValueMax) if bound]
    if not bounds:
        reason = "are both null; expected at least one bound"
        raise AclnnError("clipValueMin and clipValueMax", reason, NULL_POINTER)
    dtype = promote(self, *bounds)
    if isinstance(bounds[0], Scalar) and not can_cast(dtype, out.dtype_or(dtype)):
        dtype = self.dtype  # out cannot take the promoted type, so the bounds become self's
    broadcast(self, *bounds)
    low, high = _bound(clipValueMin, dtype, "max"), _bound(clipValueMax, dtype, "min")
    out.store(ClipByValueV2(self.load(dtype), low, high))


@api("aclnnClampMin", "clamp_min", _CLAMP_DTYPES, scalars="clipValueMin", family="binary")
@api("aclnnClampMinTensor", "clamp_min", _CLAMP_DTYPES, inplace=Twin(), family="binary")
def clamp_min(self: Tensor, clipValueMin: Argument, out: Out) -> None:
    """self, raised to at least clipValueMin."""
    clamp.body(self, clipValueMin, None, out)


@api(
    "aclnnClampMax",
    "clamp_max",
    _CLAMP_DTYPES,
    rename={"max": "clipValueMax"},
    scalars="max",
    inplace=Twin(),
    family="binary",
)
@api("aclnnClampMaxTensor", "clamp_max", _CLAMP_DTYPES, inplace=Twin(), family="binary")
def clamp_max(self: Tensor, max: Argument, out: Out) -> None:
    """self, lowered to at most the bound."""
    clamp.body(self, None, max, out)


@api("aclnnLerp", "lerp", dt.CORE_FLOATS, inplace=Twin(), max_rank=MAX_RANK)
def lerp(self: Tensor, end: Tensor, weight: Tensor, out: Out) -> None:
    """self + weight * (end - self)."""
    same_dtype(self, end, weight)
    broadcast(self, end, weight)
    out.store(Lerp(self.load(), end.load(), weight.load()), Casts.NONE)


@api(
    "aclnnLerps",
    "lerp",
    {"self end": dt.CORE_FLOATS, "weight": dt.REAL, "out": dt.FLOATS},
    inplace=Twin(),
    max_rank=MAX_RANK,
)
def lerps(self: Tensor, end: Tensor, weight: Scalar, out: Out) -> None:
    """self + weight * (end - self)."""
    same_dtype(self, end)
    broadcast(self, end)
    out.store(Lerp(self.load(), end.load(), weight.load(dt.float32)))


@api(
    "aclnnAddcmul",
    "addcmul",
    dt.COMMON_REAL - {dt.bool_, dt.int16},
    defaults={"value": 1},
    inplace=Twin(),
)
def addcmul(self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar, out: Out) -> None:
    """self + value * tensor1 * tensor2."""
    value.require(dt.REAL)
    dtype = promote(self, tensor1, tensor2)
    factor = Cast(value.load(dtype.widened), dtype=dtype.widened)
    out.store(Addcmul(*load(dtype, self, tensor1, tensor2), factor))


@api("aclnnAddcdiv", "addcdiv", dt.FLOATS | {dt.int64}, defaults={"value": 1}, inplace=Twin())
def addcdiv(self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar, out: Out) -> None:
    """self + value * tensor1 / tensor2."""
    value.require(dt.REAL)
    dtype = promote(self, tensor1, tensor2)
    out.store(Addcdiv(*load(dtype, self, tensor1, tensor2), value.load(dtype.widened)))
