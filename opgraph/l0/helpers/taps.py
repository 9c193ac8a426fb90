"""Interpolation as weighted sums of picked elements, which upsampling and grid sampling share."""

from __future__ import annotations

from typing import NamedTuple

from opgraph.ir import Dim, DType, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import reduce
from opgraph.l0.core.arithmetic import Maximum, Minimum, SelectV2
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.sources import size_of, zeros
from opgraph.l0.core.structural import Take

CUBIC_SLOPE = -0.75  # of the cubic filter at distance 1, in PyTorch and OpenCV


class Taps(NamedTuple):
    """For each point along an axis, the elements that it is a weighted sum of.

    The fields have the axes of the tensor that is read, with two in place of that axis: the tap
    and the point. They have size 1 along any axis on which they do not depend.
    """

    picks: Value  # indices, always within the axis
    weight: Value | None = None  # None for a single tap of weight 1
    is_used: Value | None = None  # None if all are. An unused tap reads 0, even from NaN.

    def read(self, x: Value, axis: int) -> Value:
        """The element at each tap."""
        picked = Take(views.unsqueeze(x, [axis + 1]), self.picks, axis=axis)
        return picked if self.is_used is None else SelectV2(self.is_used, picked, 0)

    def interpolate(self, x: Value, axis: int) -> Value:
        if self.weight is None:
            return views.squeeze(self._terms(x, axis), [axis])
        if self.picks.shape[axis] == 2:  # a sum of two is quicker spelt out, and rounds alike
            first, second = (self._tap(number, axis)._terms(x, axis) for number in (0, 1))
            return views.squeeze(first + second, [axis])
        return reduce(self._terms(x, axis), "sum", (axis,), keepdims=False)

    def _tap(self, number: int, axis: int) -> Taps:
        index, *others = (x if x is None else views.narrow(x, axis, number, 1) for x in self)
        assert index is not None
        return Taps(index, *others)

    def _terms(self, x: Value, axis: int) -> Value:
        return self.read(x, axis) if self.weight is None else self.read(x, axis) * self.weight

    def spread(self, grad: Value, axis: int, size: Dim) -> Value:
        """The gradient of `interpolate`, whose operand has `size` elements along the axis."""
        shares = views.unsqueeze(grad, [axis])
        shares = shares if self.weight is None else shares * self.weight
        if self.is_used is not None:  # adding -0 changes nothing, and is quicker than skipping
            shares = SelectV2(self.is_used, shares, -0.0)
        blank = zeros(views.replaced(grad.shape, axis, size), grad.dtype)
        return scatter(blank, merged_axes(self.picks, axis), merged_axes(shares, axis), axis, "sum")


def merged_axes(x: Value, axis: int) -> Value:
    """`x` with an axis and the next one as one."""
    length = x.shape[axis] * x.shape[axis + 1]
    return views.reshaped(x, (*x.shape[:axis], length, *x.shape[axis + 2 :]))


def index_within(place: Value, size: Dim, dtype: DType = dt.int64) -> Value:
    """The index into an axis that is nearest to a whole number."""
    return Minimum(Maximum(place.to(dtype), 0), size_of(size - 1, dtype))


def triangle(distance: Value) -> Value:
    """The filter of linear interpolation."""
    return Maximum(1 - distance, 0)


def cubic(distance: Value, slope: float = CUBIC_SLOPE) -> Value:
    """Keys's filter of cubic interpolation."""
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = ((slope * distance - 5 * slope) * distance + 8 * slope) * distance - 4 * slope
    return SelectV2(distance < 1, near, SelectV2(distance >= 2, distance.like(0), far))


def cubic_derivative(distance: Value) -> Value:
    """Of `cubic`, for a distance of at most 2."""
    near = (3 * (CUBIC_SLOPE + 2) * distance - 2 * (CUBIC_SLOPE + 3)) * distance
    far = (3 * CUBIC_SLOPE * distance - 10 * CUBIC_SLOPE) * distance + 8 * CUBIC_SLOPE
    return SelectV2(distance < 1, near, far)
