"""The kernels of matrix products."""

from opgraph.ascend.kernels.table import always_ai_core

always_ai_core("Addr Dot Ger")
always_ai_core(
    "BatchMatMulNd BatchMatMulNdFp162Fp32 BatchMatMulNzFp162Fp16 BatchMatMulNzFp162Fp32",
    "{op}_BatchMatMulV2",
)
always_ai_core("BatchMatMulV3Nd BatchMatMulV3NdFp16Bf162Fp32", "{op}_BatchMatMulV3")
always_ai_core("FusedMatMulNd", "FusedMatMulCommon_FusedMatMul")
always_ai_core("GemmV3Nd GemmV3NdNzWithAlphaBeta", "{op}_GemmV3")
always_ai_core(
    "MatMulNd MatMulNdFp162Fp32 MatMulNdNz MatMulNz MatMulNzFp162Fp32 MatMulNzNzNd",
    "MatMulCommon_MatMulV2",
)
always_ai_core(
    "MatMulV3Nd MatMulV3NdFp162Fp32 MatMulV3NzNzNd MatMulV3NzNzNdFp162Fp32",
    "MatMulV3Common_MatMulV3",
)
