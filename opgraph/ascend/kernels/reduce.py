"""The kernels of reductions."""

from __future__ import annotations

from opgraph.ascend.kernels.table import Choice, Request, always_ai_core, row, rule
from opgraph.ir import dtypes as dt

row(
    "ArgMaxV2",
    "floats i32 i64",
    on={"310P": "f32 f16", "910": "f32 f16 i64"},
    ai_cpu="ArgMaxV2AiCpu_ArgMax",
)
always_ai_core("ArgMaxWithValue", "Max2AiCore_ArgMaxWithValue")
row("ArgMin", "floats i64", on={"310P": "f32 f16"})
always_ai_core("ArgMinWithValue", "Min2AiCore_ArgMinWithValue")
always_ai_core(
    "LpNormReduceV2 LpNormV2 ReduceAll ReduceAny ReduceStdV2 ReduceStdV2Update"
    " ReduceStdWithMean ReduceVar"
)
always_ai_core("LpNormUpdateV2", "LpNormUpdateV2_LpNormUpdateV3")
row("ReduceLogSumExp", "f32 f16", ai_cpu=None)
row(
    "ReduceMax",
    "floats i8 i32 i64 u8",
    on={"310P 910": "f32 f16 i32 u8"},
    ai_cpu="ReduceMaxAiCpu_Max",
)
row("ReduceMean", "floats", ai_cpu="ReduceMeanAiCpu_Mean", refused="u32 u64 bool")
row(
    "ReduceMin",
    "floats i8 i32 i64 u8",
    on={"310P 910": "f32 f16 i32 u8"},
    ai_cpu="ReduceMinAiCpu_Min",
)
row("ReduceNansum", "floats", ai_core="ReduceNansumOpAiCore_ReduceNansum", ai_cpu=None)
row(
    "ReduceProd",
    "floats i8 i32 i64 u8",
    on={"950": "floats i8 i32 i64 u8 bool", "310P 910": "f32 f16 i8 i64 u8"},
    ai_core="ReduceProdAICore_ReduceProd",
    ai_cpu="ReduceProdAICpu_Prod",
)
always_ai_core("ReduceStdV2UpdateCorrection", "ReduceStdV2UpdateCorrection_ReduceStdV2Update")
row(
    "ReduceSumOp",
    "floats i32 i64",
    on={"950": "floats i32 i64 bool", "310P": "f32 f16 i64", "910": "f32 f16 i32"},
    ai_core="ReduceSumOpAiCore_ReduceSum",
    ai_cpu="ReduceSumOpAiCpu_Sum",
)
row("Trace", "floats", on={"950": "f32 f16"})


@rule("ReduceSumOp")
def reduce_sum(request: Request) -> Choice | None:
    is_int64 = request.chip.is_910 and request.inputs[0].dtype is dt.int64
    return Choice("ReduceSumOpAiCpu_ReduceSum") if is_int64 else None
