"""The APIs that a chip lacks, or that CANN's docs do not list for it, by family."""

from opgraph.ascend.support.declare import lacks

# activation
lacks("950", built="Hardshrink Selu Softplus")
lacks("310P", built="Celu Hardsigmoid Hardswish LeakyRelu LogSigmoid Mish Relu Selu Tanh Threshold")

# activation_grad
lacks(
    "310P",
    unlisted="HardshrinkBackward HardswishBackward HardswishBackwardV2 LogitGrad",
    built="PreluBackward SiluBackward SoftplusBackward",
)
lacks("910", unlisted="LogitGrad")

# attention, and the other fused APIs of transformers
_FLASH = (
    "FlashAttentionScore FlashAttentionScoreGrad FlashAttentionUnpaddingScoreGrad"
    " FlashAttentionVarLenScore FusedInferAttentionScoreV3 FusedInferAttentionScoreV4"
)
_PROMPT_AND_INCRE = "IncreFlashAttentionV4 PromptFlashAttentionV3"
_ROTARY = "RotaryPositionEmbedding RotaryPositionEmbeddingGrad"
lacks("950 310P 910", unlisted=_FLASH, built="ApplyRotaryPosEmb ApplyRotaryPosEmbV2")
lacks(
    "950",
    unlisted=f"{_PROMPT_AND_INCRE} RotaryPositionEmbeddingV2",
    built=f"{_ROTARY} ScaledMaskedSoftmax ScaledMaskedSoftmaxBackward",
)
lacks(
    "310P 910",
    absent="FastGelu FastGeluBackward",
    unlisted=f"{_ROTARY} GemmaRmsNorm ScaledMaskedSoftmax TransformBiasRescaleQkv",
)
lacks("310P", built=f"{_PROMPT_AND_INCRE} ScaledMaskedSoftmaxBackward")
lacks(
    "910",
    unlisted=f"{_PROMPT_AND_INCRE} AddLayerNorm AddRmsNorm ScaledMaskedSoftmaxBackward SwiGlu"
    " SwiGluGrad",
    built="RmsNormGrad",
)

# binary
lacks("910B", built="AddV3 Xlog1py")
lacks("950", built="Heaviside XLogYScalarOther XLogYScalarSelf XLogYTensor")
lacks(
    "310P",
    unlisted="Heaviside",
    built="Add AddRelu AddV3 ClampMinTensor Div DivMod DivMods Divs FloorDivides FmodScalar"
    " InplaceAdds RemainderScalarTensor RemainderTensorScalar Rsub Sub XLogYScalarOther"
    " Xlog1py",
)
lacks("910", unlisted="Heaviside Polar", built="AddV3 Xlog1py")

# compare
lacks("950", built="IsInScalarTensor")
lacks(
    "310P",
    unlisted="Signbit",
    built="EqScalar EqTensor IsFinite IsInScalarTensor IsInTensorScalar LtScalar LtTensor"
    " NeScalar NeTensor",
)
lacks("910", absent="IsNegInf IsPosInf", unlisted="IsInf")

# conv
lacks("310P", unlisted="ConvDepthwise2d")
lacks("910", unlisted="ConvDepthwise2d Convolution")

# create
lacks("310P", unlisted="LogSpace")
lacks("910", unlisted="InplaceFillDiagonal LogSpace")

# distance
lacks("950", unlisted="Pdist PdistForward")
lacks("310P", absent="Cdist", unlisted="Pdist PdistForward", built="CdistBackward")
lacks("910", absent="Cdist", built="CdistBackward")

# index
lacks("950", unlisted="Gather")
lacks("310P", unlisted="Gather")
lacks("910", unlisted="Gather")

# linalg
lacks("310P", unlisted="TriangularSolve")

# logical
lacks("910B", built="BitwiseAndTensorOut")
lacks(
    "310P",
    unlisted="LeftShift LeftShifts RightShift",
    built="BitwiseAndTensorOut InplaceBitwiseAndScalar InplaceBitwiseAndTensor",
)
lacks("910", unlisted="LeftShift LeftShifts RightShift", built="BitwiseAndTensorOut")

# loss_grad
lacks("950", built="BinaryCrossEntropyWithLogitsTargetBackward")
lacks(
    "310P",
    absent="KlDivTargetBackward",
    unlisted="SoftMarginLossBackward",
    built="BinaryCrossEntropyWithLogitsTargetBackward KlDivBackward",
)
lacks(
    "910",
    absent="KlDivTargetBackward",
    unlisted="MseLossBackward",
    built="BinaryCrossEntropyWithLogitsTargetBackward KlDivBackward",
)

# matmul
lacks("310P", unlisted="Addr", built="Ger")

# norm
lacks("310P", unlisted="BatchNormElemt", built="LayerNorm LayerNormWithImplMode")
lacks("910", built="RmsNorm")

# pool
lacks("950", built="MaxPool2dWithMask")
lacks(
    "310P",
    absent="MaxPool2dWithIndices MaxPool3dWithArgmax",
    unlisted="AdaptiveMaxPool3d",
    built="AdaptiveMaxPool2d MaxPool",
)
lacks(
    "910",
    absent="MaxPool2dWithIndices MaxPool3dWithArgmax",
    unlisted="AdaptiveAvgPool3d AdaptiveMaxPool3d",
    built="AvgPool3d",
)

