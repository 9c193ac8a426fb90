"""Orderings that are defined by Argsort, and that a back end may take whole to do less work."""

from __future__ import annotations

from opgraph.ir import Kind, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import positions, running_sum
from opgraph.l0.core.arithmetic import Maximum, NotEqual
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.sources import size_of, zeros
from opgraph.l0.core.structural import Argsort, Concat, Take
from opgraph.l0.declare import compound


@compound(Kind.OPAQUE)
def OrderStatistic(x: Value, rank: Value, *, axis: int) -> Value:
    """What sorting x along axis puts at each row's one rank, but that a zero may have any sign."""
    return Take(x, Take(Argsort(x, axis=axis), rank, axis=axis), axis=axis)


@compound(Kind.OPAQUE)
def Lexsort(keys: Value) -> Value:
    """The positions that sort a matrix's rows, stably. A NaN is last, and ends a comparison."""
    length, width = keys.shape[0], dims.fixed(keys.shape[1], "it sets the rounds of sorting")
    keys = views.permute(keys, [1, 0])
    while width > 1:  # each round merges neighbouring keys in pairs
        ranks, pairs = _ranks(keys), width // 2
        major, minor = (views.narrow(ranks, 0, start, pairs, 2) for start in (0, 1))
        keys = major * size_of(length, dt.int64) + minor
        if width % 2:
            keys = Concat(keys, views.narrow(ranks, 0, width - 1, 1), axis=0)
        width -= pairs
    return Argsort(views.reshaped(keys, (length,)), axis=0)


def starts_run(x: Value, axis: int) -> Value:
    """Whether each element is the first along axis, or differs from the one before it."""
    place = positions(x, axis)
    return NotEqual(x, Take(x, Maximum(place - 1, 0), axis=axis)) | (place < 1)


def _ranks(rows: Value) -> Value:
    """For each element, how many distinct values in its row are smaller."""
    order = Argsort(rows, axis=1)
    starts = starts_run(Take(rows, order, axis=1), 1).to(dt.int64)
    ranks = running_sum(starts, 1) - 1
    return scatter(zeros(ranks.shape, dt.int64), order, ranks, 1)
