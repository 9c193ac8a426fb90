"""Distances. As in CANN, the operands are already broadcast to (..., P, R, M)."""

from __future__ import annotations

import math

from opgraph.ir import Dim, Kind, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.accumulate import Axes, reduce
from opgraph.l0.core.arithmetic import Equal, NotEqual, SelectV2, Sqrt
from opgraph.l0.core.sources import Iota, size_of, zeros
from opgraph.l0.core.structural import Concat, Take
from opgraph.l0.core.transcendental import Power
from opgraph.l0.core.views import Reshape, Window, squeeze
from opgraph.l0.declare import common_shape, compound
from opgraph.l0.families.reduce import p_norm
from opgraph.l0.families.unary import Sign


@compound(Kind.REDUCE)
def Cdist(x1: Value, x2: Value, *, p: float, axes: Axes) -> Value:
    """The p-norm of x1 - x2 over axes."""
    return _distances(x1, x2, p, axes)


def _distances(x1: Value, x2: Value, p: float, axes: Axes) -> Value:
    if p == 0:  # on the 910B, a NaN counts as one unequal pair
        return reduce(NotEqual(x1, x2).to(x1.dtype), "sum", axes, keepdims=False)
    difference = x1 - x2
    if p == math.inf:  # a NaN difference counts as 0
        difference = SelectV2(Equal(difference, difference), difference, 0)
    return p_norm(difference, p, axes, keepdims=False)


@compound(Kind.OPAQUE)
def Pdist(x: Value, *, p: float) -> Value:
    """The distances between rows i < j of a matrix of at least two rows, in row-major order.

    With the rows on a ring, each meets the half that follows it. That covers every pair about once
    and needs only views; the results are then put in order.
    """
    rows, width = x.shape
    reach = rows // 2
    shape = (rows, reach, width)
    own = Window.of(shape, (0, None, 1), 2)(x)
    following = Window(shape, (0, 0, 1), (1, 0), (1, 1, 1))(Concat(x, x, axis=0))
    on_ring = Reshape(_distances(own, following, p, (2,)), shape=(rows * reach,))
    first, gap = _pairs(rows)
    ring, half = size_of(rows, dt.int64), size_of(reach, dt.int64)
    forward, around = first * half + gap, (first + gap) * half + (ring - gap)
    return Take(on_ring, SelectV2(gap <= half, forward, around) - 1, axis=0)


def _pairs(rows: Dim) -> tuple[Value, Value]:
    """i and j - i for each pair i < j, by inverting the triangular numbers from the last pair."""
    count = rows * (rows - 1) // 2
    from_end = size_of(count - 1, dt.int64) - Iota(size=count)
    level = ((Sqrt((8 * from_end + 1).to(dt.float64)) - 1) * 0.5).to(dt.int64)
    first = size_of(rows - 2, dt.int64) - level
    return first, level + 1 - (from_end - ((level * (level + 1)) >> 1))


@compound(Kind.REDUCE)
def CdistGrad(grad: Value, x1: Value, x2: Value, cdist: Value, *, p: float, axes: Axes) -> Value:
    """Cdist's gradient for x1, summed over axes."""
    if p == 0:
        shape = common_shape([grad, x1, x2, cdist])
        return squeeze(zeros(shape, grad.dtype), axes)
    return reduce(_gradient_terms(grad, x1 - x2, cdist, p), "sum", axes, keepdims=False)


def _gradient_terms(grad: Value, difference: Value, distance: Value, p: float) -> Value:
    if p == 2:  # grad / distance is one division per pair, not per element
        return SelectV2(Equal(distance, 0), 0, difference * (grad / distance))
    sign = Sign(difference)
    if p == 1:
        return grad * sign
    if p == math.inf:
        return SelectV2(Equal(abs(difference), distance), grad * sign, 0)
    # One power of the ratio, which is at most 1, cannot overflow where two powers would.
    terms = grad * sign * Power(abs(difference) / distance, p - 1)
    return SelectV2(Equal(distance, 0) | Equal(difference, 0), 0, terms)
