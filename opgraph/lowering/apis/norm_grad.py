"""Gradients of normalizations. outputMask picks among those of the input, weight and bias."""

from __future__ import annotations

from functools import partial

from opgraph.ir import Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import format_shape
from opgraph.l0.core.accumulate import Axes, count
from opgraph.l0.core.sources import size_of
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.norm_grad import LayerNormXBackprop, NormInputGrad, NormWeightGrad
from opgraph.l0.families.reduce import ReduceSumOp
from opgraph.l0.families.unary import Rsqrt
from opgraph.lowering.apis.norm import load_or_fill, per_channel, require_groups
from opgraph.lowering.checks import (
    masked_outputs,
    require_at_least,
    require_rank,
    require_shape,
    require_size,
    same_dtype,
    same_shape,
    unchecked,
)
from opgraph.lowering.errors import INVALID_PARAMETER, NULL_POINTER, AclnnError
from opgraph.lowering.library_rules import ExtraCheck, SkippedCheck
from opgraph.lowering.operands import Bools, Casts, Ints, Out, Tensor
from opgraph.lowering.registry import api

_LOOSE_NORMALIZED_SHAPE = SkippedCheck(
    "LayerNormBackward",
    "skips as many sizes of normalizedShape as input has other axes",
    "aclnn_layer_norm_backward.cpp",
)
_FEW_CHANNELS = ExtraCheck(
    "GroupNormBackward",
    "takes at most 240000 channels, and 8000 in a group",
    "aclnn_group_norm_backward.cpp",
)
_NO_CHECKS_IF_EMPTY = SkippedCheck(
    "BatchNormBackward",
    "checks nothing if input or gradOut is empty",
    "aclnn_batch_norm_backward.cpp",
)
_LOOSE_VECTORS = SkippedCheck(
    "BatchNormBackward",
    "does not check the shapes of the saved statistics, gradWeight and gradBias",
    "aclnn_batch_norm_backward.cpp",
)

_masked_api = partial(api, dtypes=dt.CORE_FLOATS, defaults={"outputMask": (True,) * 3})


def summed(x: Value, axes: Axes) -> Value:
    return ReduceSumOp(x, axes=axes, keepdims=True) if axes else x


@_masked_api(
    "aclnnLayerNormBackward",
    "native_layer_norm_backward",
    example="float16[2,8] float16[2,8] [8] float32[2,1] float32[2,1] float16[8] float16[8]",
)
def layer_norm_backward(
    gradOut: Tensor,
    input: Tensor,
    normalizedShape: Ints,
    mean: Tensor,
    rstd: Tensor,
    weightOptional: Tensor | None,
    biasOptional: Tensor | None,
    outputMask: Bools,
    gradInputOut: Out | None,
    gradWeightOut: Out | None,
    gradBiasOut: Out | None,
) -> None:
    """The gradients of aclnnLayerNorm, given the mean and rstd that it saved."""
    given = {
        "gradInputOut": gradInputOut,
        "gradWeightOut": gradWeightOut,
        "gradBiasOut": gradBiasOut,
    }
    grad_input, *vectors = masked_outputs("outputMask", outputMask, NULL_POINTER, **given)
    dtype = same_dtype(input, gradOut)
    if weightOptional:
        weightOptional.require(frozenset({dtype, dt.float32}))
    first = input.ndim - len(normalizedShape)
    found, whole = format_shape(normalizedShape), format_shape(input.shape)
    misfit = AclnnError("normalizedShape", f"is {found}; expected the last sizes of {whole}")
    # The library compares only these last sizes; the others are checked below.
    if not normalizedShape or first < 0 or input.shape[2 * first :] != normalizedShape[first:]:
        raise misfit
    for factor in filter(None, (weightOptional, biasOptional)):
        require_shape(factor, normalizedShape)
    same_shape(input, gradOut)
    same_shape(mean, rstd)
    rows, row = input.shape[:first], input.shape[first:]
    require_size(mean, dims.product(rows), "one a row")
    if grad_input:
        grad_input.require_shape(input.shape)
    for out in filter(None, vectors):
        out.require_shape(_any_shape(out, row))
    with unchecked(_LOOSE_NORMALIZED_SHAPE, True):
        if row != normalizedShape:
            raise misfit

    grad, x = gradOut.load(dt.float32), input.load(dt.float32)
    statistics = [reshaped(v.load(dt.float32), (*rows, *[1] * len(row))) for v in (mean, rstd)]
    if grad_input:
        weight, axes = load_or_fill(weightOptional, 1, row, dt.float32), range(first, input.ndim)
        result = LayerNormXBackprop(grad, x, *statistics, weight, axes=tuple(axes))
        grad_input.store(result.to(dtype))
    axes_of_rows = tuple(range(first))
    sums = NormWeightGrad(grad, x, *statistics, axes=axes_of_rows), summed(grad, axes_of_rows)
    for vector, total, like in zip(vectors, sums, (weightOptional, biasOptional), strict=True):
        if vector:
            vector.store(reshaped(total, _any_shape(vector, row)), allocate=(like or input).dtype)


def _any_shape(out: Out, shape: Shape) -> Shape:
    """`shape`, or the output's own if that has as many elements."""
    return out.given.shape if out.given and out.given.size == dims.product(shape) else shape


