"""Embedding tables: their gradient, bags of rows, and limits on the rows' norms."""

from __future__ import annotations

import math

from opgraph.ir import dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import flattened, reshaped
from opgraph.l0.families.embedding import EmbeddingBag, EmbeddingDenseGrad, EmbeddingRenorm
from opgraph.l0.families.layout import filled
from opgraph.lowering.checks import (
    has_empty_axis,
    is_special_size,
    require_places,
    require_rank,
    require_size,
    same_dtype,
)
from opgraph.lowering.operands import Casts, InOut, Out, Tensor, UInt64
from opgraph.lowering.registry import api

_MODES = ("sum", "mean", "max")


@api(
    "aclnnEmbeddingDenseBackward",
    "embedding_dense_backward",
    {"grad out": dt.CORE_FLOATS, "indices": dt.COMMON_REAL - {dt.bfloat16}},
    family="index",
    defaults={"paddingIdx": dt.uint64.max, "scaleGradByFreq": False},
    example="float16[2,3,4] int64[2,3] 10 0 false",
)
def embedding_dense_backward(
    grad: Tensor,
    indices: Tensor,
    numWeights: UInt64,
    paddingIdx: UInt64,
    scaleGradByFreq: bool,
    out: Out,
) -> None:
    """The gradient of aclnnEmbedding's table. A paddingIdx outside the table stands for none."""
    require_rank(grad, 1, 8)
    rows, shape = dims.product(grad.shape[:-1]), (numWeights, grad.shape[-1])
    if grad.shape[-1] != 0:
        require_size(indices, rows, "one for each row of grad")
    out.require_shape(shape)
    if grad.is_empty:
        return out.store(filled(0, grad.dtype, shape), Casts.ANY)
    require_places(indices, numWeights)
    is_inside = paddingIdx <= dt.int64.max and not is_special_size(numWeights, paddingIdx + 1)
    table = EmbeddingDenseGrad(
        grad.load(None if out.dtype_or(grad.dtype) is grad.dtype else dt.float32),
        indices.load(None if indices.dtype in dt.INDICES else dt.int32),
        rows=numWeights,
        padding=paddingIdx if is_inside else None,
        by_frequency=scaleGradByFreq,
    )
    return out.store(table, Casts.ANY)


@api(
    "aclnnEmbeddingRenorm",
    "embedding_renorm_",
    {"selfRef": dt.CORE_FLOATS, "indices": dt.INDICES},
    family="index",
    example="float32[10,4] int64[3] 1.0 2.0",
)
def embedding_renorm(selfRef: InOut, indices: Tensor, maxNorm: float, normType: float) -> None:
    """Scales the rows that indices name down to a norm of at most maxNorm."""
    require_rank(selfRef, 2)
    made = selfRef.load()
    require_places(indices, selfRef.shape[0])
    if not (selfRef.is_empty or indices.is_empty):
        limit = math.inf if math.isnan(maxNorm) else maxNorm
        made = EmbeddingRenorm(made, flattened(indices.load()), max_norm=limit, p=normType)
    selfRef.store(made, Casts.NONE)


@api(
    "aclnnEmbeddingBag",
    "embedding_bag",
    {
        "weight output": dt.CORE_FLOATS,
        "indices offsets": dt.COMMON_INTEGERS,
        "offset2bag bagSize maxIndices": dt.INDICES,
    },
    family="index",
    choices={"mode": _MODES},
    defaults={
        **dict.fromkeys(("scaleGradByFreq", "sparse", "includeLastOffset"), False),
        "mode": 0,
        "paddingIdx": -1,
    },
    example="float32[10,4] int64[6] int64[2]",
)
def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scaleGradByFreq: bool,
    mode: int,
    sparse: bool,
    perSampleWeights: Tensor | None,
    includeLastOffset: bool,
    paddingIdx: int,
    output: Out,
    offset2bag: Out,
    bagSize: Out,
    maxIndices: Out,
) -> None:
    """The sum, mean or max of the rows of weight in each run of indices that offsets begin."""
    if {indices.dtype, offsets.dtype}.isdisjoint(dt.INDICES):
        indices.refuse(f"is {indices.dtype}; expected int32 or int64, here or in offsets")
    require_rank(weight, 2)
    require_rank(indices, 0, 1)
    require_rank(offsets, 0, 1)
    if includeLastOffset and has_empty_axis(offsets.shape):
        offsets.refuse("is empty; with includeLastOffset, expected at least one")
    weights = []
    if factors := perSampleWeights:
        same_dtype(weight, factors)
        require_rank(factors, 1)
        if mode:
            factors.refuse(f"is given with mode {_MODES[mode]}; expected it only with sum")
        require_size(factors, indices.spec.size, "one an index")
        weights = [factors.load()]
    picks, starts = [flattened(item.load(dt.int64)) for item in (indices, offsets)]
    bags = offsets.spec.size - int(includeLastOffset)
    options = {"bags": bags, "mode": _MODES[mode], "padding": paddingIdx}
    made, *counts = EmbeddingBag.results(weight.load(), picks, starts, *weights, **options)
    output.store(made, Casts.NONE)
    dtype = dt.int64 if dt.int64 in (indices.dtype, offsets.dtype) else dt.int32
    for out, result in zip((offset2bag, bagSize, maxIndices), counts, strict=True):
        if out is offset2bag and out.is_given_empty:  # how a caller does without it
            result = filled(0, dtype, (0,))
        if out.given and out.given.ndim == 0 and result.shape == (1,):
            result = reshaped(result, ())
        out.store(result, Casts.ANY, allocate=dtype)
