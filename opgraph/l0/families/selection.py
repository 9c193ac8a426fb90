"""Searching sorted values, and picking values by their rank. NaN counts as the largest."""

from __future__ import annotations

from opgraph.ir import Dim, DType, Expr, Kind, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import reduce, running_sum
from opgraph.l0.core.arithmetic import Equal, IntDiv, Minimum, NotEqual, SelectV2
from opgraph.l0.core.sources import size_of, zeros
from opgraph.l0.core.structural import Concat, Take
from opgraph.l0.declare import compound
from opgraph.l0.families.ordering import OrderStatistic
from opgraph.l0.families.reduce import index_dtype

_BITS_OF_NAMED_SIZE = 40  # no memory holds a longer sequence


@compound(Kind.OPAQUE)
def SearchSorted(sequence: Value, x: Value, *sorter: Value, right: bool, dtype: DType) -> Value:
    """How many values in the last axis of sequence are below x; with right, at most x."""
    if sorter:
        sequence = Take(sequence, sorter[0], axis=sequence.ndim - 1)
    shape, x = x.shape, views.with_an_axis(x)
    sequence = views.unsqueeze(sequence, range(x.ndim - sequence.ndim))
    axis, length = x.ndim - 1, sequence.shape[-1]
    if isinstance(length, Expr):  # it may be empty, and the search needs something to read
        spare = zeros((*sequence.shape[:-1], 1), sequence.dtype)
        sequence = Concat(spare, sequence, axis=axis)
    bits = _BITS_OF_NAMED_SIZE if isinstance(length, Expr) else length.bit_length()
    size, before_first = size_of(length, dt.int64), int(isinstance(length, Expr))
    found = zeros(x.shape, dt.int64)
    for bit in reversed(range(bits)):
        probe = found + (1 << bit)
        value = Take(sequence, Minimum(probe, size) + (before_first - 1), axis=axis)
        is_before = value <= x if right else value < x
        found = SelectV2(is_before & (probe <= size), probe, found)
    return views.reshaped(SelectV2(Equal(x, x), found, size).to(dtype), shape)


def _index_of_rank(x: Value, rank: Value, axis: int) -> Value:
    """The position of the element that a stable sort would put at `rank`, which counts from 0."""
    rank = views.broadcast_to(rank, views.replaced(x.shape, axis, 1))
    x, length = x.to(x.dtype.widened), x.shape[axis]
    value = OrderStatistic(x, rank, axis=axis)
    is_below, is_equal = x < value, Equal(x, value)
    if x.dtype.is_float:
        wants_nan = NotEqual(value, value)
        is_below = is_below | (wants_nan & Equal(x, x))
        is_equal = is_equal | (wants_nan & NotEqual(x, x))
    dtype = index_dtype(length)
    # Of the elements that equal the value, find the one with so many before it.
    equals_before = rank.to(dtype) - reduce(is_below.to(dtype), "sum", (axis,))
    is_before = running_sum(is_equal.to(dtype), axis) <= equals_before
    return reduce(is_before.to(dtype), "sum", (axis,)).to(dt.int64)


@compound(Kind.OPAQUE, widens=False)
def KthValue(x: Value, *, k: Dim, axis: int) -> list[Value]:
    """The kth smallest value along axis, counting from 1, and its position."""
    index = _index_of_rank(x, size_of(k - 1, dt.int64), axis)
    return [Take(x, index, axis=axis), index]


@compound(Kind.OPAQUE, widens=False)
def Median(x: Value, *, axis: int, skips_nan: bool) -> list[Value]:
    """The lower median along axis, and its position. Unless skipped, the first NaN wins."""
    size = size_of(x.shape[axis], dt.int64)
    numbers = reduce(Equal(x, x).to(dt.int64), "sum", (axis,)) if x.dtype.is_float else size
    rank = IntDiv(numbers - 1, 2)
    index = _index_of_rank(x, rank if skips_nan else SelectV2(numbers < size, numbers, rank), axis)
    return [Take(x, index, axis=axis), index]
