"""Activations."""

from __future__ import annotations

import math
from functools import partial

from opgraph.ir import DType, Primitive, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import format_shape
from opgraph.ir.limits import MAX_RANK
from opgraph.l0.core.sources import constant
from opgraph.l0.core.transcendental import Tanh
from opgraph.l0.core.views import Reshape
from opgraph.l0.families import activation as l0
from opgraph.l0.families.layout import Empty
from opgraph.l0.families.ternary import ClipByValueV2
from opgraph.lowering.checks import promote
from opgraph.lowering.frames.elementwise import load_saturated
from opgraph.lowering.frames.unary import floating, same_type
from opgraph.lowering.operands import Casts, Out, Scalar, Tensor
from opgraph.lowering.registry import Twin, api

APPROXIMATIONS = ("none", "tanh")
ELU_DEFAULTS = {"alpha": 1.0, "scale": 1.0, "inputScale": 1.0}
SOFTPLUS_DEFAULTS = {"beta": 1.0, "threshold": 20.0}
SELU_DTYPES = dt.CORE_FLOATS | {dt.int8, dt.int32}


def parameters(dtype: DType, *scalars: Scalar | None) -> list[Value]:
    """Real scalars as operands of a primitive on `dtype`, so float32 for a half type. Null is 1."""
    for scalar in filter(None, scalars):
        scalar.require(dt.REAL)
    wide = dtype.widened
    return [scalar.load(wide) if scalar else constant(1, wide) for scalar in scalars]


def require_not_negative(scalar: Scalar, why: str = "") -> None:
    if scalar.value.real < 0:
        scalar.refuse(f"is {scalar.value}; expected a number from 0 up{why and ', ' + why}")


_floating = partial(floating, family="activation")
_same_type = partial(same_type, family="activation", dtypes=dt.CORE_FLOATS)

_floating("Sigmoid", "1 / (1 + e^-self)", l0.Sigmoid, dt.INEXACT)
_floating("Tanh", "The hyperbolic tangent", Tanh, dt.CORE_FLOATS)
_same_type("Relu", "max(self, 0)", l0.Relu, dtypes=dt.CORE_FLOATS | dt.COMMON_INTEGERS - {dt.int16})
_same_type("Mish", "self * tanh(ln(1 + e^self))", l0.Mish)
_same_type("LogSigmoid", "-ln(1 + e^-self)", l0.LogSigmoid, inplace=False, max_rank=MAX_RANK)
_same_type(
    "Gelu", "The tanh approximation of GELU. aclnnGeluV2 has the exact one", l0.Gelu, inplace=False
)
_same_type(
    "Hardsigmoid",
    "self / 6 + 1/2, clamped to [0, 1]",
    l0.HardSigmoid,
    dtypes=dt.CORE_FLOATS | {dt.int32},
    inplace=Twin("self"),
)
_same_type(
    "Hardswish",
    "self * hardsigmoid(self)",
    l0.HardSwish,
    casts=Casts.SAFE,
    inplace=Twin("self"),
    max_rank=MAX_RANK,
)
_same_type(
    "Selu",
    "1.0507 * self where self > 0, and 1.7581 * (e^self - 1) elsewhere",
    l0.Selu,
    dtypes=SELU_DTYPES,
    casts=Casts.SAME,
    max_rank=MAX_RANK,
)


@api(
    "aclnnLogSigmoidForward", "log_sigmoid_forward", {"self out": dt.CORE_FLOATS}, max_rank=MAX_RANK
)
def log_sigmoid_forward(self: Tensor, out: Out, buffer: Out) -> None:
    """-ln(1 + e^-self). buffer receives nothing of use, and is allocated empty."""
    out.store(l0.LogSigmoid(self.load()), Casts.NONE)
    shape = buffer.given.shape if buffer.given else (0,)
    buffer.store(Empty(shape=shape, dtype=buffer.dtype_or(self.dtype)), Casts.NONE)


@api(
    "aclnnGeluV2",
    "gelu",
    dt.CORE_FLOATS,
    defaults={"approximate": "none"},
    choices={"approximate": APPROXIMATIONS},
)
def gelu_v2(x: Tensor, approximate: int, y: Out) -> None:
    """x times the standard normal distribution function of it, or its tanh approximation."""
    y.store(l0.GeluV2(x.load(), approximate=APPROXIMATIONS[approximate]), Casts.NONE)


@api("aclnnSwish", "silu", dt.CORE_FLOATS)
def swish(self: Tensor, betaOptional: Scalar | None, out: Out) -> None:
    """self * sigmoid(beta * self), where beta is 1 if null."""
    out.store(l0.Swish(self.load(), *parameters(self.dtype, betaOptional)), Casts.NONE)


@api("aclnnSilu", "silu", dt.CORE_FLOATS, max_rank=MAX_RANK)
def silu(self: Tensor, out: Out) -> None:
    """self * sigmoid(self)."""
    swish.body(self, None, out)


def _apply(op: Primitive, self: Tensor, out: Out, *scalars: Scalar) -> None:
    out.store(op(self.load(), *parameters(self.dtype, *scalars)))


