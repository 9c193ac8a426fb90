"""Fourier transforms, by aclStft. ONNX holds a complex number as a last axis of two."""

from __future__ import annotations

from typing import Any

from opgraph.ir import dims
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.rules.views import flipped, joined, narrow, padded


def _spectra(
    op: Operation, signals: Traced, window: Traced | None, length: int, hop: int, onesided: bool
) -> Any:
    """[batch, frames, frequencies, 2], for `signals` of [batch, samples, 1 or 2]."""

    def of_part(part: int) -> Any:
        real = signals[..., part].to(op.dtype.widened)
        weights = window if window is None else window.to(op.dtype.widened)
        spectra = op.call("aclStft", real, weights, length, hop, length, False, onesided, False)
        return spectra.swapaxes(1, 2)

    if dims.fixed(signals.shape[-1], "it tells real numbers from complex ones") == 1:
        return of_part(0)
    return of_part(0) + flipped(_conjugate(op, of_part(1)), 3)  # which is i times the second


def _conjugate(op: Operation, x: Traced) -> Traced:
    return joined(op, [x[..., :1], -x[..., 1:]], x.ndim - 1)


@rule("STFT")
def short_time_transform(op: Operation) -> Any:
    x, window = op.x, op.optional("window")
    (hop,) = op.numbers("frame_step")
    (length,) = op.numbers("frame_length", [x.shape[1] if window is None else window.shape[0]])
    return _spectra(op, x, window, int(length), hop, bool(op["onesided"]))


@rule("DFT")
def transform(op: Operation) -> Any:
    """The inverse is the conjugate of the conjugate's transform, over the length."""
    axis = op.axis() if op.get("axis") is not None else op.x.ndim - 2
    x, is_inverse, onesided = op.x.swapaxes(axis, -2), op["inverse"], bool(op["onesided"])
    given, parts = dims.fixed(x.shape[-2], "it is a transform's length"), x.shape[-1]
    (length,) = op.numbers("dft_length", [2 * given - 2 if is_inverse and onesided else given])
    signals = x.reshape(-1, given, parts)
    if not is_inverse:
        result = _whole(op, signals, length, onesided)
    else:
        signals = padded(op, signals, [(0, 2 - parts)], 0)
        if onesided:
            half = padded(op, signals, [(0, length // 2 + 1 - given), (0, 0)], 0)
            mirror = flipped(narrow(half, 1, 1, (length - 1) // 2), 1)
            signals = joined(op, [half, _conjugate(op, mirror)], 1)
        result = _conjugate(op, _whole(op, _conjugate(op, signals), length, False)) / length
        result = result[..., :1] if onesided else result
    return result.reshape(*x.shape[:-2], *result.shape[1:]).swapaxes(axis, -2)


def _whole(op: Operation, signals: Traced, length: int, onesided: bool) -> Any:
    fitted = padded(op, signals, [(0, length - signals.shape[1]), (0, 0)], 0)
    return _spectra(op, fitted, None, length, length, onesided)[:, 0]
