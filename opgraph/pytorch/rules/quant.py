"""Fake quantization, and quantized tensors that are only dequantized."""

from __future__ import annotations

from typing import Any

import torch

from opgraph.ir import dtypes as dt
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.operation import NoApi, Operation, Rule, as_given, cast, wanted_results

_LEVELS = {torch.qint8: dt.int8, torch.quint8: dt.uint8, torch.qint32: dt.int32}
_QUANTIZERS = (
    "quantize_per_tensor.default",
    "quantize_per_tensor.tensor_qparams",
    "quantize_per_channel.default",
)


def _per_tensor(op: Operation) -> Any:
    scale, zero_point = op.tensor(op["scale"], dt.float32), op.tensor(op["zero_point"], dt.int32)
    limits = op["quant_min"], op["quant_max"]
    results = op.call("FakeQuantPerTensorAffineCachemask", op.x, scale, zero_point, 1.0, *limits)
    return wanted_results(op, results)


def _per_channel(op: Operation) -> Any:
    return wanted_results(op, as_given("FakeQuantPerChannelAffineCachemask", op))


def _backward(op: Operation) -> Any:
    return op.call("Mul", op.x, cast(op["mask"], op.dtype))


def require_dequantized(node: Any) -> None:
    """A graph has no quantized tensors, so one may only be turned back into floats."""
    if str(node.target).removeprefix("aten.") in _QUANTIZERS and any(
        user.target is not torch.ops.aten.dequantize.self for user in node.users
    ):
        raise NoApi("a quantized tensor is modelled only as the operand of dequantize")


def _quantizer(op: Operation) -> tuple[Traced, Traced, int, dt.DType]:
    """The scales and the zero points as vectors, their axis, and the dtype of the levels."""
    scales, zeros = op.values[1:3]
    if op["dtype"] not in _LEVELS or (isinstance(zeros, Traced) and zeros.spec.dtype.is_float):
        raise NoApi("it packs its levels, or has zero points that are floats")
    vectors = op.tensor(scales, dt.float32).reshape(-1), op.tensor(zeros, dt.int32).reshape(-1)
    return *vectors, op.get("axis", -1), _LEVELS[op["dtype"]]


def _round_trip(op: Operation) -> Any:
    """What dequantize will give. As in eager mode, a float zero point is added before rounding."""
    scales, zeros, axis, dtype = _quantizer(op)
    x, axis = (op.x, axis) if "axis" in op.arguments else (op.x[None], 0)
    parameters = scales, cast(zeros, dt.float32), axis, dtype.min, dtype.max
    return op.call("FakeQuantPerChannelAffineCachemask", x, *parameters)[0]


def _round_trip_on_device(op: Operation) -> Any:
    scales, zeros, axis, dtype = _quantizer(op)
    levels = cast(op.call("Quantize", op.x, scales, zeros, dtype, axis), dt.float32)
    if not isinstance(op.values[1], Traced):
        return op.call("Muls", op.call("Subs", levels, op["zero_point"]), op["scale"])
    shape = (-1, *[1] * (levels.ndim - 1 - axis % levels.ndim)) if "axis" in op.arguments else ()
    return op.call("Mul", op.call("Sub", levels, zeros.reshape(shape)), scales.reshape(shape))


def _dequantize(op: Operation) -> Any:
    """Its operand holds floats already."""
    return op.x.astype(op.dtype)


TORCH_NPU_RULES: dict[str, Rule] = dict.fromkeys(_QUANTIZERS, _round_trip_on_device)
RULES: dict[str, Rule] = {
    **dict.fromkeys(_QUANTIZERS, _round_trip),
    "dequantize.self": _dequantize,
    "fake_quantize_per_tensor_affine": _per_tensor,
    "fake_quantize_per_tensor_affine_cachemask": _per_tensor,
    "fake_quantize_per_tensor_affine_cachemask_backward": _backward,
    "fake_quantize_per_channel_affine": _per_channel,
    "fake_quantize_per_channel_affine_cachemask": _per_channel,
    "fake_quantize_per_channel_affine_cachemask_backward": _backward,
}
