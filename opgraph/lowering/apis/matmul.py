"""Products of matrices and vectors."""

from __future__ import annotations

from functools import partial

from opgraph.ir import DType, Number, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import format_shape
from opgraph.l0.core.arithmetic import Add
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.binary import Axpy, Muls
from opgraph.l0.families.layout import Fill, UnsqueezeNd
from opgraph.l0.families.logical import LogicalOr
from opgraph.l0.families.matmul import (
    Addr,
    BatchMatMulV3Nd,
    Dot,
    GemmV3Nd,
    MatMulV3Nd,
    swap_last_axes,
)
from opgraph.l0.families.reduce import ReduceAny, ReduceSumOp
from opgraph.lowering.checks import (
    broadcast_batches,
    promote,
    require_broadcasts_to,
    require_rank,
    same_dtype,
    unchecked,
)
from opgraph.lowering.frames.cube import CUBE_CHOICES, CUBE_DEFAULTS, factor_dtype, product_dtype
from opgraph.lowering.frames.elementwise import multiplied
from opgraph.lowering.library_rules import ExtraCheck, SkippedCheck
from opgraph.lowering.operands import Casts, Float32, Int8, Out, Scalar, Tensor
from opgraph.lowering.registry import Twin, api
from opgraph.lowering.signatures.api import Api

_RANK_TO_6 = ExtraCheck("Matmul", "takes ranks 1 to 6", "aclnn_matmul.cpp")
_EMPTY_FACTOR = SkippedCheck(
    "Matmul Addr", "takes an out of any shape if a factor is empty", "aclnn_{matmul,addr}.cpp"
)
_EMPTY_PRODUCT = SkippedCheck(
    "Addmm Gemm", "takes any empty out for an empty product", "aclnn_{addmm,gemm}.cpp"
)

_SCALED = {"self mat1 mat2 batch1 batch2 out": dt.CORE_FLOATS, "alpha beta": dt.REAL}
_SCALED_DEFAULTS = CUBE_DEFAULTS | {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}

_cube_api = partial(api, defaults=_SCALED_DEFAULTS, choices=CUBE_CHOICES, layout_sensitive=True)
_product_api = partial(_cube_api, column_operands=("mat2",))


@_product_api("aclnnMatmul", "matmul", dt.CORE_FLOATS, example="float16[2,4,3] float16[3,5]")
def matmul(self: Tensor, mat2: Tensor, out: Out, cubeMathType: Int8) -> None:
    """self @ mat2, with 1-D operands and batch broadcasting as in NumPy."""
    for factor in self, mat2:
        require_rank(factor, 1, 8)
        if factor.ndim > 6:
            factor.library_refuses(_RANK_TO_6, f"has rank {factor.ndim}")
    shape = _product_shape(self, mat2)
    allocated = promote(self, mat2)
    if not shape:
        shape = (1,) if out.given and out.given.shape == (1,) else ()
        dtype = product_dtype(allocated, out, allocated)
        product = Dot(self.load(dtype), mat2.load(dtype))
    else:
        factors = factor_dtype(cubeMathType, self, mat2)
        product = _multiply(self, mat2, factors, product_dtype(factors, out, allocated))
    with unchecked(_EMPTY_FACTOR, self.is_empty or mat2.is_empty):
        out.store(product, allocate=allocated, shape=shape)


def _matmul_into_exact(left: Tensor, right: Tensor, out: Out, mode: int) -> None:
    """As aclnnMatmul, but out's shape is checked for empty factors too."""
    out.require_shape(_product_shape(left, right))
    matmul.body(left, right, out, mode)


@_product_api("aclnnMm", "mm", dt.CORE_FLOATS, example="float16[4,3] float16[3,5]")
def mm(self: Tensor, mat2: Tensor, out: Out, cubeMathType: Int8) -> None:
    """The product of two matrices."""
    _require_ranks(2, self, mat2)
    _matmul_into_exact(self, mat2, out, cubeMathType)


