"""Mixture of experts: choosing experts for tokens, sorting the tokens by expert, and combining.

A slot is one of a token's K choices of expert. Slots count in row-major order.
"""

from __future__ import annotations

import math

from opgraph.ir import Dim, Kind, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.accumulate import positions, reduce, running_sum
from opgraph.l0.core.arithmetic import Equal, IntDiv, Minimum, Mod, SelectV2
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.sources import Iota, size_of, zeros
from opgraph.l0.core.structural import Argsort, Concat, Take
from opgraph.l0.core.views import broadcast_to, flattened, narrow, permute, reshaped, unsqueeze
from opgraph.l0.declare import compound
from opgraph.l0.families.activation import Sigmoid
from opgraph.l0.families.index import take_slices
from opgraph.l0.families.quant import DynamicQuant
from opgraph.l0.families.scatter import occurrences
from opgraph.l0.families.selection import SearchSorted
from opgraph.l0.families.softmax import SoftmaxV2
from opgraph.l0.helpers.ranking import largest_first


def _size(size: Dim) -> Value:
    return size_of(size, dt.int64)


def _best(x: Value, k: Dim) -> tuple[Value, Value]:
    order = largest_first(x, k)
    return Take(x, order, axis=x.ndim - 1), order


@compound(Kind.OPAQUE)
def MoeGatingTopKSoftmax(x: Value, finished: Value, *, k: Dim) -> list[Value]:
    """Each row's k largest softmax values, their experts, and the slots numbered by column."""
    weights, experts = _best(SoftmaxV2(x, axes=(x.ndim - 1,)), k)
    experts = SelectV2(unsqueeze(finished, [finished.ndim]), _size(x.shape[-1]), experts)
    rows = dims.product(x.shape[:-1])
    slots = unsqueeze(Iota(size=rows), [1]) + Iota(size=k) * _size(rows)
    return [weights, experts.to(dt.int32), reshaped(slots, experts.shape).to(dt.int32)]


