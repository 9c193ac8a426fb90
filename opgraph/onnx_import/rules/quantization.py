"""Quantizing, dequantizing, and products of quantized tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import import sizes
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.reading import dtype_of
from opgraph.onnx_import.rules.convolution import as_product, with_bias
from opgraph.onnx_import.rules.elementwise import converted
from opgraph.onnx_import.rules.products import as_matrices, matmul, without_added_axes
from opgraph.onnx_import.rules.windows import per_channel


def _spread(op: Operation, parameter: Traced) -> Traced:
    """A scale or zero point for the tensor, each place on an axis or each block, to broadcast."""
    shape = op.inputs[0].shape
    if parameter.size == 1:
        return parameter.reshape(())
    axis = op.axis()
    if block := op.get("block_size"):
        parameter = op.call("GatherV2", parameter, axis, op.positions(shape[axis]) // block)
        return sizes.fitted(parameter, shape)
    return sizes.reshaped(parameter, [shape[axis], *[1] * (len(shape) - 1 - axis)])


def _quantized(op: Operation, steps: Traced, zero_point: Traced | None) -> Any:
    """Unlike aclnnQuantize, ONNX rounds before it adds the zero point, which decides ties."""
    if op.dtype.is_integer:
        steps = op.call("Round", steps).to(steps.spec.dtype.widened)
    if zero_point is not None:
        steps = steps + zero_point.to(steps.spec.dtype)
    return steps.to(op.dtype) if op.dtype.is_integer else converted(op, steps)


@rule("QuantizeLinear")
def quantize(op: Operation) -> Any:
    x, scale, *zero_point = op.tensors
    precision = dtype_of(op["precision"]) if op.get("precision") else scale.spec.dtype
    precision = precision if precision in dt.FLOATS else dt.float64
    steps = x.to(precision) / _spread(op, scale).to(precision)
    return _quantized(op, steps, _spread(op, *zero_point) if zero_point else None)


@rule("DequantizeLinear")
def dequantize(op: Operation) -> Any:
    x, scale, *zero_point = op.tensors
    levels = x.to(dt.float32)
    if zero_point:
        levels = levels - _spread(op, zero_point[0].to(dt.float32))
    return levels * _spread(op, scale.to(dt.float32))


def _per_row(parameter: Traced) -> Traced:
    return parameter[:, None] if parameter.ndim == 1 else parameter


def _zero_point(op: Operation, factor: str) -> Traced:
    dtype, given = op[factor].spec.dtype, op.optional(f"{factor.lower()}_zero_point")
    if not dtype.is_integer:
        raise Unsupported(f"its factors are {dtype}")
    return op.filled(0, dtype) if given is None else given


def _signed(x: Traced, zero_point: Traced) -> tuple[Traced, Traced]:
    """The same differences from the zero point, in int8, which is what CANN multiplies."""
    wide = zero_point.to(dt.int32)
    return (x, wide) if x.spec.dtype is dt.int8 else ((x ^ 128).to(dt.int8), wide - 128)


def _integer_product(op: Operation, a_zero: Traced, b_zero: Traced, a: Traced, b: Traced) -> Any:
    """(a - a_zero) @ (b - b_zero), multiplied out so that the factors stay int8."""
    left, right = as_matrices(a, b)
    (left, left_zero), (right, right_zero) = _signed(left, a_zero), _signed(right, b_zero)
    rows = op.call("ReduceSum", left, [-1], True, dt.int32) - left_zero * left.shape[-1]
    columns = op.call("ReduceSum", right, [-2], True, dt.int32)
    return _int8_product(op, left, right) - rows * right_zero - left_zero * columns


def _int8_product(op: Operation, a: Traced, b: Traced) -> Traced:
    batch = sizes.broadcast_shape(a.shape[:-2], b.shape[:-2])
    product = a.tracer.empty((*batch, a.shape[-2], b.shape[-1]), dt.int32)
    try:
        op.call(
            "QuantMatmulV5", a, b, None, op.filled(1, dt.float32, [1]), *[None] * 5, out=product
        )
    except AclnnError:  # it takes no empty factor, and no very long rows
        return matmul(op, a.to(dt.int32), b.to(dt.int32))
    return product


@rule("MatMulInteger")
def integer_matmul(op: Operation) -> Any:
    a, b, zero_points = op.x, op.tensor("B"), (_per_row(_zero_point(op, "A")), _zero_point(op, "B"))
    return without_added_axes(_integer_product(op, *zero_points, a, b), a, b)


@rule("QLinearMatMul")
def quantized_matmul(op: Operation) -> Any:
    a, b = op.tensor("a"), op.tensor("b")
    scales = [op.tensor(f"{name}_scale").to(dt.float32) for name in "aby"]
    scale = _per_row(scales[0]) * scales[1] / _per_row(scales[2])
    zero_points = _per_row(_zero_point(op, "a")), _zero_point(op, "b")
    steps = _integer_product(op, *zero_points, a, b).to(dt.float32) * scale
    return without_added_axes(_quantized(op, steps, _per_row(op.tensor("y_zero_point"))), a, b)


@rule("ConvInteger")
def integer_convolution(op: Operation) -> Any:
    x_zero, w_zero = _zero_point(op, "x").reshape(()), _zero_point(op, "w")
    w_zero = w_zero.reshape(()) if w_zero.size == 1 else w_zero.reshape(op["group"], -1, 1)
    multiply = partial(_integer_product, op, w_zero, x_zero)
    return as_product(op, op.x, op.tensor("w"), multiply, x_zero)


@rule("QLinearConv")
def quantized_convolution(op: Operation) -> Any:
    sums = with_bias(integer_convolution(op), op.optional("B"))
    scale = op.tensor("x_scale") * op.tensor("w_scale") / op.tensor("y_scale")
    steps = sums.to(dt.float32) * per_channel(scale.reshape(-1), sums.ndim)
    return _quantized(op, steps, op.tensor("y_zero_point"))
