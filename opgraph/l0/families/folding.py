"""Windows laid out as columns, and the sums that fold columns or padding back into an image."""

from __future__ import annotations

import math
from typing import Any

from opgraph.ir import Dim, GraphError, Kind, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.arithmetic import Maximum, Minimum
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.sources import Iota, size_of, zeros
from opgraph.l0.core.views import reshaped
from opgraph.l0.declare import compound
from opgraph.l0.families.pool import flat_positions
from opgraph.l0.families.shape import Pads
from opgraph.l0.helpers.sliding import Sliding


def summed_at(terms: Value, places: Value, shape: Shape, rank: int, skips: bool = False) -> Value:
    """Zeros of `shape`, with each term added at its flat position in the last `rank` axes.

    With `skips`, a negative position drops its term.
    """
    first = len(shape) - rank
    blank = zeros((*shape[:first], dims.product(shape[first:])), terms.dtype)
    index, terms = [
        reshaped(x, (*x.shape[:first], dims.product(x.shape[first:]))) for x in (places, terms)
    ]
    return reshaped(scatter(blank, index, terms, first, "sum", skips), shape)


@compound(Kind.OPAQUE, widens=False, exact=True)
def Im2col(x: Value, **geometry: Any) -> Value:
    """(..., channels * taps, windows): a column for each window of the zero-padded images."""
    sliding = Sliding(**geometry)
    *batch, channels = x.shape[: -sliding.rank]
    rows, columns = channels * math.prod(sliding.kernel), dims.product(sliding.counts(x.shape))
    return reshaped(sliding.windows(x, 0), (*batch, rows, columns))


@compound(Kind.OPAQUE)
def Col2im(columns: Value, *, sizes: Shape, **geometry: Any) -> Value:
    """Im2col's transpose: images of sizes, in which the windows' overlaps are summed."""
    sliding = Sliding(**geometry)
    *batch, rows, count = columns.shape
    taps = math.prod(sliding.kernel)
    shape = (*batch, rows // taps, *sizes)
    places = sliding.windows(flat_positions(shape, sliding.rank), -1)
    terms = reshaped(columns, (*batch, rows // taps, taps, count))
    return summed_at(terms, places, shape, sliding.rank, skips=True)


@compound(Kind.OPAQUE)
def UnfoldGrad(grad: Value, *, axis: int, length: Dim, step: int) -> Value:
    """The sum of windows that lie along grad's last axis, and start every step along axis."""
    last, (count, size) = grad.ndim - 1, (grad.shape[axis], grad.shape[-1])
    shape = grad.shape[:last]
    terms = views.permute(grad, [*range(axis + 1), last, *range(axis + 1, last)])
    places = views.unsqueeze(Iota(size=count) * step, [1]) + Iota(size=size)
    index = reshaped(places, views.replaced((1,) * last, axis, count * size))
    blank = zeros(views.replaced(shape, axis, length), grad.dtype)
    terms = reshaped(terms, views.replaced(shape, axis, count * size))
    return scatter(blank, index, terms, axis, "sum")


@compound(Kind.OPAQUE)
def PadV3Grad(grad: Value, *, pads: Pads, mode: str) -> Value:
    """The gradient of padding the last axes by mode, "reflect" or "edge". Negative pads crop."""
    if mode not in ("reflect", "edge"):
        raise GraphError(f"mode is {mode!r}; expected 'reflect' or 'edge'")
    first = grad.ndim - len(pads)
    shape, flat = grad.shape[:first], views.unsqueeze(size_of(0, dt.int64), range(first))
    for padded, (before, after) in zip(grad.shape[first:], pads, strict=True):
        size = padded - before - after
        places, last = Iota(size=padded) - size_of(before, dt.int64), size_of(size - 1, dt.int64)
        if mode == "reflect":
            sources = last - abs(last - abs(places))
        else:
            sources = Minimum(Maximum(places, 0), last)
        shape += (size,)
        flat = views.unsqueeze(flat, [flat.ndim]) * size_of(size, dt.int64) + sources
    return summed_at(grad, flat, shape, len(pads))