@api("aclnnElu", "elu", dt.FLOATS, defaults=ELU_DEFAULTS, inplace=Twin())
def elu(self: Tensor, alpha: Scalar, scale: Scalar, inputScale: Scalar, out: Out) -> None:
    """scale * self where self > 0, and scale * alpha * (e^(inputScale * self) - 1) elsewhere."""
    _apply(l0.Elu, self, out, alpha, scale, inputScale)


@api("aclnnCelu", "celu", dt.CORE_FLOATS, defaults=ELU_DEFAULTS, inplace=Twin())
def celu(self: Tensor, alpha: Scalar, out: Out) -> None:
    """self where self > 0, and alpha * (e^(self / alpha) - 1) elsewhere."""
    if dt.float32.convert(alpha.value) == 0:
        alpha.refuse(f"is {alpha.value}; expected a number that is not 0 in float32")
    _apply(l0.CeluV2, self, out, alpha)


@api("aclnnLeakyRelu", "leaky_relu", dt.FLOATS, defaults={"negativeSlope": 0.01}, inplace=Twin())
def leaky_relu(self: Tensor, negativeSlope: Scalar, out: Out) -> None:
    """self where self > 0, and negativeSlope * self elsewhere."""
    _apply(l0.LeakyRelu, self, out, negativeSlope)


@api("aclnnSoftplus", "softplus", dt.CORE_FLOATS, defaults=SOFTPLUS_DEFAULTS)
def softplus(self: Tensor, beta: Scalar, threshold: Scalar, out: Out) -> None:
    """ln(1 + e^(beta * self)) / beta, or self where beta * self > threshold."""
    _apply(l0.SoftplusV2, self, out, beta, threshold)


@api("aclnnHardshrink", "hardshrink", dt.CORE_FLOATS, defaults={"lambd": 0.5})
def hardshrink(self: Tensor, lambd: Scalar, out: Out) -> None:
    """0 where |self| <= lambd, and self elsewhere."""
    _apply(l0.HardShrink, self, out, lambd)


@api("aclnnSoftshrink", "softshrink", dt.CORE_FLOATS, defaults={"lambd": 0.5})
def softshrink(self: Tensor, lambd: Scalar, out: Out) -> None:
    """self moved toward 0 by lambd, and no further."""
    require_not_negative(lambd)
    _apply(l0.SoftShrink, self, out, lambd)


@api(
    "aclnnHardtanh",
    "hardtanh",
    dt.FLOATS | dt.COMMON_INTEGERS,
    defaults={"clipValueMin": -1, "clipValueMax": 1},
    inplace=Twin(),
)
def hardtanh(self: Tensor, clipValueMin: Scalar, clipValueMax: Scalar, out: Out) -> None:
    """self clamped to [clipValueMin, clipValueMax]."""
    for bound in clipValueMin, clipValueMax:
        bound.require(dt.REAL)
    low, high = load_saturated(clipValueMin, self.dtype), load_saturated(clipValueMax, self.dtype)
    if clipValueMin.value > clipValueMax.value:
        clipValueMin.refuse(f"is {clipValueMin.value}; expected at most {clipValueMax.value}")
    out.store(ClipByValueV2(self.load(), low, high), Casts.NONE)


def threshold_for(threshold: Scalar, dtype: DType) -> Value | None:
    """The threshold as an operand for `dtype`, or None if every integer of `dtype` is above it."""
    threshold.require(dt.REAL)
    if not dtype.is_integer:
        return threshold.load(dtype.widened)
    if not threshold.value >= dtype.min:
        return None
    return constant(math.floor(min(threshold.value, dtype.max)), dtype)


@api("aclnnThreshold", "threshold", dt.CORE_FLOATS | dt.COMMON_INTEGERS, inplace=Twin())
def threshold(self: Tensor, threshold: Scalar, value: Scalar, out: Out) -> None:
    """value where self <= threshold, and self elsewhere."""
    bound, (filler,) = threshold_for(threshold, self.dtype), parameters(self.dtype, value)
    out.store(self.load() if bound is None else l0.Threshold(self.load(), bound, filler))


def channel_shape(self: Tensor, weight: Tensor) -> Shape:
    """The shape in which PReLU's weight broadcasts with self: along axis 1, or one element."""
    channels = self.shape[1] if self.ndim > 1 else 1
    size = dims.product(weight.shape)
    if size not in (1, channels):
        wanted = "one element" if channels == 1 else f"one element or {channels}, one a channel"
        weight.refuse(f"has shape {format_shape(weight.shape)}; expected {wanted}")
    return tuple([size if axis == 1 else 1 for axis in range(self.ndim)])


@api("aclnnPrelu", "prelu", dt.CORE_FLOATS, example="float32[2,3,4] float32[3]")
def prelu(self: Tensor, weight: Tensor, out: Out) -> None:
    """self where self > 0, and weight * self elsewhere, with one weight or one a channel."""
    dtype = promote(self, weight)
    shape = channel_shape(self, weight)
    out.store(l0.PRelu(self.load(dtype), Reshape(weight.load(dtype), shape=shape)))