@_product_api("aclnnBatchMatMul", "bmm", dt.CORE_FLOATS, example="float16[2,4,3] float16[2,3,5]")
def batch_mat_mul(self: Tensor, mat2: Tensor, out: Out, cubeMathType: Int8) -> None:
    """The products of two batches of matrices. A batch of one broadcasts."""
    _require_ranks(3, self, mat2)
    _matmul_into_exact(self, mat2, out, cubeMathType)


@_cube_api("aclnnMv", "mv", dt.CORE_FLOATS, example="float16[4,3] float16[3]")
def mv(self: Tensor, vec: Tensor, out: Out, cubeMathType: Int8) -> None:
    """The product of a matrix and a vector."""
    out.require_dtype(same_dtype(self, vec))
    require_rank(self, 2)
    require_rank(vec, 1)
    _matmul_into_exact(self, vec, out, cubeMathType)


@api(
    "aclnnDot",
    "dot",
    dt.CORE_FLOATS | {dt.int8, dt.int32, dt.uint8},
    example="float16[3] float16[3]",
    layout_sensitive=True,
)
def dot(self: Tensor, tensor: Tensor, out: Out) -> None:
    """The inner product of two vectors."""
    same_dtype(self, tensor)
    _require_ranks(1, self, tensor)
    _product_shape(self, tensor)
    out.store(Dot(self.load(), tensor.load()), Casts.NONE)


@api(
    "aclnnGer",
    "outer",
    dt.COMMON_REAL - {dt.bfloat16} | dt.COMPLEX,
    example="float16[4] float16[3]",
)
def ger(self: Tensor, vec2: Tensor, out: Out) -> None:
    """The outer product of two vectors."""
    _require_ranks(1, self, vec2)
    dtype = promote(self, vec2)
    out.store(multiplied(UnsqueezeNd(self.load(dtype), axes=(1,)), vec2.load(dtype)))


def _declare_add_product(name: str, rank: int, left: str, right: str, scope: str) -> Api:
    batch = "2," * (rank - 2)

    @_cube_api(
        f"aclnn{name}",
        name.lower(),
        _SCALED,
        rename={"x": left, "y": right},
        inplace=Twin(),
        summary=f"beta * self + alpha * ({left} @ {right}){scope}.",
        example=f"float16[{batch}4,5] float16[{batch}4,3] float16[{batch}3,5]",
        column_operands=("self", right) if rank == 2 else (),
    )
    def lower(
        self: Tensor,
        x: Tensor,
        y: Tensor,
        beta: Scalar,
        alpha: Scalar,
        out: Out,
        cubeMathType: Int8,
    ) -> None:
        _require_ranks(rank, x, y)
        _add_product(self, x, y, _number(beta), _number(alpha), out, cubeMathType)

    return lower


addmm = _declare_add_product("Addmm", 2, "mat1", "mat2", "")
_declare_add_product("Baddbmm", 3, "batch1", "batch2", ", for each matrix of the batch")


@_cube_api("aclnnGemm", "addmm", dt.CORE_FLOATS, example="float16[4,3] float16[3,5] float16[4,5]")
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor,
    alpha: Float32,
    beta: Float32,
    transA: int,
    transB: int,
    out: Out,
    cubeMathType: Int8,
) -> None:
    """alpha * (A @ B) + beta * C, with A and B transposed first if transA and transB say so."""
    _require_ranks(2, A, B)
    left, right = _transposed(A) if transA else A, _transposed(B) if transB else B
    _add_product(C, left, right, beta, alpha, out, cubeMathType)


