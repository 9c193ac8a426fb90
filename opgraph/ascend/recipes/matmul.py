"""Recipes for products of matrices and vectors."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.cube import (
    Product,
    accumulates_in_place,
    as_stored,
    batch_product,
    matrix_product,
)
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.elementwise import gather_then_cast
from opgraph.ascend.recipes.steps import cast, fill, launch, spec_of, store
from opgraph.ir import DType, Number, TensorSpec, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.layout import BroadcastTo, filled
from opgraph.l0.families.matmul import Dot, swap_last_axes
from opgraph.lowering.checks import promote
from opgraph.lowering.frames.cube import KEEP_DTYPE, USE_FP32_ADD, USE_HF32
from opgraph.lowering.frames.elementwise import expanded
from opgraph.lowering.operands import Out, Scalar, Tensor
from opgraph.lowering.promotion import promote_types

_GEMM = "GemmV3NdNzWithAlphaBeta"


@recipe("aclnnMatmul")
def matmul(chip: Chip, self: Tensor, mat2: Tensor, out: Out, mode: int) -> None:
    """A batch on the left alone is folded into rows."""
    wanted = spec_of(out).dtype
    if self.is_empty or mat2.is_empty:
        return fill(out)
    if self.ndim == mat2.ndim == 1:
        return store(out, Dot(*gather_then_cast(promote(self, mat2), self, mat2)))
    if mat2.ndim > 2:
        x = self.value if self.ndim > 2 else _as_matrix(self.load())
        return store(out, batch_product(Product(chip, x, mat2.value, mode), wanted))
    y = mat2.value if mat2.ndim == 2 else _as_column(mat2.load())
    x = self.value if self.ndim == 2 else _as_matrix(self.load())
    return store(out, matrix_product(Product(chip, x, y, mode), wanted))


@recipe("aclnnMm", "aclnnBatchMatMul", "aclnnMatmulWeightNz", "aclnnBatchMatMulWeightNz")
def mm(chip: Chip, self: Tensor, mat2: Tensor, out: Out, mode: int) -> None:
    store(out, _multiply(Product(chip, self.value, mat2.value, mode), spec_of(out).dtype))


@recipe("aclnnMv")
def mv(chip: Chip, self: Tensor, vec: Tensor, out: Out, mode: int) -> None:
    """Unlike aclnnMatmul, it copies a transposed matrix."""
    if self.is_empty:
        return store(out, launch("ZerosLike", out=spec_of(out)))
    product = Product(chip, self.load(), _as_column(vec.load()), _without_fp32_add(chip, mode))
    return store(out, matrix_product(product, self.dtype))


@recipe("aclnnDot")
def dot(chip: Chip, self: Tensor) -> Replacements:
    return as_lowered(Dot=lambda _: filled(0, self.dtype, ())) if self.is_empty else as_lowered()


@recipe("aclnnGer")
def ger(chip: Chip, self: Tensor, vec2: Tensor) -> Replacements:
    dtype = promote(self, vec2)
    has_kernel = dtype in (dt.float32, dt.float16) or (chip.is_950 and dtype is dt.bfloat16)
    return as_lowered(Mul="Ger") if has_kernel else as_lowered()


@recipe("aclnnAddmm", "aclnnAddmmWeightNz")
def addmm(
    chip: Chip,
    self: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    beta: Scalar,
    alpha: Scalar,
    out: Out,
    mode: int,
) -> None:
    store(
        out, _addmm(Product(chip, mat1.value, mat2.value, mode), self, beta.value, alpha.value, out)
    )


def _addmm(product: Product, self: Tensor, beta: Number, alpha: Number, out: Out) -> Value:
    """One kernel if self is a bias or GemmV3 applies, and else a product and a sum."""
    chip, mode, wanted = product.chip, product.mode, spec_of(out).dtype
    if alpha == 0 or product.x.spec.is_empty:
        return _expanded(_scaled(self.load(), beta), out)
    widens = product.has_halves and wanted is dt.float32
    if alpha == beta == 1:
        if _is_bias(product, self) and not (widens and chip.is_910b):
            return matrix_product(product, wanted, self.value)
        if _is_in_place(self, out) and wanted is dt.float32 and accumulates_in_place(product):
            return _gemm("GemmV3Nd", product, self, wanted)
    if _has_gemm(product, self, beta, out):
        return _gemm(_GEMM, product, self, wanted if widens and beta != 0 else self.dtype)
    is_wide = widens or (product.has_halves and mode == USE_FP32_ADD)
    if beta == 0:
        result = matrix_product(product, dt.float32 if is_wide else wanted)
        return _scaled(result, alpha, "MulsInplace")
    addend = _scaled(self.load(dt.float32 if is_wide else None), beta)
    is_wide |= product.has_halves and chip.is_910b and mode in (KEEP_DTYPE, USE_HF32)
    return _sum(addend, matrix_product(product, dt.float32 if is_wide else wanted), alpha)


@recipe("aclnnGemm")
def gemm(
    chip: Chip,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    out: Out,
    mode: int,
) -> None:
    """Only the 950 shares aclnnAddmm's fused kernels."""

    def product(x: Value, y: Value) -> Product:
        x, y = swap_last_axes(x) if transA else x, swap_last_axes(y) if transB else y
        return Product(chip, x, y, _without_fp32_add(chip, mode))

    if chip.is_950:
        return store(out, _addmm(product(A.value, B.value), C, beta, alpha, out))
    if A.is_empty:
        return store(out, _expanded(launch("Muls", C.load()), out))
    addend = _scaled(C.load(), beta)
    result = matrix_product(product(A.load(), B.load()), A.dtype).to(A.dtype)
    return store(out, _scaled(result, alpha) if beta == 0 else _sum(addend, result, alpha))


