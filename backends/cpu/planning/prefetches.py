"""The memory that a product's kernel prefetches while it multiplies, for the calls after it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph.backends.cpu.body import KernelBody
from opgraph.backends.cpu.codegen.prefetcher import BATCH_BYTES, CACHE_LINE, NEVER, Runs
from opgraph.backends.cpu.planning.nests import Operand

_LEAST_USED = 0.5  # of the bytes that are prefetched


class Prefetch(NamedTuple):
    """The operand's strides move the first run from task to task."""

    first: Operand
    runs: Runs

    @property
    def batches(self) -> int:
        return -(-self.runs.length // BATCH_BYTES) * self.runs.number

    @property
    def size(self) -> int:
        return self.batches * BATCH_BYTES

    def moved(self, axis: int, steps: int) -> Prefetch:
        offset = self.first.offset + steps * self.first.strides[axis]
        return self._replace(first=self.first._replace(offset=offset))

    def following(
        self, axes: Sequence[int], counts: Sequence[int], tiles: Sequence[int]
    ) -> list[Prefetch]:
        """The same runs for the next task along these axes, if they lie elsewhere."""
        cut = [axis for axis in axes if counts[axis] != 1]
        return [self.moved(axis, tiles[axis]) for axis in cut[-1:] if self.first.strides[axis]]

    def shared(self, axes: Sequence[int], counts: Sequence[int], tiles: Sequence[int]) -> Prefetch:
        """A part for each of the tasks along these axes, which do not move the operand."""
        cut, (_, stride, number, _) = [axis for axis in axes if counts[axis] != 1], self.runs
        # A task's step must be whole runs, and also whole bytes for each element of its tile.
        unit = math.lcm(*[tiles[axis] // math.gcd(tiles[axis], stride) for axis in cut])
        number = -(-number // (math.prod([counts[axis] for axis in cut]) * unit)) * unit
        strides, step = list(self.first.strides), number * stride
        for axis in reversed(cut):
            strides[axis] = step // tiles[axis]
            step *= counts[axis]
        return Prefetch(self.first._replace(strides=strides), self.runs._replace(number=number))


def prefetch_words(lists: Sequence[Prefetch], turns: int) -> list[int]:
    """The scalars of a `Prefetcher` that spreads these over so many turns."""
    batches = sum([x.batches for x in lists])
    period = max(1, turns // batches) if batches else NEVER
    return [period, *[word for x in lists for word in x.runs], 0]


def tiles_of(
    body: KernelBody, operands: Mapping[int, Operand], axes: Sequence[int], tiles: Sequence[int]
) -> list[Prefetch]:
    """A tile along these axes of each of the body's operands that is given, the largest first."""
    found = [
        _covering(operands[slot], itemsize, axes, tiles, term.op == "Store")
        for slot, itemsize, term in zip(body.slots, body.itemsizes, body.accesses, strict=True)
        if slot in operands and term.op in ("Load", "Store")
    ]
    return sorted(filter(None, found), key=lambda x: -x.size)


def _covering(
    x: Operand, itemsize: int, axes: Sequence[int], tiles: Sequence[int], are_written: bool
) -> Prefetch | None:
    """Runs that cover the operand's tile, unless they would mostly miss it."""
    walks = sorted([(abs(x.strides[n]), tiles[n]) for n in axes if x.strides[n] and tiles[n] != 1])
    back = sum([x.strides[n] * (tiles[n] - 1) for n in axes if x.strides[n] < 0])
    length, stride, number = itemsize, 0, 1
    for step, size in walks:
        if stride:
            number += step * (size - 1) // stride
        elif step <= length + CACHE_LINE:
            length += step * (size - 1)
        else:
            stride, number = step, size
    if not stride:  # in short runs, so that tasks can share it
        length, stride, number = BATCH_BYTES, BATCH_BYTES, -(-length // BATCH_BYTES)
    found = Prefetch(x._replace(offset=x.offset + back), Runs(length, stride, number, are_written))
    used = itemsize * math.prod([size for _, size in walks])
    return found if used >= _LEAST_USED * found.size else None
