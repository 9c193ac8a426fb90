"""The kernels of losses whose targets are classes."""

from __future__ import annotations

from opgraph.ascend.kernels.table import ON_AI_CPU, Choice, Request, always_ai_core, row, rule
from opgraph.ir import dtypes as dt
from opgraph.lowering.apis.ctc import fits_one_kernel

row("NLLLoss NLLLossGrad", "f32", on={"910B": "f32 bf16", "950": "floats"})
row("NLLLossGrad", "any", chips="310P", ai_core="{op}AiCore310p_{op}310p", ai_cpu=None)
row("CrossEntropyLoss", "floats", ai_core="{op}", ai_cpu=None)
always_ai_core("MultilabelMarginLoss")
row(
    "CtcLossV2",
    "floats",
    on={"310P 910": "f32"},
    ai_core="CtcLossAiCore_CTCLossV2",
    ai_cpu="CtcLossAiCpu_CTCLossV2",
)
row(
    "CtcLossV2Grad",
    "floats",
    on={"310P 910": "f32"},
    ai_core="{op}AiCore_CTCLossV2Grad",
    ai_cpu="{op}AiCpu_CTCLossV2Grad",
)


@rule("CtcLossV2", "CtcLossV2Grad")
def ctc_loss(request: Request) -> Choice | None:
    """V3 on the 910B, or else V2 while a step's work fits the unified buffer."""
    chip, is_forward = request.chip, len(request.outputs) == 2
    scores, targets = request.inputs[:2] if is_forward else request.inputs[1:3]
    steps, batch, classes = map(int, scores.shape)
    width = int((request.outputs if is_forward else request.inputs)[-1].shape[2])
    if targets.is_empty or scores.dtype is dt.float64:
        return ON_AI_CPU
    if chip.is_950:
        return None
    if chip.is_910b and fits_one_kernel(batch, classes, width):
        suffix = "" if is_forward else "Grad"
        return Choice(f"CtcLossV3{suffix}AiCore_CTCLossV3{suffix}")
    labels, index_bytes = (width - 1) // 2, targets.dtype.itemsize
    step_bytes = classes * 20.5625 + steps * index_bytes + labels * (96 + index_bytes)
    room = (254 if chip.is_910 else 190) * 1024
    return (
        None if labels <= 1000 and max(step_bytes, batch * (index_bytes + 4)) < room else ON_AI_CPU
    )
