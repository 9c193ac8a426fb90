"""Quantizing, dequantizing, and products of quantized tensors."""

from __future__ import annotations

from typing import Any

from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import import sizes
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.reading import dtype_of
from opgraph.onnx_import.rules.convolution import convolved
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


def _zero_point(op: Operation, name: str) -> Traced:
    given = op.optional(name)
    if given is not None and not given.spec.dtype.is_integer:
        raise Unsupported(f"its factors are {given.spec.dtype}")
    return op.filled(0, dt.int32) if given is None else given.to(dt.int32)


def _signed(x: Traced, zero_point: Traced) -> tuple[Traced, Traced]:
    """The same differences from the zero point, in int8, which is what CANN multiplies."""
    if x.spec.dtype is dt.int8:
        return x, zero_point
    return (x ^ 128).to(dt.int8), zero_point - 128


def _integer_product(op: Operation, a: Traced, b: Traced) -> Any:
    """(a - its zero point) @ (b - its zero point), multiplied out so that the factors stay int8."""
    left, right = as_matrices(a, b)
    left, left_zero = _signed(left, _per_row(_zero_point(op, "a_zero_point")))
    right, right_zero = _signed(right, _zero_point(op, "b_zero_point"))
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
    a, b = op.tensors[:2]
    return without_added_axes(_integer_product(op, a, b), a, b)


@rule("QLinearMatMul")
def quantized_matmul(op: Operation) -> Any:
    a, b = op.tensor("a"), op.tensor("b")
    scales = [op.tensor(f"{name}_scale").to(dt.float32) for name in "aby"]
    scale = _per_row(scales[0]) * scales[1] / _per_row(scales[2])
    steps = _integer_product(op, a, b).to(dt.float32) * scale
    return without_added_axes(_quantized(op, steps, _per_row(op.tensor("y_zero_point"))), a, b)


def _integer_convolution(op: Operation, bias: Traced | None) -> Any:
    x, weight = op.x.to(dt.int32), op.tensor("w").to(dt.int32)
    weight = weight - per_channel(_zero_point(op, "w_zero_point"), weight.ndim + 1)
    return convolved(op, x - _zero_point(op, "x_zero_point"), weight, bias)


@rule("ConvInteger")
def integer_convolution(op: Operation) -> Any:
    return _integer_convolution(op, None)


@rule("QLinearConv")
def quantized_convolution(op: Operation) -> Any:
    sums = _integer_convolution(op, op.optional("B"))
    scale = op.tensor("x_scale") * op.tensor("w_scale") / op.tensor("y_scale")
    steps = sums.to(dt.float32) * per_channel(scale.reshape(-1), sums.ndim)
    return _quantized(op, steps, op.tensor("y_zero_point"))
