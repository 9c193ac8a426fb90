"""Recipes for the Foreach APIs: one kernel for all the members of their lists."""

from __future__ import annotations

from functools import partial
from typing import Any

from opgraph.ascend.chips import Chip
from opgraph.ascend.kernels.foreach import FOREACH_OPS
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.steps import launch, spec_of, store_each
from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.ir.structure import leaves
from opgraph.l0.families.layout import Empty
from opgraph.lowering.frames.foreach import kernel_scalar_dtype
from opgraph.lowering.operands import Out, Outs, Scalar, Tensor


def _one_kernel(op: str, chip: Chip, *operands: Any) -> None:
    tensors = [x for x in leaves(operands) if isinstance(x, Tensor)]
    held = kernel_scalar_dtype(tensors[0].dtype if op.endswith("V2") else tensors[0].dtype.widened)
    inputs: list[Value] = []
    for operand in operands:
        if isinstance(operand, Scalar):
            inputs.append(operand.load(dt.int8 if operand.name == "roundMode" else held))
        elif isinstance(operand, list) and isinstance(operand[0], Scalar):
            inputs.append(Empty(shape=(len(operand),), dtype=held))
        elif not isinstance(operand, Outs):
            inputs += [x.load() for x in leaves(operand)]
    last = operands[-1]
    outs = last.members if isinstance(last, Outs) else [x for x in tensors if isinstance(x, Out)]
    results = launch(op, *inputs, out=[spec_of(out) for out in outs])
    store_each(outs, results)


for _api, _op in FOREACH_OPS.items():
    recipe(_api)(partial(_one_kernel, _op))
