"""Recipes for powers, logarithms, angles and other functions of two numbers."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.kernels.table import ai_core_dtypes
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.elementwise import gather_then_cast, pointwise
from opgraph.ascend.recipes.promotion import as_in_pytorch, as_tensors, by_kind
from opgraph.ascend.recipes.steps import cast, launch, spec_of, store
from opgraph.ir import DType
from opgraph.ir import dtypes as dt
from opgraph.l0.families.layout import BroadcastTo, filled
from opgraph.lowering.frames.elementwise import inexact, load
from opgraph.lowering.operands import Argument, Out, Scalar, Tensor

_POWS_EXPONENTS = (0.5, 2, 3, -0.5, -1, -2)
_SQUARED_IN_INT32 = frozenset({dt.bool_, dt.int8, dt.uint8, dt.int16})
_SQUARED_ON_950 = dt.CORE_FLOATS | dt.COMPLEX | {dt.int64}


def _power_dtype(chip: Chip, tensor: Tensor, scalar: Scalar, exponent: DType, out: Out) -> DType:
    if chip.is_950:
        return as_in_pytorch(tensor, scalar)
    if exponent is dt.float64 and spec_of(out).dtype is dt.float32:
        return dt.float32
    return by_kind(tensor, scalar)


@recipe("aclnnPowTensorScalar")
def pow_by_scalar(chip: Chip, self: Tensor, exponent: Scalar, out: Out) -> None:
    """Pows for six common exponents, and else Square, a copy or Pow."""
    dtype = _power_dtype(chip, self, exponent, exponent.dtype, out)
    x, power = self.load(dtype), exponent.value
    if power in _POWS_EXPONENTS and dtype in dt.CORE_FLOATS and (chip.is_910b or chip.is_310p):
        x = launch("Pows", x, exponent.load(dtype))
    elif power == 2 and (dtype in _SQUARED_ON_950 or not chip.is_950):
        wide = dt.int32 if dtype in _SQUARED_IN_INT32 else dtype
        x = launch("Square", cast(x, wide, "Square takes no narrower integers"))
    elif power != 1 or chip.is_950:
        x = launch("Pow", x, exponent.load(dtype))
    store(out, x)


@recipe("aclnnPowScalarTensor")
def pow_of_scalar(chip: Chip, self: Scalar, exponent: Tensor, out: Out) -> None:
    """The 910B leaves it to its AI CPU kernel to convert the exponent."""
    wanted = spec_of(out)
    if chip.is_950 and self.value == 1 and not wanted.dtype.is_complex:
        return store(out, filled(1, wanted.dtype, wanted.shape))
    dtype = _power_dtype(chip, exponent, self, exponent.dtype, out)
    is_readable = not {self.dtype, exponent.dtype} & {dt.bool_, dt.bfloat16}
    stays = chip.is_910b and is_readable and dtype not in ai_core_dtypes("Pow", chip)
    return store(out, pointwise("Pow", self.load(dtype), exponent.load(None if stays else dtype)))


@recipe("aclnnAtan2")
def atan2(chip: Chip, self: Tensor, other: Tensor, out: Out) -> None:
    store(out, pointwise("Atan2", *gather_then_cast(inexact(as_tensors(self, other)), self, other)))


@recipe("aclnnLogAddExp", "aclnnLogAddExp2")
def log_add_exp(chip: Chip, self: Tensor, other: Tensor, out: Out) -> None:
    store(out, pointwise("LogAddExp", *load(spec_of(out).dtype, self, other)))


@recipe("aclnnXLogYScalarSelf", "aclnnXLogYScalarOther")
def xlogy_with_scalar(chip: Chip, self: Argument, other: Argument, out: Out) -> None:
    dtype = as_tensors(self, other)
    store(out, pointwise("XLogY", *load(dtype if dtype.is_half else dt.float32, self, other)))


@recipe("aclnnHeaviside")
def heaviside(chip: Chip, input: Tensor, values: Tensor, out: Out) -> None:
    """Unless `values` is one number, unequal shapes have both operands broadcast."""
    operands = [input.load(), values.load()]
    if values.spec.size != 1 and input.shape != values.shape:
        operands = [BroadcastTo(x, shape=spec_of(out).shape) for x in operands]
    store(out, pointwise("Heaviside", *operands))


@recipe("aclnnPolar")
def polar(chip: Chip, input: Tensor, angle: Tensor, out: Out) -> None:
    radius, turn = input.load(), angle.load()
    if chip.is_950:
        return store(out, launch("Polar", radius, turn, out=spec_of(out)))
    sine, cosine = launch("Sin", turn), launch("Cos", turn)
    imaginary, real = pointwise("Mul", sine, radius), pointwise("Mul", cosine, radius)
    return store(out, launch("Complex", real, imaginary, out=spec_of(out)))
