"""Writing to the places that index tensors or masks name. All follow the order of Scatter."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

from opgraph.ir import Dim, Kind, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import Axes, identity, positions, running_sum
from opgraph.l0.core.arithmetic import IntDiv, Maximum, Minimum, SelectV2
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.sources import Iota, constant, size_of, zeros
from opgraph.l0.core.views import Update, Window, broadcast_to, flattened, replaced, reshaped
from opgraph.l0.declare import compound
from opgraph.l0.families.binary import FloorDiv
from opgraph.l0.families.index import flat_index, from_the_front, index_position, take_slices
from opgraph.l0.families.reduce import index_dtype


def scatter_slices(
    x: Value, index: Value, slices: Value, axis: int, combine: str = "set", skips: bool = False
) -> Value:
    """A scatter of whole slices, by a vector of indices. `slices` may be 0-d."""
    slices = reshaped(slices, slices.shape or (1,) * x.ndim)
    return scatter(x, views.along(index, axis, x.ndim), slices, axis, combine, skips)


def occurrences(index: Value, size: Dim, skips: bool = False) -> Value:
    """How often each of 0 to size - 1 is in the vector `index`, as int64."""
    return scatter_slices(zeros((size,), dt.int64), index, constant(1, dt.int64), 0, "sum", skips)


@compound(Kind.OPAQUE, widens=False)
def ScatterElements(
    x: Value, index: Value, src: Value, *, axis: int, combine: str, include_self: bool
) -> Value:
    """PyTorch's scatter_reduce. combine is one of Scatter's, or "mean"."""
    reached = replaced(index.shape, axis, x.shape[axis])
    part, src = views.corner(x, reached), views.corner(src, index.shape)
    step = "sum" if combine == "mean" else combine
    if not include_self and step != "set":
        start = broadcast_to(constant(identity(step, x.dtype), x.dtype), index.shape)
        part = scatter(part, index, start, axis)
    if combine == "mean":
        total = scatter(part.to(x.dtype.widened), index, src, axis, step)
        ones = broadcast_to(constant(1, dt.int32), index.shape)
        counts = scatter(zeros(reached, dt.int32), index, ones, axis, step)
        counts = counts + 1 if include_self else Maximum(counts, 1)
        if x.dtype.is_integer:
            part = FloorDiv(total.to(dt.int64), counts.to(dt.int64)).to(x.dtype)
        else:
            part = (total / counts.to(total.dtype)).to(x.dtype)
    else:
        part = scatter(part, index, src, axis, step)
    return part if reached == x.shape else Update(x, part, **Window.whole(reached)._asdict())


@compound(Kind.OPAQUE, widens=False)
def ScatterUpdate(x: Value, index: Value, slices: Value, *, axis: int) -> Value:
    """PyTorch's index_copy."""
    return scatter_slices(x, index, slices, axis)


@compound(Kind.OPAQUE, widens=False)
def InplaceIndexAdd(x: Value, index: Value, slices: Value, *alpha: Value, axis: int) -> Value:
    """PyTorch's index_add. alpha, if there is one, has the widened dtype."""
    for factor in alpha:
        slices = slices & factor if x.dtype is dt.bool_ else slices.to(factor.dtype) * factor
    return scatter_slices(x, index, slices, axis, "sum")


@compound(Kind.OPAQUE, widens=False)
def IndexFill(x: Value, index: Value, value: Value, *, axis: int) -> Value:
    """PyTorch's index_fill. Negative indices count from the end."""
    return scatter_slices(x, from_the_front(index, x.shape[axis]), value, axis)


@compound(Kind.OPAQUE, widens=False)
def IndexFillD(x: Value, value: Value, *, axis: int, runs: tuple[Shape, ...]) -> Value:
    """x with value in the slices along axis that lie in one of the runs, each (first, last)."""
    at = positions(x, axis)
    tests = [(at >= size_of(a, dt.int64)) & (at <= size_of(b, dt.int64)) for a, b in runs]
    return SelectV2(reduce(operator.or_, tests), value, x)


def indexed_shape(shape: Shape, index: Shape, axes: Axes) -> Shape:
    """The shape that NumPy's advanced indexing gives, where `index` is that of all indices."""
    others = [size for axis, size in enumerate(shape) if axis not in axes]
    position = index_position(axes)
    return (*others[:position], *index, *others[position:])


@compound(Kind.OPAQUE, widens=False)
def IndexPut(x: Value, values: Value, *indices: Value, axes: Axes, accumulate: bool) -> Value:
    """x[indices] = values, or += if accumulate. Negative indices count from the end."""
    index_shape = dims.broadcast_shapes(*[index.shape for index in indices])
    values = broadcast_to(values, indexed_shape(x.shape, index_shape, axes))
    first, end, rank = axes[0], axes[-1] + 1, len(index_shape)
    # The axes between indexed ones get indices too, so that x is only reshaped and never moved.
    between = [axis for axis in range(first, end) if axis not in axes]
    if between:
        order = [*range(rank, rank + first), *range(rank), *range(rank + first, values.ndim)]
        values = views.permute(values, order)
    by_axis = {}
    for axis, index in zip(axes, indices, strict=True):
        wrapped = from_the_front(index, x.shape[axis])
        by_axis[axis] = reshaped(wrapped, index.shape + (1,) * len(between))
    for later, axis in enumerate(reversed(between)):
        by_axis[axis] = reshaped(Iota(size=x.shape[axis]), (x.shape[axis],) + (1,) * later)
    flat = flat_index([by_axis[axis] for axis in range(first, end)], x.shape[first:end])
    return _put_merged(x, flat, values, range(first, end), "sum" if accumulate else "set")