@_cube_api(
    "aclnnAddbmm",
    "addbmm",
    _SCALED,
    inplace=Twin(),
    example="float16[4,5] float16[2,4,3] float16[2,3,5]",
)
def addbmm(
    self: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    beta: Scalar,
    alpha: Scalar,
    out: Out,
    cubeMathType: Int8,
) -> None:
    """beta * self + alpha * the sum over the batch of batch1 @ batch2."""
    _require_ranks(3, batch1, batch2)
    require_broadcasts_to(self, _product_shape(batch1, batch2)[1:])
    products = _multiply(batch1, batch2, factor_dtype(cubeMathType, batch1, batch2), dt.float32)
    total = ReduceSumOp(products, axes=(0,), keepdims=False)
    result = _scaled_sum(_number(beta), self, _number(alpha), total)
    out.store(result, allocate=promote(self, batch1, batch2))


@_cube_api(
    "aclnnAddmv",
    "addmv",
    {"self mat vec out": dt.COMMON_REAL, "alpha beta": dt.REAL},
    example="float16[4] float16[4,3] float16[3]",
)
def addmv(
    self: Tensor,
    mat: Tensor,
    vec: Tensor,
    alpha: Scalar,
    beta: Scalar,
    out: Out,
    cubeMathType: Int8,
) -> None:
    """beta * self + alpha * (mat @ vec). Note that alpha comes first here."""
    require_rank(mat, 2)
    require_rank(vec, 1)
    require_broadcasts_to(self, _product_shape(mat, vec))
    dtype = promote(self, mat, vec)
    if {mat.dtype, vec.dtype, dtype} <= dt.CORE_FLOATS:
        product = _multiply(mat, vec, factor_dtype(cubeMathType, mat, vec), dt.float32)
    else:
        terms = multiplied(mat.load(dtype.widened), vec.load(dtype.widened))
        total = ReduceAny if dtype is dt.bool_ else ReduceSumOp
        product = total(terms, axes=(1,), keepdims=False)
    out.store(_scaled_sum(_number(beta), self, _number(alpha), product), allocate=dtype)


@api(
    "aclnnAddr",
    "addr",
    {"self vec1 vec2 betaOptional alphaOptional out": dt.COMMON_REAL},
    inplace=Twin(),
    example="float16[4,3] float16[4] float16[3]",
)
def addr(
    self: Tensor,
    vec1: Tensor,
    vec2: Tensor,
    betaOptional: Scalar | None,
    alphaOptional: Scalar | None,
    out: Out,
) -> None:
    """beta * self + alpha * the outer product of vec1 and vec2. A null factor is 1."""
    dtype = promote(self, vec1, vec2)
    for scalar in filter(None, (betaOptional, alphaOptional)):
        if scalar.dtype is dt.bool_ and dtype is not dt.bool_:
            scalar.refuse(f"is bool, which is only for bool tensors; these promote to {dtype}")
        if scalar.dtype.is_float and not dtype.is_float:
            scalar.refuse(f"is {scalar.dtype}; expected an integer for tensors of {dtype}")
    _require_ranks(1, vec1, vec2)
    require_broadcasts_to(self, (*vec1.shape, *vec2.shape))
    beta, alpha = _number(betaOptional), _number(alphaOptional)
    column, row = UnsqueezeNd(vec1.load(dtype), axes=(1,)), vec2.load(dtype)
    if dtype in dt.CORE_FLOATS:
        result = Addr(self.load(dtype), column, row, alpha=alpha, beta=beta)
    else:  # as in PyTorch, a NaN in the product shows even if alpha is 0
        result = _scaled_sum(beta, self, 1, _scaled(multiplied(column, row), alpha))
    with unchecked(_EMPTY_FACTOR, vec1.is_empty or vec2.is_empty):
        out.store(result, allocate=dtype)


def _require_ranks(rank: int, *tensors: Tensor) -> None:
    for tensor in tensors:
        require_rank(tensor, rank)


def _number(scalar: Scalar | None) -> Number:
    return 1 if scalar is None else dims.fixed(scalar.value, f"it is {scalar.name}")


def _product_shape(left: Tensor, right: Tensor) -> Shape:
    if right.shape[-min(right.ndim, 2)] != left.shape[-1]:
        found = format_shape(right.shape)
        right.refuse(f"has shape {found}; expected {left.shape[-1]} rows, to match {left.name}")
    batch = broadcast_batches(left, right)
    columns = right.shape[-1:] if right.ndim > 1 else ()
    return (*batch, *left.shape[-2:-1], *columns)


