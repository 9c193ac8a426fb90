"""Cuts loops into tasks, and picks the kernels that do one.

Kernels have vector code for dense and broadcast operands. A task first copies the tile of any
other operand to its scratch, by kernels that all programs share, or copies it from there last.
"""

from __future__ import annotations

import math

from opgraph.backends.cpu.codegen.frame import PADDING, Style, Variant
from opgraph.backends.cpu.launch import IN_SCRATCH, Call, Launch
from opgraph.backends.cpu.layout import SMALL, dense_axis, lay_out, step_of, still
from opgraph.backends.cpu.llvm import Processor
from opgraph.backends.cpu.loops import Loops, Operand
from opgraph.backends.cpu.program import copying
from opgraph.ir import dtypes as dt

# In rough cycles: the least work that is worth a thread, and the least for a task.
_THREAD_WORK = 12_000
_TASK_WORK = 6_000
_MOST_TASKS_A_THREAD = 64
_STAGED_ELEMENTS = 8192  # of a tile that is copied, so that it stays in the first cache
_MOST_SCRATCH = 2**20  # bytes for one operand's tile, or for the row buffers
_MOST_OUTER_LOOPS = 3
_WIDEST_COLUMNS = 2048
_STREAMED_BYTES = 24 * 2**20
_RAW_TYPES = {1: dt.uint8, 2: dt.uint16, 4: dt.uint32, 8: dt.uint64, 16: dt.complex128}


def tiled(loops: Loops, target: Processor, threads: int) -> Launch:
    return _Tiling(loops, target, threads).launch()


