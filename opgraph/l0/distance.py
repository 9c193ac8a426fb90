"""Distances. As in CANN, the operands are already broadcast to (..., P, R, M)."""

from __future__ import annotations

import math

from opgraph.ir import Kind, Value
from opgraph.l0.accumulate import Axes, reduce
from opgraph.l0.arithmetic import Equal, NotEqual, SelectV2, Sqrt
from opgraph.l0.declare import compound
from opgraph.l0.transcendental import Power


@compound(Kind.REDUCE)
def Cdist(x1: Value, x2: Value, *, p: float, axes: Axes) -> Value:
    def total(terms: Value, combine: str = "sum") -> Value:
        return reduce(terms, combine, axes, keepdims=False)

    if p == 0:  # on the 910B, a NaN counts as one unequal pair
        return total(NotEqual(x1, x2).to(x1.dtype))
    difference = x1 - x2
    if p == 1:
        return total(abs(difference))
    if p == 2:
        return Sqrt(total(difference * difference))
    if p == math.inf:  # a NaN difference counts as 0
        return total(SelectV2(Equal(difference, difference), abs(difference), 0), "max")
    return Power(total(Power(abs(difference), p)), 1 / p)


@compound(Kind.REDUCE)
def CdistGrad(grad: Value, x1: Value, x2: Value, cdist: Value, *, p: float, axes: Axes) -> Value:
    return reduce(_gradient_terms(grad, x1 - x2, cdist, p), "sum", axes, keepdims=False)


def _gradient_terms(grad: Value, difference: Value, distance: Value, p: float) -> Value:
    if p == 0:
        return SelectV2(Equal(difference, difference), difference.like(0), 0)
    if p == 2:  # dividing first does so once a pair, not once an element
        return SelectV2(Equal(distance, 0), 0, difference * (grad / distance))
    sign = SelectV2(difference > 0, 1, SelectV2(difference < 0, -1, difference.like(0)))
    if p == 1:
        return grad * sign
    if p == math.inf:
        return SelectV2(Equal(abs(difference), distance), grad * sign, 0)
    # One power of the ratio, which is at most 1, cannot overflow where two powers would.
    terms = grad * sign * Power(abs(difference) / distance, p - 1)
    return SelectV2(Equal(distance, 0) | Equal(difference, 0), 0, terms)
