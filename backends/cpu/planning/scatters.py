"""Orders the loops of a Scatter and of its check, and cuts them into tasks.

Updates can meet only along the scattered axis. No task cuts that, and every kernel walks it
forwards, so the order of the other loops and the number of threads change nothing.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from opgraph.backends.cpu.codegen.frame import Style, Variant
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.planning.grid import KernelCall, TaskGrid
from opgraph.backends.cpu.planning.layout import Axis, merged_axes, unit_loop
from opgraph.backends.cpu.planning.nests import BoundNest, Operand
from opgraph.passes.fusion.scatters import INDICES, TARGET

MANY_UPDATES = 2**15  # from here on, an unrolled kernel for these strides is worth compiling
_UNROLLED = 4
_THREAD_WORK = 24_000  # rough cycles
_LEAST_RUN = 128  # elements of the innermost loop in a task, so that few cache lines are shared
_LEAST_LOOPS = 2  # so that shapes share kernels


def check_grid(nest: BoundNest, target: Processor, threads: int) -> TaskGrid:
    """The grid that checks a Scatter's indices."""
    axes = [axis for axis in merged_axes(nest)[0] if axis.strides[INDICES]] or [
        unit_loop(nest.body)
    ]
    is_dense = axes[-1].strides[INDICES] == nest.body.itemsizes[INDICES]
    lanes, step = (target.lanes, 1) if is_dense else (1, None)
    return _grid(nest, axes, None, Variant(Style.CHECK, 0, 0, lanes, (step, 0)), threads)


def scatter_grid(nest: BoundNest, target: Processor, threads: int) -> TaskGrid:
    """The grid that writes a Scatter's updates: by vectors where a dense row has one index."""
    scattered = [axis for axis, stride in enumerate(nest.operands[TARGET].strides) if not stride]
    kept, along = merged_axes(nest._replace(reduced=scattered))

    def distance(axis: Axis) -> int:
        index, updates, place = map(abs, axis.strides[:3])
        return index + updates + (place or abs(nest.scalars[0]))

    axes = sorted(along + kept, key=distance, reverse=True) or [unit_loop(nest.body)]
    (index, updates, place, *others), (read, written) = axes[-1].strides, nest.body.itemsizes[1:3]
    variant = Variant(Style.SCATTER, 0, 0, 1, (None,) * len(nest.body.slots))
    if not any((index, *others)) and place == written and updates in (0, read):
        lanes = target.vector_bytes // min(max(read, written), 8)
        variant = variant._replace(lanes=lanes, steps=(0, updates // read, 1, *others))
    elif math.prod(nest.sizes) >= MANY_UPDATES:
        slots = zip(axes[-1].strides, nest.body.itemsizes, strict=True)
        steps = tuple([stride // size if stride in (0, size) else None for stride, size in slots])
        variant = variant._replace(steps=steps, wide=_UNROLLED)
    return _grid(nest, axes, along[0] if along else None, variant, threads)


def _grid(
    nest: BoundNest, axes: Sequence[Axis], uncut: Axis | None, variant: Variant, threads: int
) -> TaskGrid:
    axes = [*[unit_loop(nest.body)] * (_LEAST_LOOPS - len(axes)), *axes]
    sizes = [axis.size for axis in axes]
    work = 3 * math.prod(sizes) // variant.lanes
    tiles, wanted = list(sizes), min(threads, work // _THREAD_WORK)
    for number, axis in enumerate(axes):
        if axis is not uncut and wanted > 1:
            unit = _LEAST_RUN if number == len(axes) - 1 else 1
            tiles[number] = min(axis.size, -(-axis.size // (wanted * unit)) * unit)
            wanted //= -(-axis.size // tiles[number])
    by_slot = enumerate(zip(*[axis.strides for axis in axes], strict=True))
    operands = [Operand(*nest.operands[slot][:2], strides) for slot, strides in by_slot]
    variant = variant._replace(outer=len(axes) - 1)
    call = KernelCall(nest.body, variant, range(len(axes)), operands, nest.scalars)
    return TaskGrid(sizes, tiles, [call], 0, work, work // _THREAD_WORK)
