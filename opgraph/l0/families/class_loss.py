"""Losses whose targets are class numbers. Scores are (N, C, ...), with the classes on axis 1."""

from __future__ import annotations

import math

from opgraph.ir import Kind, Shape, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import Scan, mean, reduce
from opgraph.l0.core.arithmetic import NotEqual, SelectV2
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.sources import size_of, zeros
from opgraph.l0.core.structural import Take
from opgraph.l0.declare import compound
from opgraph.l0.families.index import take_slices
from opgraph.l0.families.softmax import LogSoftmaxV2


def _labels(target: Value, weight: Value, ignore_index: int) -> tuple[Value, Value, Value]:
    """Whether each target is not ignored; its class, or 0 if it is; and its weight, or 0."""
    is_used = NotEqual(target.to(dt.int64), size_of(ignore_index, dt.int64))
    classes = SelectV2(is_used, target, 0)
    return is_used, classes, SelectV2(is_used, take_slices(weight, classes, 0), 0)


def _weighted_picks(x: Value, is_used: Value, classes: Value, weights: Value) -> Value:
    picked = views.squeeze(Take(x, views.unsqueeze(classes, [1]), axis=1), [1])
    return SelectV2(is_used, -picked * weights, 0)


def _reduced(losses: Value, total_weight: Value, reduction: str) -> Value:
    if reduction == "none":
        return losses
    total = reduce(losses, "sum", keepdims=False)
    return total / total_weight if reduction == "mean" else total


@compound(Kind.OPAQUE)
def NLLLoss(
    x: Value, target: Value, weight: Value, *, reduction: str, ignore_index: int
) -> list[Value]:
    """-weight[target] * x[target], reduced, and the sum of those weights, which divides a mean."""
    is_used, classes, weights = _labels(target, weight, ignore_index)
    total_weight = reduce(weights, "sum", keepdims=False)
    losses = _weighted_picks(x, is_used, classes, weights)
    return [_reduced(losses, total_weight, reduction), total_weight]


@compound(Kind.OPAQUE)
def NLLLossGrad(
    grad: Value,
    target: Value,
    weight: Value,
    total_weight: Value,
    *,
    shape: Shape,
    reduction: str,
    ignore_index: int,
) -> Value:
    """Zeros of shape, with -weight[target] * grad at each target, over total_weight for a mean."""
    is_used, classes, weights = _labels(target, weight, ignore_index)
    slopes = SelectV2(is_used, -weights * (grad / total_weight if reduction == "mean" else grad), 0)
    blank = zeros(shape, grad.dtype)
    return scatter(blank, views.unsqueeze(classes, [1]), views.unsqueeze(slopes, [1]), 1)


@compound(Kind.OPAQUE)
def CrossEntropyLoss(
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    reduction: str,
    ignore_index: int,
    smoothing: float,
) -> list[Value]:
    """NLLLoss of x's log-softmax, with a share of each target spread evenly; the log-softmax."""
    weight = views.broadcast_to(x.like(1), x.shape[1:]) if weight is None else weight
    is_used, classes, weights = _labels(target, weight, ignore_index)
    log_probs = LogSoftmaxV2(x, axes=(1,))
    losses = _weighted_picks(log_probs, is_used, classes, weights)
    if smoothing:
        spread = SelectV2(is_used, -mean(log_probs * weight, (1,), keepdims=False), 0)
        losses = losses * (1 - smoothing) + spread * smoothing
    loss = _reduced(losses, reduce(weights, "sum", keepdims=False), reduction)
    return [views.with_an_axis(loss), log_probs]


@compound(Kind.OPAQUE)
def MultilabelMarginLoss(x: Value, target: Value, *, reduction: str) -> list[Value]:
    """Each row's sum of max(0, 1 - x[label] + x[other]) over C, reduced; and 1 at the labels.

    A row's labels are its targets before the first negative one.
    """
    is_label = Scan(target, combine="min", axes=(1,)) >= 0
    one = views.unsqueeze(x.like(1), [0, 1])
    marks = scatter(zeros(x.shape, x.dtype), SelectV2(is_label, target, -1), one, 1, skips=True)
    never = -x.like(math.inf)  # a margin or score whose hinges are all 0
    margins = SelectV2(is_label, 1 - Take(x, SelectV2(is_label, target, 0), axis=1), never)
    hinges = views.unsqueeze(margins, [2]) + views.unsqueeze(SelectV2(marks > 0, never, x), [1])
    totals = reduce(SelectV2(hinges > 0, hinges, 0), "sum", (1, 2), keepdims=False)
    rows, classes = [size_of(size, x.dtype) for size in x.shape]
    return [_reduced(totals / classes, rows, reduction), marks]
