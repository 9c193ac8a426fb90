"""The kernels of pooling."""

from opgraph.ascend.kernels.table import always_ai_core, row

row("AdaptiveAvgPool2d AdaptiveAvgPool3d AdaptiveMaxPool3d MaxPoolWithArgmaxV1", "any", ai_cpu=None)
row("AdaptiveAvgPool2dAssistMatrix", "")
row(
    "AdaptiveMaxPool2d",
    "",
    on={"950": "floats"},
    ai_core="AdapativeMaxPool2dAiCore_AdaptiveMaxPool2d",
    ai_cpu="AdapativeMaxPool2dAiCpu_AdaptiveMaxPool2d",
)
row("AvgPool3D", "floats", on={"910": ""}, ai_cpu=None)
row("AvgPoolNchw", "", ai_cpu="AvgPoolNchw_AvgPoolV2")
always_ai_core("AvgPoolUpdate5Hd", "AvgPoolUpdate5Hd_AvgPoolUpdate")
row("AvgPoolV2", "", on={"950": "floats"}, ai_cpu="AvgPoolV2AiCPU_AvgPoolV2")
row(
    "MaxPool3DWithArgmaxV2Ncdhw",
    "floats",
    on={"310P 910": ""},
    ai_core="MaxPool3DWithArgmaxV2NcdhwAiCore_MaxPool3DWithArgmaxV2",
    ai_cpu=None,
)
row(
    "MaxPoolV3",
    "f32 f16",
    on={"950": "floats i8 i16 i32 i64 u8 u16", "310P 910": "f16"},
    ai_cpu=None,
)
row("MaxPoolWithArgmaxV3", "", on={"950": "floats"}, ai_cpu=None)
row("Pooling5Hd", "f32 f16", ai_core="Pooling5Hd_Pooling", ai_cpu=None)
row("AvgPool3D", "f32 f16", chips="310P", ai_core="AvgPool3DAiCore_AvgPool3DV2", ai_cpu=None)
