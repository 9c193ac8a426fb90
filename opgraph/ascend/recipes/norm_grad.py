"""Recipes for the gradients of normalizations, and for batch norms shared among devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.steps import cast, fill, launch, spec_of, store, store_each, transpose
from opgraph.ir import DType, Shape, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.layout import filled
from opgraph.l0.families.reduce import ReduceSumOp
from opgraph.lowering.operands import InOut, Ints, Out, Tensor

_BEFORE_910B = "the older chips also convert formats, and work the variance out of rstd"


def _wide(x: Value) -> Value:
    return cast(x, dt.float32, "the kernel takes it in float32")


def _or_filled(given: Tensor | None, neutral: int, dtype: DType, shape: Shape) -> Value:
    return given.load() if given else filled(neutral, dtype, shape)


def _channel_sums(x: Value) -> Value:
    return ReduceSumOp(x, axes=(0, *range(2, x.ndim)), keepdims=False)


def _spread(vector: Value, like: Value) -> Value:
    return launch("BroadcastTo", vector, out=like.spec.dense(vector.dtype))


@recipe("aclnnLayerNormBackward")
def layer_norm_backward(
    chip: Chip,
    gradOut: Tensor,
    input: Tensor,
    normalizedShape: Ints,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    outputMask: object,
    *outputs: Out | None,
) -> None:
    """One kernel for all three gradients, or two on the older chips."""
    if input.is_empty:
        return fill(*filter(None, outputs))
    grad, x, *statistics = [tensor.load() for tensor in (gradOut, input, rstd, mean)]
    scale = _or_filled(weight, 1, x.dtype, normalizedShape)
    keeps_dtype = chip.is_950 and all(spec_of(o).dtype is scale.dtype for o in outputs[1:] if o)
    vector = scale.spec.dense(scale.dtype if keeps_dtype else dt.float32)
    if chip.is_910b or chip.is_950 or mean.dtype is not rstd.dtype or scale.dtype is dt.float32:
        statistics = list(map(_wide, statistics))
    if chip.is_910b or chip.is_950:
        results = launch("LayerNormGradV3", grad, x, *statistics, scale, out=[x, vector, vector])
        return store_each(outputs, results)
    made = [x.spec, x.spec.dense(dt.float32)]
    grad_input, normalized = launch("LayerNormXBackpropV3", grad, x, *statistics, scale, out=made)
    vectors = launch("LayerNormBetaGammaBackpropV2", grad, normalized, out=[vector, vector])
    return store_each(outputs, (grad_input, *vectors))


@recipe("aclnnGroupNormBackward")
def group_norm_backward(
    chip: Chip,
    gradOut: Tensor,
    input: Tensor,
    mean: Tensor,
    rstd: Tensor,
    gamma: Tensor | None,
    N: int,
    C: int,
    HxW: int,
    group: int,
    outputMask: object,
    *outputs: Out | None,
) -> None:
    """The older chips take each group as a channel of a batch norm, and sum the rest."""
    grad, x = [reshaped(tensor.load(), (N, C, HxW)) for tensor in (gradOut, input)]
    centre, scale = mean.load(), _or_filled(gamma, 1, x.dtype, (C,))
    if chip.is_910b or chip.is_950:
        operands = grad, centre, rstd.load(), x, scale
        return store_each(outputs, launch("GroupNormGrad", *operands, out=[x, scale, scale]))
    scaled, statistics = launch("Mul", grad, scale), (centre, rstd.load())
    sums = launch("BNTrainingUpdateGrad", scaled, x, *statistics, out=statistics)
    grad_input = launch("BNTrainingReduceGrad", scaled, x, *sums, undecided=_BEFORE_910B)
    normalized = launch("Mul", launch("Sub", x, centre), statistics[1])
    terms = launch("Mul", grad, normalized), grad
    by_plane = [ReduceSumOp(term, axes=(2,), keepdims=False) for term in terms]
    return store_each(outputs, [grad_input, *map(_channel_sums, by_plane)])


@recipe("aclnnBatchNormBackward")
def batch_norm_backward(
    chip: Chip,
    gradOut: Tensor,
    input: Tensor,
    weight: Tensor | None,
    runningMean: Tensor | None,
    runningVar: Tensor | None,
    saveMean: Tensor | None,
    saveInvstd: Tensor | None,
    training: bool,
    eps: float,
    outputMask: object,
    *outputs: Out | None,
) -> None:
    """Each null vector is filled, and both kernels run whatever the mask, except on the 950."""
    grad, x = gradOut.load(), input.load()
    neutrals = (runningMean, 0), (runningVar, 1), (weight, 1), (saveMean, 0), (saveInvstd, 1)
    vectors = [_or_filled(given, neutral, dt.float32, x.shape[1:2]) for given, neutral in neutrals]
    if chip.is_950:
        return store_each(outputs, _gradients_on_950(grad, x, vectors, training))
    scale, *statistics = map(_wide, [vectors[2], *(vectors[3:] if training else vectors[:2])])
    prefix = "BN3D" if training and x.ndim > 4 else "BN"
    order = (0, 2, 1, *range(3, x.ndim)) if x.ndim > 4 and not training else range(x.ndim)
    why = "the kernel takes four axes"
    grad, x = [transpose(tensor, order, why) for tensor in (grad, x)]
    update = f"{prefix}TrainingUpdateGrad"
    sums = launch(update, grad, x, *statistics, out=[scale, scale], after=vectors)
    if training:
        grad_input = launch(f"{prefix}TrainingReduceGrad", grad, x, *sums, scale, *statistics)
    else:
        grad_input = launch("BNInferGrad", grad, scale, statistics[1])
    return store_each(outputs, (transpose(grad_input, order, why), *sums))


def _gradients_on_950(
    grad: Value, x: Value, vectors: Sequence[Value], training: bool
) -> Sequence[Value]:
    mean, variance, scale, *saved = vectors
    operands = grad, x, scale, mean, variance, *map(_wide, saved)
    results = launch("BatchNormGradV3", *operands, out=[x, scale, scale])
    if training:
        return results
    grad, x, mean, variance = map(_wide, (grad, x, mean, variance))
    rstd = launch("Pow", launch("Add", variance))
    terms = launch("Mul", grad, launch("Mul", launch("Sub", x, mean), rstd))
    return results[0], _channel_sums(terms), _channel_sums(grad)


@recipe("aclnnBatchNormStats")
def batch_norm_stats(chip: Chip, input: Tensor, *, mean: Out, invstd: Out) -> None:
    if input.is_empty:
        return fill(mean, invstd)
    x, vector = _wide(input.load()), spec_of(mean)
    if chip.is_950:
        variance, centre = launch("ReduceVar", x, out=[vector, vector])
        return store_each((invstd, mean), (launch("Pow", launch("Add", variance)), centre))
    centre = launch("ReduceMean", x, out=vector)
    store(mean, centre)
    return store(invstd, launch("ReduceStdWithMean", x, _spread(centre, x), out=vector))


@recipe("aclnnBatchNormGatherStatsWithCounts")
def batch_norm_gather_stats_with_counts(
    chip: Chip,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    runningMean: InOut | None,
    runningVar: InOut | None,
    momentum: float,
    eps: float,
    counts: Tensor,
    *outputs: Out,
) -> None:
    if mean.is_empty:
        return fill(*outputs)
    vector = TensorSpec(input.shape[1:2], dt.float32)
    running = [_or_filled(x, 0, dt.float32, vector.shape) for x in (runningMean, runningVar)]
    updated = (runningMean, runningVar if runningMean else None)
    if chip.is_950:
        operands = mean.load(), invstd.load(), _wide(counts.load()), *running
        made = [vector.dense(x.dtype) for x in (mean.value, mean.value, *running)]
        results = launch("SyncBatchNormGatherStatsFused", *operands, out=made)
        return store_each((*outputs, *updated), results)
    old_mean, old_variance = map(_wide, running)
    means, rstds, sizes = [_wide(tensor.load()) for tensor in (mean, invstd, counts)]
    sizes = _spread(sizes, means)
    total = ReduceSumOp(sizes, axes=(0,), keepdims=True)
    centre = launch("ReduceMeanWithCount", means, sizes, _spread(total, means), out=vector)
    gathered = means, rstds, sizes, _spread(centre, means), total, old_variance
    rstd, variance = launch("SyncBatchNormGatherStatsWithCounts", *gathered, out=[vector, vector])
    store_each(updated, (launch("SyncBNTrainingUpdate", centre, old_mean), variance))
    return store_each(outputs, (centre, rstd))


@recipe("aclnnBatchNormReduceBackward")
def batch_norm_reduce_backward(
    chip: Chip,
    gradOut: Tensor,
    input: Tensor,
    mean: Tensor,
    invstd: Tensor,
    weight: Tensor | None,
    *,
    sumDy: Out | None,
    sumDyXmu: Out | None,
    gradWeight: Out | None,
    gradBias: Out | None,
) -> None:
    """The weight is cast or filled, though no kernel reads it."""
    grad, x, centre, rstd = [_wide(tensor.load()) for tensor in (gradOut, input, mean, invstd)]
    unread = _wide(_or_filled(weight, 1, dt.float32, centre.shape))
    moment, total = _channel_sums(launch("Mul", grad, x, after=[unread])), _channel_sums(grad)
    sums = launch("SyncBatchNormBackwardReduce", total, moment, centre, rstd, out=[total, total])
    store_each((sumDy, sumDyXmu, gradWeight, gradBias), (total, *sums, total))


@recipe("aclnnBatchNormElemtBackward")
def batch_norm_elemt_backward(chip: Chip, *operands: Any) -> None:
    """The kernel takes no vectors, so each of the five is first spread over the whole input."""
    *tensors, counter, gradInput = operands
    values = [_or_filled(tensor, 1, dt.float32, tensors[1].shape[1:2]) for tensor in tensors]
    if {value.dtype for value in values} != {dt.float16}:
        values = list(map(_wide, values))
    grad, x, *vectors = values
    samples = launch("ReduceSumOp", _wide(counter.load()), out=TensorSpec((), dt.float32))
    vectors[3:] = [launch("RealDiv", _wide(total), samples) for total in vectors[3:]]
    spread = [_spread(vector, x) for vector in vectors]
    spread = [value.to(x.dtype) for value in spread]
    store(gradInput, launch("SyncBatchNormBackwardElemt", grad, x, *spread))
