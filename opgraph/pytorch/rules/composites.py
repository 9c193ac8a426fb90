"""Operators that PyTorch can split into others, and that CANN has whole."""

from __future__ import annotations

from functools import partial
from typing import Any

from opgraph.ir import dtypes as dt
from opgraph.pytorch.operation import NoApi, Operation, Rule, as_given
from opgraph.pytorch.rules.elementwise import direct


def _chunk_cat(api: str, op: Operation) -> Any:
    tensors = op["tensors"]
    if op["dim"] % max(tensors[0].ndim, 1) or not all(x.spec.is_contiguous for x in tensors):
        raise NoApi("the API is for contiguous tensors and their first axis")
    return op.call(api, tensors, 0, op["num_chunks"], out=op.destination)


def _lstm_cell(op: Operation) -> Any:
    x, (hx, cx), w_ih, w_hh, *biases = op.values
    if op.dtype not in (dt.float32, dt.float16):
        raise NoApi("the fused cell is for float32 and float16")
    gates = op.call("Matmul", x, w_ih.T), op.call("Matmul", hx, w_hh.T)
    return op.call("ThnnFusedLstmCell", *gates, cx, *biases)[:2]


def _lstm_cell_backward(api: str, op: Operation) -> Any:
    """The library takes no null gradient, so a missing one is zeros."""
    cx = op["cx"]
    gradients = [op.zeros(cx.shape, cx.spec.dtype) if x is None else x for x in op.values[:2]]
    return op.call(api, *gradients, *op.values[2:])


def _stft(op: Operation) -> Any:
    if op.get("align_to_window"):
        raise NoApi("the API aligns frames to n_fft")
    n_fft, is_complex = op["n_fft"], op.x.spec.dtype.is_complex
    lengths = n_fft, op.get("hop_length", n_fft // 4), op.get("win_length", n_fft)
    flags = op["normalized"], op.get("onesided", not is_complex), op.dtype.is_complex
    return op.call("Stft", op.x, op["window"], *lengths, *flags)


def _in_parts(op: Operation) -> Any:
    raise NoApi("it has no API, and its parts could not be mapped")


RULES: dict[str, Rule] = {
    "_transformer_encoder_layer_fwd": _in_parts,  # but torch_npu runs it on the host
    "renorm": partial(direct, "Renorm"),
    "channel_shuffle": partial(as_given, "ChannelShuffle"),
    "_chunk_cat": partial(_chunk_cat, "ChunkCat"),
    "lstm_cell": _lstm_cell,
    "_thnn_fused_lstm_cell": partial(as_given, "ThnnFusedLstmCell"),
    "_thnn_fused_lstm_cell_backward_impl": partial(
        _lstm_cell_backward, "ThnnFusedLstmCellBackward"
    ),
    "stft.default": _stft,
}
