"""The sliding windows of convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from opgraph.ir import Dim, Shape, dims
from opgraph.l0.core.views import Window
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import.operation import Operation
from opgraph.onnx_import.reading import InvalidModel
from opgraph.onnx_import.rules.views import padded

Pads = list[tuple[Dim, Dim]]
AUTO_PADS = {"NOTSET": None, "VALID": None, "SAME_UPPER": False, "SAME_LOWER": True}


class Geometry(NamedTuple):
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Pads

    @classmethod
    def declared(cls, op: Operation, kernel: Sequence[Dim]) -> Geometry:
        """As the attributes give it, without auto_pad."""
        rank = len(kernel)
        taps = [dims.fixed(size, "it is a kernel's size") for size in kernel]
        strides, dilations = (op.numbers(name) or [1] * rank for name in ("strides", "dilations"))
        pads = op.numbers("pads") or [0] * 2 * rank
        if (len(strides), len(dilations), len(pads)) != (rank, rank, 2 * rank):
            raise InvalidModel(f"its strides, dilations and pads do not fit {rank} axes")
        if min(*taps, *strides, *dilations) < 1:
            raise InvalidModel("its kernel, strides and dilations must be positive")
        return cls(taps, strides, dilations, list(zip(pads[:rank], pads[rank:], strict=True)))

    @classmethod
    def over(cls, op: Operation, image: Shape, kernel: Sequence[Dim]) -> Geometry:
        """With the padding that auto_pad asks for on an image of this shape."""
        geometry = cls.declared(op, kernel)
        if (more_before := op.choice("auto_pad", AUTO_PADS)) is None:
            return geometry
        totals = [
            dims.maximum((size - 1) // stride * stride + span - size, 0)
            for size, stride, span in zip(image, geometry.strides, geometry.spans, strict=True)
        ]
        return geometry._replace(pads=[halves(total, more_before) for total in totals])

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * step + 1 for n, step in zip(self.kernel, self.dilations, strict=True)]

    @property
    def even_pads(self) -> list[int] | None:
        """The padding of each axis, if it is a number and the same on both sides."""
        even = [a for a, b in self.pads if a == b and isinstance(a, int) and a >= 0]
        return even if len(even) == len(self.pads) else None

    def counts(self, image: Shape, ceil_mode: bool = False) -> list[Dim]:
        """The windows on each axis. None may start in the padding after the image."""
        counts = []
        for size, stride, span, pads in zip(
            image, self.strides, self.spans, self.pads, strict=True
        ):
            room = size + sum(pads) - span
            rounded_up = dims.minimum(-(-room // stride), (size + pads[0] - 1) // stride)
            counts.append((rounded_up if ceil_mode else room // stride) + 1)
        return counts

    def windows(self, op: Operation, x: Traced, counts: Sequence[Dim], outside: Any) -> Traced:
        """A view of `x`, padded with `outside`, whose last axes are the windows, then the taps."""
        rank = len(self.kernel)
        axes = zip(x.shape[-rank:], counts, self.strides, self.spans, self.pads, strict=True)
        pads = [
            (before, dims.maximum((count - 1) * stride + span - size - before, 0))
            for size, count, stride, span, (before, _) in axes
        ]
        leading = x.ndim - rank
        window = Window(
            (*x.shape[:leading], *counts, *self.kernel),
            (*range(x.ndim), *range(leading, x.ndim)),
            (0,) * x.ndim,
            (*[1] * leading, *self.strides, *self.dilations),
        )
        return padded(op, x, pads, outside).window(window)


def halves(total: Dim, more_before: bool) -> tuple[Dim, Dim]:
    before = total - total // 2 if more_before else total // 2
    return before, total - before


def per_channel(vector: Traced, rank: int) -> Traced:
    """A value for each channel, ready to broadcast with a tensor of this rank."""
    return vector.reshape(*vector.shape, *[1] * (rank - 1 - vector.ndim))
