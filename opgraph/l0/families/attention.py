"""Attention and its gradient, which every fused attention API lowers to.

Query and value are [batch, heads, length, size]. The key comes transposed, so that the view can
merge with those before it. Each key head serves a run of query heads. Masks broadcast to the
scores, [batch, heads, queries, keys]: a float mask is added, and a bool mask hides where it is
true. A query that sees no key gives 0. With `drops`, the last mask multiplies the weights,
for dropout. Half types give float32 results.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from opgraph.ir import Dim, Kind, Value
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import reduce
from opgraph.l0.core.arithmetic import Equal, Maximum, SelectV2
from opgraph.l0.core.structural import MatMul
from opgraph.l0.core.transcendental import Exp
from opgraph.l0.declare import compound, widen
from opgraph.l0.families.matmul import swap_last_axes
from opgraph.l0.families.softmax import SoftmaxV2

_LAST = (3,)


def _stacked(x: Value, key_heads: Dim) -> Value:
    """The query heads of each key head as one matrix, so that no key is repeated."""
    batch, heads, length, size = x.shape
    rows = length if heads == key_heads else heads // key_heads * length
    return views.reshaped(x, (batch, key_heads, rows, size))


def _by_head(x: Value, shared: Value) -> Value:
    """Each head of x times the matrix of its key head."""
    product = MatMul(_stacked(x, shared.shape[1]), shared)
    return views.reshaped(product, (*x.shape[:3], shared.shape[3]))


def _by_key_head(x: Value, y: Value, key_heads: Dim) -> Value:
    """x transposed times y, summed over the query heads of each key head."""
    return MatMul(swap_last_axes(_stacked(x, key_heads)), _stacked(y, key_heads))


def _scores(query: Value, key: Value, masks: Sequence[Value], scale: float) -> Value:
    return masked(_by_head(query, key) * scale, masks)


def masked(scores: Value, masks: Sequence[Value]) -> Value:
    for mask in widen(masks):
        scores = scores + mask if mask.dtype.is_float else SelectV2(mask, -math.inf, scores)
    return scores


def _dropped(x: Value, masks: Sequence[Value], drops: bool) -> Value:
    return x * masks[-1] if drops else x


@compound(Kind.OPAQUE, widens=False)
def Attention(
    query: Value, key: Value, value: Value, *masks: Value, scale: float, drops: bool
) -> list[Value]:
    """softmax(scale * query @ key) @ value; each row's peak; and its sum of e^(score - peak)."""
    query, key, value = widen([query, key, value])
    scores = _scores(query, key, masks[:-1] if drops else masks, scale)
    sees_no_key = reduce(Equal(scores, -math.inf), "min", _LAST)
    peak = reduce(scores, "max", _LAST)
    weights = _dropped(SoftmaxV2(scores, axes=_LAST), masks, drops)
    return [
        SelectV2(sees_no_key, 0, _by_head(weights, value)),
        Maximum(peak, scores.dtype.min),
        SelectV2(sees_no_key, 0, reduce(Exp(scores - peak), "sum", _LAST)),
    ]


@compound(Kind.OPAQUE, widens=False)
def AttentionGrad(
    grad: Value,
    output: Value,
    peak: Value,
    total: Value,
    query: Value,
    key: Value,
    value: Value,
    *masks: Value,
    scale: float,
    drops: bool,
) -> list[Value]:
    """The gradients for query, key and value, none transposed, from Attention's results."""
    grad, output, query, key, value = widen([grad, output, query, key, value])
    inverse = 1 / Maximum(total, 1)  # a total below 1 is that of a query that sees no key
    weights = Exp(_scores(query, key, masks[:-1] if drops else masks, scale) - peak) * inverse
    for_weights = _dropped(_by_head(grad, swap_last_axes(value)), masks, drops)
    for_products = weights * (for_weights - reduce(grad * output, "sum", _LAST)) * scale
    key_heads = key.shape[1]
    return [
        _by_head(for_products, swap_last_axes(key)),
        _by_key_head(for_products, query, key_heads),
        _by_key_head(_dropped(weights, masks, drops), grad, key_heads),
    ]
