"""Recipes for normalizations."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.formats import TRANSDATA_SPECIAL, from_format, to_format
from opgraph.ascend.recipes.steps import cast, fill, launch, spec_of, store, store_each, transpose
from opgraph.ir import DType, Node, TensorSpec, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.layout import Contiguous, Fill, filled
from opgraph.lowering.operands import InOut, Ints, Out, Tensor
from opgraph.lowering.promotion import promote_types


@recipe("aclnnLayerNorm", "aclnnLayerNormWithImplMode")
def layer_norm(
    chip: Chip,
    input: Tensor,
    normalizedShape: Ints,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    out: Out,
    mean: Out | None,
    rstd: Out | None,
) -> Replacements | None:
    """LayerNormV3, except on the 950 and for the rows that V4 has a special kernel for."""
    if input.is_empty:
        _store_for_empty(input, out, mean, rstd)
        return None
    if chip.is_950:
        return as_lowered(LayerNormV4=_without_fills)
    length = int(dims.product(normalizedShape))
    if chip.is_910b:
        is_bfloat16 = input.dtype is (weight or bias or input).dtype is dt.bfloat16
        is_short_and_unaligned = length < 64 and length * input.dtype.itemsize % 32 != 0
        has_v4 = is_short_and_unaligned or (is_bfloat16 and length in (1024, 4096))
    else:
        has_v4 = chip.is_310p and input.dtype is dt.float16 and length in (20, 40)
    return as_lowered() if has_v4 else as_lowered(LayerNormV4=_layer_norm_v3)


def _without_fills(node: Node) -> tuple[Value, ...]:
    """The 950's kernel takes a null weight or bias."""
    return launch("LayerNormV4", *[x for x in node.operands if x.op is not Fill], out=node.results)


def _layer_norm_v3(node: Node) -> tuple[Value, ...]:
    """Its mean and rstd have the weight's type, and not float32."""
    result, mean, _ = node.results
    statistic = mean.spec.dense(node.operands[1].dtype)
    return launch("LayerNormV3WithImplMode", *node.operands, out=[result, statistic, statistic])


def _store_for_empty(input: Tensor, out: Out, mean: Out | None, rstd: Out | None) -> None:
    store(out, input.load())
    fill(*[target for target in (mean, rstd) if target and target.given])


@recipe("aclnnGroupNorm")
def group_norm(
    chip: Chip,
    self: Tensor,
    gamma: Tensor | None,
    beta: Tensor | None,
    *,
    out: Out,
    meanOut: Out,
    rstdOut: Out,
) -> None:
    """GroupNormSilu without its activation. The 910's kernel gives the variance, not rstd."""
    outs = out, meanOut, rstdOut
    if self.is_empty:
        return _store_for_empty(self, *outs)
    by_channel = TensorSpec(self.shape[1:2], self.dtype)
    operands = [self.load()]
    for given, neutral in (gamma, "OnesLike"), (beta, "ZerosLike"):
        operands.append(given.load() if given else launch(neutral, out=by_channel))
    specs = [spec_of(target) for target in outs]
    if chip.is_910:
        operands = [cast(x, dt.float32, "the kernel takes only float32") for x in operands]
        wide = launch("GroupNorm", *operands, out=[spec.dense(dt.float32) for spec in specs])
        *results, variance = [x.to(self.dtype) for x in wide]
        results.append(launch("Rsqrt", launch("Add", variance)))
    else:
        results = list(launch("GroupNormSilu", *operands, out=specs))
    return store_each(outs, results)


@recipe("aclnnBatchNorm")
def batch_norm(
    chip: Chip,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    runningMean: InOut | None,
    runningVar: InOut | None,
    training: bool,
    *,
    output: Out,
    saveMean: Out | None,
    saveInvstd: Out | None,
) -> None:
    if input.is_empty:
        return _store_for_empty(input, output, saveMean, saveInvstd)
    x, fill_dtype = input.load(), input.dtype if chip.is_950 else dt.float32
    with_neutrals = (runningMean, 0), (runningVar, 1), (weight, 1), (bias, 0)
    mean, variance, scale, shift = [_or_filled(x, *pair, fill_dtype) for pair in with_neutrals]
    vectors = scale, shift, mean, variance
    if not training:
        for target in saveMean, saveInvstd:
            if target and target.given in (None, TensorSpec((0,), dt.float32)):  # as allocated
                target.store(filled(0, dt.float32, (0,)))
        return store(output, _infer(chip, x, vectors))
    result, *statistics = _train(chip, x, vectors)
    targets = [runningMean, runningVar, saveMean, saveInvstd]
    stores = list(zip(targets, statistics, strict=True))
    for target, statistic in stores if _has_v3(chip, x) else stores[2:] + stores[:2]:
        if target and statistic.ndim > 1:
            statistic = from_format(statistic, "NDC1HWC0", x.shape[1:2], name=TRANSDATA_SPECIAL)
        store(target, statistic)
    return store(output, result)


