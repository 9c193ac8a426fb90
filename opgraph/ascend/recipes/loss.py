"""Recipes for losses and distances."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.formats import from_format, to_format
from opgraph.ascend.recipes.steps import broadcast_all, fill, launch, leave, spec_of, store
from opgraph.ir import TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import with_an_axis
from opgraph.l0.families.layout import BroadcastTo
from opgraph.l0.families.reduce import ReduceMean, ReduceSumOp
from opgraph.lowering.checks import REDUCTIONS, broadcast, promote
from opgraph.lowering.frames.elementwise import expanded, load
from opgraph.lowering.operands import Out, Tensor


def _loss(op: str, x: Value, target: Value, out: Out) -> Value:
    """A kernel that reduces its terms itself."""
    return launch(op, x, target, out=spec_of(out).dense(x.dtype))


def _reduced(terms: Value, reduction: int, axes: tuple[int, ...]) -> Value:
    """The mean of a 0-d tensor launches nothing, but its sum does."""
    if REDUCTIONS[reduction] == "sum":
        return ReduceSumOp(terms, axes=axes, keepdims=False)
    if REDUCTIONS[reduction] == "mean" and axes:
        return ReduceMean(terms, axes=axes, keepdims=False)
    return terms


def _squared_error(x: Value, target: Value, result: TensorSpec) -> Value:
    """Tells the kernel's rule which operands BroadcastTo has left in the format ND."""
    is_nd = tuple([operand.op is BroadcastTo for operand in (x, target)])
    return launch("MseLoss", x, target, out=result.dense(x.dtype), attrs={"is_nd": is_nd})


@recipe("aclnnMseLoss")
def mse_loss(chip: Chip, self: Tensor, target: Tensor, *, out: Out) -> None:
    if self.is_empty or target.is_empty:
        return fill(out)
    shape = broadcast(self, target)
    x, y = (expanded(operand, shape) for operand in load(promote(self, target), self, target))
    return store(out, _squared_error(x, y, spec_of(out)))


@recipe("aclnnMseLossOut")
def mse_loss_out(chip: Chip, self: Tensor, target: Tensor, reduction: int, out: Out) -> None:
    if self.is_empty or target.is_empty:
        return leave(out)
    x, y = broadcast_all(*load(promote(self, target), self, target))
    return store(out, _reduced(_squared_error(x, y, x.spec), reduction, (0,) if x.ndim else ()))


@recipe("aclnnSmoothL1Loss")
def smooth_l1_loss(
    chip: Chip, self: Tensor, target: Tensor, reduction: int, *, result: Out
) -> None:
    """Before the 950, an unreduced loss of two NCHW tensors is computed in NC1HWC0."""
    if self.is_empty or target.is_empty:
        return fill(result)
    dtype, operands = promote(self, target), broadcast_all(self.load(), target.load())
    is_nchw = self.ndim == 4 and self.shape == target.shape
    if is_nchw and REDUCTIONS[reduction] == "none" and not chip.is_950:
        terms = launch("SmoothL1Loss", *[to_format(x.to(dtype), "NC1HWC0") for x in operands])
        return store(result, from_format(terms, "NC1HWC0", self.shape))
    x, y = (operand.to(dtype) for operand in operands)
    return store(result, _loss("SmoothL1Loss", x, y, result))


@recipe("aclnnSoftMarginLoss")
def soft_margin_loss(chip: Chip, self: Tensor, target: Tensor, *, out: Out) -> None:
    if self.is_empty or target.is_empty:
        return fill(out)
    dtype = promote(self, target)
    x, y = broadcast_all(*[operand.to(dtype) for operand in (self.load(), target.load())])
    return store(out, _loss("SoftMarginLoss", x, y, out))


@recipe("aclnnKlDiv")
def kl_div(chip: Chip, self: Tensor, target: Tensor, *, out: Out) -> None:
    """Both inputs are broadcast, even if their shapes are equal."""
    if self.is_empty or target.is_empty:
        return fill(out)
    shape, operands = broadcast(self, target) or (1,), load(promote(self, target), self, target)
    x, y = (BroadcastTo(with_an_axis(operand), shape=shape) for operand in operands)
    return store(out, _loss("KlDiv", x, y, out))


@recipe("aclnnBinaryCrossEntropy")
def binary_cross_entropy(chip: Chip, self: Tensor, *, out: Out) -> Replacements | None:
    if not self.is_empty:
        return as_lowered()
    fill(out)
    return None


@recipe("aclnnBinaryCrossEntropyWithLogits")
def binary_cross_entropy_with_logits(
    chip: Chip,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    posWeight: Tensor | None,
    reduction: int,
    out: Out,
) -> None:
    """The weights take no part in promotion, and the terms are float32."""
    if self.is_empty:
        return fill(out)
    dtype = promote(self, target)
    operands = [x.to(dtype) for x in (self.load(), target.load())]
    operands += [x.load(dtype) for x in (weight, posWeight) if x]
    if posWeight is None and not chip.is_950:
        operands.append(launch("OnesLike", operands[0]))
    terms = launch("SigmoidCrossEntropyWithLogitsV2", *operands, out=self.spec.dense(dt.float32))
    return store(out, _reduced(terms, reduction, tuple(range(terms.ndim))))


@recipe("aclnnCdist")
def cdist(chip: Chip, x1: Tensor, x2: Tensor, *, out: Out) -> Replacements | None:
    """The 950's kernel takes bfloat16, and pairs the rows itself."""
    if not chip.is_950 or x1.is_empty:
        return as_lowered()
    batch = spec_of(out).shape[:-2]
    rows = [BroadcastTo(x, shape=(*batch, *x.shape[-2:])) for x in (x1.load(), x2.load())]
    store(out, launch("Cdist", *rows, out=spec_of(out)))
    return None


@recipe("aclnnCdistBackward")
def cdist_backward(chip: Chip) -> Replacements:
    """The 950's kernel takes bfloat16, so nothing is cast."""
    return as_lowered(Cast=lambda node: node.operands) if chip.is_950 else as_lowered()
