"""Gradients of activations."""

from __future__ import annotations

import math

from opgraph.ir import Primitive
from opgraph.ir import dtypes as dt
from opgraph.ir.limits import MAX_RANK
from opgraph.l0.core.sources import constant
from opgraph.l0.core.views import Reshape
from opgraph.l0.families import activation_grad as l0
from opgraph.l0.families.layout import BroadcastTo
from opgraph.lowering.apis import activation as forward
from opgraph.lowering.apis.activation import parameters, require_not_negative
from opgraph.lowering.checks import (
    broadcast,
    promote,
    require_broadcasts_to,
    same_dtype,
    same_shape,
)
from opgraph.lowering.errors import LOWERING_FAILED, NULL_POINTER, AclnnError
from opgraph.lowering.frames.elementwise import load, load_broadcast
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, Out, Scalar, Tensor
from opgraph.lowering.registry import api

_NEEDS_BUFFER = ExtraCheck(
    "LogSigmoidBackward",
    "wants a buffer, which may be empty",
    "aclnn_logsigmoid_backward.cpp",
    NULL_POINTER,
)
_NO_CAST = "wants gradInput in the inputs' promoted type"
_GELU_HAS_NO_CAST = ExtraCheck("GeluBackwardV2", _NO_CAST, "aclnn_gelu_backward_v2.cpp")
_SHRINK_HAS_NO_CAST = ExtraCheck(
    "SoftshrinkBackward", _NO_CAST, "aclnn_softshrink_backward.cpp", LOWERING_FAILED
)


def _alike(op: Primitive, grad: Tensor, x: Tensor, out: Out, *scalars: Scalar | None) -> None:
    """For APIs whose three tensors have one dtype and one shape."""
    dtype = same_dtype(grad, x)
    same_shape(grad, x)
    out.store(op(grad.load(), x.load(), *parameters(dtype, *scalars)), Casts.NONE)


def _promoted(op: Primitive, grad: Tensor, x: Tensor, out: Out, *scalars: Scalar) -> None:
    """For APIs whose inputs promote, and whose kernel broadcasts them."""
    dtype = promote(grad, x)
    out.store(op(*load(dtype, grad, x), *parameters(dtype, *scalars)))


def _expanded(op: Primitive, grad: Tensor, x: Tensor, out: Out, *scalars: Scalar) -> None:
    """For APIs whose inputs promote, and are broadcast before the kernel."""
    dtype = promote(grad, x)
    out.store(op(*load_broadcast(dtype, grad, x), *parameters(dtype, *scalars)))


@api("aclnnHardsigmoidBackward", "hardsigmoid_backward", {"gradOutput self": dt.CORE_FLOATS})
def hardsigmoid_backward(gradOutput: Tensor, self: Tensor, out: Out) -> None:
    """gradOutput / 6 where -3 < self < 3, and 0 elsewhere."""
    dtype = promote(gradOutput, self)
    same_shape(gradOutput, self)
    alpha = dt.float32.convert(1 / 6)
    out.store(l0.HardSigmoidGrad(gradOutput.load(dtype), self.load(dtype), alpha=alpha, beta=0.5))


@api("aclnnHardswishBackward", "hardswish_backward", dt.CORE_FLOATS)
def hardswish_backward(gradOutput: Tensor, self: Tensor, out: Out) -> None:
    """gradOutput times 0 below -3, 1 above 3, and self / 3 + 1/2 from -3 to 3."""
    _alike(l0.HardSwishGrad, gradOutput, self, out)


@api("aclnnHardswishBackwardV2", "hardswish_backward", dt.CORE_FLOATS)
def hardswish_backward_v2(gradOutput: Tensor, self: Tensor, out: Out) -> None:
    """gradOutput times 0 up to -3, 1 from 3, and self / 3 + 1/2 between."""
    _alike(l0.HardSwishGradV2, gradOutput, self, out)


@api("aclnnHardtanhBackward", "hardtanh_backward", dt.CORE_FLOATS, defaults={"min": -1, "max": 1})
def hardtanh_backward(gradOutput: Tensor, self: Tensor, min: Scalar, max: Scalar, out: Out) -> None:
    """0 where self < min or self > max, and gradOutput elsewhere."""
    _alike(l0.HardtanhGrad, gradOutput, self, out, min, max)


@api("aclnnSiluBackward", "silu_backward", dt.CORE_FLOATS)
def silu_backward(gradOutput: Tensor, self: Tensor, gradInput: Out) -> None:
    """The gradient of aclnnSilu."""
    _alike(l0.SiluGrad, gradOutput, self, gradInput)


