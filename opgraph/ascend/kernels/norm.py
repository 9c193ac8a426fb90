"""The kernels of normalizations."""

from opgraph.ascend.kernels.table import always_ai_core

always_ai_core(
    "BN3DTrainingReduce BN3DTrainingUpdate BNInfer BNTrainingReduce BNTrainingUpdate"
    " BatchNormV3 GroupNormSilu LayerNormV3 LayerNormV4"
)
always_ai_core("GroupNorm", "GroupNormAICore_GroupNorm")
always_ai_core("LayerNormV3WithImplMode", "LayerNormV3WithImplMode_LayerNormV3")
always_ai_core("RmsNorm", "{op}")
