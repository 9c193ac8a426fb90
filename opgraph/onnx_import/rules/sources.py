"""Constants, shapes and sequences of numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opgraph.ir import Expr, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.values import Known

_LITERALS = {
    **dict.fromkeys(("value_int", "value_ints"), dt.int64),
    **dict.fromkeys(("value_float", "value_floats"), dt.float32),
}


@rule("Constant")
def constant(op: Operation) -> Any:
    ((kind, value),) = op.attributes.items()
    if kind in _LITERALS:
        return Known(np.array(value, _LITERALS[kind].numpy), _LITERALS[kind])
    if not isinstance(value, Known):
        raise Unsupported(f"opgraph has no tensor for a {kind}")
    return Known(value.array, value.dtype, op.outputs[0])


@rule("Shape")
def shape(op: Operation) -> Any:
    return Known.of(op.inputs[0].shape[op.get("start") : op.get("end")])


@rule("Size")
def size(op: Operation) -> Any:
    return Known.of(dims.product(op.inputs[0].shape))


@rule("ConstantOfShape")
def constant_of_shape(op: Operation) -> Any:
    (number,) = op.numbers("value", [0])
    return op.filled(number, op.dtype, op.sizes("input"))


@rule("Range")
def range_(op: Operation) -> Any:
    """ONNX defines it by a loop, which could not have a named length."""
    (step,) = op.numbers("delta")
    if all(isinstance(x, Known) and not x.is_named for x in op.inputs):
        (start,), (limit,) = op.numbers("start"), op.numbers("limit")
        count = (
            math.ceil((limit - start) / step) if op.dtype.is_float else -((start - limit) // step)
        )
        return _counted(op, start, max(count, 0), step)
    if not all(_is_whole(x) for x in op.inputs):
        raise Unsupported("its bounds are fractions that are not constants")
    (first,), (last,) = op.sizes("start"), op.sizes("limit")
    return _counted(op, first, dims.maximum(-((first - last) // int(step)), 0), int(step))


def _is_whole(bound: Any) -> bool:
    if bound.spec.dtype.is_integer:
        return True
    number = bound.array.item() if isinstance(bound, Known) else math.nan
    return isinstance(number, Expr) or float(number).is_integer()


def _counted(op: Operation, start: Any, count: Any, step: Any) -> Any:
    if isinstance(step, int):
        return op.call("Arange", start, start + count * step, step)
    return op.positions(count).to(dt.float64) * step + start


@rule("EyeLike")
def eye_like(op: Operation) -> Any:
    rows, columns = op.inputs[0].shape
    return op.positions(rows, 1) + op["k"] == op.positions(columns)
