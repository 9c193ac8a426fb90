"""The core op Scatter, which writes where Take reads."""

from __future__ import annotations

import numpy as np

from opgraph.ir import GraphError, Kind, Primitive, Shape, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import broadcast_shapes
from opgraph.ir.graph import Array
from opgraph.l0.core.accumulate import UFUNCS, positions, with_ordered_zeros
from opgraph.l0.core.sources import zeros
from opgraph.l0.core.structural import Take, check_indices
from opgraph.l0.core.views import check_broadcast, replaced
from opgraph.l0.declare import check_axes, common_dtype

_DTYPES = {
    "set": dt.ALL,
    "sum": dt.NUMERIC - dt.HALVES,
    "prod": dt.NUMERIC - dt.HALVES,
    "max": dt.REAL - dt.HALVES,
    "min": dt.REAL - dt.HALVES,
}
_ON_BOOLS = {"sum": "max", "prod": "min"}


def updates_shape(x: Shape, index: Shape, updates: Shape, axis: int) -> Shape:
    """The shape that a Scatter's index and updates broadcast to."""
    return replaced(x, axis, broadcast_shapes(index, updates)[axis])


def _scatter_rule(
    x: TensorSpec, index: TensorSpec, updates: TensorSpec, *, axis: int, combine: str, skips: bool
) -> TensorSpec:
    if combine not in _DTYPES:
        raise GraphError(f"combine is {combine!r}; expected one of {', '.join(_DTYPES)}")
    common_dtype([index], dt.INDICES)
    common_dtype([x, updates], _DTYPES[combine])
    check_axes([axis], x.ndim)
    if not x.ndim == index.ndim == updates.ndim:
        raise GraphError(f"operands have ranks {x.ndim}, {index.ndim} and {updates.ndim}")
    for operand in index, updates:
        check_broadcast(operand.shape, updates_shape(x.shape, index.shape, updates.shape, axis))
    return x.dense()


def _scatter(
    x: Array, index: Array, updates: Array, *, axis: int, combine: str, skips: bool
) -> Array:
    shape = tuple(map(int, updates_shape(x.shape, index.shape, updates.shape, axis)))
    if not x.size or 0 in shape:
        return x
    check_indices(index[index >= 0] if skips else index, x.shape[axis])
    coordinates = list(np.indices(shape, sparse=True))
    coordinates[axis] = np.maximum(index, 0)
    # One dense vector of places, which NumPy walks in order.
    used = np.broadcast_to(index >= 0, shape)
    places = np.broadcast_to(np.ravel_multi_index(coordinates, x.shape), shape)[used]
    values, flat = np.broadcast_to(updates, shape)[used], x.flatten()

    def any_so_far(test: Array) -> Array:
        found = test[: x.size].copy()
        found[places[test[x.size :]]] = True
        return found

    if combine == "set":
        flat[places] = values
    else:
        terms = np.concatenate([flat, values])
        UFUNCS[combine].at(flat, places, values)
        flat = with_ordered_zeros(flat, terms, combine, any_so_far)
    return flat.reshape(x.shape)


Scatter = Primitive(
    "Scatter",
    Kind.OPAQUE,
    _scatter_rule,
    _scatter,
    doc="x with each update set at, or combined into, the place along axis that index gives, one"
    " after another along that axis. An index outside [0, size) is an error; with skips, a"
    " negative one drops its update.",
)


def scatter(
    x: Value, index: Value, updates: Value, axis: int, combine: str = "set", skips: bool = False
) -> Value:
    """A Scatter of any dtype: half types combine in float32 and round once.

    `combine` is "set", "sum", "prod", "max" or "min". The operands have one rank. Outside `axis`,
    `index` and `updates` broadcast to `x`, so an index of shape [n, 1] moves whole rows.
    """
    if x.dtype is dt.bool_:
        combine = _ON_BOOLS.get(combine, combine)
    wide = x.dtype if combine == "set" else x.dtype.widened
    if wide is not x.dtype and not skips and _reaches_few_slices(x, index, updates, axis):
        # Only the slices that are reached are widened. Each is combined at its last mention.
        turns = positions(index, axis)
        blank = zeros(replaced(index.shape, axis, x.shape[axis]), turns.dtype)
        last = Take(scatter(blank, index, turns, axis), index, axis=axis)
        slices = scatter(Take(x, index, axis=axis).to(wide), last, updates, axis, combine)
        return scatter(x, index, slices.to(x.dtype), axis)
    made = Scatter(x.to(wide), index, updates.to(wide), axis=axis, combine=combine, skips=skips)
    return made.to(x.dtype)


def _reaches_few_slices(x: Value, index: Value, updates: Value, axis: int) -> bool:
    """Whether the index is a vector, and not known to be half as long as the axis."""
    count = updates_shape(x.shape, index.shape, updates.shape, axis)[axis]
    spare = x.shape[axis] - 2 * count
    is_vector = index.spec.size == index.shape[axis] == count and not x.spec.is_empty
    return is_vector and not (isinstance(spare, int) and spare <= 0)
