"""Copies between two layouts by transposing square blocks in registers."""

from __future__ import annotations

from opgraph.backends.cpu.codegen import access
from opgraph.backends.cpu.codegen.access import Run
from opgraph.backends.cpu.codegen.builder import Builder, Reg
from opgraph.backends.cpu.codegen.frame import Addresses, Frame, Variant
from opgraph.backends.cpu.program import Program


def write_transpose(b: Builder, program: Program, variant: Variant) -> None:
    """The source is dense along the last loop but one, the rows, and the target along the last."""
    frame = Frame(b, program, variant)
    dtype, lanes = program.terms[0].dtype, variant.lanes
    rows, columns = frame.sizes[-2:]
    source_stride, target_stride = frame.strides[0][-1], frame.strides[1][-2]

    def runs(first: Reg, stride: Reg, count: Reg) -> list[Run]:
        """Beyond `count`, the last run again."""
        last = b.op("sub", count, 1)
        starts = [b.offset(first, b.intrinsic("umin", last, n), stride) for n in range(lanes)]
        return [Run(start, dtype, 1, dtype.itemsize) for start in starts]

    def matrix(addresses: Addresses, _: object) -> None:
        def band(column: Reg, _: object) -> None:
            across = access.span_at(b, column, columns, lanes)

            def block(row: Reg, _: object) -> None:
                down = access.span_at(b, row, rows, lanes)
                corner = frame.moved(frame.moved(addresses, -1, column), -2, row)
                sources = runs(corner[0], source_stride, across.used)
                vectors = _transposed(b, [access.load(b, run, down)[0] for run in sources])
                targets = runs(corner[1], target_stride, down.used)
                # Backwards, so that the last run ends up with its own vector.
                for run, vector in reversed(list(zip(targets, vectors, strict=True))):
                    access.store(b, run, across, (vector,))

            b.loop(rows, block, step=lanes)

        b.loop(columns, band, step=lanes)

    frame.loops(range(variant.outer - 1), frame.addresses, matrix)


def _transposed(b: Builder, vectors: list[Reg]) -> list[Reg]:
    lanes = len(vectors)
    half = lanes // 2
    zipped = [n // 2 + n % 2 * lanes for n in range(2 * lanes)]
    for _ in range(half.bit_length()):
        vectors = [
            b.shuffle(vectors[n], vectors[n + half], picks)
            for n in range(half)
            for picks in (zipped[:lanes], zipped[lanes:])
        ]
    return vectors
