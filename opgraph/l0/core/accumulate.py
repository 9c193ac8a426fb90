"""The core ops Reduce and Scan. `combine` is "sum", "prod", "max" or "min"."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from opgraph.ir import Dim, DType, GraphError, Kind, Number, Primitive, TensorSpec, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Array
from opgraph.l0.core import views
from opgraph.l0.core.sources import Iota, size_of
from opgraph.l0.declare import check_axes, common_dtype

Axes = tuple[int, ...]

UFUNCS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def identity(combine: str, dtype: DType) -> Number:
    """What reducing no elements gives."""
    lowest, highest = (-math.inf, math.inf) if dtype.is_float else (dtype.min, dtype.max)
    return dtype.convert({"sum": 0, "prod": 1, "max": lowest, "min": highest}[combine])


def _check(x: TensorSpec, combine: str, axes: Axes) -> None:
    if combine not in UFUNCS:
        raise GraphError(f"combine is {combine!r}; expected one of {', '.join(UFUNCS)}")
    common_dtype([x], dt.REAL if combine in ("max", "min") else dt.NUMERIC)
    check_axes(axes, x.ndim)


def _reduce_rule(x: TensorSpec, *, combine: str, axes: Axes) -> TensorSpec:
    _check(x, combine, axes)
    return TensorSpec([1 if axis in axes else n for axis, n in enumerate(x.shape)], x.dtype)


def _scan_rule(x: TensorSpec, *, combine: str, axes: Axes) -> TensorSpec:
    _check(x, combine, axes)
    if len(axes) != 1:
        raise GraphError(f"axes are {axes}; expected exactly one")
    return x.dense()


def _accumulator(x: Array) -> Array:
    """A dense copy, so that the order does not depend on strides, in float64 for floats."""
    return np.array(
        x, np.result_type(x, np.float64) if x.dtype.kind in "fc" else x.dtype, order="C"
    )


def with_ordered_zeros(
    found: Array, x: Array, combine: str, any_so_far: Callable[[Array], Array]
) -> Array:
    """`found` with -0 ranked below +0. NumPy's max and min return whichever zero comes last."""
    if combine not in ("max", "min") or x.dtype.kind != "f":
        return found
    winner = x.dtype.type(0.0 if combine == "max" else -0.0)
    met = any_so_far((x == 0) & (np.signbit(x) == np.signbit(winner)))
    return np.where(met & (found == 0), winner, found)


def _reduce(x: Array, *, combine: str, axes: Axes) -> Array:
    wide, start = _accumulator(x), identity(combine, dt.as_dtype(x.dtype))
    total = UFUNCS[combine].reduce(wide, axes, wide.dtype, keepdims=True, initial=start)
    any_of = partial(np.logical_or.reduce, axis=axes, keepdims=True)
    return with_ordered_zeros(np.asarray(total).astype(x.dtype), x, combine, any_of)


def _scan(x: Array, *, combine: str, axes: Axes) -> Array:
    wide = _accumulator(x)
    running = UFUNCS[combine].accumulate(wide, axes[0], wide.dtype).astype(x.dtype)
    return with_ordered_zeros(running, x, combine, partial(np.logical_or.accumulate, axis=axes[0]))


Reduce = Primitive(
    "Reduce",
    Kind.REDUCE,
    _reduce_rule,
    _reduce,
    widens=True,
    doc="x combined over axes, which keep size 1. In max and min, NaN wins, and -0 is below +0.",
)
Scan = Primitive(
    "Scan",
    Kind.SCAN,
    _scan_rule,
    _scan,
    widens=True,
    doc="Each element combined with those before it on the one axis.",
)


def reduce(x: Value, combine: str, axes: Axes | None = None, keepdims: bool = True) -> Value:
    axes = tuple(range(x.ndim)) if axes is None else axes
    total = Reduce(x, combine=combine, axes=axes)
    return total if keepdims else views.squeeze(total, axes)


def running_sum(x: Value, axis: int = 0) -> Value:
    return Scan(x, combine="sum", axes=(axis,))


def count(x: Value, axes: Axes | None = None) -> Dim:
    return dims.product(x.shape if axes is None else [x.shape[axis] for axis in axes])


def mean(x: Value, axes: Axes | None = None, keepdims: bool = True) -> Value:
    return reduce(x, "sum", axes, keepdims) / size_of(count(x, axes), x.dtype)


def positions(x: Value, axis: int) -> Value:
    """Each element's index along `axis`, in a shape that broadcasts with `x`."""
    return views.along(Iota(size=x.shape[axis]), axis, x.ndim)
