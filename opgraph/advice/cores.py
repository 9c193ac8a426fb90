"""Advice to compute in a dtype that the AI Core takes, where the slower AI CPU would run."""

from __future__ import annotations

from functools import partial

from opgraph.advice.edits import Advice, Model, as_dtype, converted, in_dtypes
from opgraph.ascend import Core
from opgraph.ascend.program.rewrites import has_new_outputs, source_of
from opgraph.ascend.storage import named_slots
from opgraph.ir import DType, Node
from opgraph.ir import dtypes as dt
from opgraph.passes.analysis.value_sets import holds

_LARGEST = {dt.int32: "2**31", dt.float32: "2**24"}  # up to which every integer is exact


def on_ai_core(dtype: DType, model: Model, call: Node) -> Advice | None:
    if not any(kernel.core is Core.AI_CPU for kernel in model.launch(call).kernels):
        return None
    if not call.operands or not has_new_outputs(call) or source_of(call) is not None:
        return None
    old = call.operands[0].dtype
    if old in (dtype, dt.bool_) or old.is_complex or (old.is_float and not dtype.is_float):
        return None
    operands = list(call.operands)
    for _, name, slot in named_slots(call):
        if operands[slot].dtype is old and not name.startswith(("index", "indices")):
            operands[slot] = converted(operands[slot], dtype)
    results = [
        as_dtype(new, x.dtype) if model.program.users[x] or x in model.outputs else new
        for x, new in zip(call.results, in_dtypes(call, operands, {old: dtype}), strict=True)
    ]
    trial = model.edit({call: results})
    if trial.saving.ai_cpu_kernels <= 0:
        return None
    text = f"give {call.attrs['api']} {dtype} in place of {old}, so that it runs on the AI Core"
    if not old.is_float and not (holds(dtype, old) and dtype is dt.int32):
        text += f"; only if its operands and results stay below {_LARGEST[dtype]} in magnitude"
    keyword = f", dtype=torch.{dtype}" * any(arg is old for arg in call.attrs["args"])
    back = f".to(torch.{old})" * (call.result.dtype is old)
    code = f"y = operator(x.to(torch.{dtype}), ...{keyword}){back}"
    return Advice("ai_core_dtype", call, text, trial, code=code)


RULES = tuple(partial(on_ai_core, dtype) for dtype in _LARGEST)
