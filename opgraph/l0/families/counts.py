"""From values to their counts, and back."""

from __future__ import annotations

import math

from opgraph.ir import Dim, Kind, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import reduce, running_sum
from opgraph.l0.core.arithmetic import Equal, Maximum, Minimum, SelectV2
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.sources import Iota, constant, size_of, zeros
from opgraph.l0.core.structural import BadData, Take
from opgraph.l0.core.views import flattened
from opgraph.l0.declare import compound
from opgraph.l0.families.index import take_slices
from opgraph.l0.families.scatter import occurrences
from opgraph.l0.helpers.floats import either
from opgraph.l0.helpers.refusals import refused_if

_LEAST_PART, _MOST_PARTS = 2**16, 8
_HEADROOM = 2.0**33  # above twice the most bins


@compound(Kind.OPAQUE, widens=False)
def Bincount(x: Value, weights: Value, *, size: Dim) -> Value:
    """For each value below size, the sum of the weights where x has it. Another is an error."""
    bins = zeros((size,), weights.dtype)
    length = x.shape[0]
    if not (weights.ndim or weights.dtype.is_float or dims.is_nonnegative(_LEAST_PART - length)):
        # Counts add up in any order, so parts get bins of their own, and threads can share them.
        # A part must be long beside its bins, which have to be cleared and summed.
        parts = dims.minimum(length // (_LEAST_PART + 16 * size) + 1, _MOST_PARTS)
        each = length // parts
        rows = views.reshaped(views.narrow(x, 0, 0, parts * each), (parts, each))
        blank, one = views.broadcast_to(bins, (parts, size)), views.unsqueeze(weights, [0, 1])
        bins = reduce(scatter(blank, rows, one, 1, "sum"), "sum", (0,), keepdims=False)
        x = views.narrow(x, 0, parts * each, length - parts * each)
    return scatter(bins, x, views.broadcast_to(weights, x.shape), 0, "sum")


@compound(Kind.OPAQUE, widens=False)
def RepeatInterleaveV2(x: Value, repeats: Value, *, size: Dim, axis: int) -> Value:
    """x with each slice along axis repeated. Repeats that do not add up to size are an error."""
    repeats = views.broadcast_to(repeats, (x.shape[axis],))
    checked = Take(Iota(size=size + 1), repeats, axis=0)  # refuses a negative one
    ends = running_sum(checked)
    endings = views.narrow(Bincount(ends, ends.like(1), size=size + 1), 0, 0, size)
    return take_slices(x, running_sum(endings), axis)


@compound(Kind.OPAQUE, widens=False)
def Histogram(x: Value, *bounds: Value, bins: int) -> Value:
    """As int64, how many of x lie in each of the equal bins between two bounds, or x's extremes."""
    x = flattened(x).to(binning_dtype(x.dtype))
    if bounds:
        low, high = bounds
    else:
        low, high = reduce(x, "min"), reduce(x, "max")
        is_finite = (low > -math.inf) & (high < math.inf)
        low = refused_if(~is_finite & (size_of(x.spec.size, dt.int64) > 0), BadData.RANGE, low)
    # A power of two changes no quotient, and keeps a huge range times the bins finite.
    scale = either(Maximum(abs(low), abs(high)) > x.dtype.max / _HEADROOM, 1 / _HEADROOM, 1, x)
    steps = (x * scale - low * scale) * bins / (high * scale - low * scale)
    place = Minimum(steps.to(dt.int32), constant(bins - 1, dt.int32))
    if not bounds:  # equal elements lie in the middle of their range
        place = SelectV2(Equal(low, high), bins // 2, place)
    return occurrences(SelectV2((x >= low) & (x <= high), place, -1), bins, skips=True)


def binning_dtype(dtype: dt.DType) -> dt.DType:
    return dtype.widened if dtype.is_float else dt.float64
