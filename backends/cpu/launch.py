"""Kernel calls repeated over a grid of tasks, and their words for the runtime."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.backends.cpu.codegen import kernel_text
from opgraph.backends.cpu.codegen.frame import Variant
from opgraph.backends.cpu.llvm import Module, Processor, compile_ir
from opgraph.backends.cpu.loops import Operand, Region
from opgraph.backends.cpu.program import Program
from opgraph.backends.cpu.runtime import SCRATCH

KERNELS_KEPT = 2048
IN_SCRATCH = Region(SCRATCH)


@functools.lru_cache(maxsize=KERNELS_KEPT)
def compiled_kernel(program: Program, variant: Variant, target: Processor) -> Module:
    return compile_ir(kernel_text(program, variant, target), target)


class Call(NamedTuple):
    program: Program
    variant: Variant
    loops: Sequence[int]  # the launch's axes that the kernel walks
    operands: Sequence[Operand]  # with a stride for each of the launch's axes
    scalars: Sequence[int] = ()
    block: int = 0


class Launch(NamedTuple):
    sizes: Sequence[int]
    tiles: Sequence[int]  # a task's extent along each axis
    calls: Sequence[Call]
    scratch: int
    work: int
    threads: int  # that the work would pay for

    @property
    def regions(self) -> list[Region | None]:
        return [operand.region for call in self.calls for operand in call.operands]

    def words(self, kernels: Sequence[Module]) -> list[int]:
        """As runtime.py describes them, once every region has its offset."""
        frames: list[int] = []
        bases: list[int] = []
        calls: list[int] = []
        tiles = self.tiles
        moves: dict[int, list[int]] = {
            axis: [] for axis, size in enumerate(self.sizes) if tiles[axis] < size
        }
        for call, kernel in zip(self.calls, kernels, strict=True):
            calls += kernel.address("kernel"), len(frames)
            for axis in call.loops:
                if axis in moves:
                    moves[axis] += len(frames), 0, -(-self.sizes[axis] % tiles[axis])
                frames.append(tiles[axis])
            bases += len(frames), SCRATCH
            frames += 0, call.block
            for region, offset, strides in call.operands:
                if region:
                    bases += len(frames), region.base
                    offset += region.offset
                if region is not IN_SCRATCH:
                    for axis, words in moves.items():
                        words += len(frames), strides[axis] * tiles[axis], 0
                frames += offset, *[strides[axis] for axis in call.loops]
            frames += call.scalars
        tasks, grid = 1, []
        for axis in reversed(moves):
            count = -(-self.sizes[axis] // tiles[axis])
            tasks *= count
            grid += [count, *moves[axis], -1]
        words = [tasks, min(tasks, self.threads), self.scratch, len(frames), *frames]
        words += [*bases, -1, *grid, 0, *calls, 0]
        return [len(words) + 1, *words]
