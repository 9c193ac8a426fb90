"""One tensor from a list of them."""

from __future__ import annotations

import re
import string

from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.arithmetic import Mul
from opgraph.l0.core.casts import Cast
from opgraph.l0.families.layout import BroadcastTo, SqueezeNd, UnsqueezeNd
from opgraph.l0.families.lists import AccumulateNV2, ChunkCat
from opgraph.l0.families.matmul import BatchMatMulV3Nd
from opgraph.lowering.checks import (
    broadcast,
    require_at_least,
    require_length,
    require_rank,
    require_shape,
    same_dtype,
)
from opgraph.lowering.errors import LOWERING_FAILED, AclnnError, Meaningless
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, Out, Tensor, Tensors
from opgraph.lowering.registry import api

_EMPTY_FACTOR = ExtraCheck(
    "Einsum", "takes no empty tensor in abcd,abced->abce", "aclnn_einsum.cpp"
)
_TERMS_AT_ONCE = 16


def _first(tensors: Tensors) -> Tensor:
    if not tensors:
        raise Meaningless("tensors", "is an empty list; expected a tensor in it")
    return tensors[0]


@api(
    "aclnnSum",
    "add",
    frozenset({dt.float32, dt.float16, dt.int8, dt.int32, dt.uint8}),
    family="reduce",
    example="f16[4,4]+f16[4]+f16[4,1]",
)
def sum_of_list(tensors: Tensors, out: Out) -> None:
    """The sum of the tensors of a list, which broadcast."""
    dtype, shape = _first(tensors).dtype, broadcast(*tensors)
    out.require_shape(shape)
    if (given := out.dtype_or(dtype)) is not dtype:
        out.refuse(f"is {given}; expected {tensors[0].name}'s {dtype}", LOWERING_FAILED)
    terms = [BroadcastTo(x.load(), shape=shape) for x in tensors]
    if dtype is dt.float16:
        terms = [Cast(term, dtype=dt.float32) for term in terms]
    for tensor, term in zip(tensors, terms, strict=True):
        if term.dtype is not terms[0].dtype:
            tensor.refuse(
                f"is {tensor.dtype}; expected {tensors[0].name}'s {dtype}", LOWERING_FAILED
            )
    while len(terms) > 1:
        terms[-_TERMS_AT_ONCE:] = [AccumulateNV2(*terms[-_TERMS_AT_ONCE:])]
    out.store(terms[0], allocate=dtype)


def _outer_product(a: Tensor, b: Tensor) -> Value:
    require_rank(a, 1)
    require_rank(b, 1)
    return Mul(UnsqueezeNd(a.load(), axes=(1,)), UnsqueezeNd(b.load(), axes=(0,)))


def _matrices_by_vectors(vectors: Tensor, matrices: Tensor) -> Value:
    """The cube has no integers, so the library multiplies them as float16."""
    require_rank(vectors, 4)
    require_rank(matrices, 5)
    require_shape(matrices, (*vectors.shape[:3], matrices.shape[3], vectors.shape[3]))
    if matrices.is_empty:
        matrices.library_refuses(_EMPTY_FACTOR, "is empty")
    dtype = dt.float16 if vectors.dtype.is_integer else None
    x, y = matrices.load(dtype), UnsqueezeNd(vectors.load(dtype), axes=(4,))
    product = BatchMatMulV3Nd(x, y, transposed=(False, False), dtype=x.dtype)
    return SqueezeNd(Cast(product, dtype=vectors.dtype), axes=(4,))


_EQUATIONS = {"a,b->ab": _outer_product, "abcd,abced->abce": _matrices_by_vectors}


@api(
    "aclnnEinsum",
    "einsum",
    dt.WIDE_UNSIGNED | dt.INDICES | {dt.float32, dt.float16, dt.int16},
    family="matmul",
    only_nd=True,
    example="f16[4]+f16[3] a,b->ab",
)
def einsum(tensors: Tensors, equation: str, output: Out) -> None:
    """a,b->ab or abcd,abced->abce, in any letters. The library has no other equation."""
    require_length("tensors", tensors, 2)
    same_dtype(*tensors)
    letters = "".join(dict.fromkeys(re.findall("[a-z]", equation)))
    renamed = equation.translate(str.maketrans(letters, string.ascii_lowercase[: len(letters)]))
    if renamed not in _EQUATIONS:
        raise AclnnError("equation", f"is {equation!r}; expected {' or '.join(_EQUATIONS)}")
    output.store(_EQUATIONS[renamed](*tensors), Casts.NONE)


@api("aclnnChunkCat", "_chunk_cat", dt.CORE_FLOATS, family="shape", example="f16[5,2]+f16[4] 0 2")
def chunk_cat(tensors: Tensors, dim: int, numChunks: int, out: Out) -> None:
    """A matrix whose row i holds chunk i of each tensor, in turn. Zeros fill up the last chunks."""
    if dim != 0:
        raise AclnnError("dim", f"is {dim}; expected 0")
    dtype = same_dtype(_first(tensors), *tensors)
    if dtype is dt.float32:
        out.require_dtype(dtype)
    for tensor in tensors:
        require_rank(tensor, 1, 8)
    require_at_least("numChunks", numChunks, 1)
    parts = [x.load() for x in tensors if not x.is_empty] or [tensors[0].load()]
    out.store(ChunkCat(*parts, chunks=numChunks, dtype=out.dtype_or(dtype)), Casts.NONE)
