"""Normalizations."""

from __future__ import annotations

from opgraph.ir import DType, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import format_shape
from opgraph.l0.core.accumulate import Axes
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.layout import filled
from opgraph.l0.families.norm import BatchNormV3, BNInfer, GroupNorm, LayerNormV4, RmsNorm
from opgraph.lowering.checks import has_empty_axis, require_rank, require_shape, same_dtype
from opgraph.lowering.errors import NULL_POINTER, TILING_FAILED, AclnnError
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, InOut, Int32, Ints, Out, Tensor
from opgraph.lowering.registry import api

_NO_EMPTY_GAMMA = ExtraCheck(
    "RmsNorm", "takes no empty gamma", "rms_norm_tiling.cpp", TILING_FAILED
)


@api(
    "aclnnFastLayerNorm",
    "native_layer_norm",
    dt.CORE_FLOATS,
    defaults={"eps": 1e-5},
    summary="aclnnLayerNorm, always by the newer of CANN's two kernels.",
    example="float16[2,8] [8] float16[8] float16[8]",
)
@api(
    "aclnnLayerNorm",
    "native_layer_norm",
    dt.CORE_FLOATS,
    defaults={"eps": 1e-5},
    example="float16[2,8] [8] float16[8] float16[8]",
)
def layer_norm(
    input: Tensor,
    normalizedShape: Ints,
    weightOptional: Tensor | None,
    biasOptional: Tensor | None,
    eps: float,
    out: Out,
    meanOutOptional: Out | None,
    rstdOutOptional: Out | None,
) -> None:
    """(input - mean) * rstd * weight + bias over the trailing axes, with the mean and rstd."""
    first = input.ndim - len(normalizedShape)
    if not normalizedShape or first < 0 or input.shape[first:] != normalizedShape:
        found, whole = format_shape(normalizedShape), format_shape(input.shape)
        raise AclnnError("normalizedShape", f"is {found}; expected the last sizes of {whole}")
    given = [factor for factor in (weightOptional, biasOptional) if factor]
    for factor in given:
        factor.require(frozenset({input.dtype, dt.float32}))
    dtype = same_dtype(*given) if given else input.dtype
    result, *statistics = LayerNormV4.results(
        input.load(),
        load_or_fill(weightOptional, 1, normalizedShape, dtype),
        load_or_fill(biasOptional, 0, normalizedShape, dtype),
        axes=tuple(range(first, input.ndim)),
        eps=eps,
    )
    out.store(result, Casts.NONE)
    for target, statistic in zip((meanOutOptional, rstdOutOptional), statistics, strict=True):
        if target:
            target.store(statistic)


@api(
    "aclnnLayerNormWithImplMode",
    "native_layer_norm",
    dt.CORE_FLOATS,
    defaults={"eps": 1e-5, "implMode": 0},
    choices={"implMode": ("high_precision", "high_performance", "keep_fp16")},
    example=layer_norm.example,
)
def layer_norm_with_impl_mode(
    input: Tensor,
    normalizedShape: Ints,
    weightOptional: Tensor | None,
    biasOptional: Tensor | None,
    eps: float,
    out: Out,
    meanOutOptional: Out | None,
    rstdOutOptional: Out | None,
    implMode: Int32,
) -> None:
    """aclnnLayerNorm with a choice of precision. Here every implMode computes in float32."""
    outputs = out, meanOutOptional, rstdOutOptional
    layer_norm.body(input, normalizedShape, weightOptional, biasOptional, eps, *outputs)


@api(
    "aclnnRmsNorm",
    "rms_norm",
    dt.CORE_FLOATS,
    defaults={"epsilon": 1e-6},
    example="bfloat16[2,8] bfloat16[8]",
)
def rms_norm(x: Tensor, gamma: Tensor, epsilon: float, yOut: Out, rstdOut: Out) -> None:
    """x * rstd * gamma, and rstd = 1 / sqrt(mean(x * x) + epsilon) over gamma's axes."""
    gamma.require(frozenset({x.dtype, dt.float32}))
    axes = normalized_axes(x, gamma)
    if gamma.is_empty:
        gamma.library_refuses(_NO_EMPTY_GAMMA, "is empty")
    results = RmsNorm.results(x.load(), gamma.load(), axes=axes, eps=epsilon)
    for target, result in zip((yOut, rstdOut), results, strict=True):
        target.require_shape(result.shape, TILING_FAILED)
        target.store(result, Casts.NONE)


