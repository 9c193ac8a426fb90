"""From values to their counts, and back."""

from __future__ import annotations

from opgraph.ir import Dim, Kind, Value, dims
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import Scan, reduce
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.sources import Iota
from opgraph.l0.core.structural import Take
from opgraph.l0.declare import compound
from opgraph.l0.families.index import take_slices

_LEAST_PART, _MOST_PARTS = 2**16, 8


@compound(Kind.OPAQUE, widens=False)
def Bincount(x: Value, weights: Value, *, size: Dim) -> Value:
    """For each value below size, the sum of the weights where x has it. Another is an error."""
    bins = views.broadcast_to(weights.like(0), (size,))
    length = x.shape[0]
    if not (weights.ndim or weights.dtype.is_float or dims.is_nonnegative(_LEAST_PART - length)):
        # Counts add up in any order, so parts get bins of their own, and threads can share them.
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
    ends = Scan(checked, combine="sum", axes=(0,))
    endings = views.narrow(Bincount(ends, ends.like(1), size=size + 1), 0, 0, size)
    return take_slices(x, Scan(endings, combine="sum", axes=(0,)), axis)
