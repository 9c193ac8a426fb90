"""The kernels of scatters, index writes and embedding tables."""

from __future__ import annotations

from opgraph.ascend.kernels.table import ON_AI_CPU, Choice, Request, always_ai_core, row, rule

always_ai_core(
    "EmbeddingDenseGrad IndexFill InplaceIndexFill InplaceIndexAddWithSorted LinearIndex"
)
always_ai_core("IndexPutV2 IndexPutWithSort IndexPutWithSortV2 ScatterPaKvCache")
row("ScatterAddWithSorted", "any", on={"310P 910": ""}, ai_core="{op}_{op}", ai_cpu=None)
row("LinearIndexV2", "i32 i64", on={"310P 910": ""}, ai_core="{op}_{op}", ai_cpu=None)
row("EmbeddingBag", "floats", ai_core="{op}_{op}", ai_cpu=None)
always_ai_core("InplaceIndexAddAiCore", "{op}_InplaceIndexAdd")
always_ai_core("InplaceScatterAddAiCore", "{op}_InplaceScatterAdd")
always_ai_core("ScatterElementsNoTranspose", "{op}_ScatterElementsV2")
always_ai_core("EmbeddingDenseGradV2", "{op}AiCore_{op}")
row("EmbeddingDenseGradV2", "any", chips="950", ai_core="{op}AiCore4David_{op}", ai_cpu=None)
row("IndexFillD", "floats i32 i64 bool", ai_cpu=None)
row("IndexPut IndexPutV3", "", ai_cpu="{op}_{op}")
row("InplaceIndexAddAiCpu", "", ai_cpu="{op}_InplaceIndexAdd")
row("MaskedScatter", "floats i8 i16 i32 i64 u8", on={"950": "floats f64 i8 i16 i32 i64 u8 bool"})
row("MaskedScatterWithPosition", "any", ai_cpu=None)

_AI_CPU = "{op}AiCPU_{op}"
row(
    "Histogram",
    "f32 f16 i8 i16 i32 i64 u8",
    on={"910": ""},
    ai_core="{op}AiCore_HistogramV2",
    ai_cpu=_AI_CPU,
)
row("ScatterAdd", "f32 f16 i32", on={"950": "floats i8 i32 u8"}, ai_cpu=_AI_CPU)
row("ScatterNdAdd", "f32 f16 i32 bool", on={"950": "f32 f16 i32 i64 bool"}, ai_cpu=_AI_CPU)
row(
    "ScatterNdUpdate",
    "floats i8 i16 i32 i64 bool",
    on={"950": "floats i8 i64 u8 bool", "310P 910": "f32 f16 bool"},
    ai_cpu=_AI_CPU,
)
row(
    "ScatterUpdate",
    "floats i32 i64",
    on={"950": "floats i8 i32 i64 u8 u32 u64", "310P 910": "f32 f16 i32"},
    ai_cpu=_AI_CPU,
)
row(
    "ScatterElements",
    "floats i8 i32 u8",
    on={"950": "floats f64 i8 i16 i32 i64 u8 bool"},
    ai_core="{op}_ScatterElementsV2",
    ai_cpu="{op}_{op}",
)
row("ScatterElements", "f32 f16 i8 i32 u8", chips="910", ai_core="{op}_{op}", ai_cpu="{op}_{op}")


@rule("ScatterElements")
def scatter_elements(request: Request) -> Choice | None:
    """On the 910B, AI Core wants the operands alike in all but their first and last axes."""
    if request.chip.is_950:
        return None
    if not request.chip.is_910b:
        return Choice(undecided="sizes may send it to AI CPU on this chip, which is not modelled")
    return ON_AI_CPU if len({x.shape[1:-1] for x in request.inputs}) > 1 else None


@rule("MaskedScatter")
def masked_scatter(request: Request) -> Choice | None:
    """AI Core wants a mask of self's shape, or on the 910B one for whole rows of source."""
    x, mask, source = [spec.shape for spec in request.inputs]
    by_rows = request.chip.is_910b and mask == (*x[:-1], 1) and source[-1:] == x[-1:]
    return None if mask == x or by_rows else ON_AI_CPU