# mixture of experts
lacks("950 310P 910", unlisted="MoeComputeExpertTokens MoeGatingTopKSoftmax MoeTokenPermute")
lacks("950", built="MoeFinalizeRoutingV2 MoeGatingTopK MoeInitRouting MoeInitRoutingV3")
lacks("310P 910", unlisted="MoeFinalizeRoutingV2 MoeGatingTopK MoeInitRouting MoeInitRoutingV3")
lacks("950", built="MoeInitRoutingV2", unlisted="MoeTokenUnpermute")
lacks("310P", built="MoeInitRoutingV2 MoeTokenUnpermute")
lacks("910", unlisted="MoeInitRoutingV2 MoeTokenUnpermute")

# random
lacks(
    "310P",
    unlisted="Bernoulli BernoulliTensor InplaceNormal InplaceRandom Randperm",
    built="InplaceRReluWithNoise RReluWithNoise",
)
lacks(
    "310P 910",
    unlisted="DropoutGenMaskV2Tensor InplaceNormalTensor InplaceRandomTensor InplaceUniformTensor"
    " MultinomialTensor SimThreadExponential",
)

# reduce
lacks(
    "310P",
    absent="ReduceNansum",
    unlisted="Var VarMean",
    built="AminmaxAll AminmaxDim LinalgVectorNorm StdMeanCorrection",
)
lacks("910", absent="ReduceNansum")

# scan
lacks("950", unlisted="Cummax Cumprod")
lacks("310P", unlisted="Cummax Cumprod")
lacks("910", unlisted="Cumprod")

# scatter, index_writes and embedding
lacks(
    "310P 910",
    absent="IndexFill",
    unlisted="IndexAdd",
    built="IndexCopy IndexFillTensor InplaceMaskedScatter ScatterAdd ScatterNdUpdate",
)
lacks(
    "310P",
    unlisted="EmbeddingDenseBackward MaxUnpool2d MaxUnpool3d ScatterPaKvCache",
    built="EmbeddingRenorm IndexPutImpl Scatter ScatterReduce ScatterValue Take",
)
lacks(
    "910",
    unlisted="Scatter ScatterPaKvCache ScatterReduce ScatterValue",
    built="MaxUnpool2d MaxUnpool3d",
)

# shape
lacks("950", unlisted="CircularPad2d CircularPad3d")
lacks(
    "310P",
    unlisted="CircularPad2d CircularPad3d",
    built="Flip Permute ReflectionPad3d RepeatInterleaveInt RepeatInterleaveIntWithDim Slice"
    " SliceV2 SplitWithSize Tril",
)
lacks(
    "910",
    unlisted="CircularPad2d CircularPad3d",
    built="Flip RepeatInterleaveInt RepeatInterleaveIntWithDim",
)

# optimizers, lists, LSTM cells and others
lacks("950", absent="ThnnFusedLstmCell ThnnFusedLstmCellBackward")
lacks("310P 910", absent="AmpUpdateScale ChunkCat ThnnFusedLstmCell ThnnFusedLstmCellBackward")
lacks("310P 910", absent="aclStft", unlisted="ApplyAdamWV2 FusedSgd")
lacks("310P", built="ChannelShuffle Renorm")
lacks("910", unlisted="Einsum")

# ternary
lacks("310P", built="Addcdiv Addcmul InplaceMaskedFillTensor Lerps")

# unary
lacks("910B", built="Square")
lacks("950", built="Acos Acosh Asinh Atanh Cos Cosh Real Sinh Tan")
lacks(
    "310P",
    absent="NanToNum",
    unlisted="AngleV2 Logit Real Sinc",
    built="Erf Erfinv Exp Exp2 Floor Frac Log Log10 Log2 Neg Round RoundDecimals Sign Sqrt Square",
)
lacks("910", absent="NanToNum", unlisted="Logit", built="AngleV2 Exp Log Log10 Log2 Sign Square")

# picking, counting and searching by value
lacks("950", unlisted="SearchSorteds")
lacks("310P", unlisted="SearchSorted SearchSorteds", built="NanMedian NanMedianDim")
lacks(
    "310P 910",
    unlisted="Unique Unique2 UniqueConsecutive UniqueDim",
    built="RepeatInterleave RepeatInterleaveTensor RepeatInterleaveWithDim",
)

# quant, and products with grouped or FRACTAL_NZ weights
_FAKE_QUANT = "FakeQuantPerChannelAffineCachemask FakeQuantPerTensorAffineCachemask"
_GROUPED = "GroupedMatmul GroupedMatmulV4 GroupedMatmulV5 GroupedMatmulWeightNz"
_NZ_PRODUCTS = "AddmmWeightNz BatchMatMulWeightNz"
lacks("950", unlisted=_GROUPED, built=_FAKE_QUANT)
lacks(
    "310P",
    absent=f"{_NZ_PRODUCTS} GroupedMatmul NpuFormatCast",
    unlisted=_FAKE_QUANT,
    built="GroupedMatmulV4 GroupedMatmulV5 GroupedMatmulWeightNz WeightQuantBatchMatmulV3",
)
lacks(
    "910",
    absent=f"{_NZ_PRODUCTS} AscendQuantV3 MatmulWeightNz NpuFormatCast",
    unlisted=f"{_FAKE_QUANT} {_GROUPED} QuantMatmulV5 QuantMatmulWeightNz"
    " WeightQuantBatchMatmulV2 WeightQuantBatchMatmulV3",
    built="Quantize",
)
