"""Results whose length depends on data. Each is padded with zeros, and its length comes last."""

from __future__ import annotations

from opgraph.ir import Kind, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import positions, reduce, running_sum
from opgraph.l0.core.arithmetic import Floor, NotEqual, SelectV2
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.sources import size_of, zeros
from opgraph.l0.core.structural import Argsort, Concat, Take
from opgraph.l0.core.views import flattened
from opgraph.l0.declare import compound
from opgraph.l0.families.ordering import Lexsort, starts_run
from opgraph.l0.families.reduce import index_dtype


def _places(keep: Value, axis: int) -> Value:
    """For each element, how many were kept up to it, less one."""
    return running_sum(keep.to(index_dtype(keep.spec.size)), axis) - 1


def _compacted(x: Value, keep: Value, places: Value, axis: int) -> tuple[Value, Value]:
    kept = scatter(zeros(x.shape, x.dtype), SelectV2(keep, places, -1), x, axis, skips=True)
    return kept, reduce(keep.to(places.dtype), "sum", keepdims=False).to(dt.int64)


@compound(Kind.OPAQUE, widens=False)
def MaskedSelectV3(x: Value, mask: Value) -> tuple[Value, Value]:
    """The elements of x where mask holds, in row-major order, and their number."""
    shape = dims.broadcast_shapes(x.shape, mask.shape)
    x, keep = (flattened(views.broadcast_to(operand, shape)) for operand in (x, mask))
    return _compacted(x, keep, _places(keep, 0), 0)


@compound(Kind.OPAQUE, widens=False)
def Nonzero(x: Value, *, transpose: bool) -> tuple[Value, Value]:
    """A row, or with transpose a column, of coordinates for each nonzero element; their number."""
    keep = flattened(NotEqual(x, 0))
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


@compound(Kind.OPAQUE, widens=False)
def UniqueConsecutive(x: Value, *, axis: int) -> list[Value]:
    """The first of each run of equal slices, each slice's run, the runs' lengths, their number."""
    starts = starts_run(x, axis)
    if others := tuple([other for other in range(x.ndim) if other != axis]):
        starts = reduce(starts, "max", others)
    places = _places(starts, axis)
    values, count = _compacted(x, starts, places, axis)
    runs = flattened(places).to(dt.int64)
    ones = views.broadcast_to(runs.like(1), runs.shape)
    return [values, runs, scatter(zeros(runs.shape, dt.int64), runs, ones, 0, "sum"), count]


def _unique_in_order(x: Value, order: Value, axis: int) -> list[Value]:
    spread = views.along(order, axis, x.ndim)
    values, runs, lengths, count = UniqueConsecutive.results(Take(x, spread, axis=axis), axis=axis)
    return [values, scatter(zeros(runs.shape, dt.int64), order, runs, 0), lengths, count]


@compound(Kind.OPAQUE, widens=False)
def UniqueWithCountsAndSorting(x: Value) -> list[Value]:
    """The distinct values, sorted; each element's place among them; their counts; their number."""
    values, inverse, counts, count = _unique_in_order(
        flattened(x), Argsort(flattened(x), axis=0), 0
    )
    return [values, views.reshaped(inverse, x.shape), counts, count]


@compound(Kind.OPAQUE, widens=False)
def UniqueWithCountsExt2(x: Value, *, axis: int) -> list[Value]:
    """UniqueWithCountsAndSorting of the slices along axis, in lexicographic order."""
    others = [other for other in range(x.ndim) if other != axis]
    width = dims.product([x.shape[other] for other in others])
    keys = views.reshaped(views.permute(x, [axis, *others]), (x.shape[axis], width))
    return _unique_in_order(x, Lexsort(keys), axis)
