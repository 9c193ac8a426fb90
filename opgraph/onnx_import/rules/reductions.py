"""Reductions, scans and rankings."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from opgraph.ir import dims
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.rules.views import flipped, narrow, padded

_APIS = {
    **{"ReduceSum": "ReduceSum", "ReduceMean": "Mean", "ReduceLogSumExp": "LogSumExp"},
    **{"ReduceMax": "Amax", "ReduceMin": "Amin", "ReduceProd": "ProdDim"},
}


@rule(" ".join(_APIS))
def reduce(op: Operation) -> Any:
    x, api, keeps = op.x, _APIS[op.name], bool(op["keepdims"])
    every = () if op.get("noop_with_empty_axes") else range(x.ndim)
    axes = normalize_axis_tuple(op.numbers("axes") or every, x.ndim, allow_duplicate=True)
    axes = tuple(sorted(set(axes)))
    if not axes:
        return x
    if api in ("Amax", "Amin") and any(x.shape[axis] == 0 for axis in axes):
        return _extreme_of_nothing(op, x, axes)
    if api == "Mean" and op.dtype.is_integer:
        count = dims.product([x.shape[axis] for axis in axes])
        return op.call("DivMods", op.call("ReduceSum", x, axes, keeps), count, "trunc")
    if api == "LogSumExp" and op.dtype is dt.float64:
        return _log_sum_exp(op, x, axes)
    if api == "ProdDim":
        for axis in reversed(axes):
            x = op.call(api, x, axis, keeps)
        return x
    return op.call(api, x, axes, keeps)


def _extreme_of_nothing(op: Operation, x: Traced, axes: Sequence[int]) -> Traced:
    low, high = (-math.inf, math.inf) if op.dtype.is_float else (op.dtype.min, op.dtype.max)
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    made = op.filled(low if op.name == "ReduceMax" else high, op.dtype, shape)
    return made if op["keepdims"] else made.squeeze(axes)


def _log_sum_exp(op: Operation, x: Traced, axes: Sequence[int]) -> Any:
    """ONNX's definition overflows."""
    largest = op.call("Amax", x, axes, True)
    shift = op.where(abs(largest) < math.inf, largest, 0)
    result = op.call("Log", op.call("ReduceSum", op.call("Exp", x - shift), axes, True)) + shift
    return result if op["keepdims"] else result.squeeze(axes)


@rule("ArgMax ArgMin")
def position_of_extreme(op: Operation) -> Any:
    x, axis, keeps = op.x, op.axis(), bool(op["keepdims"])
    if op.get("select_last_index"):
        from_end = op.call(op.name, flipped(x, axis), axis, keeps)
        return -from_end + (x.shape[axis] - 1)  # a named size cannot have a tensor taken from it
    return op.call(op.name, x, axis, keeps)


@rule("TopK")
def top_k(op: Operation) -> Any:
    (count,) = op.sizes("K" if op.version >= 10 else "k")
    return op.call("Topk", op.x, count, op.axis(), bool(op.get("largest", 1)), True)


@rule("CumSum")
def cumulative_sum(op: Operation) -> Any:
    return op.call("CumsumV2", op.x, op.axis(), bool(op["exclusive"]), bool(op["reverse"]))


@rule("CumProd")
def cumulative_product(op: Operation) -> Any:
    x, axis = op.x, op.axis()
    x = flipped(x, axis) if op["reverse"] else x
    if op["exclusive"]:
        shifted = padded(op, x, [(1, 0), *[(0, 0)] * (x.ndim - 1 - axis)], 1)
        x = narrow(shifted, axis, 0, x.shape[axis])
    products = op.call("Cumprod", x, axis)
    return flipped(products, axis) if op["reverse"] else products


@rule("Softmax LogSoftmax Hardmax")
def over_rows(op: Operation) -> Any:
    """Before opset 13, a row is all the axes from `axis` on."""
    if op.name == "LogSoftmax" and op.version >= 13:  # ONNX's definition is then imported instead
        raise Unsupported("aclnnLogSoftmax rounds to 0 what ONNX's definition keeps")
    x, axis = op.x, op.axis()
    is_flattened = op.version < 13 and axis < x.ndim - 1
    rows = x.reshape(*x.shape[:axis], dims.product(x.shape[axis:])) if is_flattened else x
    if op.name == "Hardmax":
        positions = op.positions(rows.shape[axis], rows.ndim - 1 - axis)
        result = op.call("ArgMax", rows, axis, True) == positions
    else:
        result = op.call(op.name, rows, axis)
    return result.reshape(x.shape) if is_flattened else result
