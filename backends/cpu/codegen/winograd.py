"""Kernels for the three transforms of Winograd's F(2x2, 3x3), which `planning.winograd` uses.

Each maps a small square of vectors in slot 0 to another in slot 1, by the same sums along both of
its sides. The loops are over a batch, the rows and columns of results in steps of two, the two
sides of a square, which are unrolled, and the vectors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from opgraph.backends.cpu.body import KernelBody
from opgraph.backends.cpu.codegen import access
from opgraph.backends.cpu.codegen.access import Run, Span
from opgraph.backends.cpu.codegen.builder import IRBuilder, Reg, integer
from opgraph.backends.cpu.codegen.frame import Addresses, Frame, Variant
from opgraph.ir import dtypes as dt
from opgraph.passes.fusion.launches import Term

_ROW, _COLUMN, _SIDES = 1, 2, (3, 4)


def _of_taps(b: IRBuilder, g: Sequence[Reg]) -> list[Reg]:
    ends = b.op("fmul", b.op("fadd", g[0], g[2]), 0.5)
    return [g[0], *[b.intrinsic("fmuladd", g[1], half, ends) for half in (0.5, -0.5)], g[2]]


def _of_pixels(b: IRBuilder, d: Sequence[Reg]) -> list[Reg]:
    sums = ("fsub", 0, 2), ("fadd", 1, 2), ("fsub", 2, 1), ("fsub", 1, 3)
    return [b.op(op, d[first], d[second]) for op, first, second in sums]


def _of_products(b: IRBuilder, m: Sequence[Reg]) -> list[Reg]:
    return [
        b.op("fadd", b.op("fadd", m[1], m[2]), m[0]),
        b.op("fsub", b.op("fsub", m[1], m[2]), m[3]),
    ]


class Transform(NamedTuple):
    along_side: Callable[[IRBuilder, Sequence[Reg]], list[Reg]]
    sides: tuple[int, int]  # of each slot's square
    # The slot whose square lies in an image. At the end of an odd size, its last line is missing.
    image: int | None


FILTERS = Transform(_of_taps, (3, 4), None)
PATCHES = Transform(_of_pixels, (4, 4), 0)
RESULTS = Transform(_of_products, (4, 2), 1)


@cache
def transforming(transform: Transform) -> KernelBody:
    ops = ("Load", (), 0), ("Transform", (0,), transform), ("Store", (1,), 1)
    return KernelBody([Term(op, dt.float32, operands, detail) for op, operands, detail in ops])


class Winograd:
    def __init__(self, b: IRBuilder, body: KernelBody, variant: Variant) -> None:
        self.b = b
        self.variant = variant
        self.frame = Frame(b, body, variant)
        self.transform: Transform = body.terms[1].detail

    def write(self) -> None:
        b, frame = self.b, self.frame

        def image(corner: Addresses, _: object) -> None:
            def pair_of_rows(row: Reg, _: object) -> None:
                def square(column: Reg, _: object) -> None:
                    at = frame.moved(frame.moved(corner, _ROW, row), _COLUMN, column)
                    self.write_squares(*[self.places(at, slot, row, column) for slot in (0, 1)])

                b.loop(frame.sizes[_COLUMN], square, step=2)

            b.loop(frame.sizes[_ROW], pair_of_rows, step=2)

        frame.loops(range(_ROW), frame.addresses, image)

    def places(self, corner: Addresses, slot: int, row: Reg, column: Reg) -> list[list[Reg]]:
        """A square's addresses. The line before stands in for a missing one."""
        b, frame, side = self.b, self.frame, self.transform.sides[slot]
        offsets = []
        for loop, at, along in zip((_ROW, _COLUMN), (row, column), _SIDES, strict=True):
            lines = [integer(n) for n in range(side)]
            if slot == self.transform.image:
                is_last = b.compare("eq", b.op("add", at, 1), frame.sizes[loop])
                lines[-1] = b.select(is_last, lines[-2], lines[-1])
            offsets.append([b.op("mul", frame.strides[slot][along], line) for line in lines])
        starts = [b.offset(corner[slot], down) for down in offsets[0]]
        return [[b.offset(start, across) for across in offsets[1]] for start in starts]

    def write_squares(self, sources: list[list[Reg]], targets: list[list[Reg]]) -> None:
        b, lanes, length = self.b, self.variant.lanes, self.frame.sizes[-1]

        def vector(position: Reg, _: object) -> None:
            span = Span(lanes)
            if self.variant.ragged:
                span = access.span_at(b, position, length, lanes)._replace(is_often_partial=True)

            def run(place: Reg) -> Run:
                return Run(b.offset(place, position, 4), dt.float32, 1, 4)

            loaded = [[access.load(b, run(x), span)[0] for x in line] for line in sources]
            across = [self.transform.along_side(b, line) for line in loaded]
            columns = [self.transform.along_side(b, column) for column in zip(*across, strict=True)]
            # Last first, so that what belongs to a missing line is overwritten.
            for places, line in reversed(
                list(zip(targets, zip(*columns, strict=True), strict=True))
            ):
                for place, x in reversed(list(zip(places, line, strict=True))):
                    access.store(b, run(place), Span(lanes), (x,))

        b.loop(length, vector, step=lanes)