@api("aclnnSwishBackward", "silu_backward", dt.CORE_FLOATS)
def swish_backward(
    gradOutput: Tensor, self: Tensor, betaOptional: Scalar | None, gradInput: Out
) -> None:
    """The gradient of aclnnSwish."""
    _alike(l0.SwishGrad, gradOutput, self, gradInput, betaOptional)


@api("aclnnSeluBackward", "elu_backward", forward.SELU_DTYPES, max_rank=MAX_RANK)
def selu_backward(gradOutput: Tensor, result: Tensor, gradInput: Out) -> None:
    """The gradient of aclnnSelu, from its result."""
    _alike(l0.SeluGrad, gradOutput, result, gradInput)


@api(
    "aclnnLogSigmoidBackward",
    "log_sigmoid_backward",
    {"gradOutput self gradInput": dt.CORE_FLOATS},
    max_rank=MAX_RANK,
)
def log_sigmoid_backward(
    gradOutput: Tensor, self: Tensor, buffer: Tensor | None, gradInput: Out
) -> None:
    """gradOutput * sigmoid(-self). buffer is not read, though the library wants one."""
    if buffer is None:
        self.library_refuses(_NEEDS_BUFFER, "is null", "buffer")
    _alike(l0.LogSigmoidGrad, gradOutput, self, gradInput)


@api("aclnnSigmoidBackward", "sigmoid_backward", dt.INEXACT)
def sigmoid_backward(gradOutput: Tensor, output: Tensor, gradInput: Out) -> None:
    """gradOutput * output * (1 - output), with a complex output conjugated."""
    _expanded(l0.SigmoidGrad, gradOutput, output, gradInput)


@api("aclnnTanhBackward", "tanh_backward", dt.FLOATS)
def tanh_backward(gradOutput: Tensor, output: Tensor, gradInput: Out) -> None:
    """gradOutput * (1 - output^2)."""
    _alike(l0.TanhGrad, gradOutput, output, gradInput)


@api("aclnnMishBackward", "mish_backward", dt.CORE_FLOATS)
def mish_backward(gradOutput: Tensor, self: Tensor, gradInput: Out) -> None:
    """The gradient of aclnnMish."""
    _expanded(l0.MishGrad, gradOutput, self, gradInput)


@api("aclnnGeluBackward", "gelu_backward", dt.CORE_FLOATS, max_rank=MAX_RANK)
def gelu_backward(gradOutput: Tensor, self: Tensor, gradInput: Out) -> None:
    """The gradient of aclnnGelu, the tanh approximation."""
    _expanded(l0.GeluGrad, gradOutput, self, gradInput)


@api(
    "aclnnGeluBackwardV2",
    "gelu_backward",
    dt.CORE_FLOATS,
    defaults={"approximate": "none"},
    max_rank=MAX_RANK,
)
def gelu_backward_v2(gradOutput: Tensor, self: Tensor, approximate: str, gradInput: Out) -> None:
    """The gradient of aclnnGeluV2."""
    if approximate not in forward.APPROXIMATIONS:
        raise AclnnError("approximate", f"is {approximate!r}; expected 'none' or 'tanh'")
    dtype = promote(gradOutput, self)
    gradInput.library_requires_dtype(_GELU_HAS_NO_CAST, dtype)
    operands = load_broadcast(dtype, gradOutput, self)
    gradInput.store(l0.GeluGradV2(*operands, approximate=approximate))


@api("aclnnHardshrinkBackward", "hardshrink_backward", dt.CORE_FLOATS, defaults={"lambd": 0.5})
def hardshrink_backward(gradOutput: Tensor, self: Tensor, lambd: Scalar, gradInput: Out) -> None:
    """0 where |self| <= lambd, and gradOutput elsewhere."""
    _expanded(l0.HardShrinkGrad, gradOutput, self, gradInput, lambd)


@api(
    "aclnnSoftshrinkBackward",
    "softshrink_backward",
    dt.CORE_FLOATS,
    defaults={"lambda_": 0.5},
)
def softshrink_backward(gradOutput: Tensor, self: Tensor, lambda_: Scalar, gradInput: Out) -> None:
    """0 where |self| <= lambda, and gradOutput elsewhere."""
    require_not_negative(lambda_)
    if not gradInput.is_given_empty:
        gradInput.library_requires_dtype(_SHRINK_HAS_NO_CAST, promote(gradOutput, self))
    _expanded(l0.SoftShrinkGrad, gradOutput, self, gradInput, lambda_)


