"""Fourier transforms, as products with the matrix of the transform."""

from __future__ import annotations

import math

from opgraph.ir import DType, Kind, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.arithmetic import Mod
from opgraph.l0.core.casts import Complex, Imag, Real
from opgraph.l0.core.sources import Iota
from opgraph.l0.core.structural import Concat, MatMul, Take
from opgraph.l0.core.transcendental import Cos, Sin
from opgraph.l0.core.views import View, along, broadcast_to, narrow, unsqueeze
from opgraph.l0.declare import compound
from opgraph.l0.families.matmul import complex_product
from opgraph.l0.families.shape import pad_with


def _frames(x: Value, length: int, hop: int) -> Value:
    """A view of x with the shape (..., length, count)."""
    last = x.ndim - 1
    count = (x.shape[last] - length) // hop + 1
    return View(
        x,
        shape=(*x.shape[:last], length, count),
        axes=(*range(last), last, last),
        starts=(0,) * x.ndim,
        steps=(*[1] * last, 1, hop),
    )


def _transform(rows: int, length: int, scale: float, dtype: DType) -> list[Value]:
    """The real and imaginary parts of the matrix, which holds only `length` different numbers."""
    angles = Iota(size=length).to(dt.float64) * (-2 * math.pi / length)
    turns = Mod(along(Iota(size=rows), 0, 2) * along(Iota(size=length), 1, 2), length)
    return [Take(unsqueeze((f(angles) * scale).to(dtype), [0]), turns, axis=1) for f in (Cos, Sin)]


@compound(Kind.OPAQUE, costly=True)
def Fourier(x: Value, *, normalized: bool, onesided: bool, return_complex: bool) -> Value:
    """The spectrum of each column of x, as complex numbers or with a last axis of 2."""
    axis, length = x.ndim - 2, dims.fixed(x.shape[-2], "it is the length of a transform")
    rows = length // 2 + 1 if onesided else length
    cos, sin = _transform(rows, length, length**-0.5 if normalized else 1, x.dtype.real)
    if x.dtype.is_complex:
        parts = complex_product((cos, sin), (Real(x), Imag(x)))
    else:  # one product, so that x is computed and packed once
        both = MatMul(Concat(cos, sin, axis=0), x)
        parts = narrow(both, axis, 0, rows), narrow(both, axis, rows, rows)
    if return_complex:
        return Complex(*parts)
    return Concat(*[unsqueeze(part, [x.ndim]) for part in parts], axis=x.ndim)


@compound(Kind.OPAQUE, costly=True)
def Stft(
    x: Value,
    window: Value | None = None,
    *,
    n_fft: int,
    hop_length: int,
    win_length: int,
    normalized: bool,
    onesided: bool,
    return_complex: bool,
) -> Value:
    """The spectrum of each frame of x, as (..., frequencies, frames), or with a last axis of 2."""
    frames = _frames(x, n_fft, hop_length)
    if window is not None or win_length < n_fft:
        window = broadcast_to(x.like(1), (win_length,)) if window is None else window
        before = (n_fft - win_length) // 2
        window = pad_with(window, x.like(0), ((before, n_fft - win_length - before),))
        frames = frames * unsqueeze(window, [1])
    return Fourier(frames, normalized=normalized, onesided=onesided, return_complex=return_complex)
