"""Nodes that are quicker as contractions than by their definitions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from opgraph.ir import Dim, Kind, Node, Primitive, TensorSpec, Value
from opgraph.l0.core import views
from opgraph.l0.core.arithmetic import Sqrt
from opgraph.l0.core.views import Update, Window
from opgraph.l0.declare import common_shape, widen
from opgraph.l0.families.conv import finished, grouped_sums, kernel_of
from opgraph.l0.families.matmul import Contract
from opgraph.l0.families.shape import pad_with

_MOST_PHASES = 9  # each is a launch
_FEW_FILTERS = range(8)


def _pairs_rule(x: TensorSpec, y: TensorSpec, *, depth: int, columns: int) -> TensorSpec:
    return TensorSpec((*x.shape[:-1], 1), x.dtype)


# A Contract of (..., P, R, 1, M) with (..., P, R, M, 1) that sums squared differences.
SquaredDistances = Primitive("SquaredDistances", Kind.CONTRACTION, _pairs_rule)
CONTRACTIONS = (Contract, SquaredDistances)


def euclidean_distances(cdist: Node) -> Value | None:
    shape = common_shape(cdist.operands)
    last = len(shape) - 1
    if cdist.attrs["p"] != 2 or tuple(cdist.attrs["axes"]) != (last,) or last < 2 or 0 in shape:
        return None
    x, y = [views.broadcast_to(x, shape) for x in widen(cdist.operands)]
    x, y = views.unsqueeze(x, [last]), views.unsqueeze(y, [last + 1])
    squares = views.squeeze(SquaredDistances(x, y, depth=1, columns=1), [last, last + 1])
    return Sqrt(squares).to(cdist.result.dtype)


class _Phase(NamedTuple):
    """Along one axis, every stride'th output from `first` on, and the taps that reach those."""

    first: int
    outputs: Dim
    taps: range
    start: int  # where the first tap finds the first output's element
    step: int  # from there to the next tap's


def _phases(size: Dim, kernel: int, stride: int, dilation: int, before: int) -> Iterator[_Phase]:
    """Element i and tap t meet in output i * stride + t * dilation - before."""
    period = stride // math.gcd(stride, dilation)
    for tap in range(min(period, kernel)):
        start, first = divmod(tap * dilation - before, stride)
        count = (size - first + stride - 1) // stride
        taps = range(tap, kernel, period)
        if count != 0:
            yield _Phase(first, count, taps, -start, -period * dilation // stride)


def by_phases(transposed: Node) -> Value | None:
    """A ConvTranspose as one plain convolution for each remainder of the strides."""
    attrs, result = transposed.attrs, transposed.result
    strides, groups, kernel = attrs["strides"], attrs["groups"], kernel_of(transposed.operands[1])
    pads = [pad for pair in attrs["pads"] for pad in pair]
    is_empty = any(x.spec.is_empty for x in (*transposed.operands, result))
    if is_empty or math.prod(strides) > _MOST_PHASES or not all(isinstance(x, int) for x in pads):
        return None
    x, weight = widen(transposed.operands[:2])
    if weight.shape[1] in _FEW_FILTERS and groups == 1:
        return None  # the definition multiplies by all their taps at once, which fills the tiles
    axes = list(zip(result.shape[2:], kernel, strides, attrs["dilations"], pads[::2], strict=True))
    margins = []  # as far as any window reaches beyond the input
    for axis, (_, length, stride, dilation, before) in enumerate(axes):
        span, extra = (length - 1) * dilation, attrs["output_padding"][axis] - pads[2 * axis + 1]
        margins.append((max(0, -((before - span) // stride)), max(0, (span + extra) // stride)))
    x = pad_with(x, x.like(0), ((0, 0), (0, 0), *margins))
    weight = views.reshaped(weight, (groups, x.shape[1] // groups, *weight.shape[1:]))
    weight = views.permute(weight, [0, 2, 1, *range(3, weight.ndim)])

    def output(total: Value) -> Value:
        return finished(total, next(iter(transposed.operands[2:]), None), attrs["dtype"])

    whole = views.broadcast_to(output(views.broadcast_to(x.like(0), result.shape)), result.shape)
    spatial = tuple(range(2, x.ndim))
    for phases in itertools.product(*[_phases(*axis) for axis in axes]):
        firsts, counts, taps, starts, steps = zip(*phases, strict=True)
        filters = weight
        for axis, own in enumerate(taps, 3):
            filters = views.narrow(filters, axis, own.start, len(own), own.step)
        windows = Window(
            shape=(*x.shape[:2], *map(len, taps), *counts),
            axes=(0, 1, *spatial, *spatial),
            starts=(0, 0, *[start + low for start, (low, _) in zip(starts, margins, strict=True)]),
            steps=(1, 1, *steps, *[1] * len(spatial)),
        )(x)
        part = output(grouped_sums(filters, windows))
        if part.shape == result.shape:
            return part
        place = Window(part.shape, (0, 1, *spatial), (0, 0, *firsts), (1, 1, *strides))
        whole = Update(whole, part, **place._asdict())
    return whole
