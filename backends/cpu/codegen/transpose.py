"""Kernels that copy a transposed operand to or from a tile in the scratch."""

from __future__ import annotations

from opgraph.backends.cpu.body import KernelBody
from opgraph.backends.cpu.codegen import access
from opgraph.backends.cpu.codegen.access import Run, Span
from opgraph.backends.cpu.codegen.builder import IRBuilder, Reg, integer
from opgraph.backends.cpu.codegen.frame import Addresses, Frame, Reach, Variant


class TileCopy:
    """Copies between a tensor and a tile in the scratch, which has room for whole blocks.

    The tensor's elements are side by side along the last loop, in lines, and the tile's along the
    loop before. `variant.steps` is 1 for the tensor's slot.
    """

    def __init__(self, b: IRBuilder, body: KernelBody, variant: Variant) -> None:
        self.b = b
        self.variant = variant
        self.frame = Frame(b, body, variant)
        self.dtype, self.lanes = body.terms[0].dtype, variant.lanes
        self.vector_bytes = self.lanes * self.dtype.itemsize
        self.tensor = variant.steps.index(1)
        self.tile = 1 - self.tensor
        self.tile_stride = self.frame.strides[self.tile][-1]
        # Stands in for the tensor where it has fewer lines left than a block.
        self.spare = b.stack_space((variant.period or self.lanes) * self.vector_bytes)

    def write(self) -> None:
        b, frame, lines = self.b, self.frame, self.frame.sizes[-2]

        def matrix(addresses: Addresses, _: object) -> None:
            def band(line: Reg, _: object) -> None:
                self.write_band(addresses, line, access.span_at(b, line, lines, self.lanes).used)

            b.loop(lines, band, step=self.lanes)

        frame.loops(range(self.variant.outer - 1), frame.addresses, matrix)

    def write_band(self, matrix: Addresses, line: Reg, count: Reg) -> None:
        """Copy `count` lines, at most one for each lane, from number `line` on."""
        raise NotImplementedError


class Transpose(TileCopy):
    """Transposes square blocks in registers."""

    def __init__(self, b: IRBuilder, body: KernelBody, variant: Variant) -> None:
        super().__init__(b, body, variant)
        self.tensor_stride = self.frame.strides[self.tensor][-2]
        self.ahead = self.prefetch_distance()

    def prefetch_distance(self) -> Reg:
        """The bytes to the next band of lines; a fixed distance if the lines are few or short."""
        b, stride = self.b, self.tensor_stride
        are_few = b.compare("ule", self.frame.sizes[-2], 2 * self.lanes)
        distance = b.select(are_few, 256, b.op("mul", stride, self.lanes))
        return b.select(b.compare("ult", stride, 256), 4096, distance)

    def write_band(self, matrix: Addresses, line: Reg, count: Reg) -> None:
        b, frame, length = self.b, self.frame, self.frame.sizes[-1]

        def block(position: Reg, _: object) -> None:
            corner = frame.moved(frame.moved(matrix, -2, line), -1, position)
            self.write_block(corner, count, access.span_at(b, position, length, self.lanes))

        b.loop(length, block, step=self.lanes)

    def write_block(self, corner: Addresses, count: Reg, span: Span) -> None:
        b = self.b
        is_short = b.compare("ult", count, self.lanes)
        real = (corner[self.tensor], self.tensor_stride)
        spare = (self.spare, integer(self.vector_bytes))
        if self.tensor == 0:  # before the addresses, which would be spilled around the branch
            b.branch(is_short, lambda: self.copy_lines(real, spare, count, span), lambda: None)
        near = self.lines(*[b.select(is_short, x, y) for x, y in zip(spare, real, strict=True)])
        tile, whole = self.lines(corner[self.tile], self.tile_stride), Span(self.lanes)
        if self.variant.reach is not Reach.CACHE:
            for run in near:
                access.prefetch(b, run, whole, self.ahead, soon=True)
        if self.tensor == 0:
            vectors = self.transposed([access.load(b, run, span)[0] for run in near])
            for run, vector in zip(tile, vectors, strict=True):
                access.store(b, run, whole, (vector,))
        else:
            vectors = self.transposed([access.load(b, run, whole)[0] for run in tile])
            for run, vector in zip(near, vectors, strict=True):
                access.store(b, run, span, (vector,))
            b.branch(is_short, lambda: self.copy_lines(spare, real, count, span), lambda: None)

    def line(self, first: Reg, stride: Reg, number: Reg | int) -> Run:
        return Run(self.b.offset(first, number, stride), self.dtype, 1, self.dtype.itemsize)

    def lines(self, first: Reg, stride: Reg) -> list[Run]:
        runs = [self.line(first, stride, 0)]
        while len(runs) < self.lanes:
            runs.append(self.line(runs[-1].address, stride, 1))
        return runs

    def copy_lines(
        self, source: tuple[Reg, Reg], target: tuple[Reg, Reg], count: Reg, span: Span
    ) -> None:
        def one(number: Reg, _: object) -> None:
            x = access.load(self.b, self.line(*source, number), span)
            access.store(self.b, self.line(*target, number), span, x)

        self.b.loop(count, one)

    def transposed(self, vectors: list[Reg]) -> list[Reg]:
        """Transposes within groups of 16 bytes, where shuffles are cheapest, then the groups."""
        size = min(self.lanes, 16 // self.dtype.itemsize)
        firsts = range(0, self.lanes, size)
        bands = [self.within_groups(vectors[first : first + size]) for first in firsts]
        columns = [self.of_groups(list(column), size) for column in zip(*bands, strict=True)]
        return [vector for band in zip(*columns, strict=True) for vector in band]

    def within_groups(self, vectors: list[Reg]) -> list[Reg]:
        lanes, size, half = self.lanes, len(vectors), len(vectors) // 2
        zipped = [n // size * size + n % size // 2 + n % 2 * lanes for n in range(lanes)]
        for _ in range(half.bit_length()):
            vectors = [
                self.b.shuffle(vectors[n], vectors[n + half], [pick + shift for pick in zipped])
                for n in range(half)
                for shift in (0, half)
            ]
        return vectors

    def of_groups(self, vectors: list[Reg], size: int) -> list[Reg]:
        evens = [n for n in range(2 * self.lanes) if n // size % 2 == 0]
        for _ in range((len(vectors) // 2).bit_length()):
            vectors = [
                self.b.shuffle(*pair, [pick + shift for pick in evens])
                for shift in (0, size)
                for pair in zip(vectors[::2], vectors[1::2], strict=True)
            ]
        return vectors
