"""The kernels that pick, count and search by value."""

from __future__ import annotations

from opgraph.ascend.kernels.table import ON_AI_CPU, Choice, Request, always_ai_core, row, rule

row("KthValue", "floats ints", ai_core="{op}_{op}", ai_cpu=None)
always_ai_core("AdjacentDifference")
row("Bincount", "", on={"950": "f32"}, by=1)
row("MaskedSelect", "")
always_ai_core("MaskedSelectV3", "MaskedSelectAiCore_MaskedSelectV3")
row("MedianDim", "any", ai_cpu=None)
row(
    "Nonzero",
    "floats i8 u8 bool",
    on={"950": "floats i8 i16 i32 i64 u8 u16 u32 bool", "310P 910": ""},
    ai_core="NonzeroAiCore_NonZero",
    ai_cpu="NonzeroAiCpu_NonZero",
)
row("SearchSorted UniqueWithCountsAndSorting", "", ai_cpu="{op}_{op}")
row("UniqueConsecutive", "", on={"950": "i32 i64"}, ai_cpu="{op}_{op}", by=-1)  # by its indices
row(
    "UniqueWithCountsExt2",
    "",
    on={"950": "floats f64 ints bool"},
    ai_core="UniqueDimAiCore_UniqueDim",
    ai_cpu="{op}_{op}",
)


@rule("Nonzero")
def nonzero(request: Request) -> Choice | None:
    return ON_AI_CPU if request.chip.is_910b and not request.inputs[0].ndim else None


@rule("UniqueConsecutive")
def unique_consecutive(request: Request) -> Choice | None:
    return None if request.attrs.get("fits_ai_core") else ON_AI_CPU