@_masked_api(
    "aclnnGroupNormBackward",
    "native_group_norm_backward",
    example="float16[2,6,4] float16[2,6,4] float16[2,3] float16[2,3] float16[6] 2 6 4 3",
    omits_zeros_if_empty=True,
)
def group_norm_backward(
    gradOut: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    gamma: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    outputMask: Bools | None,
    gradInput: Out | None,
    gradGammaOut: Out | None,
    gradBetaOut: Out | None,
) -> None:
    """The gradients of aclnnGroupNorm, given the mean and rstd that it saved."""
    given = {"gradInput": gradInput, "gradGammaOut": gradGammaOut, "gradBetaOut": gradBetaOut}
    grad_input, *vectors = masked_outputs(
        "outputMask", outputMask or (), INVALID_PARAMETER, **given
    )
    dtype = same_dtype(gradOut, input, mean, rstd, *filter(None, [gamma]))
    for name, size in ("N", N), ("C", C), ("HxW", HxW):
        require_at_least(name, size)
    require_groups(C, group)
    if isinstance(C, int) and (C > 240_000 or C // group > 8000):
        input.library_refuses(_FEW_CHANNELS, f"is {C}", "C")
    for tensor in gradOut, input:
        require_size(tensor, N * C * HxW, "N * C * HxW")
    for tensor in mean, rstd:
        require_size(tensor, N * group, "N * group")
    if gamma:
        require_size(gamma, C, "one a channel")
    vector_shape, width = gamma.shape if gamma else (C,), C // group

    grad, x = [reshaped(v.load(dt.float32), (N, group, width, HxW)) for v in (gradOut, input)]
    statistics = [reshaped(v.load(dt.float32), (N, group, 1, 1)) for v in (mean, rstd)]
    by_plane = NormWeightGrad(grad, x, *statistics, axes=(3,)), summed(grad, (3,))
    if grad_input:
        weight = reshaped(load_or_fill(gamma, 1, vector_shape, dt.float32), (group, width, 1))
        samples = size_of(width * HxW, dt.float32)
        slope, shift = [summed(total * weight, (2,)) / samples for total in by_plane]
        result = NormInputGrad(grad, x, *statistics, weight, shift, slope)
        grad_input.store(reshaped(result.to(dtype), input.shape), Casts.NONE)
    for out, total in zip(vectors, by_plane, strict=True):
        if out:
            out.store(reshaped(summed(total, (0,)).to(dtype), vector_shape), Casts.NONE)


@api(
    "aclnnBatchNormBackward",
    "native_batch_norm_backward",
    dt.CORE_FLOATS,
    defaults={"training": True, "eps": 1e-5, "outputMask": (True,) * 3},
    example="float16[2,3,4] float16[2,3,4] float32[3] null null float32[3] float32[3]",
    omits_zeros_if_empty=True,
)
def batch_norm_backward(
    gradOut: Tensor,
    input: Tensor,
    weight: Tensor | None,
    runningMean: Tensor | None,
    runningVar: Tensor | None,
    saveMean: Tensor | None,
    saveInvstd: Tensor | None,
    training: bool,
    eps: float,
    outputMask: Bools,
    gradInput: Out | None,
    gradWeight: Out | None,
    gradBias: Out | None,
) -> None:
    """The gradients of aclnnBatchNorm. saveInvstd holds the variance, as that API saves it."""
    given = {"gradInput": gradInput, "gradWeight": gradWeight, "gradBias": gradBias}
    with unchecked(_NO_CHECKS_IF_EMPTY, input.is_empty or gradOut.is_empty):
        if not outputMask:
            raise AclnnError("outputMask", "is empty; expected 3 members", NULL_POINTER)
        grad_input, *vectors = masked_outputs("outputMask", outputMask[:3], NULL_POINTER, **given)
        dtype = same_dtype(input, gradOut)
        require_rank(input, 2, 8)
        same_shape(input, gradOut)
        if grad_input:
            grad_input.require_shape(input.shape)
        for vector in filter(None, (weight, runningMean, runningVar)):
            require_shape(vector, input.shape[1:2])
    means, variances = (saveMean, saveInvstd) if training else (runningMean, runningVar)
    with unchecked(_LOOSE_VECTORS, True):
        centre, variance = per_channel(input, means, 0), per_channel(input, variances, 1)
        for out in filter(None, vectors):
            out.require_shape(input.shape[1:2])

    grad, x, rstd = gradOut.load(dt.float32), input.load(dt.float32), Rsqrt(variance + eps)
    axes, scale = (0, *range(2, input.ndim)), per_channel(input, weight, 1)
    sums = NormWeightGrad(grad, x, centre, rstd, axes=axes), summed(grad, axes)
    if grad_input and training:
        slope, shift = [total * scale / size_of(count(x, axes), dt.float32) for total in sums]
        grad_input.store(NormInputGrad(grad, x, centre, rstd, scale, shift, slope).to(dtype))
    elif grad_input:
        grad_input.store((grad * (scale * rstd)).to(dtype))
    for target, total in zip(vectors, sums, strict=True):
        if target:
            target.store(reshaped(total, input.shape[1:2]), allocate=(weight or input).dtype)