def _in_best_groups(scores: Value, groups: int, kept: int, by_best_two: bool) -> Value:
    """The scores, with -inf outside each row's best groups."""
    rows, experts = scores.shape
    grouped = reshaped(scores, (rows, groups, experts // groups))
    merits = (
        reduce(_best(grouped, 2)[0], "sum", (2,)) if by_best_two else reduce(grouped, "max", (2,))
    )
    best = unsqueeze(largest_first(reshaped(merits, (rows, groups)), kept), [1])
    is_kept = reduce(Equal(best, positions(grouped, 1)), "max", (2,))
    return reshaped(SelectV2(is_kept, grouped, -math.inf), scores.shape)


@compound(Kind.OPAQUE, widens=False)
def MoeGatingTopK(
    x: Value,
    bias: Value,
    scale: Value,
    eps: Value,
    *,
    k: Dim,
    groups: int,
    kept_groups: int,
    by_best_two: bool,
    sigmoid: bool,
) -> list[Value]:
    """The weights and the numbers of each row's k best experts, and all weights in float32."""
    wide = x.to(dt.float32)
    weights = Sigmoid(wide) if sigmoid else SoftmaxV2(wide, axes=(1,))
    scores = weights + bias.to(dt.float32)
    if kept_groups < groups:
        scores = _in_best_groups(scores, groups, kept_groups, by_best_two)
    experts = largest_first(scores, k)
    chosen = Take(weights, experts, axis=1)
    if sigmoid:
        chosen = chosen / (reduce(chosen, "sum", (1,)) + eps)
    return [(chosen * scale).to(x.dtype), experts.to(dt.int32), weights]


def _inverse_permutation(order: Value) -> Value:
    return scatter(zeros(order.shape, order.dtype), order, Iota(size=order.shape[0]), 0)


def _counts(experts: Value, count: Dim) -> Value:
    """How many slots chose each of the experts 0 to count - 1. Others are ignored."""
    experts = flattened(experts).to(dt.int64)
    return occurrences(SelectV2(experts < _size(count), experts, -1), count, skips=True)


def _tokens_of(x: Value, slots: Value, experts: Value) -> Value:
    """For each of `slots`, its token's row of `x`."""
    return take_slices(x, IntDiv(slots, _size(dims.product(experts.shape[1:]))), 0)


@compound(Kind.OPAQUE, widens=False)
def MoeComputeExpertTokens(experts: Value, *, count: Dim) -> Value:
    """For each expert below count, how many of the sorted slots chose it or an earlier one."""
    return SearchSorted(experts, Iota(size=count).to(dt.int32), right=True, dtype=dt.int32)


@compound(Kind.OPAQUE, widens=False)
def MoeInitRouting(x: Value, slots: Value, experts: Value, *, rows: Dim) -> list[Value]:
    """The first rows of x sorted by expert, each numbered slot's place there, and the experts."""
    order = Argsort(flattened(experts), axis=0)
    moved = Take(flattened(slots), order, axis=0).to(dt.int64)
    tokens = take_slices(x, Mod(narrow(moved, 0, 0, rows), _size(x.shape[0])), 0)
    return [
        tokens,
        _inverse_permutation(moved).to(dt.int32),
        Take(flattened(experts), order, axis=0),
    ]


@compound(Kind.OPAQUE, widens=False)
def MoeTokenPermute(x: Value, experts: Value, *, rows: Dim) -> list[Value]:
    """The first rows of x sorted by expert, and each slot's place in the whole order."""
    order = Argsort(flattened(experts), axis=0)
    return [
        _tokens_of(x, narrow(order, 0, 0, rows), experts),
        _inverse_permutation(order).to(dt.int32),
    ]


@compound(Kind.OPAQUE, widens=False)
def MoeInitRoutingV2(
    x: Value, experts: Value, *, rows: Dim, count: Dim, padded: bool, running: bool
) -> list[Value]:
    """MoeTokenPermute, and each expert's count. If padded, each expert gets that many rows."""
    counts = _counts(experts, count)
    totals = (running_sum(counts) if running else counts).to(dt.int32)
    if not padded:
        return [*MoeTokenPermute.results(x, experts, rows=rows), totals]
    chosen = flattened(experts).to(dt.int64)
    order, starts = Argsort(chosen, axis=0), running_sum(counts) - counts
    turn = _inverse_permutation(order) - Take(starts, chosen, axis=0)
    places = SelectV2(turn < _size(rows), chosen * _size(rows) + turn, -1)
    is_filled = Iota(size=rows) < unsqueeze(counts, [1])
    sources = SelectV2(is_filled, unsqueeze(starts, [1]) + Iota(size=rows), 0)
    tokens = _tokens_of(x, take_slices(order, sources, 0), experts)
    return [SelectV2(unsqueeze(is_filled, [2]), tokens, 0), places.to(dt.int32), totals]


def _pairs(counts: Value, first: int, rows: Dim) -> Value:
    """Rows of (expert, count) for the experts that have tokens, and then rows of zeros."""
    experts = Iota(size=counts.shape[0]) + first
    pairs = Concat(unsqueeze(experts, [1]), unsqueeze(counts, [1]), axis=1)
    places = SelectV2(counts > 0, running_sum(Minimum(counts, 1)) - 1, -1)
    return scatter(zeros((rows, 2), counts.dtype), unsqueeze(places, [1]), pairs, 0, skips=True)


def _quantized_tokens(
    x: Value, smooth: Value, slots: Value, experts: Value, chosen: Value
) -> list[Value]:
    """The slots' rows as int8, and their scales. `smooth` has one row, or one for each `chosen`."""
    if smooth.ndim == 0 or smooth.shape[0] == 1:  # then a token is quantized once for all its slots
        quantized = DynamicQuant.results(x, smooth, dtype=dt.int8)
        return [_tokens_of(part, slots, experts) for part in quantized]
    row = Minimum(Take(chosen, slots, axis=0), _size(smooth.shape[0] - 1))
    tokens = _tokens_of(x, slots, experts)
    return list(DynamicQuant.results(tokens, take_slices(smooth, row, 0), dtype=dt.int8))


@compound(Kind.OPAQUE, widens=False)
def MoeInitRoutingV3(
    x: Value,
    experts: Value,
    scale: Value,
    *,
    first: int,
    count: int,
    pair_rows: int,
    inverse: bool,
    rows: Dim | None = None,
    running: bool = False,
    quantizes: bool = False,
) -> list[Value]:
    """The first rows of x sorted by expert, the order or its inverse, counts, and rows' scales.

    Slots outside the count experts from first come last, and are -1 in the inverse. scale is sorted
    like x, unless it multiplies x for DynamicQuant.
    """
    chosen = flattened(experts).to(dt.int64) - first
    is_active = (chosen >= 0) & (chosen < count)
    keys = SelectV2(is_active, chosen, count)
    order = Argsort(keys.to(dt.int32), axis=0)
    places = SelectV2(is_active, _inverse_permutation(order), -1) if inverse else order
    counts = _counts(chosen, count)
    counts = running_sum(counts) if running else counts
    slots = order if rows is None else narrow(order, 0, 0, rows)
    if quantizes:
        tokens, scales = _quantized_tokens(x, scale, slots, experts, keys)
    else:
        tokens, scales = [
            _tokens_of(part, slots, experts) for part in (x, broadcast_to(scale, x.shape[:1]))
        ]
    totals = _pairs(counts, first, pair_rows) if pair_rows else counts
    return [tokens, places.to(dt.int32), totals, scales]


def _rows_at(x: Value, places: Value, is_skipped: Value) -> Value:
    if x.shape[0] == 0:
        return zeros((*places.shape, x.shape[1]), dt.float32)
    return take_slices(x, SelectV2(is_skipped, 0, places), 0).to(dt.float32)


def _weighted_sum(rows: Value, weights: Value, is_skipped: Value) -> Value:
    terms = SelectV2(unsqueeze(is_skipped, [2]), 0, rows * unsqueeze(weights, [2]))
    return reduce(terms, "sum", (1,), keepdims=False)


@compound(Kind.OPAQUE, widens=False)
def MoeTokenUnpermute(x: Value, places: Value, weights: Value, *, shape: Shape) -> Value:
    """Each token's weighted sum of its slots' rows, but for weights of 0 and places past x."""
    places, weights = reshaped(places, shape), broadcast_to(weights, shape).to(dt.float32)
    is_skipped = (places.to(dt.int64) >= _size(x.shape[0])) | Equal(weights, 0)
    return _weighted_sum(_rows_at(x, places, is_skipped), weights, is_skipped).to(x.dtype)


@compound(Kind.OPAQUE, widens=False)
def MoeFinalizeRoutingV2(
    x: Value,
    places: Value,
    first: Value,
    second: Value,
    weights: Value,
    *bias: Value,
    shape: Shape,
    by_column: bool,
) -> Value:
    """first + second + each token's weighted sum of its slots' rows, each with its expert's bias.

    bias is a table and the slots' experts, or nothing. If x has rank 3, a place of -1 is skipped.
    """
    places = (
        permute(reshaped(places, shape[::-1]), (1, 0)) if by_column else reshaped(places, shape)
    )
    is_skipped = Equal(places, -1) & (x.ndim == 3)
    rows = _rows_at(reshaped(x, (dims.product(x.shape[:-1]), x.shape[-1])), places, is_skipped)
    if bias:
        rows = rows + _rows_at(bias[0], bias[1], is_skipped)
    total = _weighted_sum(rows, broadcast_to(weights, shape).to(dt.float32), is_skipped)
    return (first.to(dt.float32) + second.to(dt.float32) + total).to(x.dtype)
