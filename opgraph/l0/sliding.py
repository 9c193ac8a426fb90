"""Windows that slide over a tensor's last axes, for convolution and pooling."""

from __future__ import annotations

from typing import NamedTuple

from opgraph.ir import Dim, Number, Shape, Value, dims
from opgraph.l0.shape import Pads, pad_with
from opgraph.l0.views import Window


def _floor_divide(size: Dim, stride: int) -> Dim:
    """Also of a named size such as 2*H-1, where the stride divides all but the constant."""
    constant: int = dims.substitute(size, dict.fromkeys(dims.names_in([size]), 0))
    return (size - constant) // stride + constant // stride


class Sliding(NamedTuple):
    """One entry for each spatial axis. The fields are also the attributes of a pooling node."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    pads: Pads
    dilations: tuple[int, ...]
    ceil_mode: bool = False

    @property
    def rank(self) -> int:
        return len(self.kernel)

    def span(self, axis: int) -> int:
        return self.dilations[axis] * (self.kernel[axis] - 1) + 1

    def counts(self, shape: Shape) -> Shape:
        """How many windows fit each spatial axis of `shape`; below 1 if none does."""
        return tuple([self._count(axis, size) for axis, size in enumerate(shape[-self.rank :])])

    def _count(self, axis: int, size: Dim) -> Dim:
        (before, after), stride = self.pads[axis], self.strides[axis]
        room = before + size + after - self.span(axis)
        if not self.ceil_mode:
            return _floor_divide(room, stride) + 1
        count = -_floor_divide(-room, stride) + 1
        last_is_all_padding = (count - 1) * stride - before - size >= 0
        return count - last_is_all_padding

    def needed_pads(self, shape: Shape) -> Pads:
        """`pads`, and in ceil mode what the last windows reach beyond them."""
        pads, counts = [], self.counts(shape)
        for axis, (before, after) in enumerate(self.pads):
            reach = (counts[axis] - 1) * self.strides[axis] + self.span(axis)
            needed = reach - before - shape[axis - self.rank]
            pads.append((before, needed if dims.is_negative(after - needed) else after))
        return tuple(pads)

    def taps(self, ndim: int) -> tuple[int, ...]:
        """The axes of `windows` that run within a window, for an operand of rank `ndim`."""
        return tuple(range(ndim - self.rank, ndim))

    def windows(self, x: Value, filler: Number) -> Value:
        """A view of padded `x` with the shape (..., *kernel, *counts).

        The counts come last, so that neighbouring elements of the view are neighbours in memory.
        """
        first, counts = x.ndim - self.rank, self.counts(x.shape)
        pads = ((0, 0),) * first + self.needed_pads(x.shape)
        spatial = self.taps(x.ndim)
        return Window(
            shape=(*x.shape[:first], *self.kernel, *counts),
            axes=(*range(first), *spatial, *spatial),
            starts=(0,) * x.ndim,
            steps=(*[1] * first, *self.dilations, *self.strides),
        )(pad_with(x, x.like(filler), pads))