@recipe("aclnnBaddbmm")
def baddbmm(
    chip: Chip,
    self: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    beta: Scalar,
    alpha: Scalar,
    out: Out,
    mode: int,
) -> None:
    """It launches a Muls even for a factor of 1."""
    product, wanted = Product(chip, batch1.value, batch2.value, mode), spec_of(out).dtype
    widens = product.has_halves and wanted is dt.float32
    if _has_gemm(product, self, beta.value, out):
        dtype = wanted if widens and beta.value != 0 else self.dtype
        return store(out, _gemm(_GEMM, product, self, dtype))
    addend = launch("Muls", self.load(wanted if widens else None))
    result = _multiply(product, wanted, v3_widens=True)
    if beta.value == 0:
        return store(out, launch("MulsInplace", result))
    return store(out, _sum(addend, result, alpha.value))


@recipe("aclnnAddbmm")
def addbmm(
    chip: Chip,
    self: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    beta: Scalar,
    alpha: Scalar,
    out: Out,
    mode: int,
) -> None:
    product, spec = Product(chip, batch1.value, batch2.value, mode), spec_of(out)

    def total(products: Value) -> Value:
        return launch("ReduceSumOp", products, out=spec.dense(products.dtype))

    if alpha.value == beta.value == 0:
        return fill(out)
    is_single = batch1.shape[0] == 1 and not batch1.is_empty
    if alpha.value == beta.value == 1 and is_single and _is_bias(product, self):
        return store(out, total(batch_product(product, spec.dtype, self.value)))
    addend = self.load()
    if self.dtype is dt.bfloat16:
        addend = cast(addend, dt.float32, "bfloat16 is scaled in float32")
    addend = launch("Muls", addend)
    if alpha.value == 0:
        return store(out, BroadcastTo(addend, shape=spec.shape))
    result = total(_multiply(product, spec.dtype))
    if beta.value == 0:
        return store(out, launch("Muls", result))
    return store(out, _sum(addend, result, alpha.value))


@recipe("aclnnAddmv")
def addmv(
    chip: Chip,
    self: Tensor,
    mat: Tensor,
    vec: Tensor,
    alpha: Scalar,
    beta: Scalar,
    out: Out,
    mode: int,
) -> None:
    """A factor other than 1 promotes its term to the scalar's own type, even to float64."""

    def scaled(x: Value, factor: Scalar) -> Value:
        dtype = _promoted(x.dtype, factor.dtype)
        return x if factor.value == 1 else _times(x.to(dtype), factor.load(dtype))

    if alpha.value == 0 or mat.is_empty:
        return store(out, _expanded(scaled(self.load(), beta), out))
    dtype = promote(mat, vec)
    vector, matrix = vec.load(), mat.load()
    matrix, vector = matrix.to(dtype), vector.to(dtype)
    if dtype in dt.CORE_FLOATS:
        product = Product(chip, matrix, _as_column(vector), _without_fp32_add(chip, mode))
        wanted = dt.float32 if product.mode == USE_FP32_ADD else dtype
        result = reshaped(matrix_product(product, wanted), mat.shape[:1]).to(dtype)
    else:
        op = "ReduceAny" if dtype is dt.bool_ else "ReduceSumOp"
        result = launch(op, _times(matrix, vector), out=TensorSpec(mat.shape[:1], dtype))
    result = scaled(result, alpha)
    return store(out, result if beta.value == 0 else _sum(scaled(self.load(), beta), result))


