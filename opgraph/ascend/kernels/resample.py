"""The kernels of upsampling and grid sampling."""

from opgraph.ascend.kernels.table import ON_AI_CPU, Choice, Request, always_ai_core, row, rule

_OWN_NAME = "{op}_{op}"


always_ai_core("GridSample ResizeD ResizeGradD UpsampleBicubic2d UpsampleBicubic2dGrad")
always_ai_core("UpsampleBicubic2dAA UpsampleBicubic2dAAGrad UpsampleNearestExact2dGrad")
always_ai_core("UpsampleBilinear2dAA UpsampleBilinear2dAABackward UpsampleBilinear2dGrad")
always_ai_core("ResizeBicubicV2 ResizeBicubicV2Grad", "{op}AICORE_{op}")
always_ai_core("ResizeLinear ResizeLinearGrad ResizeNearestNeighborV2Grad", "{op}AICORE_{op}")
always_ai_core("GridSample3D", "{op}_GridSample")
always_ai_core("GridSamplerGrad", "{op}_GridSampler2DGrad")
always_ai_core("ResizeBilinearV2Grad", "{op}AiCore_{op}")
always_ai_core("ResizeBilinearV2Grad5Hd", "{op}AICORE_ResizeBilinearV2Grad")
always_ai_core("UpsampleBilinear2dNcdhw", "{op}_UpsampleBilinear2d")
always_ai_core("UpsampleLinear1dNcdhw", "{op}_UpsampleLinear1d")
always_ai_core("UpsampleNearestExact2d", "{op}_UpsampleNearest")
always_ai_core("UpsampleNearestExact3dNcdhw", "{op}_UpsampleNearestExact3d")
always_ai_core("UpsampleNearestExact3dGradNcdhw", "{op}_UpsampleNearestExact3dGrad")

row("AffineGrid", "")
row("GridSampler2D GridSampler2DGrad GridSampler3D ResizeGrad", "", ai_cpu=_OWN_NAME)
row("GridSampler3DGrad", "floats", on={"310P 910": ""}, ai_core=_OWN_NAME, ai_cpu=_OWN_NAME)
row("ResizeBilinearV2", "floats", ai_core="{op}AICORE_{op}", ai_cpu="{op}AICPU_ResizeBilinear")
row(
    "ResizeBilinearV2With4d",
    "floats",
    ai_core="ResizeBilinearV2AicoreWith4d_ResizeBilinearV2",
    ai_cpu="ResizeBilinearV2AICPU_ResizeBilinear",
)
row(
    "ResizeNearestNeighborV2",
    "floats",
    on={"310P 910": "f32 f16"},
    ai_core="{op}AICORE_{op}",
    ai_cpu="{op}AICPU_ResizeNearestNeighbor",
)
row(
    "UpsampleNearest3dNcdhw",
    "floats",
    on={"950": "floats f64 u8", "310P": "f32 f16", "910": ""},
    ai_core="{op}_UpsampleNearest3d",
    ai_cpu="{op}_UpsampleNearest3d",
)
row(
    "UpsampleNearest3dGradNcdhw",
    "floats",
    on={"310P 910": ""},
    ai_core="{op}_UpsampleNearest3dGrad",
    ai_cpu="{op}_UpsampleNearest3dGrad",
)
row(
    "UpsampleTrilinear3dNcdhw",
    "floats",
    on={"310P": "f32 f16", "910": ""},
    ai_core="{op}_ResizeUpsampleTrilinear",
    ai_cpu="{op}_UpsampleTrilinear3d",
)
row(
    "UpsampleTrilinear3dGradNcdhw",
    "floats",
    on={"950 310P 910": ""},
    ai_core="{op}_UpsampleTrilinear3dBackward",
    ai_cpu="{op}_UpsampleTrilinear3dGrad",
)


@rule(
    "GridSampler3DGrad",
    "UpsampleNearest3dGradNcdhw",
    "UpsampleTrilinear3dNcdhw",
    "UpsampleTrilinear3dGradNcdhw",
)
def beyond_ai_core(request: Request) -> Choice | None:
    """These kernels have limits on scales or channels, which their recipes test."""
    return ON_AI_CPU if request.attrs.get("exceeds_limits") else None