@api(
    "aclnnSoftplusBackward",
    "softplus_backward",
    {"gradOutput gradInput": dt.FLOATS, "self": dt.COMMON_REAL},
    defaults=forward.SOFTPLUS_DEFAULTS,
)
def softplus_backward(
    gradOutput: Tensor, self: Tensor, beta: Scalar, threshold: Scalar, gradInput: Out
) -> None:
    """gradOutput * sigmoid(beta * self), or gradOutput where beta * self > threshold."""
    _promoted(l0.SoftplusV2Grad, gradOutput, self, gradInput, beta, threshold)


@api(
    "aclnnLeakyReluBackward",
    "leaky_relu_backward",
    dt.FLOATS,
    defaults={"negativeSlope": 0.01, "selfIsResult": False},
)
def leaky_relu_backward(
    gradOutput: Tensor, self: Tensor, negativeSlope: Scalar, selfIsResult: bool, out: Out
) -> None:
    """gradOutput where self > 0, and negativeSlope * gradOutput elsewhere."""
    if selfIsResult:
        require_not_negative(negativeSlope, "since selfIsResult is true")
    _promoted(l0.LeakyReluGrad, gradOutput, self, out, negativeSlope)


@api(
    "aclnnEluBackward",
    "elu_backward",
    {"gradOutput selfOrResult": dt.CORE_FLOATS},
    defaults={**forward.ELU_DEFAULTS, "isResult": False},
)
def elu_backward(
    gradOutput: Tensor,
    alpha: Scalar,
    scale: Scalar,
    inputScale: Scalar,
    isResult: bool,
    selfOrResult: Tensor,
    gradInput: Out,
) -> None:
    """The gradient of aclnnElu, from its input or, with isResult, from its result."""
    scalars = parameters(same_dtype(gradOutput, selfOrResult), alpha, scale, inputScale)
    same_shape(gradOutput, selfOrResult)
    if isResult:
        require_not_negative(alpha, "since isResult is true")
    operands = gradOutput.load(), selfOrResult.load()
    gradInput.store(l0.EluGradV2(*operands, *scalars, is_result=isResult))


@api(
    "aclnnThresholdBackward",
    "threshold_backward",
    dt.CORE_FLOATS | {dt.int8, dt.uint8, dt.int32},
    defaults={"threshold": 0},
)
def threshold_backward(gradOutput: Tensor, self: Tensor, threshold: Scalar, out: Out) -> None:
    """0 where self <= threshold, and gradOutput elsewhere."""
    bound = forward.threshold_for(threshold, same_dtype(gradOutput, self))
    shape = broadcast(gradOutput, self)
    grad, x = gradOutput.load(), self.load()
    if bound is None:
        result = BroadcastTo(grad, shape=shape)
    else:
        result = (
            l0.ReluGrad(grad, x) if threshold.value == 0 else l0.ThresholdGradV2D(grad, x, bound)
        )
    out.store(result, Casts.NONE)


@api("aclnnLogitGrad", "logit_backward", dt.CORE_FLOATS, defaults={"eps": -1.0})
def logit_grad(x: Tensor, dy: Tensor, eps: float, out: Out) -> None:
    """dy / (x * (1 - x)); 0 outside [eps, 1 - eps], or for a negative eps NaN outside [0, 1]."""
    wide = same_dtype(x, dy).widened
    same_shape(x, dy)
    margin, outside = (0, math.nan) if eps < 0 else (eps, 0)
    result = l0.LogitGrad(x.load(), dy.load(), constant(margin, wide), constant(outside, wide))
    out.store(result, Casts.NONE)


@api(
    "aclnnPreluBackward",
    "_prelu_kernel_backward",
    dt.CORE_FLOATS,
    example="float32[2,3,4] float32[2,3,4] float32[3]",
)
def prelu_backward(
    gradOutput: Tensor, self: Tensor, weight: Tensor, gradInput: Out, gradWeight: Out
) -> None:
    """The gradients of aclnnPrelu for self and weight. Several weights give a 1-D gradWeight."""
    same_dtype(gradOutput, self, weight)
    require_broadcasts_to(gradOutput, self.shape)
    slopes = Reshape(weight.load(), shape=forward.channel_shape(self, weight))
    grad, x = gradOutput.load(), self.load()
    gradInput.store(l0.PReluGradUpdate(grad, x, slopes), Casts.NONE)
    is_shared = weight.spec.size == 1
    axes = tuple([axis for axis in range(self.ndim) if is_shared or axis != 1])
    total = l0.PReluGradReduce(grad, x, axes=axes)
    gradWeight.store(total, Casts.NONE, shape=weight.shape if is_shared else None)
