"""Mixture of experts. N tokens each choose K of E experts."""

from __future__ import annotations

from functools import partial

from opgraph.ir import Dim, DType, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.l0.core.sources import constant
from opgraph.l0.families import moe as l0
from opgraph.l0.families.layout import Empty
from opgraph.lowering.checks import (
    has_empty_axis,
    require_at_least,
    require_rank,
    require_shape,
    same_dtype,
    same_shape,
)
from opgraph.lowering.errors import TILING_FAILED, AclnnError, NotModelled
from opgraph.lowering.frames.quantized import require_one_of
from opgraph.lowering.frames.tiling import in_tiling, store_tiled
from opgraph.lowering.operands import Casts, Ints, Out, Tensor
from opgraph.lowering.registry import api

_INT32, _FLOAT32 = frozenset({dt.int32}), frozenset({dt.float32})
_TOKENS = dt.CORE_FLOATS | {dt.int8}
_MAX_EXPERTS, _MAX_CHOICES, _MAX_SLOTS = 2048, 512, 2**24

_moe_api = partial(api, family="other")


def _require_within(name: str, number: Dim, least: int, most: Dim) -> None:
    if falls_below(number, least) or falls_below(most, number):
        raise AclnnError(name, f"is {number}; expected {least} to {most}")


def _require_at_most(tensor: Tensor, count: Dim, most: int, things: str) -> None:
    if falls_below(most, count):
        tensor.refuse(f"has {count} {things}; expected at most {most}")


def _require_choices(x: Tensor, experts: Tensor) -> Dim:
    """Checks for [N, H] and [N, K], and gives the number of slots."""
    require_rank(x, 2)
    require_rank(experts, 2)
    require_shape(experts, (x.shape[0], experts.shape[1]))
    return experts.spec.size


def _load_or(tensor: Tensor | None, number: float, dtype: DType) -> Value:
    return tensor.load() if tensor else constant(number, dtype)


@_moe_api(
    "aclnnMoeGatingTopKSoftmax",
    "npu_moe_gating_top_k_softmax",
    {"x yOut": dt.CORE_FLOATS, "finishedOptional": dt.BOOL, "expertIdxOut rowIdxOut": _INT32},
    defaults={"k": 1},
    example="float16[4,8] none 2",
)
def gating_top_k_softmax(
    x: Tensor, finishedOptional: Tensor | None, k: int, yOut: Out, expertIdxOut: Out, rowIdxOut: Out
) -> None:
    """topk(softmax(x), k), with expert E for a finished row; rowIdxOut[i, j] is j * N + i."""
    with in_tiling():
        require_rank(x, 2, 3)
        if has_empty_axis(x.shape):
            x.refuse("is empty; expected no size of 0")
        if finishedOptional:
            require_shape(finishedOptional, x.shape[:-1])
        _require_within("k", k, 1, 1024)
        _require_within("k", k, 1, x.shape[-1])
    operands = x.load(), _load_or(finishedOptional, False, dt.bool_)
    store_tiled([yOut, expertIdxOut, rowIdxOut], l0.MoeGatingTopKSoftmax.results(*operands, k=k))