@recipe("aclnnAddr")
def addr(
    chip: Chip,
    self: Tensor,
    vec1: Tensor,
    vec2: Tensor,
    beta: Scalar | None,
    alpha: Scalar | None,
    out: Out,
) -> None:
    """Only the 950 has a kernel for it."""
    dtype = promote(self, vec1, vec2)
    addend, column, row = gather_then_cast(dtype, self, vec1, vec2)
    if chip.is_950 and dtype in dt.CORE_FLOATS | {dt.int8, dt.uint8, dt.bool_}:
        result = launch("Addr", addend, column, row, out=spec_of(out).dense(dtype))
        if dtype is dt.bool_:
            why = "its bytes must become 0 or 1"
            result = cast(cast(result, dt.int8, why), dt.bool_, why)
        return store(out, result)
    if alpha and alpha.value != 1:
        column = _times(column, alpha.load(dtype))
    result = _times(_as_column(column), row, addend)
    if beta and beta.value == 0:
        return store(out, result)
    if beta and beta.value != 1:
        addend = _times(addend, beta.load(dtype))
    return store(out, _sum(addend, result))


def _as_matrix(x: Value) -> Value:
    return reshaped(x, (dims.product(x.shape[:-1]), x.shape[-1]))


def _as_column(vector: Value) -> Value:
    return reshaped(vector, (*vector.shape, 1))


def _without_fp32_add(chip: Chip, mode: int) -> int:
    return KEEP_DTYPE if chip.is_910b and mode == USE_FP32_ADD else mode


def _multiply(product: Product, wanted: DType, v3_widens: bool = False) -> Value:
    if product.x.spec.is_empty or product.y.spec.is_empty:
        return filled(0, product.x.dtype, product.spec.shape)
    if product.x.ndim == 2:
        return matrix_product(product, wanted)
    return batch_product(product, wanted, v3_widens=v3_widens)


def _is_in_place(addend: Tensor, out: object) -> bool:
    """An in-place twin passes one operand as both."""
    return out is addend


def _is_bias(product: Product, addend: Tensor) -> bool:
    n, dtypes = product.sizes[2], (product.x.dtype, product.y.dtype)
    if product.is_deep and dtypes == (dt.float16, dt.float16):
        return False
    return addend.shape in ((n,), (1, n)) and (dtypes[0], addend.dtype) != (dt.bfloat16, dt.float16)


def _has_gemm(product: Product, addend: Tensor, beta: Number, out: Out) -> bool:
    """Whether the 910B scales and adds inside the product's kernel."""
    if not (product.chip.is_910b and product.has_halves):
        return False
    adds_in_single, spec = product.mode == USE_FP32_ADD, spec_of(out)
    if spec.dtype is dt.float32 and beta != 0 and addend.dtype in (product.x.dtype, dt.float32):
        return adds_in_single or addend.shape == spec.shape
    return adds_in_single and addend.dtype is product.x.dtype


def _gemm(op: str, product: Product, addend: Tensor, dtype: DType) -> Value:
    factors = [as_stored(x).to(product.factor_dtype) for x in (product.x, product.y)]
    return launch(op, *factors, addend.load(), out=product.spec.dense(dtype), flops=product.flops)


def _expanded(x: Value, out: Out) -> Value:
    return expanded(x, spec_of(out).shape)


def _scaled(x: Value, factor: Number, op: str = "Muls") -> Value:
    return x if factor == 1 else launch(op, x)


def _promoted(first: DType, second: DType) -> DType:
    return promote_types(first, second) or first


def _times(x: Value, y: Value, *after: Value) -> Value:
    spec = TensorSpec(dims.broadcast_shapes(x.shape, y.shape), x.dtype)
    return launch("LogicalAnd" if x.dtype is dt.bool_ else "Mul", x, y, out=spec, after=after)


def _sum(addend: Value, product: Value, alpha: Number = 1) -> Value:
    dtype = _promoted(addend.dtype, product.dtype)
    op = "LogicalOr" if dtype is dt.bool_ else "Add" if alpha == 1 else "Axpy"
    return launch(op, addend.to(dtype), product.to(dtype), out=product.spec.dense(dtype))