@recipe("aclnnBatchNormElemt")
def batch_norm_elemt(
    chip: Chip,
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    invstd: Tensor,
    *,
    output: Out,
) -> None:
    """It works the variance out of invstd, for aclnnBatchNorm's kernel."""
    x = input.load()
    scale, shift = _or_filled(x, weight, 1, dt.float32), _or_filled(x, bias, 0, dt.float32)
    square = launch("Mul", *[invstd.load()] * 2)
    variance = launch("Sub", launch("Div", launch("OnesLike", square), square))
    store(output, _infer(chip, x, (scale, shift, mean.value, variance)))


def _or_filled(x: Value, given: Tensor | None, neutral: int, dtype: DType) -> Value:
    return given.value if given else filled(neutral, dtype, x.shape[1:2])


def _has_v3(chip: Chip, x: Value) -> bool:
    """Whether training takes the single kernel."""
    return chip.is_950 or (chip.is_910b and int(x.shape[1]) >= 64)


def _load_vectors(chip: Chip, x: Value, vectors: Sequence[Value], is_v3: bool) -> list[Value]:
    """The weight, bias, mean and variance. Only BatchNormV3 takes any in a half type."""
    scale, shift, mean, variance = [vector.dtype for vector in vectors]
    keeps_factors = is_v3 and promote_types(scale, shift) is x.dtype
    keeps_statistics = keeps_factors and chip.is_950 and promote_types(mean, variance) is x.dtype
    kept = keeps_factors, keeps_factors, keeps_statistics, keeps_statistics
    dtypes = [x.dtype if keeps else dt.float32 for keeps in kept]
    return [Contiguous(vector).to(dtype) for vector, dtype in zip(vectors, dtypes, strict=True)]


def _infer(chip: Chip, x: Value, vectors: Sequence[Value]) -> Value:
    if chip.is_950:
        return launch("BatchNormV3", x, *_load_vectors(chip, x, vectors, True))
    if not (chip.is_910 and x.ndim > 4):
        return launch("BNInfer", x, *_load_vectors(chip, x, vectors, False))
    order, why = (0, 2, 1, *range(3, x.ndim)), "the kernel takes four axes"
    x = transpose(x, order, why)
    return transpose(launch("BNInfer", x, *_load_vectors(chip, x, vectors, False)), order, why)


def _train(chip: Chip, x: Value, vectors: Sequence[Value]) -> Sequence[Value]:
    """The result, the two running statistics and the two saved ones."""
    vectors = _load_vectors(chip, x, vectors, _has_v3(chip, x))
    if _has_v3(chip, x):
        saved = vectors[2].spec.dense(dt.float32)
        return launch("BatchNormV3", x, *vectors, out=[x, *vectors[2:], saved, saved])
    shape, is_packed = x.shape, chip.is_910 and x.ndim > 4
    if is_packed:
        vectors = [_pack_3d(reshaped(vector, (1, *vector.shape, 1, 1, 1))) for vector in vectors]
        x = _pack_3d(reshaped(x, (*shape[:4], dims.product(shape[4:]))))
    prefix = "BN3D" if len(shape) > 4 else "BN"
    sums = launch(f"{prefix}TrainingReduce", x, out=vectors[:2])
    result, *statistics = launch(f"{prefix}TrainingUpdate", x, *sums, *vectors, out=[x, *vectors])
    if is_packed:
        result = from_format(result, "NDC1HWC0", shape, name=TRANSDATA_SPECIAL)
    return result, *statistics


def _pack_3d(x: Value) -> Value:
    return to_format(x, "NDC1HWC0", name=TRANSDATA_SPECIAL)
