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
    bounds: list[Any] = [x.array.item() if isinstance(x, Known) else None for x in op.inputs]
    start, limit, step = [int(x) if isinstance(x, float) and x.is_integer() else x for x in bounds]
    if isinstance(step, int) and all(isinstance(x, int | Expr) for x in (start, limit)):
        count = dims.maximum(-((start - limit) // step), 0)
        return op.call("Arange", start, start + count * step, step)
    wide = dt.int64 if op.dtype.is_integer else dt.float64
    first, last, stride = [x.to(wide).reshape(()) for x in op.tensors]
    if all(isinstance(x, int | float) for x in bounds):
        count = max(math.ceil((limit - start) / step), 0)
    else:
        steps = (
            op.call("Ceil", (last - first) / stride)
            if wide.is_float
            else -((first - last) // stride)
        )
        count = op.recorder.size(op.call("ClampMin", steps.to(dt.int64), 0))
    return op.positions(count).to(wide) * stride + first


@rule("EyeLike")
def eye_like(op: Operation) -> Any:
    rows, columns = op.inputs[0].shape
    return op.positions(rows, 1) + op["k"] == op.positions(columns)
