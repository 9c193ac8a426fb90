"""Results whose length depends on data. Each is padded with zeros, and its length comes last."""

from __future__ import annotations

from opgraph.ir import Kind, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import Scan, positions, reduce
from opgraph.l0.core.arithmetic import Floor, NotEqual, SelectV2
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.sources import size_of
from opgraph.l0.core.structural import Argsort, Concat, Take
from opgraph.l0.declare import compound
from opgraph.l0.families.ordering import Lexsort, starts_run
from opgraph.l0.families.reduce import index_dtype

_counting = compound(Kind.OPAQUE, widens=False)


def zeros_like(x: Value) -> Value:
    return views.broadcast_to(x.like(0), x.shape)


def _flat(x: Value) -> Value:
    return views.reshaped(x, (x.spec.size,))


def _places(keep: Value, axis: int) -> Value:
    """For each element, how many were kept up to it, less one."""
    return Scan(keep.to(index_dtype(keep.spec.size)), combine="sum", axes=(axis,)) - 1


def _compacted(x: Value, keep: Value, places: Value, axis: int) -> tuple[Value, Value]:
    kept = scatter(zeros_like(x), SelectV2(keep, places, -1), x, axis, skips=True)
    return kept, reduce(keep.to(places.dtype), "sum", keepdims=False).to(dt.int64)


@_counting
def MaskedSelectV3(x: Value, mask: Value) -> tuple[Value, Value]:
    """The elements of x where mask holds, in row-major order, and their number."""
    shape = dims.broadcast_shapes(x.shape, mask.shape)
    x, keep = (_flat(views.broadcast_to(operand, shape)) for operand in (x, mask))
    return _compacted(x, keep, _places(keep, 0), 0)


@_counting
def Nonzero(x: Value, *, transpose: bool) -> tuple[Value, Value]:
    """A row, or with transpose a column, of coordinates for each nonzero element; their number."""
    keep = _flat(NotEqual(x, 0))
    dtype = index_dtype(x.spec.size)
    rest, count = _compacted(positions(keep, 0).to(dtype), keep, _places(keep, 0), 0)
    axis = 0 if transpose else 1
    rest = views.unsqueeze(rest, [axis])
    if x.ndim < 2:
        return views.narrow(rest.to(dt.int64), axis, 0, x.ndim), count
    rest = rest.to(dt.float64)  # which is exact here, and divides faster than integers do
    coordinates = []
    for size in reversed(x.shape[1:]):
        outer = Floor(rest / size_of(size, dt.float64))
        coordinates.append((rest - outer * size_of(size, dt.float64)).to(dtype))
        rest = outer
    return Concat(rest.to(dtype), *coordinates[::-1], axis=axis).to(dt.int64), count


@_counting
def UniqueConsecutive(x: Value, *, axis: int) -> list[Value]:
    """The first of each run of equal slices, each slice's run, the runs' lengths, their number."""
    starts = starts_run(x, axis)
    if others := tuple([other for other in range(x.ndim) if other != axis]):
        starts = reduce(starts, "max", others)
    places = _places(starts, axis)
    values, count = _compacted(x, starts, places, axis)
    runs = _flat(places).to(dt.int64)
    ones = views.broadcast_to(runs.like(1), runs.shape)
    return [values, runs, scatter(zeros_like(runs), runs, ones, 0, "sum"), count]


def _unique_in_order(x: Value, order: Value, axis: int) -> list[Value]:
    spread = views.unsqueeze(order, [other for other in range(x.ndim) if other != axis])
    values, runs, lengths, count = UniqueConsecutive.results(Take(x, spread, axis=axis), axis=axis)
    return [values, scatter(zeros_like(runs), order, runs, 0), lengths, count]


@_counting
def UniqueWithCountsAndSorting(x: Value) -> list[Value]:
    """The distinct values, sorted; each element's place among them; their counts; their number."""
    values, inverse, counts, count = _unique_in_order(_flat(x), Argsort(_flat(x), axis=0), 0)
    return [values, views.reshaped(inverse, x.shape), counts, count]


@_counting
def UniqueWithCountsExt2(x: Value, *, axis: int) -> list[Value]:
    """UniqueWithCountsAndSorting of the slices along axis, in lexicographic order."""
    others = [other for other in range(x.ndim) if other != axis]
    width = dims.product([x.shape[other] for other in others])
    keys = views.reshaped(views.permute(x, [axis, *others]), (x.shape[axis], width))
    return _unique_in_order(x, Lexsort(keys), axis)