@api(
    "aclnnGroupNorm",
    "native_group_norm",
    dt.CORE_FLOATS,
    defaults={"eps": 1e-5},
    example="float16[2,6,4] float16[6] float16[6] 2 6 4 3",
)
def group_norm(
    self: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    eps: float,
    out: Out,
    meanOut: Out,
    rstdOut: Out,
) -> None:
    """Each sample's groups of channels normalized, with their means and rstds."""
    dtype = same_dtype(self, *filter(None, (gamma, beta)))
    require_rank(self, 2, 8)
    sizes = (*self.shape[:2], dims.product(self.shape[2:]))
    for name, given, size in zip(("N", "C", "HxW"), (N, C, HxW), sizes, strict=True):
        if given != size:
            raise AclnnError(name, f"is {given}; expected {size} for {format_shape(self.shape)}")
    require_groups(C, group)
    by_channel = (group, C // group, 1)
    result, *statistics = GroupNorm.results(
        reshaped(self.load(), (N, group, C // group, HxW)),
        reshaped(load_or_fill(gamma, 1, (C,), dtype), by_channel),
        reshaped(load_or_fill(beta, 0, (C,), dtype), by_channel),
        axes=(2, 3),
        eps=eps,
    )
    out.store(reshaped(result, self.shape), Casts.NONE)
    for target, statistic in zip((meanOut, rstdOut), statistics, strict=True):
        target.store(reshaped(statistic, (N, group)), Casts.NONE)


@api(
    "aclnnBatchNorm",
    "native_batch_norm",
    dt.CORE_FLOATS,
    defaults={"training": False, "momentum": 0.1, "eps": 1e-5},
    example="float16[2,3,4] float32[3] float32[3] float32[3] float32[3]",
)
def batch_norm(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    runningMean: InOut | None,
    runningVar: InOut | None,
    training: bool,
    momentum: float,
    eps: float,
    output: Out,
    saveMean: Out | None,
    saveInvstd: Out | None,
) -> None:
    """Each channel normalized by the running statistics, or in training by the batch's."""
    saved = {"saveMean": saveMean, "saveInvstd": saveInvstd}
    for name, target in saved.items():
        if training and not target:
            raise AclnnError(name, "is null; expected an aclTensor when training", NULL_POINTER)
    require_rank(input, 2, 8)
    with_neutrals = (weight, 1), (bias, 0), (runningMean, 0), (runningVar, 1)
    operands = [input.load(), *[per_channel(input, *pair) for pair in with_neutrals]]
    if not training:
        output.store(BNInfer(*operands, eps=eps), Casts.NONE)
        for target in saved.values():
            if target and not target.given:  # as in PyTorch, inference returns them empty
                target.store(filled(0, dt.float32, (0,)), Casts.NONE)
        return
    axes = (0, *range(2, input.ndim))
    result, *statistics = BatchNormV3.results(*operands, axes=axes, momentum=momentum, eps=eps)
    output.store(result, Casts.NONE)
    is_empty = (runningMean or runningVar) and has_empty_axis(input.shape)
    running = (None, None) if is_empty else (runningMean, runningVar)
    for target, statistic in zip((*running, *saved.values()), statistics, strict=True):
        if target:
            target.store(reshaped(statistic, input.shape[1:2]))


@api(
    "aclnnBatchNormElemt",
    "batch_norm_elemt",
    dt.CORE_FLOATS,
    defaults={"eps": 1e-5},
    example="float16[2,3,4] float32[3] float32[3] float32[3] float32[3]",
)
def batch_norm_elemt(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    invstd: Tensor,
    eps: float,
    output: Out,
) -> None:
    """(input - mean) * invstd * weight + bias for each channel. invstd already includes eps."""
    require_rank(input, 2, 8)
    output.require_dtype(input.dtype)
    deviations = input.load(dt.float32) - per_channel(input, mean, 0)
    scale = per_channel(input, invstd, 1) * per_channel(input, weight, 1)
    output.store(deviations * scale + per_channel(input, bias, 0), allocate=input.dtype)


def normalized_axes(x: Tensor, gamma: Tensor) -> Axes:
    first = x.ndim - gamma.ndim
    if not gamma.ndim or first < 0 or x.shape[first:] != gamma.shape:
        found, whole = format_shape(gamma.shape), format_shape(x.shape)
        reason = f"has shape {found}; expected the last sizes of {x.name}'s {whole}"
        gamma.refuse(reason, TILING_FAILED)
    return tuple(range(first, x.ndim))


def require_groups(C: int, group: int) -> None:
    if group < 1 or C % group:
        raise AclnnError("group", f"is {group}; expected a positive divisor of C, which is {C}")


def load_or_fill(given: Tensor | None, neutral: int, shape: Shape, dtype: DType) -> Value:
    if given is None:
        return filled(neutral, dtype, shape)
    require_shape(given, shape)
    return given.load().to(dtype)


def per_channel(input: Tensor, given: Tensor | None, neutral: int) -> Value:
    """One float32 number a channel, in a shape that broadcasts with `input`."""
    vector = load_or_fill(given, neutral, input.shape[1:2], dt.float32)
    return reshaped(vector, (1, input.shape[1], *[1] * (input.ndim - 2)))
