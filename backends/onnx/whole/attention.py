"""Attention, by a quick form that gives NaN wherever it departs from the definition."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from opgraph import l0
from opgraph.ir import Node, dims
from opgraph.ir import dtypes as dt

from .. import shapes
from ..accumulate import reduce, total
from ..arithmetic import where
from ..builder import OnnxValue
from ..rules import Site, in_float32, rule
from ..translate import define
from .guarded import quick_if, within
from .rows import LONGEST_ROW

_FIRST_OPSET = 23  # with an Attention operator


def _is_plain(node: Node, opset: int) -> bool:
    keys = node.operands[1].shape[3]
    may_be_short = not dims.is_negative(LONGEST_ROW - keys)
    return in_float32(node, opset) and may_be_short and not node.attrs["drops"]


@rule(l0.Attention, when=_is_plain, broadcasts=True)
def attention(site: Site, *operands: OnnxValue, scale: float, drops: bool) -> list[OnnxValue]:
    """The quick form hides a key by adding -inf, which gives NaN unless its score is finite."""
    if site.later_results_are_read:
        return define(site, *operands)
    pairs = zip(operands[:3], site.node.operands, strict=False)
    query, key, value = (shapes.expand(x.to(dt.float32), given.shape) for x, given in pairs)
    masks = [shapes.with_rank(mask, 4) for mask in operands[3:]]
    # onnxruntime's Attention takes float32's lowest value in a mask for -inf.
    has_bias = any(mask.dtype.is_float for mask in masks)
    if site.builder.opset >= _FIRST_OPSET and scale > 0 and not has_bias:
        quick = _by_operator(site, query, key, value, masks, scale)
    else:
        quick = _by_products(query, key, value, masks, scale)
    is_right = within(total(quick), math.inf, key.shape[3], LONGEST_ROW)
    return [quick_if(is_right, lambda: quick, site, operands)]


def _by_operator(
    site: Site,
    query: OnnxValue,
    key: OnnxValue,
    value: OnnxValue,
    masks: Sequence[OnnxValue],
    scale: float,
) -> OnnxValue:
    builder, operands = site.builder, [query, shapes.transpose(key, (0, 1, 3, 2)), value]
    if masks:
        hidden = functools.reduce(operator.or_, masks)
        bias = where(hidden, query.like(-math.inf), 0)
        operands.append(shapes.expand(bias, (*bias.shape[:2], query.shape[2], key.shape[3])))

    def attended() -> list[OnnxValue]:
        return [builder.apply("Attention", *operands, scale=float(scale), sized=site.shape)]

    smallest = dims.minimum(*query.shape, key.shape[3], value.shape[3])
    if dims.is_nonnegative(smallest - 1):
        return attended()[0]
    has_elements = builder.sizes.vector([smallest]) > 0  # onnxruntime refuses an empty operand
    nothing = query.like(math.nan)
    return builder.choose(has_elements, attended, lambda: [shapes.expand(nothing, site.shape)])[0]


def _by_products(
    query: OnnxValue, key: OnnxValue, value: OnnxValue, masks: Sequence[OnnxValue], scale: float
) -> OnnxValue:
    scores = _by_head(query, key) * scale
    sees_keys = []
    for mask in masks:
        if mask.dtype.is_float:
            scores = scores + mask.to(dt.float32)
        else:  # padding often hides whole rows, which are set to 0 at the end instead
            sees_keys.append(reduce(~mask, combine="max", axes=(3,)))
            scores = scores + where(mask & sees_keys[-1], query.like(-math.inf), 0)
    result = _by_head(scores.apply("Softmax", axis=3), value)
    return functools.reduce(operator.mul, [x.to(dt.float32) for x in sees_keys], result)


def _by_head(x: OnnxValue, shared: OnnxValue) -> OnnxValue:
    """Each head of x times the matrix of its key head."""
    batch, heads, length, size = x.shape
    key_heads, width = shared.shape[1], shared.shape[3]
    rows = length if heads == key_heads else heads // key_heads * length
    stacked = shapes.reshape(x, (batch, key_heads, rows, size))
    product = stacked.apply("MatMul", shared, sized=(batch, key_heads, rows, width))
    return shapes.reshape(product, (batch, heads, length, width))
