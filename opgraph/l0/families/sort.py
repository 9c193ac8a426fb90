"""Sorting. It is always stable, and NaN counts as the largest value."""

from __future__ import annotations

from opgraph.ir import Dim, Kind, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.sources import size_of
from opgraph.l0.core.structural import Argsort, Take
from opgraph.l0.core.views import flip, narrow
from opgraph.l0.declare import compound


def _order(x: Value, axis: int, descending: bool) -> Value:
    if not descending:
        return Argsort(x, axis=axis)
    # Reversing before as well as after keeps equal elements in their order.
    return size_of(x.shape[axis] - 1, dt.int64) - flip(Argsort(flip(x, axis), axis=axis), axis)


@compound(Kind.OPAQUE, widens=False, exact=True)
def Sort(x: Value, *, axis: int, descending: bool) -> list[Value]:
    """x sorted along axis, and the positions that the values came from."""
    order = _order(x, axis, descending)
    return [Take(x, order, axis=axis), order]


@compound(Kind.OPAQUE, exact=True)
def PartialArgsort(x: Value, *, k: Dim, axis: int, descending: bool) -> Value:
    """The first `k` of Sort's positions."""
    return narrow(_order(x, axis, descending), axis, 0, k)


@compound(Kind.OPAQUE, widens=False, exact=True)
def Topk(x: Value, *, k: Dim, axis: int, largest: bool) -> list[Value]:
    """The first `k` of Sort's results."""
    order = PartialArgsort(x, k=k, axis=axis, descending=largest)
    return [Take(x, order, axis=axis), order]
