"""Normalizations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgraph.ir import dims
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import import sizes
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.rules.windows import Geometry, per_channel


def _moments(op: Operation, x: Traced, axes: Sequence[int]) -> tuple[Traced, Traced]:
    """The mean and the variance, in two passes so that nothing cancels."""
    mean = op.call("Mean", x, axes, True)
    centred = x - mean
    return mean, op.call("Mean", centred * centred, axes, True)


def _widened(x: Traced) -> Traced:
    return x.to(x.spec.dtype.widened)


def _normalized(op: Operation, x: Traced, mean: Traced, variance: Traced) -> Any:
    """With the second and third inputs as each channel's scale and bias."""
    scale, bias = (per_channel(_widened(vector), x.ndim) for vector in op.tensors[1:3])
    x, mean, variance, scale, bias = sizes.aligned(x, mean, variance, scale, bias)
    return (x - mean) / op.call("Sqrt", variance + op["epsilon"]) * scale + bias


@rule("BatchNormalization")
def batch_norm(op: Operation) -> Any:
    x, *vectors = op.tensors
    if op.version < 14 and any(op.outputs[1:]):
        raise Unsupported("before opset 14, ONNX does not define its outputs in training")
    is_training = op.get("training_mode")
    fits_api = all(v.spec.dtype in dt.CORE_FLOATS for v in (x, *vectors)) and vectors[0].ndim == 1
    if fits_api and x.ndim > 1 and not is_training:
        x = sizes.resized(x, [x.shape[0], vectors[0].shape[0]])
        return op.call("BatchNorm", x, *vectors, False, 0.1, op["epsilon"])[0]
    x, running = _widened(x), list(map(_widened, vectors[2:]))
    if not is_training:
        return _normalized(op, x, *[per_channel(vector, x.ndim) for vector in running])
    moments, kept = _moments(op, x, [0, *range(2, x.ndim)]), op["momentum"]
    pairs = zip(running, moments, strict=True)
    updated = [old * kept + new.reshape(-1) * (1 - kept) for old, new in pairs]
    return _normalized(op, x, *moments), *updated


@rule("InstanceNormalization")
def instance_norm(op: Operation) -> Any:
    x, scale, bias = op.tensors
    if op.dtype not in dt.CORE_FLOATS or dims.names_in(x.shape):
        x = _widened(x)
        return _normalized(op, x, *_moments(op, x, range(2, x.ndim)))
    batch, channels, area = *x.shape[:2], dims.product(x.shape[2:])
    return op.call("GroupNorm", x, scale, bias, batch, channels, area, channels, op["epsilon"])[0]


@rule("LayerNormalization")
def layer_norm(op: Operation) -> Any:
    """ONNX's definition takes the variance as E[x*x] - E[x]*E[x], which cancels."""
    x, axis, epsilon = op.x, op.axis(), op["epsilon"]
    scale, *bias = [sizes.fitted(vector, x.shape) for vector in op.tensors[1:]]
    row = x.shape[axis:]
    if op.dtype in dt.CORE_FLOATS and all(vector.shape == row for vector in (scale, *bias)):
        return op.call("LayerNorm", x, row, scale, next(iter(bias), None), epsilon)
    x = _widened(x)
    mean, variance = _moments(op, x, range(axis, x.ndim))
    inverse = op.call("Rsqrt", variance + epsilon)
    return sum(bias, (x - mean) * inverse * scale), mean, inverse


@rule("LpNormalization")
def unit_norm(op: Operation) -> Any:
    x, order = _widened(op.x), op.choice("p", {1: 1, 2: 2})
    norms = op.call("ReduceSum", abs(x) ** order, [op.axis()], True) ** (1 / order)
    return op.where(norms != 0, x / norms, 0)


@rule("LRN")
def local_response_norm(op: Operation) -> Any:
    x, size = _widened(op.x), op["size"]
    neighbours = Geometry([size], [1], [1], [((size - 1) // 2, size // 2)])
    windows = neighbours.windows(op, (x * x).swapaxes(1, -1), [x.shape[1]], 0)
    sums = op.call("ReduceSum", windows, [-1], False).swapaxes(1, -1)
    return x / (sums * (op["alpha"] / size) + op["bias"]) ** op["beta"]
