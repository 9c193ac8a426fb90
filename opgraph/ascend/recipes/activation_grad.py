"""Recipes for the gradients of activations."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.reasons import Reason
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.promotion import FLOAT32_EPSILON
from opgraph.ascend.recipes.steps import broadcast_all, cast, launch, spec_of, store, store_together
from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.l0.families.layout import Contiguous
from opgraph.lowering.checks import broadcast, promote
from opgraph.lowering.frames.elementwise import expanded
from opgraph.lowering.operands import Out, Scalar, Tensor


def _loaded_output(out: Out) -> list[Value]:
    """The output as the API gathers it before writing it, unless the call allocates it."""
    return [] if out.destination is None else [Contiguous(out.destination)]


@recipe("aclnnHardswishBackward")
def hardswish_backward(chip: Chip, gradOutput: Tensor, self: Tensor, out: Out) -> None:
    x = self.load()  # before the gradient
    store(out, launch("HardSwishGrad", gradOutput.load(), x))


@recipe("aclnnHardtanhBackward")
def hardtanh_backward(chip: Chip, gradOutput: Tensor, self: Tensor, *, out: Out) -> None:
    """A strided output is gathered, though the kernel only writes it."""
    grad, x = gradOutput.load(), self.load()
    store(out, launch("HardtanhGrad", x, grad, after=_loaded_output(out)))


@recipe("aclnnGeluBackward")
def gelu_backward(chip: Chip, gradOutput: Tensor, self: Tensor, gradInput: Out) -> None:
    """The output is gathered and cast like an input. Only the 950's kernel broadcasts."""
    dtype, shape = promote(gradOutput, self), broadcast(gradOutput, self)
    grad, x = gradOutput.load(), self.load()
    why = "GeluGrad overwrites it in that type"
    target = [cast(old, dtype, why, Reason.OUTPUT_DTYPE) for old in _loaded_output(gradInput)]
    if not chip.is_950:
        grad, x = expanded(grad, shape), expanded(x, shape)
    x, grad = x.to(dtype), grad.to(dtype)
    result = spec_of(gradInput).dense(dtype)
    store(gradInput, launch("GeluGrad", grad, x, grad, out=result, after=target))


@recipe("aclnnGeluBackwardV2")
def gelu_backward_v2(chip: Chip, gradOutput: Tensor, self: Tensor, *, gradInput: Out) -> None:
    """Broadcasts come before casts."""
    dtype, shape = promote(gradOutput, self), broadcast(gradOutput, self)
    grad, x = expanded(gradOutput.load(), shape), expanded(self.load(), shape)
    x, grad = x.to(dtype), grad.to(dtype)
    store(gradInput, launch("GeluGradV2", grad, x))


@recipe("aclnnSigmoidBackward")
def sigmoid_backward(chip: Chip, gradOutput: Tensor, output: Tensor, gradInput: Out) -> None:
    dtype = promote(gradOutput, output)
    grad, y = (x.to(dtype) for x in broadcast_all(gradOutput.load(), output.load()))
    store(gradInput, launch("SigmoidGrad", y, grad))


@recipe("aclnnHardshrinkBackward")
def hardshrink_backward(chip: Chip, gradOutput: Tensor, self: Tensor, *, gradInput: Out) -> None:
    dtype, x = promote(gradOutput, self), self.load()
    operands = [operand.to(dtype) for operand in broadcast_all(gradOutput.load(), x)]
    store(gradInput, launch("HardShrinkGrad", *operands))


@recipe("aclnnSoftshrinkBackward")
def softshrink_backward(chip: Chip, gradOutput: Tensor, self: Tensor, *, gradInput: Out) -> None:
    dtype, grad = promote(gradOutput, self), gradOutput.load()
    x, grad = broadcast_all(self.load(), grad)
    store(gradInput, launch("SoftShrinkGrad", grad.to(dtype), x.to(dtype)))


@recipe("aclnnSoftplusBackward")
def softplus_backward(chip: Chip, gradOutput: Tensor, self: Tensor, *, gradInput: Out) -> None:
    """In float32, unless both inputs have the same half type."""
    dtype = self.dtype if self.dtype is gradOutput.dtype and self.dtype.is_half else dt.float32
    operands = [x.to(dtype) for x in (gradOutput.load(), self.load())]
    store(gradInput, launch("SoftplusV2Grad", *operands, out=spec_of(gradInput).dense(dtype)))


@recipe("aclnnMishBackward")
def mish_backward(chip: Chip) -> Replacements:
    return as_lowered(MishGrad="MishGradWithTanhX") if chip.is_950 else as_lowered()


@recipe("aclnnThresholdBackward")
def threshold_backward(
    chip: Chip, gradOutput: Tensor, self: Tensor, threshold: Scalar, out: Out
) -> None:
    op = "ReluGrad" if abs(threshold.value) <= FLOAT32_EPSILON else "ThresholdGradV2D"
    store(out, launch(op, gradOutput.load(), self.load(), out=spec_of(out)))


@recipe("aclnnPreluBackward")
def prelu_backward(
    chip: Chip, gradOutput: Tensor, self: Tensor, weight: Tensor, gradInput: Out, gradWeight: Out
) -> None:
    """The first kernel also writes the terms that the second sums."""
    grad, x, slopes = gradOutput.load(), self.load(), weight.load()
    for_input, terms = launch("PReluGradUpdate", grad, x, slopes, out=[x, x])
    for_weight = launch("PReluGradReduce", grad, x, slopes, terms, out=slopes)
    store_together((gradInput, for_input), (gradWeight, for_weight))
