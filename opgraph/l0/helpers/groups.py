"""Rows that are split into consecutive groups, whose sizes are data."""

from __future__ import annotations

from opgraph.ir import Dim, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.accumulate import reduce, running_sum
from opgraph.l0.core.arithmetic import IntDiv, Minimum
from opgraph.l0.core.sources import Iota, size_of
from opgraph.l0.core.structural import Concat, MatMul
from opgraph.l0.core.views import narrow, reshaped, unsqueeze
from opgraph.l0.families.index import take_slices


def _starts(ends: Value) -> Value:
    return Concat(reshaped(ends.like(0), (1,)), narrow(ends, 0, 0, ends.shape[0] - 1), axis=0)


def group_of_each(count: Dim, ends: Value) -> Value:
    """The group of each of `count` rows. Those beyond the last group are counted to it."""
    passed = unsqueeze(Iota(size=count), [1]) >= narrow(ends, 0, 0, ends.shape[0] - 1)
    return reduce(passed.to(dt.int64), "sum", (1,), keepdims=False)


def checked_ends(ends: Value, rows: Dim) -> Value:
    """`ends`, by way of look-ups that are out of range if they fall or pass the last row."""
    allowed = Iota(size=rows + 1)
    counts = take_slices(allowed, ends - _starts(ends), 0)
    return take_slices(allowed, running_sum(counts), 0)


def grouped_product(x: Value, weights: Value, ends: Value) -> Value:
    """Each row of `x` times its group's matrix. Rows beyond the last group get any value.

    Each group is cut into tiles of the mean group's height. However the rows are shared out, that
    makes at most two tiles a group, so one batched product does at most twice the needed work.
    """
    (rows, _), (groups, _, columns) = x.shape, weights.shape
    height = (rows + groups - 1) // groups
    tiles = dims.minimum(rows, 2 * groups)
    step, starts = size_of(height, dt.int64), _starts(ends)
    tile_ends = running_sum(IntDiv(ends - starts + step - 1, step))
    moved_by = _starts(tile_ends) * step - starts  # from a row's place in x to that in the tiles

    owner = group_of_each(tiles, tile_ends)
    places = reshaped(Iota(size=tiles * height), (tiles, height))
    sources = places - unsqueeze(take_slices(moved_by, owner, 0), [1])
    tiled = take_slices(x, Minimum(sources, size_of(rows - 1, dt.int64)), 0)
    products = reshaped(MatMul(tiled, take_slices(weights, owner, 0)), (tiles * height, columns))

    placed = Iota(size=rows) + take_slices(moved_by, group_of_each(rows, ends), 0)
    return take_slices(products, Minimum(placed, size_of(tiles * height - 1, dt.int64)), 0)