def _transposed(matrix: Tensor) -> Tensor:
    return Tensor(matrix.name, matrix.library_refusals, swap_last_axes(matrix.value))


def _is_stored_transposed(factor: Tensor) -> bool:
    is_strided = factor.ndim > 1 and not factor.spec.is_contiguous
    return is_strided and _transposed(factor).spec.is_contiguous


def load_factors(dtype: DType, *factors: Tensor) -> tuple[list[Value], tuple[bool, ...]]:
    """The factors in their stored order, and for each whether the kernel is to transpose it."""
    flags = tuple(map(_is_stored_transposed, factors))
    stored = [_transposed(x) if flag else x for x, flag in zip(factors, flags, strict=True)]
    return [factor.load(dtype) for factor in stored], flags


def _multiply(left: Tensor, right: Tensor, factors: DType, dtype: DType, *bias: Value) -> Value:
    (x, y), transposed = load_factors(factors, left, right)
    x = x if left.ndim > 1 else UnsqueezeNd(x, axes=(0,))
    y = y if right.ndim > 1 else UnsqueezeNd(y, axes=(1,))
    if dims.product(y.shape[:-2]) == 1 and not (transposed[0] and x.ndim > 2):
        product = MatMulV3Nd(
            _as_matrix(x), _as_matrix(y), *bias, transposed=transposed, dtype=dtype
        )
    else:
        product = BatchMatMulV3Nd(x, y, transposed=transposed, dtype=dtype)
    return reshaped(product, _product_shape(left, right))


def _as_matrix(x: Value) -> Value:
    """Batch axes folded into rows, so that one large product does the work of many small ones."""
    return reshaped(x, (dims.product(x.shape[:-1]), x.shape[-1]))


def _add_product(
    addend: Tensor, left: Tensor, right: Tensor, beta: Number, alpha: Number, out: Out, mode: int
) -> None:
    shape = _product_shape(left, right)
    require_broadcasts_to(addend, shape)
    factors, allocated = factor_dtype(mode, left, right), promote(addend, left, right)
    dtype = product_dtype(factors, out, allocated)
    is_bias = len(shape) == 2 and addend.shape in (shape[1:], (1, shape[1]))
    if alpha == 1 and (beta == 0 or (beta == 1 and is_bias)):
        bias = [reshaped(addend.load(), shape[1:])] if beta else []
        result = _multiply(left, right, factors, dtype, *bias)
    elif dtype.is_half and alpha != 0:  # one kernel, so that it rounds once
        (x, y), transposed = load_factors(factors, left, right)
        result = GemmV3Nd(
            x, y, addend.load(), transposed=transposed, alpha=alpha, beta=beta, dtype=dtype
        )
    else:
        result = _scaled_sum(beta, addend, alpha, _multiply(left, right, factors, dt.float32))
    with unchecked(_EMPTY_PRODUCT, len(shape) == 2 and 0 in shape and out.is_given_empty):
        out.store(result, allocate=allocated)


def _scaled_sum(beta: Number, addend: Tensor, alpha: Number, product: Value) -> Value:
    """beta * addend + alpha * product. As in BLAS, a factor of 0 drops its term, NaN included."""
    if alpha == 0:
        alpha, product = 1, Fill(product.like(0), shape=product.shape)
    if beta == 0:
        return _scaled(product, alpha)
    term = _scaled(addend.load(product.dtype), beta)
    if alpha != 1 and product.dtype is dt.float32:
        return Axpy(term, product, alpha)
    return (LogicalOr if product.dtype is dt.bool_ else Add)(term, _scaled(product, alpha))


def _scaled(x: Value, factor: Number) -> Value:
    if factor == 1:
        return x
    return Muls(x, factor) if x.dtype is dt.float32 else multiplied(x, x.like(factor))
