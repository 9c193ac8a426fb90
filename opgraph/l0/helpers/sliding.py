"""Windows that slide over a tensor's last axes, for convolution and pooling."""

from __future__ import annotations

from typing import NamedTuple

from opgraph.ir import Dim, Number, Shape, Value, dims
from opgraph.l0.core.views import Window
from opgraph.l0.families.shape import Pads, pad_with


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
        room = self.pads[axis][0] + size + self._overhang(axis) - self.span(axis)
        return room // self.strides[axis] + 1

    def _overhang(self, axis: int) -> Dim:
        """How far a window may reach past the end. In ceil mode, it must begin before the end."""
        after = self.pads[axis][1]
        if not self.ceil_mode:
            return after
        return dims.minimum(after + self.strides[axis] - 1, self.span(axis) - 1)

    def needed_pads(self, shape: Shape) -> Pads:
        """`pads`, and in ceil mode what the last window reaches beyond them at any size."""
        pads, counts = [], self.counts(shape)
        for axis, (before, after) in enumerate(self.pads):
            reach = (counts[axis] - 1) * self.strides[axis] + self.span(axis)
            needed = reach - before - shape[axis - self.rank]
            needed = needed if isinstance(needed, int) else self._overhang(axis)
            pads.append((before, dims.maximum(after, needed)))
        return tuple(pads)

    def trimmed(self, shape: Shape) -> Sliding:
        """Without the taps past the padding, which a lone window may have in ceil mode."""
        kernel = list(self.kernel)
        for axis, (before, after) in enumerate(self.pads):
            if isinstance(padded := before + shape[axis - self.rank] + after, int):
                kernel[axis] = min(kernel[axis], -(-(padded - 1) // self.dilations[axis]) + 1)
        return self._replace(kernel=tuple(kernel))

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
