"""The fused kernels of transformers."""

from opgraph.ascend.kernels.table import always_ai_core, row

always_ai_core(
    "AddRmsNorm FastGelu FastGeluGrad FlashAttentionScore FlashAttentionScoreGrad"
    " PromptFlashAttention"
)
# Their APIs are generated from the operator's definition, so the kernels have bare names.
always_ai_core(
    "AddLayerNorm ApplyRotaryPosEmb FusedInferAttentionScore GemmaRmsNorm IncreFlashAttention"
    " RmsNormGrad RotaryPositionEmbedding RotaryPositionEmbeddingGrad ScaledMaskedSoftmaxV2"
    " ScaledMaskedSoftmaxGradV2 SwiGlu SwiGluGrad TransformBiasRescaleQkv",
    "{op}",
)
row(
    "Pad",
    "floats i16 i32 i64 u16",
    on={"910B": "floats i8 i16 i32 i64 u16", "950": "floats ints bool"},
)