@_moe_api(
    "aclnnMoeGatingTopK",
    "npu_moe_gating_top_k",
    {"x biasOptional yOut": dt.CORE_FLOATS, "expertIdxOut": _INT32, "outOut": _FLOAT32},
    defaults={
        **{"k": 1, "kGroup": 1, "groupCount": 1, "groupSelectMode": 0, "renorm": 0, "normType": 0},
        **{"outFlag": True, "routedScalingFactor": 1.0, "eps": 1e-20},
    },
    example="float16[4,16] float16[16] 2 2 4 1 0 1",
)
def gating_top_k(
    x: Tensor,
    biasOptional: Tensor | None,
    k: int,
    kGroup: int,
    groupCount: int,
    groupSelectMode: int,
    renorm: int,
    normType: int,
    outFlag: bool,
    routedScalingFactor: float,
    eps: float,
    yOut: Out,
    expertIdxOut: Out,
    outOut: Out,
) -> None:
    """The k best experts in the kGroup best groups, by softmax(x) or sigmoid(x), plus bias.

    outOut gets those weights, without the bias. A chip writes it only with outFlag.
    """
    same_dtype(x, *filter(None, [biasOptional]))
    with in_tiling():
        require_rank(x, 2)
        experts = dims.fixed(x.shape[1], "the number of experts")
        if biasOptional:
            require_shape(biasOptional, (experts,))
        require_at_least("groupCount", groupCount, 1)
        _require_within("kGroup", kGroup, 1, groupCount)
        _require_within("normType", normType, 0, 1)
        _require_within("groupSelectMode", groupSelectMode, 0, 1)
        _require_within("renorm", renorm, 0, 0)
        members, rest = divmod(experts, groupCount)
        if rest or members < 1 + groupSelectMode:
            wanted = f"{groupCount} equal groups of at least {1 + groupSelectMode}"
            x.refuse(f"has {experts} experts; expected {wanted}")
        _require_within("k", k, 1, members * kGroup)
        is_grouped = kGroup < groupCount < experts
        aligned = -(-members // 32) * 32 * groupCount if is_grouped else experts
        _require_at_most(x, aligned, _MAX_EXPERTS, "experts, padding included")
    results = l0.MoeGatingTopK.results(
        x.load(),
        _load_or(biasOptional, 0, x.dtype),
        constant(routedScalingFactor, dt.float32),
        constant(eps, dt.float32),
        k=k,
        groups=groupCount,
        kept_groups=kGroup,
        by_best_two=groupSelectMode == 1,
        sigmoid=normType == 1,
    )
    store_tiled([yOut, expertIdxOut, outOut], results)


@_moe_api(
    "aclnnMoeComputeExpertTokens", "npu_moe_compute_expert_tokens", _INT32, example="int32[8] 4"
)
def compute_expert_tokens(sortedExperts: Tensor, numExperts: int, out: Out) -> None:
    """For each expert, where its rows end: how many of sortedExperts are at most its number."""
    with in_tiling():
        require_rank(sortedExperts, 1)
        _require_at_most(sortedExperts, sortedExperts.spec.size, _MAX_SLOTS, "elements")
        _require_within("numExperts", numExperts, 1, _MAX_EXPERTS)
    store_tiled([out], [l0.MoeComputeExpertTokens(sortedExperts.load(), count=numExperts)])


@_moe_api(
    "aclnnMoeInitRouting",
    "npu_moe_init_routing",
    {
        "x expandedXOut": dt.CORE_FLOATS,
        "rowIdx expertIdx expandedRowIdxOut expandedExpertIdxOut": _INT32,
    },
    example="float16[4,8] int32[4,2] int32[4,2] 4",
)
def init_routing(
    x: Tensor,
    rowIdx: Tensor,
    expertIdx: Tensor,
    activeNum: int,
    expandedXOut: Out,
    expandedRowIdxOut: Out,
    expandedExpertIdxOut: Out,
) -> None:
    """activeNum * K of x's rows sorted by expert, each rowIdx's place, and the sorted experts."""
    with in_tiling():
        _require_choices(x, expertIdx)
        same_shape(expertIdx, rowIdx)
        require_at_least("activeNum", activeNum)
    rows = dims.minimum(x.shape[0], activeNum) * expertIdx.shape[1]
    results = l0.MoeInitRouting.results(x.load(), rowIdx.load(), expertIdx.load(), rows=rows)
    store_tiled([expandedXOut, expandedRowIdxOut, expandedExpertIdxOut], results)


@_moe_api(
    "aclnnMoeInitRoutingV2",
    "npu_moe_init_routing_v2",
    {
        "x expandedXOut": dt.CORE_FLOATS,
        "expertIdx expandedRowIdxOut expertTokensCountOrCumsumOutOptional": _INT32,
        "expertTokensBeforeCapacityOutOptional": _INT32,
    },
    example="float16[4,8] int32[4,2] 0 0 4 0 1 false",
)
def init_routing_v2(
    x: Tensor,
    expertIdx: Tensor,
    activeNumOptional: int,
    expertCapacityOptional: int,
    expertNumOptional: int,
    dropPadModeOptional: int,
    expertTokensCountOrCumsumFlagOptional: int,
    expertTokensBeforeCapacityFlagOptional: bool,
    expandedXOut: Out,
    expandedRowIdxOut: Out,
    expertTokensCountOrCumsumOutOptional: Out | None,
    expertTokensBeforeCapacityOutOptional: Out | None,
) -> None:
    """x's rows sorted by expert, and each choice's place. Mode 1 cuts or pads to the capacity."""
    padded = dropPadModeOptional == 1
    counting = 0 if padded else expertTokensCountOrCumsumFlagOptional
    with in_tiling():
        slots = _require_choices(x, expertIdx)
        require_at_least("activeNumOptional", activeNumOptional)
        _require_within("dropPadModeOptional", dropPadModeOptional, 0, 1)
        flag = expertTokensCountOrCumsumFlagOptional
        _require_within("expertTokensCountOrCumsumFlagOptional", flag, 0, 2)
        require_at_least("expertNumOptional", expertNumOptional, int(padded or counting > 0))
        require_at_least("expertCapacityOptional", expertCapacityOptional)
        if padded:
            _require_within("expertCapacityOptional", expertCapacityOptional, 1, x.shape[0])
    if padded and has_empty_axis([slots]):
        expertIdx.meaningless("is empty; with padding, expected a choice for each token")
    active = dims.minimum(activeNumOptional, slots) if activeNumOptional else slots
    *routed, counts = l0.MoeInitRoutingV2.results(
        x.load(),
        expertIdx.load(),
        rows=expertCapacityOptional if padded else active,
        count=expertNumOptional,
        padded=padded,
        running=counting == 1,
    )
    counted = expertTokensCountOrCumsumOutOptional if counting else None
    if padded and expertTokensBeforeCapacityFlagOptional:
        counted = expertTokensBeforeCapacityOutOptional
    store_tiled([expandedXOut, expandedRowIdxOut, counted], [*routed, counts])


@_moe_api(
    "aclnnMoeInitRoutingV3",
    "npu_moe_init_routing_v2",
    {
        "x expandedXOut": _TOKENS,
        "expertIdx expandedRowIdxOut": _INT32,
        "scaleOptional offsetOptional expandedScaleOut": _FLOAT32,
        "expertTokensCountOrCumsumOut": frozenset({dt.int64}),
    },
    example="float16[4,8] int32[4,2] none none 8 0 4 0 1 true -1 [0,4] 0",
)
def init_routing_v3(
    x: Tensor,
    expertIdx: Tensor,
    scaleOptional: Tensor | None,
    offsetOptional: Tensor | None,
    activeNum: int,
    expertCapacity: int,
    expertNum: int,
    dropPadMode: int,
    expertTokensNumType: int,
    expertTokensNumFlag: bool,
    quantMode: int,
    activeExpertRangeOptional: Ints | None,
    rowIdxType: int,
    expandedXOut: Out,
    expandedRowIdxOut: Out,
    expertTokensCountOrCumsumOut: Out,
    expandedScaleOut: Out,
) -> None:
    """x's rows sorted by expert, for a range of experts; in quantMode 1 as by aclnnDynamicQuant.

    Rows past the total of those experts are undefined.
    """
    if quantMode not in (-1, 1):
        raise NotModelled(f"quantMode {quantMode} is not modelled; only -1 (none) and 1 (int8) are")
    if dropPadMode == 1:
        raise NotModelled("dropPadMode 1 is not modelled; aclnnMoeInitRoutingV2 has it")
    quantizes, has_pairs = quantMode == 1, expertTokensNumType == 2
    first, end = _expert_range(activeExpertRangeOptional, expertNum, 5120 if has_pairs else 10240)
    slots = _require_choices(x, expertIdx)
    if scaleOptional:
        by_expert = (end - first, x.shape[1]), (1, x.shape[1])
        require_one_of(scaleOptional, *by_expert if quantizes else [x.shape[:1]])
    with in_tiling():
        require_at_least("activeNum", activeNum, -1)
        _require_within("dropPadMode", dropPadMode, 0, 1)
        _require_within("expertTokensNumType", expertTokensNumType, 0, 2)
        _require_within("rowIdxType", rowIdxType, 0, 1)
    rows = slots if activeNum in (-1, 0) else dims.minimum(activeNum, slots)
    results = l0.MoeInitRoutingV3.results(
        x.load(),
        expertIdx.load(),
        _load_or(scaleOptional, int(quantizes), dt.float32),
        first=first,
        count=end - first,
        pair_rows=expertNum if has_pairs else 0,
        inverse=rowIdxType == 0,
        rows=rows,
        running=expertTokensNumType == 0,
        quantizes=quantizes,
    )
    expandedXOut.store(results[0], Casts.NONE)
    expandedRowIdxOut.store(results[1], Casts.NONE)
    if expertTokensNumFlag or not expertTokensCountOrCumsumOut.given:  # the library takes no null
        expertTokensCountOrCumsumOut.store(results[2], Casts.NONE)
    if quantizes or scaleOptional:
        expandedScaleOut.store(results[3], Casts.NONE)
    elif not expandedScaleOut.given:
        expandedScaleOut.stored = Empty(shape=results[3].shape, dtype=dt.float32)
    if offsetOptional:
        offsetOptional.meaningless("is given; only quantMode 0 has an offset")
    if quantizes and (x.dtype is dt.int8 or has_empty_axis(x.shape[1:])):
        x.meaningless(f"is {x.spec}; quantMode 1 expects rows of at least one float")


def _expert_range(given: Ints | None, experts: int, most: int) -> Ints:
    """The first expert and the end. None given means all."""
    bounds, most = given or (0, experts), min(experts, most)
    with in_tiling():
        require_at_least("expertNum", experts, 1)
        if len(bounds) != 2 or not 0 <= bounds[0] < bounds[1] <= most:
            reason = f"is {list(bounds)}; expected a start below an end, both from 0 to {most}"
            raise AclnnError("activeExpertRangeOptional", reason)
    return bounds


def _require_unpadded(paddedMode: bool) -> None:
    if paddedMode:
        raise AclnnError("paddedMode", "is True; expected False", TILING_FAILED)


@_moe_api(
    "aclnnMoeTokenPermute",
    "npu_moe_token_permute",
    {"tokens permuteTokensOut": _TOKENS, "indices": dt.INDICES, "sortedIndicesOut": _INT32},
    defaults={"numOutTokens": 0, "paddedMode": False},
    example="float16[4,8] int32[4,2]",
)
def token_permute(
    tokens: Tensor,
    indices: Tensor,
    numOutTokens: int,
    paddedMode: bool,
    permuteTokensOut: Out,
    sortedIndicesOut: Out,
) -> None:
    """tokens sorted by expert, cut as by [:numOutTokens] unless that is 0, and each one's place."""
    _require_unpadded(paddedMode)
    slots = indices.spec.size
    with in_tiling():
        require_rank(tokens, 2, 8)
        require_rank(indices, 1, 2)
        require_shape(indices, (tokens.shape[0], *indices.shape[1:]))
        _require_at_most(indices, dims.product(indices.shape[1:]), _MAX_CHOICES, "columns")
        _require_at_most(indices, slots, _MAX_SLOTS - 2, "elements")
    if numOutTokens == 0 or dims.is_negative(numOutTokens):
        rows = dims.maximum(slots + numOutTokens, 0)
    else:
        rows = dims.minimum(numOutTokens, slots)
    results = l0.MoeTokenPermute.results(tokens.load(), indices.load(), rows=rows)
    store_tiled([permuteTokensOut, sortedIndicesOut], results)


def _slots_shape(places: Tensor, weights: Tensor | None) -> Shape:
    """[N, K]. Without weights, K is 1."""
    require_rank(places, 1)
    if weights is None:
        return places.shape[0], 1
    require_rank(weights, 2)
    require_shape(places, (weights.spec.size,))
    return weights.shape


@_moe_api(
    "aclnnMoeTokenUnpermute",
    "npu_moe_token_unpermute",
    {"permutedTokens probsOptional out": dt.CORE_FLOATS, "sortedIndices": _INT32},
    defaults={"paddedMode": False},
    example="float16[8,8] int32[8] float16[4,2]",
)
def token_unpermute(
    permutedTokens: Tensor,
    sortedIndices: Tensor,
    probsOptional: Tensor | None,
    paddedMode: bool,
    restoreShapeOptional: Ints | None,
    out: Out,
) -> None:
    """Each token's rows, summed by probs. A prob of 0, or an index past the rows, is skipped."""
    _require_unpadded(paddedMode)
    with in_tiling():
        require_rank(permutedTokens, 2)
        shape = _slots_shape(sortedIndices, probsOptional)
        if probsOptional:
            _require_at_most(probsOptional, shape[1], _MAX_CHOICES, "columns")
    operands = permutedTokens.load(), sortedIndices.load(), _load_or(probsOptional, 1, dt.float32)
    store_tiled([out], [l0.MoeTokenUnpermute(*operands, shape=shape)])


@_moe_api(
    "aclnnMoeFinalizeRoutingV2",
    "npu_moe_finalize_routing",
    {
        "expandedX x1Optional x2Optional biasOptional scalesOptional out": dt.CORE_FLOATS,
        "expandedRowIdx expertIdxOptional": _INT32,
    },
    defaults={"dropPadMode": 0},
    example="float16[8,8] int32[8] float16[4,8] none none float16[4,2]",
)
def finalize_routing(
    expandedX: Tensor,
    expandedRowIdx: Tensor,
    x1Optional: Tensor | None,
    x2Optional: Tensor | None,
    biasOptional: Tensor | None,
    scalesOptional: Tensor | None,
    expertIdxOptional: Tensor | None,
    dropPadMode: int,
    out: Out,
) -> None:
    """x1 + x2 + the sum over a token's choices of scale * (its row + its expert's bias).

    Modes 0 and 1 read expandedRowIdx by column. Modes 1 and 3 take padded rows, and skip a -1.
    """
    dtype = same_dtype(expandedX, *filter(None, [x1Optional, x2Optional, biasOptional]))
    if scalesOptional and dtype is not dt.bfloat16:
        same_dtype(expandedX, scalesOptional)
    elif scalesOptional:
        scalesOptional.require(frozenset({dtype, dt.float32}))
    with in_tiling():
        _require_within("dropPadMode", dropPadMode, 0, 3)
        require_rank(expandedX, 2 + dropPadMode % 2)
        shape, width = _slots_shape(expandedRowIdx, scalesOptional), expandedX.shape[-1]
        if scalesOptional and has_empty_axis(shape[1:]):
            scalesOptional.refuse("has no columns; expected at least one")
        if expandedX.ndim == 2:
            require_shape(expandedX, (expandedRowIdx.shape[0], width))
        if x2Optional and not x1Optional:
            x2Optional.refuse("is given without x1Optional")
        for addend in filter(None, [x1Optional, x2Optional]):
            require_shape(addend, (shape[0], width))
        if expertIdxOptional:
            require_shape(expertIdxOptional, shape)
        bias = _bias(biasOptional, expertIdxOptional, expandedX)
    addends = [_load_or(addend, 0, dtype) for addend in (x1Optional, x2Optional)]
    operands = expandedX.load(), expandedRowIdx.load(), *addends, _load_or(scalesOptional, 1, dtype)
    store_tiled(
        [out], [l0.MoeFinalizeRoutingV2(*operands, *bias, shape=shape, by_column=dropPadMode < 2)]
    )


def _bias(bias: Tensor | None, experts: Tensor | None, rows: Tensor) -> list[Value]:
    if bias is None:
        return []
    if experts is None:
        bias.refuse("is given without expertIdxOptional")
    require_rank(bias, 2)
    require_shape(bias, ((rows if rows.ndim == 3 else bias).shape[0], rows.shape[-1]))
    if falls_below(bias.shape[0], experts.shape[1]):
        bias.refuse(f"has {bias.shape[0]} experts; expected at least {experts.shape[1]}")
    return [bias.load(), experts.load()]
