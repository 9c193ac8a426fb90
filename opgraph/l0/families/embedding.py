"""Embedding tables beyond the lookup: their gradient, bags of rows, and limits on norms."""

from __future__ import annotations

import math

from opgraph.ir import Dim, Kind, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import positions, running_sum
from opgraph.l0.core.arithmetic import Equal, Maximum, NotEqual, SelectV2
from opgraph.l0.core.sources import Iota, size_of, zeros
from opgraph.l0.core.structural import BadData, Concat, Take
from opgraph.l0.core.views import Update, Window, broadcast_to, flattened, reshaped, unsqueeze
from opgraph.l0.declare import compound
from opgraph.l0.families.index import take_slices
from opgraph.l0.families.reduce import holds_extreme
from opgraph.l0.families.renorm import Renorm
from opgraph.l0.families.scatter import occurrences, scatter_slices
from opgraph.l0.helpers.refusals import refused_if


@compound(Kind.OPAQUE, widens=False)
def EmbeddingDenseGrad(
    grad: Value, indices: Value, *, rows: Dim, padding: int | None, by_frequency: bool
) -> Value:
    """For each of the table's rows but padding, the sum of its gradients, or else their mean."""
    indices, width = flattened(indices), grad.shape[-1]
    terms = reshaped(grad, (indices.spec.size, width))
    if by_frequency:
        counts = take_slices(occurrences(indices, rows), indices, 0)
        terms = terms.to(grad.dtype.widened) / unsqueeze(counts, [1]).to(grad.dtype.widened)
    count = indices.spec.size
    has_a_row = dims.is_nonnegative(count - 1)  # for _half_sums to read
    if grad.dtype.is_half and has_a_row and not dims.is_nonnegative(count - rows):
        table = _half_sums(reshaped(grad, terms.shape), terms, indices, rows)
    else:
        table = scatter_slices(zeros((rows, width), grad.dtype), indices, terms, 0, "sum")
    if padding is None:
        return table
    row = Window.whole((1, width))._replace(starts=(padding, 0))
    return Update(table, zeros(row.shape, grad.dtype), **row._asdict())


def _half_sums(grad: Value, terms: Value, indices: Value, rows: Dim) -> Value:
    """Only the rows that are named twice or more are summed in float32. The others are copied."""
    count, width = grad.shape
    counts, blank = occurrences(indices, rows), size_of(count // 2, dt.int64)
    slots = running_sum((counts > 1).to(dt.int64)) - 1
    targets = take_slices(SelectV2(counts > 1, slots, -1), indices, 0)
    sums = zeros((count // 2 + 1, width), grad.dtype.widened)
    sums = scatter_slices(sums, targets, terms, 0, "sum", skips=True).to(grad.dtype)
    summed = take_slices(sums, SelectV2(counts > 1, slots, blank), 0)
    turns = scatter_slices(zeros((rows,), dt.int64), indices, Iota(size=count), 0)
    copied = take_slices(grad, turns, 0)
    is_copied = unsqueeze(Equal(counts, 1), [1]) & NotEqual(copied, 0)  # a sum turns -0 into 0
    return SelectV2(is_copied, copied, summed)


@compound(Kind.OPAQUE, widens=False)
def EmbeddingRenorm(table: Value, indices: Value, *, max_norm: float, p: float) -> Value:
    """table, with the rows that indices name scaled down to a p-norm of at most max_norm."""
    rows = take_slices(table, indices, 0).to(table.dtype.widened)
    scaled = rows * Renorm(rows, rows.like(max_norm), p=p, axes=(1,))
    return scatter_slices(table, indices, scaled.to(table.dtype), 0)


@compound(Kind.OPAQUE, widens=False)
def EmbeddingBag(
    table: Value,
    indices: Value,
    offsets: Value,
    *weights: Value,
    bags: Dim,
    mode: str,
    padding: int,
) -> list[Value]:
    """Each bag's sum, mean or max; each index's bag; the bags' sizes; the rows of the maxima."""
    count, wide, shape = indices.shape[0], table.dtype.widened, (bags, table.shape[1])
    previous = Take(offsets, Maximum(positions(offsets, 0) - 1, 0), axis=0)
    offsets = refused_if(offsets < previous, BadData.OFFSETS, offsets)
    starts = views.narrow(occurrences(offsets, count + 1), 0, 0, count)
    bag_of = running_sum(starts) - 1
    indices = indices.to(dt.int64)
    is_left_out = Equal(indices, padding) | (bag_of >= size_of(bags, dt.int64))
    targets = SelectV2(is_left_out, -1, bag_of)
    sizes = occurrences(targets, bags, skips=True)
    rows = take_slices(table, indices, 0).to(wide)
    if mode == "max":
        made, winners = _largest_rows(rows, indices, targets, bags)
        made = SelectV2(unsqueeze(sizes, [1]) > 0, made, 0)
        return [made.to(table.dtype), bag_of, sizes, winners]
    for weight in weights:
        rows = rows * unsqueeze(weight.to(wide), [1])
    made = scatter_slices(zeros(shape, wide), targets, rows, 0, "sum", skips=True)
    if mode == "mean":
        made = made / unsqueeze(Maximum(sizes, 1).to(wide), [1])
    return [made.to(table.dtype), bag_of, sizes, zeros((bags,), dt.int64)]


def _largest_rows(rows: Value, indices: Value, targets: Value, bags: Dim) -> tuple[Value, Value]:
    """Each bag's maxima, and the first of its indices that has each; 0 in an empty bag."""
    shape, count = (bags, rows.shape[1]), size_of(indices.shape[0], dt.int64)
    lowest = broadcast_to(rows.like(-math.inf), (dims.maximum(bags, 1), rows.shape[1]))
    largest = scatter_slices(lowest, targets, rows, 0, "max", skips=True)
    # An index in no bag reads the first row, so there is one even without bags.
    holds = holds_extreme(rows, take_slices(largest, Maximum(targets, 0), 0))
    turns = SelectV2(holds, unsqueeze(Iota(size=indices.shape[0]), [1]), count)
    first = scatter_slices(broadcast_to(count, shape), targets, turns, 0, "min", skips=True)
    padded = Concat(indices, zeros((1,), dt.int64), axis=0)
    return views.corner(largest, shape), Take(unsqueeze(padded, [1]), first, axis=0)