class _Tiling:
    """Axes are numbered from the outside in: the outer ones, the inner ones, the vector's."""

    def __init__(self, loops: Loops, target: Processor, threads: int) -> None:
        self.loops, self.target, self.threads = loops, target, threads
        self.program = program = loops.program
        self.style, outer, inner, vector = lay_out(loops, target)
        self.elements = math.prod(loops.sizes)
        self.steps = [
            step_of(term.op, itemsize, stride, target)
            for term, itemsize, stride in zip(
                program.accesses, program.itemsizes, vector.strides, strict=True
            )
        ]
        usual = (0, 1) if self.elements < SMALL else (0, 1, 2, -1)
        self.staged = [
            position
            for position, step in enumerate(self.steps)
            if step not in usual and program.accesses[position].op in ("Load", "Store")
        ]
        self.crossed = False  # whether a staged operand is dense along the last outer axis
        for position in self.staged:
            if dense := dense_axis(outer, position, program.itemsizes[position]):
                outer = [*[axis for axis in outer if axis is not dense], dense]
                self.crossed = True
                break
        outer = outer or [still(program)]
        axes = [*outer, *inner, vector, still(program)]  # the last is for copies that lack a loop
        self.outer, self.vector = len(outer), len(axes) - 2
        self.first_loop = self.outer - 1
        self.sizes = [axis.size for axis in axes]
        self.tiles = [1] * self.outer + self.sizes[self.outer :]
        by_slot = zip(*[axis.strides for axis in axes], strict=True)
        self.operands = [
            Operand(*loops.operands[slot][:2], strides)
            for slot, strides in zip(program.slots, by_slot, strict=True)
        ]
        self.work = (
            self.elements * (program.traffic + 4 * len(self.staged) + program.arithmetic) // 32
        )
        self.scratch = 0

    def launch(self) -> Launch:
        self._choose_tiles()
        length = self.tiles[self.vector]
        keeps = self.style is Style.ROWS and self.vector == self.outer and self._keeping_pays()
        variant = Variant(
            self.style, self.outer - self.first_loop, self.vector - self.outer, 0, (), keeps
        )
        saved = sum([self.program.terms[n].dtype.itemsize for n in variant.saved(self.program)])
        self.scratch = saved * _rounded_up(length, PADDING)
        before, after = self._copies()
        variant = variant._replace(
            lanes=self._lanes(), steps=tuple(self.steps), streams=self._streams()
        )
        loops = range(self.first_loop, self.vector + 1)
        main = Call(self.program, variant, loops, self.operands, self.loops.scalars, self._block())
        return Launch(
            self.sizes,
            self.tiles,
            [*before, main, *after],
            self.scratch,
            self.work,
            self.work // _THREAD_WORK,
        )

    def _keeping_pays(self) -> bool:
        kept = len(self.program.passes) > 1 and self.program.worth_keeping
        return bool(kept) and self.sizes[self.vector] * 4 <= _MOST_SCRATCH

    def _choose_tiles(self) -> None:
        sizes, tiles, vector = self.sizes, self.tiles, self.vector
        tasks = min(self.work // _TASK_WORK, _MOST_TASKS_A_THREAD * self.threads)
        budget = self.elements // max(tasks, 1)
        if self.staged:
            budget = min(budget, _STAGED_ELEMENTS)
        depth = math.prod(sizes[self.outer : vector])
        least_rows = (
            min(sizes[self.outer - 1], 64 if not self.program.accumulations else 16)
            if self.crossed
            else 1
        )
        if self.style is Style.COLUMNS and not self.staged:
            # Wide tiles read memory best, so cut only as far as the threads need.
            pieces = -(-min(tasks, 2 * self.threads) // math.prod(sizes[: self.outer]))
            tiles[vector] = _even(
                sizes[vector], min(_WIDEST_COLUMNS, sizes[vector] // max(pieces, 1)), 64
            )
        elif self.style is Style.COLUMNS or not self.program.accumulations:
            unit = 16 if self.style is Style.COLUMNS else 64
            tiles[vector] = _even(sizes[vector], budget // (depth * least_rows), unit)
        box = depth * tiles[vector]
        for axis in reversed(range(self.outer)):
            self.first_loop = axis
            tiles[axis] = _even(sizes[axis], budget // box, least_rows)
            box, least_rows = box * tiles[axis], 1
            is_enough = box >= min(budget, SMALL) or self.outer - axis == _MOST_OUTER_LOOPS
            if tiles[axis] < sizes[axis] or is_enough or self.elements <= 256:
                break

    def _copies(self) -> tuple[list[Call], list[Call]]:
        """Move the staged operands to the scratch. Those too large for it stay where they are."""
        before: list[Call] = []
        after: list[Call] = []
        for position in self.staged:
            real, itemsize = self.operands[position], self.program.itemsizes[position]
            loops = [axis for axis in range(self.first_loop, self.vector + 1) if real.strides[axis]]
            strides, size = [0] * len(self.sizes), itemsize
            for axis in reversed(loops):
                strides[axis], size = size, size * self.tiles[axis]
                if axis == self.vector and size >= 256:
                    size = _rounded_up(size, 64) | 64  # odd, so that rows fall in different sets
            if size > _MOST_SCRATCH:
                continue
            self.operands[position] = tile = Operand(IN_SCRATCH, self.scratch, strides)
            self.scratch += _rounded_up(size, 64)
            self.steps[position] = 1
            if self.program.accesses[position].op == "Load":
                before.append(self._copy(real, tile, loops, itemsize))
            else:
                after.append(self._copy(tile, real, loops, itemsize))
        return before, after

    def _copy(self, source: Operand, target: Operand, loops: list[int], itemsize: int) -> Call:
        program = copying(_RAW_TYPES[itemsize])
        dense = [
            next((axis for axis in loops if operand.strides[axis] == itemsize), None)
            for operand in (source, target)
        ]
        ends = [axis for axis in dense if axis is not None]
        if len(set(ends)) == 2 and itemsize <= 8 and self.elements >= SMALL:
            loops = [axis for axis in loops if axis not in ends] + ends
            lanes = self.target.lanes // 2 if itemsize == 8 else self.target.lanes
            variant = Variant(Style.TRANSPOSE, len(loops) - 1, 0, lanes, ())
        else:
            loops = loops if len(loops) > 1 else [self.vector + 1, *loops]
            variant = Variant(Style.ROWS, len(loops) - 1, 0, 1, (None, None))
        return Call(program, variant, loops, [source, target])

    def _lanes(self) -> int:
        program, target = self.program, self.target
        if self.style is Style.COLUMNS and self.sizes[self.vector] == 1:
            return 1
        if program.accumulations:
            return target.lanes
        return max(target.vector_bytes // min(program.widest, 4), 8 if program.widest <= 4 else 4)

    def _block(self) -> int:
        """How many rows a wide tile of columns reads at a time."""
        return 8 if self.tiles[self.vector] > 256 else self.sizes[self.outer]

    def _streams(self) -> bool:
        return False


def _rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def _even(size: int, wanted: int, unit: int) -> int:
    """A tile near `wanted` that is a multiple of `unit` and leaves no sliver, or else all."""
    count = max(1, size // max(wanted, unit))
    return min(size, _rounded_up(-(-size // count), unit))
