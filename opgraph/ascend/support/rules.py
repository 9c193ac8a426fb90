"""The differences between chips that depend on several arguments: promotion and cubeMathType."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from opgraph.ascend.chips import Chip
from opgraph.ascend.support.declare import adjusts
from opgraph.ir import dtypes as dt
from opgraph.lowering.checks import promote
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.frames.cube import ALLOW_FP32_DOWN_PRECISION, USE_FP16, USE_FP32_ADD
from opgraph.lowering.operands import Out, Scalar, Tensor, Tensors
from opgraph.lowering.promotion import promote_with_zero_d
from opgraph.lowering.signatures.api import Api

_REFUSE_FP32_ADD = ("aclnnAddmm", "aclnnBaddbmm")  # whatever the dtypes


@adjusts("EqTensor NeTensor GtTensor GeTensor LtTensor LeTensor Maximum Minimum", "950")
def rank_zero_d_lower(self: Tensor, other: Tensor, *_: Any) -> None:
    """As in PyTorch, a 0-d tensor decides the type only if it is of a higher kind."""
    if (self.ndim == 0) != (other.ndim == 0):
        lower, higher = (self, other) if self.ndim == 0 else (other, self)
        lower.dtype = promote_with_zero_d(higher.dtype, lower.dtype) or lower.dtype


@adjusts("Adds Subs Rsubs GtScalar", "950")
def follow_the_scalar_rule(self: Tensor, other: Scalar, *_: Any) -> None:
    """These APIs have rules of their own on other chips, and the documented one on the 950."""
    other.dtype = promote(self, other)


@adjusts("Gcd", "950")
def admit_bytes(self: Tensor, other: Tensor, out: Out) -> None:
    """The 950 computes in int8 and uint8 too, which pass the other checks as int16 would."""
    if promote(self, other) in (dt.int8, dt.uint8):
        self.dtype = dt.int16


@adjusts("Gcd", "910")
def require_int32(self: Tensor, other: Tensor, out: Out) -> None:
    if (dtype := promote(self, other)) is not dt.int32:
        raise AclnnError("self and other", f"promote to {dtype}; this chip takes only int32")


@adjusts("Cat", "950")
def admit_wide_unsigned(tensors: Tensors, *_: Any) -> None:
    """The 950 joins these too, which pass the other checks as int64 would."""
    if tensors and promote(*tensors) in dt.WIDE_UNSIGNED:
        for tensor in tensors:
            tensor.dtype = dt.int64


@adjusts("Cast", "950")
def admit_quantized(self: Tensor, dtype: dt.DType, out: Out) -> None:
    if dtype is dt.int4 and not self.spec.is_contiguous:
        self.refuse("is strided; expected a contiguous tensor, for a cast to int4")
    out.library_refusals = []
    if self.dtype in dt.FLOAT8:
        self.library_refusals = []


@adjusts("BitwiseAndScalar BitwiseOrScalar BitwiseXorScalar", "950")
@adjusts("Argsort AvgPool2d StdMeanCorrection VarMean", "950")
@adjusts("AdaptiveAvgPool3dBackward CtcLossBackward MaxPool2dWithIndicesBackward", "950")
def drop_extra_checks(*operands: Any) -> None:
    """The 950 has none of the checks that these APIs have in docs/refusals.md."""
    for operand in operands:
        if isinstance(operand, Tensor | Out):
            operand.library_refusals = []


def with_cube_mode(api: Api, chip: Chip, operands: Sequence[Any]) -> list[Any]:
    """The operands, with the cubeMathType in effect. Raises if the chip refuses the given one."""
    named = {item.name: x for item, x in zip(api.parameters, operands, strict=True)}
    if "cubeMathType" in named and not chip.multiplies_float32:
        named["cubeMathType"] = _mode_without_float32(api, named)
    return list(named.values())


def _mode_without_float32(api: Api, operands: Mapping[str, Any]) -> int:
    mode: int = operands["cubeMathType"]
    if mode in (ALLOW_FP32_DOWN_PRECISION, USE_FP16):
        return USE_FP16
    required = [item.name for item in api.inputs if item.is_tensor and not item.optional]
    factors = [operands[name] for name in required if name != "C"][-2:]  # C is Gemm's addend
    if any(x.dtype is dt.float32 for x in factors):
        reason = "this chip multiplies float32 only as float16; expected 1 or 2"
        raise AclnnError("cubeMathType", f"is {mode}, but {reason}")
    if mode == USE_FP32_ADD and (api.twin_of or api).name in _REFUSE_FP32_ADD:
        raise AclnnError("cubeMathType", f"is {mode}, which this chip does not have")
    return mode
