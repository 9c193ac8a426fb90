"""Recipes for the gradients of losses."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.elementwise import gather_then_cast
from opgraph.ascend.recipes.steps import launch, leave, spec_of, store
from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.sources import constant
from opgraph.l0.core.transcendental import Exp, Log
from opgraph.l0.families.activation import LogSigmoid
from opgraph.lowering.apis.loss import KL_REDUCTIONS
from opgraph.lowering.apis.loss_grad import summed_to
from opgraph.lowering.checks import broadcast, promote
from opgraph.lowering.frames.elementwise import expanded
from opgraph.lowering.operands import Out, Tensor


@recipe("aclnnL1LossBackward")
def l1_loss_backward(
    chip: Chip, gradOutput: Tensor, self: Tensor, target: Tensor, *, gradInput: Out
) -> None:
    """Broadcasts come before casts. The 950 leaves a 0-d gradient as it is."""
    dtype, shape = promote(gradOutput, self, target), broadcast(gradOutput, self, target)
    grad, x, y = gradOutput.load(), self.load(), target.load()
    if grad.ndim or not chip.is_950:
        grad = expanded(grad, shape)
    x, y = expanded(x, shape), expanded(y, shape)
    x, grad, y = x.to(dtype), grad.to(dtype), y.to(dtype)
    store(gradInput, launch("L1LossGrad", grad, x, y, out=x))


@recipe("aclnnSoftMarginLossBackward")
def soft_margin_loss_backward(
    chip: Chip, gradOutput: Tensor, self: Tensor, target: Tensor, *, out: Out
) -> None:
    tensors = gradOutput, self, target
    operands = gather_then_cast(promote(*tensors), *tensors)
    grad, x, y = (expanded(operand, broadcast(*tensors)) for operand in operands)
    store(out, launch("SoftMarginLossGrad", x, y, grad))


@recipe("aclnnSmoothL1LossBackward")
def smooth_l1_loss_backward(
    chip: Chip, gradOut: Tensor, self: Tensor, target: Tensor, *, gradInput: Out
) -> None:
    grad, x, y = gather_then_cast(promote(gradOut, self, target), gradOut, self, target)
    store(
        gradInput, launch("SmoothL1LossGradV2", x, y, grad, out=spec_of(gradInput).dense(x.dtype))
    )


def _weighted(op: str, tensors: Sequence[Tensor], weights: Sequence[Tensor | None]) -> Value:
    """A cross entropy's gradient, from gradOutput, self and target. A null weight is all ones."""
    dtype = promote(*tensors, *filter(None, weights))
    grad, x, y = (tensor.load() for tensor in tensors)
    factors = [weight.load() if weight else launch("OnesLike", x) for weight in weights]
    grad, x, y, *factors = (operand.to(dtype) for operand in (grad, x, y, *factors))
    return launch(op, x, y, grad, *factors)


@recipe("aclnnBinaryCrossEntropyBackward")
def binary_cross_entropy_backward(
    chip: Chip, gradOutput: Tensor, self: Tensor, target: Tensor, weight: Tensor | None, *, out: Out
) -> None:
    store(out, _weighted("BinaryCrossEntropyGrad", [gradOutput, self, target], [weight]))


@recipe("aclnnBinaryCrossEntropyWithLogitsBackward")
def with_logits_backward(
    chip: Chip,
    gradOutput: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    posWeight: Tensor | None,
    *,
    out: Out,
) -> None:
    tensors = [gradOutput, self, target]
    store(out, _weighted("SigmoidCrossEntropyWithLogitsGradV2", tensors, [weight, posWeight]))


@recipe("aclnnBinaryCrossEntropyWithLogitsTargetBackward")
def with_logits_target_backward(
    chip: Chip,
    gradOutput: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    posWeight: Tensor | None,
    reduction: int,
    gradTarget: Out,
) -> None:
    """The whole formula in float32, even for null weights. target is loaded, but not read."""
    grad, x, y = (tensor.load(dt.float32) for tensor in (gradOutput, self, target))
    factor, positive_factor = (
        given.load(dt.float32) if given else launch("OnesLike", x) for given in (weight, posWeight)
    )
    negated = launch("ZerosLike", x, after=[y]) - x
    gradient = grad * (LogSigmoid(negated) - LogSigmoid(x) * positive_factor) * factor
    store(gradTarget, launch("Muls", gradient) if KL_REDUCTIONS[reduction] == "mean" else gradient)


@recipe("aclnnKlDivBackward")
def kl_div_backward(
    chip: Chip, gradOutput: Tensor, self: Tensor, target: Tensor, *, out: Out
) -> None:
    """In float32, unless all three are float16. Only self is broadcast."""
    is_float16 = gradOutput.dtype is self.dtype is target.dtype is dt.float16
    dtype = dt.float16 if is_float16 else dt.float32
    grad, x, y = gather_then_cast(dtype, gradOutput, self, target)
    x = expanded(x, broadcast(self, target))
    store(out, summed_to(launch("KlDivLossGrad", grad, x, y, out=x), self.shape))


@recipe("aclnnKlDivTargetBackward")
def kl_div_target_backward(
    chip: Chip,
    gradOutput: Tensor,
    self: Tensor,
    target: Tensor,
    reduction: int,
    logTarget: bool,
    gradTarget: Out,
) -> None:
    """One kernel on the 950, and elsewhere one for each step of the formula, in float32."""
    if self.is_empty:
        return leave(gradTarget)
    keeps_dtype = chip.is_950 and gradOutput.dtype is self.dtype is target.dtype
    dtype = self.dtype if keeps_dtype else dt.float32
    grad, x, y = gather_then_cast(dtype, gradOutput, self, target)
    y = expanded(y, broadcast(self, target))
    if chip.is_950:
        gradient = launch("KlDivTargetLossGrad", grad, x, y, out=y)
    else:
        if KL_REDUCTIONS[reduction] in ("mean", "batchmean"):
            grad = launch("Div", grad, constant(1, dtype))
        gradient = (_for_log_target if logTarget else _for_target)(grad, x, y)
    return store(gradTarget, summed_to(gradient, target.shape))


def _for_target(grad: Value, x: Value, target: Value) -> Value:
    scaled = grad * x
    return grad * Log(target) - scaled + launch("Div", grad * target, target)


def _for_log_target(grad: Value, x: Value, target: Value) -> Value:
    probability = Exp(target)
    return grad * (target - x) * probability + grad * probability
