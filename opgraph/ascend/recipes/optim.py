"""Recipes for the optimizers, whose kernels take their numbers as attributes and write in place."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import launched_as, recipe
from opgraph.ascend.recipes.steps import launch, leave, store_each, store_together
from opgraph.ir import Node, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.sources import Constant
from opgraph.l0.core.views import flattened
from opgraph.lowering.apis.optim import adam_takes_as_given
from opgraph.lowering.operands import InOut, InOuts, Tensor


@recipe("aclnnApplyAdamWV2")
def apply_adam_w(
    chip: Chip, var: InOut, m: InOut, v: InOut, max_v: InOut | None, grad: Tensor, step: Tensor
) -> None:
    states = [var, m, v, *filter(None, [max_v])]
    dtype = None if adam_takes_as_given(*states, grad) else dt.float32
    *loaded, gradient = [x.load(dtype) for x in (*states, grad)]
    results = launch("ApplyAdamWV2", *loaded[:3], gradient, step.load(), *loaded[3:], out=loaded)
    store_together(*zip(states, results, strict=True))


@recipe("aclnnFusedSgd")
def fused_sgd(
    chip: Chip, params: InOuts, grads: InOuts, buffers: InOuts | None, scale: Tensor | None
) -> None:
    scales = [scale.load(dt.float32)] if scale and not scale.is_empty else []
    tensors = [*params, *grads, *(buffers or ())]
    for x in tensors:
        leave(x)
    filled = [x for x in tensors if not x.is_empty]
    flat = [flattened(x.load()) for x in filled]
    store_each(filled, launch("FusedSgd", *flat, *scales, out=flat))


def _without_numbers(node: Node) -> tuple[Value, ...]:
    """The node's kernel, whose constant operands are attributes."""
    operands = [x for x in node.operands if x.op is not Constant]
    return launch(node.op.name, *operands, out=node.results)


launched_as("aclnnAmpUpdateScale", AmpUpdateScale=_without_numbers)
