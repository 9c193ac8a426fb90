"""The dtypes that differ by chip, beside bfloat16, which the 310P and the 910 lack altogether.

`refuses` comes from the checks in CANN's source, and `unlisted` from its docs alone.
"""

from opgraph.ascend.support.declare import OLDER, dtypes

_WIDE = "u16 u32 u64"
_COMPLEX = "c64 c128"
_WHOLE = "bool i8 i16 i32 i64 u8"

# unary
dtypes("Abs", OLDER, "self", refuses="c64")
dtypes("Acosh Cosh", OLDER, "self", unlisted=f"{_WHOLE} {_COMPLEX}")
dtypes("Acosh Cosh", OLDER, "out", unlisted=_COMPLEX)
dtypes("Asinh Atanh", OLDER, "input out", unlisted=_COMPLEX)
dtypes("Atan", "950", "input out", unlisted="f64")
dtypes("Erfinv", "910", "self", unlisted=_WHOLE)
dtypes("Real", "950", "self", refuses="c128")
dtypes("Tan", OLDER, "self out", unlisted="c64")

# binary and ternary
dtypes("Clamp", "950", "clipValueMin clipValueMax", unlisted="bool")
dtypes("Div", "950", "out", refuses=_WHOLE)
dtypes("Divs", "950", "out", unlisted=_WHOLE)
dtypes("Gcd", "950", "out", takes="i8 u8")
dtypes("Minimum", OLDER, "self other out", unlisted="bool")

# lists
dtypes("Einsum", OLDER, "tensors output", refuses="f32")

# compare
dtypes("EqScalar EqTensor", OLDER, "self other out", takes="u32 u64")
dtypes("EqScalar EqTensor LeScalar LeTensor NeScalar", "950", "self other", takes="u64")
dtypes("EqScalar EqTensor NeScalar", "950", "out", takes=_WIDE)
dtypes("IsInScalarTensor", "910", "element testElements", unlisted=_COMPLEX)
dtypes("IsInTensorScalar", "910", "element testElement", unlisted=_COMPLEX)

# logical
dtypes("BitwiseOrScalar", "950", "self other", takes="u32 u64")
dtypes("BitwiseOrScalar", "950", "out", takes=f"u32 u64 {_COMPLEX}")
dtypes("BitwiseOrTensor", "950", "out", takes=f"floats f64 {_COMPLEX}")
dtypes("BitwiseXorScalar BitwiseXorTensor", "950", "self other", takes=_WIDE)
dtypes("BitwiseXorScalar BitwiseXorTensor", "950", "out", takes=f"{_WIDE} {_COMPLEX}")
dtypes("LogicalOr", "950", "out", takes=_WIDE)

# activation_grad
dtypes("SoftplusBackward", "910", "self", unlisted=_WHOLE)
dtypes("ThresholdBackward", "950", "gradOutput self out", takes="i64")

# reduce and sort
dtypes("Argsort", "950", "self", takes=_WIDE)
dtypes("MaxDim MinDim", "950", "self out", takes="i32")
dtypes("ReduceNansum", "950", "self dtype out", refuses=_WHOLE)
dtypes("Sort", "950", "self", takes=_WIDE)
dtypes("Sort", "950", "valuesOut", takes=_WIDE, unlisted="f64")
dtypes("Topk", "950", "self valuesOut", takes=_WIDE)

# scatter and index_writes
dtypes("IndexCopy", "950", "selfRef source outRef", takes="u32 u64")
dtypes("IndexFill IndexFillTensor", "950", "self out", takes="f64 i8 i16 u8")
dtypes("InplacePut", OLDER, "selfRef source", unlisted=_COMPLEX)
dtypes("ScatterNdUpdate", "950", "varRef updates", takes="u8", refuses="i16 i32")
dtypes("ScatterNdUpdate", OLDER, "varRef", refuses="i8 i16 i32 i64")
dtypes(
    "ScatterPaKvCache", "950", "key keyCacheRef value valueCacheRef", takes="f32 i16 i32 u8 u16 u32"
)

# create
dtypes("InplaceFillScalar", OLDER, "selfRef", refuses=_WIDE)
dtypes("InplaceFillScalar", OLDER, "value", unlisted=_WIDE)
dtypes("Linspace", OLDER, "start end", unlisted="i16 i64")
dtypes("Linspace", OLDER, "out", refuses="i16 i64")
dtypes("OneHot", "950", "self", takes="u8")
dtypes("OneHot", "950", "onValue offValue out", takes="i8 u8")

# shape and index
dtypes("Cat", "950", "tensors out", takes=_WIDE)
dtypes("Flip", "950", "self out", takes=_WIDE)
dtypes("Index Tril Triu", "950", "self out", takes="c64")
dtypes("Permute", "910", "self out", unlisted="c128")
dtypes("ReflectionPad1d ReflectionPad2d ReflectionPad3d", OLDER, "self out", refuses=_COMPLEX)
dtypes("ReflectionPad1d ReflectionPad2d ReflectionPad3d", "950", "self out", takes=_WIDE)
dtypes(
    "ReplicationPad1d ReplicationPad2d ReplicationPad3d", "950", "self out", takes=f"bool {_WIDE}"
)
dtypes("Roll", OLDER, "x out", refuses="i16")
dtypes("Roll", "950", "x out", takes="c64")

# matmul and pool
dtypes("AdaptiveMaxPool3d", "950", "indicesOut", takes="i64")
dtypes("Ger", "950", "self vec2 out", takes="bf16")
dtypes("MaxPool", OLDER, "self out", refuses="f32")
dtypes("MaxPool", "950", "self out", takes="bf16 i8 i16 i32 i64 u8 u16")
dtypes("MaxPool2dWithMask", "310P", "self out", refuses="f16")
dtypes("MaxPool3dWithArgmax", "950", "indices", takes="i64")

# random
dtypes("InplaceRandom InplaceRandomTensor", "950", "selfRef", refuses=_COMPLEX)
dtypes("MultinomialTensor", "950", "self", unlisted="f64")

# picking, counting and searching by value
dtypes("Kthvalue Nonzero", "950", "self", takes=_WIDE)
dtypes("MaskedSelect", "950", "self out", takes=_WIDE)
dtypes("UniqueConsecutive", "950", "self", unlisted="f64 bool c64 c128")

# quant
_WEIGHT_QUANT = "WeightQuantBatchMatmulV2 WeightQuantBatchMatmulV3"
dtypes("DynamicQuant DynamicQuantV2", OLDER, "yOut", refuses="i32 int4")
dtypes("AscendQuantV3", "310P", "y", refuses="i32 int4")
dtypes("QuantMatmulV5", "950", "x1 x2", unlisted="i32")
dtypes("QuantMatmulWeightNz", "950 310P", "x2", unlisted="i32")
dtypes("QuantMatmulWeightNz", "310P", "bias", unlisted="f32 f16")
dtypes("QuantMatmulWeightNz", "310P", "out", unlisted="i32")
dtypes("Quantize", "950", "zeroPoints", takes="f32")
dtypes("Quantize", "310P", "x scales", unlisted="f32")
dtypes(_WEIGHT_QUANT, "950", "antiquantScale", unlisted="i64 u64")
dtypes(_WEIGHT_QUANT, "950", "antiquantOffsetOptional", unlisted="i32")
dtypes(_WEIGHT_QUANT, "950", "y", unlisted="i8")
