"""Copies a tile to or from the scratch, for a tensor whose lines are short and back to back."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.backends.cpu.codegen import access
from opgraph.backends.cpu.codegen.access import ONE, Run, Span
from opgraph.backends.cpu.codegen.builder import Builder, Reg
from opgraph.backends.cpu.codegen.frame import Addresses, Frame, Reach, Variant
from opgraph.backends.cpu.program import Program

_PREFETCH_BYTES = 4096


class Interleave:
    """It has the loops of a `Transpose`. A block is a line for each lane: `period` vectors."""

    def __init__(self, b: Builder, program: Program, variant: Variant) -> None:
        self.b = b
        self.variant = variant
        self.frame = Frame(b, program, variant)
        self.dtype, self.whole = program.terms[0].dtype, Span(variant.lanes)
        self.tensor = variant.steps.index(1)
        self.vector_bytes = variant.lanes * self.dtype.itemsize
        # Stands in for the tensor where it has fewer lines left than a block.
        self.spare = b.stack_space(variant.period * self.vector_bytes)

    def write(self) -> None:
        b, frame, lanes = self.b, self.frame, self.variant.lanes
        lines = frame.sizes[-2]

        def matrix(addresses: Addresses, _: object) -> None:
            def block(line: Reg, _: object) -> None:
                count = access.span_at(b, line, lines, lanes).used
                self.write_block(frame.moved(addresses, -2, line), count)

            b.loop(lines, block, step=lanes)

        frame.loops(range(self.variant.outer - 1), frame.addresses, matrix)

    def write_block(self, corner: Addresses, count: Reg) -> None:
        b, lanes, period = self.b, self.variant.lanes, self.variant.period
        real, tile_slot = corner[self.tensor], 1 - self.tensor
        is_short = b.compare("ult", count, lanes)
        near = self.runs(b.select(is_short, self.spare, real), self.vector_bytes)
        tile = self.runs(corner[tile_slot], self.frame.strides[tile_slot][-1])
        if self.variant.reach is Reach.MEMORY:
            access.prefetch(b, near[0], Span(lanes * period), _PREFETCH_BYTES)
        elements = range(lanes * period)
        if self.tensor == 0:
            b.branch(is_short, lambda: self.copy_lines(real, self.spare, count), lambda: None)
            self.permute(near, tile, [n % lanes * period + n // lanes for n in elements])
        else:
            self.permute(tile, near, [n % period * lanes + n // period for n in elements])
            b.branch(is_short, lambda: self.copy_lines(self.spare, real, count), lambda: None)

    def runs(self, first: Reg, stride: Reg | int) -> list[Run]:
        numbers = range(self.variant.period)
        return [Run(self.b.offset(first, number, stride), self.dtype) for number in numbers]

    def permute(self, sources: list[Run], targets: list[Run], origins: Sequence[int]) -> None:
        """Element n of the targets is element `origins[n]` of the sources."""
        b, lanes = self.b, self.variant.lanes
        vectors = [access.load(b, run, self.whole)[0] for run in sources]
        for first, run in zip(range(0, len(origins), lanes), targets, strict=True):
            wanted = [divmod(origin, lanes) for origin in origins[first : first + lanes]]
            merged, picks = vectors[0], [lane for _, lane in wanted]
            for number, vector in enumerate(vectors[1:], 1):
                for place, (source, lane) in enumerate(wanted):
                    if source == number:
                        picks[place] = lanes + lane
                merged, picks = b.shuffle(merged, vector, picks), list(range(lanes))
            access.store(b, run, self.whole, (merged,), self.variant.reach is Reach.STREAM)

    def copy_lines(self, source: Reg, target: Reg, count: Reg) -> None:
        b, dtype = self.b, self.dtype

        def one(number: Reg, _: object) -> None:
            x = access.load(b, Run(b.offset(source, number, dtype.itemsize), dtype), ONE)
            access.store(b, Run(b.offset(target, number, dtype.itemsize), dtype), ONE, x)

        b.loop(b.op("mul", count, self.variant.period), one)
