"""The fused normalizations of transformers, and the gradient of RmsNorm."""

from __future__ import annotations

from opgraph.ir import dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import reshaped
from opgraph.l0.families import fused as l0
from opgraph.l0.families.layout import Empty
from opgraph.lowering.apis.norm import normalized_axes
from opgraph.lowering.checks import require_rank, require_shape, same_dtype, same_shape
from opgraph.lowering.errors import NULL_POINTER, AclnnError
from opgraph.lowering.frames.tiling import in_tiling, store_tiled
from opgraph.lowering.operands import Casts, Out, Tensor
from opgraph.lowering.registry import api


@api(
    "aclnnAddRmsNorm",
    "npu_add_rms_norm",
    dt.CORE_FLOATS,
    defaults={"epsilon": 1e-6},
    family="norm",
    example="float16[2,16] float16[2,16] float16[16]",
)
def add_rms_norm(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    epsilon: float,
    yOut: Out,
    rstdOut: Out | None,
    xOut: Out | None,
) -> None:
    """aclnnRmsNorm of x1 + x2, and that sum."""
    if rstdOut and not xOut:
        raise AclnnError("xOut", "is null; expected an aclTensor beside rstdOut", NULL_POINTER)
    same_dtype(x1, x2, gamma)
    require_rank(x1, 1, 8)
    require_rank(gamma, 1, 8 if rstdOut else 2)
    shape = same_shape(x1, x2)
    if not rstdOut:
        x1.require(dt.CORE_FLOATS - {dt.float32})
    is_one_row = not rstdOut and gamma.shape == (1, shape[-1])
    axes = (x1.ndim - 1,) if is_one_row else normalized_axes(x1, gamma)
    operands = x1.load(), x2.load(), reshaped(gamma.load(), shape[axes[0] :])
    results = l0.AddRmsNorm.results(*operands, axes=axes, eps=epsilon)
    for out, result in zip((yOut, rstdOut, xOut), results, strict=True):
        if out:
            out.store(result, Casts.NONE)


@api(
    "aclnnGemmaRmsNorm",
    "npu_gemma_rms_norm",
    dt.CORE_FLOATS,
    defaults={"epsilon": 1e-6},
    family="norm",
    example="float16[2,16] float16[16]",
)
def gemma_rms_norm(x: Tensor, gamma: Tensor, epsilon: float, yOut: Out, rstdOut: Out) -> None:
    """aclnnRmsNorm with 1 + gamma for gamma."""
    same_dtype(x, gamma)
    axes = normalized_axes(x, gamma)
    results = l0.GemmaRmsNorm.results(x.load(), gamma.load(), axes=axes, eps=epsilon)
    store_tiled([yOut, rstdOut], results)


@api(
    "aclnnAddLayerNorm",
    "npu_add_layer_norm",
    dt.CORE_FLOATS,
    defaults={"epsilon": 1e-5, "additionalOutput": True},
    family="norm",
    example="float16[2,16] float16[2,16] float16[16] float16[16] null 1e-5 true",
)
def add_layer_norm(
    x1: Tensor,
    x2: Tensor,
    gamma: Tensor,
    beta: Tensor,
    biasOptional: Tensor | None,
    epsilon: float,
    additionalOutput: bool,
    yOut: Out,
    meanOut: Out,
    rstdOut: Out,
    xOut: Out,
) -> None:
    """aclnnLayerNorm of x1 + x2 + bias, and with additionalOutput that sum."""
    if x1.dtype.is_half:
        x2.require(frozenset({x1.dtype, dt.float32}))
    dtype = x1.dtype if x1.dtype is x2.dtype else dt.float32
    gamma.require(frozenset({dtype, dt.float32}))
    same_dtype(gamma, beta)
    terms = [x1, x2]
    if biasOptional:
        biasOptional.require(frozenset({dtype}))
        terms.append(biasOptional)
    with in_tiling():
        same_shape(x1, x2)
        same_shape(gamma, beta)
        if biasOptional and biasOptional.shape != x1.shape:
            require_shape(biasOptional, gamma.shape, gamma.name)
    operands = [x.load() for x in (gamma, beta, *terms)]
    results = l0.AddLayerNorm.results(*operands, axes=normalized_axes(x1, gamma), eps=epsilon)
    store_tiled([yOut, meanOut, rstdOut, xOut if additionalOutput else None], results)
    if not (additionalOutput or xOut.given):  # the library takes no null
        xOut.stored = Empty(shape=x1.shape, dtype=dtype)


@api(
    "aclnnRmsNormGrad",
    "npu_rms_norm_backward",
    {"dy x gamma dxOut": dt.CORE_FLOATS, "rstd dgammaOut": frozenset({dt.float32})},
    family="norm_grad",
    example="float16[2,16] float16[2,16] float32[2,1] float16[16]",
)
def rms_norm_grad(
    dy: Tensor, x: Tensor, rstd: Tensor, gamma: Tensor, dxOut: Out, dgammaOut: Out
) -> None:
    """The gradients of aclnnRmsNorm for x and gamma, from its rstd."""
    gamma.require(frozenset({same_dtype(x, dy), dt.float32}))
    axes = normalized_axes(x, gamma)
    by_row = (*x.shape[: axes[0]], *[1] * len(axes))
    with in_tiling():
        same_shape(x, dy)
        if rstd.spec.size != dims.product(by_row):
            require_shape(rstd, by_row)
    operands = dy.load(), x.load(), reshaped(rstd.load(), by_row), gamma.load()
    store_tiled([dxOut, dgammaOut], l0.RmsNormGrad.results(*operands, axes=axes))
