"""The kernels of the gradients of norms, convolutions and pooling, and of shared batch norms."""

from opgraph.ascend.kernels.table import always_ai_core, row

always_ai_core(
    "BN3DTrainingReduceGrad BN3DTrainingUpdateGrad BNInferGrad BNTrainingReduceGrad"
    " BNTrainingUpdateGrad BatchNormGradV3 GroupNormGrad LayerNormBetaGammaBackpropV2"
    " LayerNormGradV3 LayerNormXBackpropV3 ReduceMeanWithCount SyncBNTrainingUpdate"
    " SyncBatchNormBackwardElemt SyncBatchNormBackwardReduce SyncBatchNormGatherStatsFused"
    " SyncBatchNormGatherStatsWithCounts AvgPool3DGrad AvgPoolV2Grad Dilation"
)
row("AdaptiveAvgPool3dGrad AdaptiveMaxPool3DGrad MaxPoolGradWithArgmaxV1", "any", ai_cpu=None)
row("AdaptiveAvgPool2dGrad", "", on={"950": "any"}, ai_cpu=None)
row("MaxPool3DGradWithArgmax", "floats", on={"310P 910": ""}, ai_cpu=None)
row("MaxPoolGradWithArgmaxV3", "", on={"950": "floats"}, ai_cpu=None)

# An l0 op for each pair of dtypes, by the kernel that they share. Fp162Fp32 reads "fp16 to fp32".
for _op, _type, _suffixes in (
    ("Conv2DBackpropInput", "", ("", "Bf162Bf16", "Fp162Fp16")),
    ("Conv3DBackpropInput", "V2", ("", "Bf162Bf16", "Fp162Fp16")),
    ("Conv2DBackpropFilter", "", ("Bf162Fp32", "Fp162Fp32")),
    ("Conv3DBackpropFilter", "V2", ("", "Bf162Fp32", "Fp162Fp32")),
):
    _ops = " ".join(_op + suffix for suffix in (*_suffixes, "Fp322Fp32", "Hf32"))
    always_ai_core(_ops, f"{_op}WithFlag_{_op}{_type}")
row(
    "CastOnlyForConvBackward",
    "floats bool i8 i32 i64 u8",
    on={
        "310P": "floats bool i8 i16 i32 i64 u8",
        "910B": "floats bool i8 i16 i32 i64 u8 u16 u32",
        "950": "floats f64 bool i8 i16 i32 i64 u8 u16 u32 c64",
    },
    ai_core="CastAiCore_Cast",
    ai_cpu="CastAiCpu_Cast",
)