def _put_merged(
    x: Value, flat: Value, values: Value, axes: range, combine: str, skips: bool = False
) -> Value:
    """A scatter along these axes taken as one. In `values`, the shape of `flat` replaces them."""
    before, after = x.shape[: axes.start], x.shape[axes.stop :]
    merged = reshaped(x, (*before, dims.product(x.shape[axes.start : axes.stop]), *after))
    slices = reshaped(values, (*before, flat.spec.size, *after))
    made = scatter_slices(merged, flattened(flat), slices, axes.start, combine, skips)
    return reshaped(made, x.shape)


def _true_before(mask: Value) -> Value:
    """For each element of a flattened mask, how many before it are true."""
    ones = flattened(mask).to(index_dtype(mask.spec.size))
    return running_sum(ones) - ones


def _coordinates(mask: Value, count: Dim) -> Sequence[Value]:
    """NumPy's nonzero, for a mask with `count` true elements. Too few point past its end."""
    size = mask.spec.size
    order = SelectV2(flattened(mask), _true_before(mask), -1)
    unfilled = broadcast_to(size_of(size, dt.int64), (count,))
    flat = scatter(unfilled, order, Iota(size=size), 0, skips=True)
    inner = []
    for length in reversed(mask.shape[1:]):
        outer = IntDiv(flat, size_of(length, dt.int64))
        inner.append(flat - outer * size_of(length, dt.int64))
        flat = outer
    return [flat, *reversed(inner)]


@compound(Kind.OPAQUE, widens=False)
def IndexPutMasks(
    x: Value, values: Value, *indices: Value, axes: Axes, accumulate: bool, count: Dim
) -> Value:
    """IndexPut by masks of count true elements. A count of 1 stands for any, in a lone mask."""
    if count == 1:
        (mask,) = indices
        first = axes[0]
        slices = reshaped(values, (1,) * (x.ndim - mask.ndim + 1 - values.ndim) + values.shape)
        before, after = slices.shape[:first], slices.shape[first + 1 :]
        new = reshaped(slices, (*before, *(1,) * mask.ndim, *after))
        if accumulate:
            new = x | new if x.dtype is dt.bool_ else x + new
        return SelectV2(reshaped(mask, mask.shape + (1,) * len(after)), new, x)
    parts = [_coordinates(item, count) if item.dtype is dt.bool_ else [item] for item in indices]
    each = [index for part in parts for index in part]
    return IndexPut(x, values, *each, axes=axes, accumulate=accumulate)


@compound(Kind.OPAQUE, widens=False)
def MaskedScatter(x: Value, mask: Value, source: Value) -> Value:
    """x with source's elements, in order, where mask is true. Too few of them is an error."""
    mask = reshaped(mask, (1,) * (x.ndim - mask.ndim) + mask.shape)
    # Along the last axes, where the mask does not change, whole rows move.
    rank = max([axis + 1 for axis, size in enumerate(mask.shape) if size != 1], default=0)
    rows = dims.divide_exactly(source.spec.size, dims.product(x.shape[rank:]))
    if rows is None:
        rank, rows = x.ndim, source.spec.size
    row, ones = x.shape[rank:], (1,) * (x.ndim - rank)
    mask = broadcast_to(mask, x.shape[:rank] + ones)
    if rows == 0:  # any true element then picks past this one row
        table, order = zeros((1, *row), x.dtype), mask.to(dt.int32)
    else:
        table = reshaped(source, (rows, *row))
        order = SelectV2(flattened(mask), _true_before(mask), 0)
    return SelectV2(mask, take_slices(table, reshaped(order, x.shape[:rank]), 0), x)


@compound(Kind.OPAQUE, widens=False)
def ScatterNdUpdate(x: Value, indices: Value, slices: Value) -> Value:
    """x with slices at the coordinates along indices' last axis. A negative one drops its slice."""
    last, depth = indices.ndim - 1, int(indices.shape[-1])
    each = [views.squeeze(views.narrow(indices, last, k, 1), [last]) for k in range(depth)]
    flat = each[0]
    if depth > 1:
        is_dropped = reduce(Minimum, each) < 0
        kept = [SelectV2(is_dropped, 0, index) for index in each]
        flat = SelectV2(is_dropped, -1, flat_index(kept, x.shape[:depth]))
    return _put_merged(x, flat, slices, range(depth), "set", skips=True)


def _put_in_blocks(cache: Value, slots: Value, tokens: Value, is_nz: bool) -> Value:
    if not is_nz:
        return _put_merged(cache, slots, tokens, range(2), "set", skips=True)
    block_size, pieces = size_of(cache.shape[-2], dt.int64), dims.product(cache.shape[1:-2])
    slots = views.unsqueeze(slots.to(dt.int64), [1])
    block = IntDiv(slots, block_size)
    piece = Minimum(block, size_of(cache.shape[0], dt.int64)) * size_of(pieces, dt.int64)
    flat = (piece + Iota(size=pieces) - block) * block_size + slots
    flat = SelectV2(slots < 0, -1, flat)
    return _put_merged(cache, flat, tokens, range(cache.ndim - 1), "set", skips=True)


@compound(Kind.OPAQUE, widens=False)
def ScatterPaKvCache(
    key: Value, key_cache: Value, slots: Value, value: Value, value_cache: Value, *, is_nz: bool
) -> list[Value]:
    """Both paged caches, with each token in its slot. A negative slot drops its token.

    A cache is [blocks, block size, ...], or if is_nz, [blocks, ..., block size, piece of a token].
    """
    pairs = (key_cache, key), (value_cache, value)
    return [_put_in_blocks(cache, slots, tokens, is_nz) for cache, tokens in pairs]
