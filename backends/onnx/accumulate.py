"""Reductions and scans.

onnxruntime adds float32 values one after another, reduces integers through float64, and lets
ReduceMax skip NaN. The rules here stay clear of all three.
"""

from __future__ import annotations

import math
from typing import Any

from opgraph.ir import Dim, Expr, Shape, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.accumulate import Axes, Reduce, Scan, identity
from opgraph.l0.core.views import replaced

from . import shapes
from .arithmetic import where
from .builder import OnnxValue
from .rules import formula

# The most float32 values that one running total takes, for an error below 1e-5 of their sum.
LONGEST_RUN = 512
LANES = 8  # running totals along the last axis
_PAIRWISE = {"sum": "Add", "prod": "Mul", "max": "Max", "min": "Min"}


def at_most(size: Dim, limit: int) -> bool:
    return isinstance(size, int) and size <= limit


def _count(x: OnnxValue, axes: Axes) -> Dim:
    return dims.product(x.shape[axis] for axis in axes)


def _reduced(x: OnnxValue, axes: Axes) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)])


def native_reduce(operator: str, x: OnnxValue, axes: Axes) -> OnnxValue:
    return x.apply(operator, axes=list(axes), sized=_reduced(x, axes)) if axes else x


@formula(Reduce)
def reduce(x: OnnxValue, *, combine: str, axes: Axes) -> OnnxValue:
    if 0 in x.shape:
        return x.like(identity(combine, x.dtype))
    axes = tuple([axis for axis in axes if x.shape[axis] != 1])
    if not axes:
        return x
    if combine in ("max", "min"):
        return _extreme(x, combine, axes)
    if x.dtype.is_integer:
        return _reduce_integers(x, combine, axes)
    if combine == "prod":
        return native_reduce("ReduceProd", x.to(dt.float64), axes).to(x.dtype)
    return _sum_floats(x, axes)


def magnitudes(x: OnnxValue) -> OnnxValue:
    """abs(x), whose sum is NaN only if an element is: inf and -inf cannot meet in it."""
    return x if x.source("Abs") or x.source("Relu") else abs(x)


def total(x: OnnxValue) -> OnnxValue:
    """A rough sum of all the elements, which is finite only if they are."""
    return x.apply("ReduceSum", keepdims=0, sized=())


def has_nan(x: OnnxValue, axes: Axes) -> OnnxValue:
    return native_reduce("ReduceSum", magnitudes(x), axes).is_nan()


def _extreme(x: OnnxValue, combine: str, axes: Axes) -> OnnxValue:
    found = native_reduce(f"Reduce{combine.title()}", x, axes)
    if x.dtype.is_float:
        return where(has_nan(x, axes), math.nan, found)
    if isinstance(count := _count(x, axes), Expr):  # if empty, it gives the wider dtype's limit
        empty = x.builder.sizes.scalar(count).equals(0)
        return where(empty, identity(combine, x.dtype), found)
    return found


def is_short_sum(x: OnnxValue, axes: Axes) -> bool:
    """Whether onnxruntime's own sum is accurate."""
    return x.dtype is dt.float64 or at_most(_count(x, axes), _longest_sum(x, axes))


def _longest_sum(x: OnnxValue, axes: Axes) -> int:
    is_one_run = dims.product(x.shape[axes[0] :]) == _count(x, axes)
    return LONGEST_RUN * LANES if is_one_run else LONGEST_RUN


def _sum_floats(x: OnnxValue, axes: Axes) -> OnnxValue:
    """Short runs in float32, for speed, and then their totals in float64."""
    if is_short_sum(x, axes):
        return native_reduce("ReduceSum", x, axes)
    inner = axes[-1]
    size, limit = x.shape[inner], _longest_sum(x, (inner,))
    run = max(n for n in range(1, limit + 1) if size % n == 0) if isinstance(size, int) else 1
    if run >= LANES:
        split = (*x.shape[:inner], size // run, run, *x.shape[inner + 1 :])
        totals = native_reduce("ReduceSum", shapes.reshape(x, split), (inner + 1,))
        x = shapes.reshape(totals, replaced(x.shape, inner, size // run))
    return native_reduce("ReduceSum", x.to(dt.float64), axes).to(dt.float32)


def _reduce_integers(x: OnnxValue, combine: str, axes: Axes) -> OnnxValue:
    source = x.source("Cast") or x
    bits = min(x.dtype.bits, source.dtype.bits if source.dtype.kind in "bu" else 64)
    if combine == "sum" and (bits <= 16 or (bits == 32 and at_most(_count(x, axes), 2**21))):
        return native_reduce("ReduceSum", x.to(dt.int64), axes).to(x.dtype)  # stays below 2**53
    for axis in reversed(axes):
        running = scan(_never_empty(x, combine, axis), combine=combine, axes=(axis,))
        x = shapes.narrow(running, axis, running.shape[axis] - 1, 1)
    return x


def _never_empty(x: OnnxValue, combine: str, axis: int) -> OnnxValue:
    """Append the identity to an axis of named size, so that it always has a last element."""
    if isinstance(x.shape[axis], int):
        return x
    return shapes.concat([x, _identities(x, combine, replaced(x.shape, axis, 1))], axis)


def _identities(x: OnnxValue, combine: str, shape: Shape) -> OnnxValue:
    return shapes.expand(x.like(identity(combine, x.dtype)), shape)


@formula(Scan)
def scan(x: OnnxValue, *, combine: str, axes: Axes) -> OnnxValue:
    (axis,) = axes
    if x.shape[axis] == 1:
        return x
    short_sum = combine == "sum" and at_most(x.shape[axis], LONGEST_RUN)
    widen = x.dtype.is_float and combine in ("sum", "prod") and not short_sum
    wide = x.to(dt.float64) if widen else x
    if combine == "sum" or (combine == "prod" and x.builder.opset >= 26):
        return wide.apply(f"Cum{combine.title()}", axis=axis).to(x.dtype)
    return _scan_in_order(wide, combine, axis).to(x.dtype)


def _scan_in_order(x: OnnxValue, combine: str, axis: int) -> OnnxValue:
    """ONNX's Scan loop. Regrouping a product could overflow, and then turn a 0 into NaN."""
    builder = x.builder
    rows = shapes.move_axis(_never_empty(x, combine, axis), axis, 0)
    row: Any = x.dtype, rows.shape[1:]

    def step(total: OnnxValue, element: OnnxValue) -> list[OnnxValue]:
        return [total.apply(_PAIRWISE[combine], element)] * 2

    body = builder.subgraph([builder.input(*row), builder.input(*row)], step)
    inputs = [_identities(x, combine, rows.shape[1:]), rows]
    results = [row, (x.dtype, rows.shape)]
    _, running = builder.add("Scan", inputs, results, body=body, num_scan_inputs=1)
    return shapes.move_axis(shapes.narrow(running, 0, 0, x.shape[axis]), 0, axis)
