"""The kernels of sorting and scans."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.kernels.table import ON_AI_CPU, Choice, Request, always_ai_core, row, rule
from opgraph.ir import TensorSpec
from opgraph.ir import dtypes as dt

row("CummaxOutInt32 CummaxOutInt64", "", ai_cpu="CummaxAiCpu_Cummax")
row(
    "CumminOutInt32",
    "floats i8 i32 u8",
    on={"950": "floats i32"},
    ai_core="CumminAiCore_Cummin",
    ai_cpu="CumminAiCpu_Cummin",
)
row(
    "CumminOutInt64",
    "",
    on={"950": "floats i32"},
    ai_core="CumminAiCore_Cummin",
    ai_cpu="CumminAiCpu_Cummin",
)
row("Cumprod", "", ai_cpu="Cumprod_Cumprod")
row("Cumsum", "floats i32", on={"950": "floats i8 i32 i64 u8"})
always_ai_core("CumsumCube")
row("Sort", "floats", on={"910": "f16"})
row("Topk", "floats", on={"910": "f16"}, ai_core="TopkV2AiCore_TopKV2", ai_cpu="TopkAiCpu_TopK")
row("Sort", "any", chips="950", ai_core="SortAiCoreForDavid_Sort", ai_cpu=None)
row(
    "Topk",
    "floats ints",
    chips="950",
    ai_core="TopkV2AiCoreForDavid_TopKV2",
    ai_cpu="TopkAiCpu_TopK",
)


@rule("Sort")
def sort(request: Request) -> Choice | None:
    length = request.inputs[0].shape[request.attrs.get("axis", -1)]
    return ON_AI_CPU if length == 1 and not request.chip.is_950 else None


def takes_radix_top_k(chip: Chip, x: TensorSpec, k: int) -> bool:
    length = int(x.shape[-1])
    is_long = 12_000_000 <= length < 2**31 and length > k * (100 if length < 100_000_000 else 50)
    return chip.is_910b and x.dtype.is_half and k > 1000 and is_long


@rule("Topk")
def topk(request: Request) -> Choice | None:
    chip, x, k = request.chip, request.inputs[0], int(request.outputs[0].shape[-1])
    if takes_radix_top_k(chip, x, k):
        return Choice("RadixTopK_RadixTopK")
    if chip.is_310p and x.dtype is dt.float16 and k < 16:
        return Choice("TopkV3_TopKV3")
    if chip.is_910 and int(x.size) > 32768 and k < 8:
        return ON_AI_CPU
    has_short_rows = 65_000 < int(x.size) < 25_000_000 and int(x.shape[-1]) < 22
    return ON_AI_CPU if chip.is_950 and x.dtype is dt.int64 and has_short_rows else None
