"""Conversion to and from FRACTAL_NZ, and the float products that take a weight in it."""

from __future__ import annotations

from functools import partial

from opgraph.ir import TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.spec import FRACTAL_NZ, ND
from opgraph.lowering.apis.matmul import addmm, batch_mat_mul, mm
from opgraph.lowering.checks import require_rank, same_dtype
from opgraph.lowering.errors import NotModelled
from opgraph.lowering.frames.cube import CUBE_CHOICES, CUBE_DEFAULTS
from opgraph.lowering.frames.quantized import require_nz
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, Int8, Out, Scalar, Tensor
from opgraph.lowering.registry import api

_DENSE = ExtraCheck("NpuFormatCast", "takes only contiguous tensors", "aclnn_npu_format_cast.cpp")
_NO_VECTORS = ExtraCheck(
    "MatmulWeightNz", "takes no weight of one row or column", "aclnn_matmul.cpp"
)


@api(
    "aclnnNpuFormatCast",
    "npu_format_cast",
    dt.CORE_FLOATS | {dt.int8, dt.uint8, dt.int32, dt.uint32},
    family="shape",
    example="float16[32,48]",
    private_formats=("srcTensor", "dstTensor"),
)
def npu_format_cast(srcTensor: Tensor, dstTensor: Out) -> None:
    """The same values in dstTensor's format. An allocated one is FRACTAL_NZ for ND, and back."""
    require_rank(srcTensor, 2, 6)
    if dstTensor.given is None:
        other = FRACTAL_NZ if srcTensor.spec.format == ND else ND
        dstTensor.given = TensorSpec(srcTensor.shape, srcTensor.dtype, format=other)
    if dstTensor.given.dtype is not srcTensor.dtype:
        raise NotModelled("a change of dtype is not modelled")
    for operand, spec in (srcTensor, srcTensor.spec), (dstTensor, dstTensor.given):
        if not spec.is_contiguous:
            operand.library_refuses(_DENSE, "is strided")
    dstTensor.store(srcTensor.load(), Casts.NONE)


_nz_api = partial(
    api,
    defaults=CUBE_DEFAULTS | {"alpha": 1, "beta": 1},
    choices=CUBE_CHOICES,
    family="matmul",
    private_formats=("mat2",),
    layout_sensitive=True,
)
_WEIGHT = "32,16]{format=FRACTAL_NZ}"


@_nz_api("aclnnMatmulWeightNz", "mm", dt.CORE_FLOATS, example=f"float16[4,32] float16[{_WEIGHT}")
def matmul_weight_nz(self: Tensor, mat2: Tensor, out: Out, cubeMathType: Int8) -> None:
    """aclnnMm for a mat2 in FRACTAL_NZ."""
    if {self.dtype, mat2.dtype} == dt.HALVES:
        same_dtype(self, mat2)
    require_nz(mat2)
    if 1 in mat2.shape:
        mat2.library_refuses(_NO_VECTORS, "has an axis of 1")
    mm.body(self, mat2, out, cubeMathType)


@_nz_api(
    "aclnnBatchMatMulWeightNz",
    "bmm",
    {"self mat2": dt.HALVES, "out": dt.CORE_FLOATS},
    example=f"float16[2,4,32] float16[2,{_WEIGHT}",
)
def batch_mat_mul_weight_nz(self: Tensor, mat2: Tensor, out: Out, cubeMathType: Int8) -> None:
    """aclnnBatchMatMul for a mat2 in FRACTAL_NZ."""
    if out.dtype_or(same_dtype(self, mat2)) is not dt.float32:
        out.require_dtype(self.dtype)
    require_nz(mat2)
    batch_mat_mul.body(self, mat2, out, cubeMathType)


@_nz_api(
    "aclnnAddmmWeightNz",
    "addmm",
    {"mat1 mat2": dt.HALVES, "self out": dt.CORE_FLOATS, "alpha beta": dt.REAL},
    example=f"float16[16] float16[4,32] float16[{_WEIGHT}",
)
def addmm_weight_nz(
    self: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    beta: Scalar,
    alpha: Scalar,
    out: Out,
    cubeMathType: Int8,
) -> None:
    """aclnnAddmm for a mat2 in FRACTAL_NZ."""
    same_dtype(mat1, mat2)
    require_nz(mat2)
    addmm.body(self, mat1, mat2, beta, alpha, out, cubeMathType)
