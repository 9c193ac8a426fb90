"""Recipes for losses whose targets are classes."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.steps import (
    as_int32,
    cast,
    fill,
    launch,
    leave,
    spec_of,
    store,
    transpose,
)
from opgraph.ir import Node, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.lowering.operands import Out, Tensor

_CLASSES_LAST = "the kernel wants the classes last"


def _load(chip: Chip, tensor: Tensor) -> Value:
    is_widened = tensor.dtype is dt.float16 and not chip.is_950
    dtype = dt.float32 if is_widened else tensor.dtype
    return cast(tensor.load(), dtype, "the kernel takes no float16")


@recipe("aclnnNLLLoss", "aclnnNLLLoss2d")
def nll_loss(
    chip: Chip,
    self: Tensor,
    target: Tensor,
    weight: Tensor,
    reduction: int,
    ignoreIndex: int,
    out: Out,
    total: Out | None,
) -> None:
    if total and not reduction:
        leave(total)
    outputs = [out, total] if total and reduction else [out]
    if self.is_empty:
        return fill(*outputs)
    x, classes, weights = _load(chip, self), target.load(), _load(chip, weight)
    if self.ndim == 4 and self.shape[1] != 1 and not chip.is_950:
        x = transpose(x, (0, 2, 3, 1), _CLASSES_LAST)
    if target.dtype is dt.uint8 and not chip.is_950:
        classes = as_int32(classes)
    made = [spec_of(out).dense(x.dtype), TensorSpec((), x.dtype)]
    read = x.spec.dense().nbytes // max(1, int(weights.shape[0])) + classes.spec.nbytes
    results = launch("NLLLoss", x, classes, weights, out=made, bytes_read=int(read))
    for output, result in zip(outputs, results, strict=False):
        store(output, result)
    return None


@recipe("aclnnNLLLossBackward", "aclnnNLLLoss2dBackward")
def nll_loss_backward(
    chip: Chip,
    gradOutput: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor,
    *,
    totalWeight: Tensor,
    out: Out,
) -> None:
    """The kernel takes self for its shape alone, but self is cast and transposed all the same."""
    grad, x, weights, total = [_load(chip, v) for v in (gradOutput, self, weight, totalWeight)]
    is_transposed = self.ndim == 4 and not chip.is_950
    x = transpose(x, (0, 2, 3, 1), _CLASSES_LAST) if is_transposed else x
    classes = target.load() if chip.is_950 else as_int32(target.load())
    result = launch("NLLLossGrad", x, grad, classes, weights, total)
    store(out, transpose(result, (0, 3, 1, 2), _CLASSES_LAST) if is_transposed else result)


@recipe("aclnnMultilabelMarginLoss")
def multilabel_margin_loss(chip: Chip) -> Replacements:
    def kernels(node: Node) -> list[Value]:
        (x, target), (loss, marks) = node.operands, node.results
        made = [loss.spec, marks.spec.dense(x.dtype if chip.is_950 else dt.int32)]
        return list(launch("MultilabelMarginLoss", x, as_int32(target), out=made))

    return as_lowered(MultilabelMarginLoss=kernels)
