"""Kernel calls repeated over a grid of tasks, and their words for the runtime."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.backends.cpu.body import KernelBody
from opgraph.backends.cpu.codegen import kernel_text
from opgraph.backends.cpu.codegen.frame import Variant
from opgraph.backends.cpu.native.llvm import MachineCode, Processor, compile_ir
from opgraph.backends.cpu.native.runtime import SCRATCH
from opgraph.backends.cpu.planning.nests import Operand, Region

KERNELS_KEPT = 2048
IN_SCRATCH = Region(SCRATCH)


@functools.lru_cache(maxsize=KERNELS_KEPT)
def compiled_kernel(body: KernelBody, variant: Variant, target: Processor) -> MachineCode:
    return compile_ir(kernel_text(body, variant, target), target)


class KernelCall(NamedTuple):
    """One kernel that each task calls."""

    body: KernelBody
    variant: Variant
    loops: Sequence[int]  # the grid's axes that the kernel walks
    operands: Sequence[Operand]  # with a stride for each of the grid's axes
    scalars: Sequence[int] = ()
    block: int = 0  # the reduced rows that a COLUMNS kernel reads at a time
    # For each loop, its turns for one step along its axis: above 1 if it takes in later axes too.
    joined: Sequence[int] = ()
    # Tasks that differ only along the axes from this one on share what the call leaves in scratch.
    shared_from: int | None = None
    # For each loop, the elements of its axis in a step. The last step may be short.
    steps: Sequence[int] = ()

    def moved(self, axis: int, steps: int) -> KernelCall:
        """The same call, further along an axis in all but the scratch."""
        operands = [
            x if x.region is IN_SCRATCH else x._replace(offset=x.offset + steps * x.strides[axis])
            for x in self.operands
        ]
        return self._replace(operands=operands)


class TaskGrid(NamedTuple):
    """A nest cut into tiles. Each is a task, which any thread may take."""

    sizes: Sequence[int]
    tiles: Sequence[int]  # a task's extent along each axis
    calls: Sequence[KernelCall]
    scratch: int  # bytes for each thread
    work: int  # rough cycles
    threads: int  # that the work would pay for
    forwards: bool = False  # tasks prefetch for those after them, so threads never go backwards

    @property
    def regions(self) -> list[Region | None]:
        return [operand.region for call in self.calls for operand in call.operands]

    def words(self, kernels: Sequence[MachineCode]) -> list[int]:
        """The grid as runtime.py describes it. Every region must have its offset by now."""
        frames: list[int] = []
        bases: list[int] = []
        calls: list[int] = []
        tiles = self.tiles
        moves: dict[int, list[int]] = {
            axis: [] for axis, size in enumerate(self.sizes) if tiles[axis] < size
        }
        counts = {axis: -(-self.sizes[axis] // tiles[axis]) for axis in moves}
        for call, kernel in zip(self.calls, kernels, strict=True):
            own, period = moves, 0
            if call.shared_from is not None:
                own = {axis: words for axis, words in moves.items() if axis < call.shared_from}
                period = math.prod([counts[axis] for axis in moves if axis not in own])
            calls += kernel.address("kernel"), len(frames), period
            ones = [1] * len(call.loops)
            loops = list(zip(call.loops, call.joined or ones, call.steps or ones, strict=True))
            for axis, turns, step in loops:
                count = -(-tiles[axis] // step)
                if axis in own:
                    last = self.sizes[axis] % tiles[axis] or tiles[axis]
                    own[axis] += len(frames), 0, (-(-last // step) - count) * turns
                frames.append(count * turns)
            bases += len(frames), SCRATCH
            frames += 0, call.block
            for region, offset, strides in call.operands:
                if region:
                    bases += len(frames), region.base
                    offset += region.offset
                if region is not IN_SCRATCH:
                    for axis, words in own.items():
                        words += len(frames), strides[axis] * tiles[axis], 0
                frames += offset, *[strides[axis] * step // turns for axis, turns, step in loops]
            frames += call.scalars
        tasks = math.prod(counts.values())
        grid = [word for axis in reversed(moves) for word in (counts[axis], *moves[axis], -1)]
        words = [tasks, min(tasks, self.threads), self.scratch, self.forwards]
        words += [len(frames), *frames]
        words += [*bases, -1, *grid, 0, *calls, 0]
        return [len(words) + 1, *words]
