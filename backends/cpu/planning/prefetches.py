"""The memory that a product's kernel prefetches while it multiplies, for the calls after it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph.backends.cpu.body import KernelBody
from opgraph.backends.cpu.planning.nests import Operand

CACHE_LINE = 64
_LEAST_USED = 0.5  # of the bytes that are prefetched


class Prefetch(NamedTuple):
    """Evenly spaced runs of bytes. The operand's strides move the first from task to task."""

    first: Operand
    length: int
    stride: int
    runs: int

    @property
    def size(self) -> int:
        return self.length * self.runs

    def moved(self, distance: int) -> Prefetch:
        return self._replace(first=self.first._replace(offset=self.first.offset + distance))

    def following(
        self, axes: Sequence[int], counts: Sequence[int], tiles: Sequence[int]
    ) -> Prefetch | None:
        """The same runs for the next task along these axes, if they lie elsewhere."""
        steps = [self.first.strides[axis] * tiles[axis] for axis in axes if counts[axis] != 1]
        return self.moved(steps[-1]) if steps and steps[-1] else None

    def shared(self, axes: Sequence[int], counts: Sequence[int], tiles: Sequence[int]) -> Prefetch:
        """A part for each of the tasks along these axes, which do not move the operand."""
        cut = [axis for axis in axes if counts[axis] != 1]
        # A task's step must be whole runs, and also whole bytes for each element of its tile.
        unit = math.lcm(*[tiles[axis] // math.gcd(tiles[axis], self.stride) for axis in cut])
        count = -(-self.runs // (math.prod([counts[axis] for axis in cut]) * unit)) * unit
        strides, step = list(self.first.strides), count * self.stride
        for axis in reversed(cut):
            strides[axis] = step // tiles[axis]
            step *= counts[axis]
        return self._replace(first=self.first._replace(strides=strides), runs=count)

    def paced(self, steps: int) -> tuple[int, int, int]:
        """Its words for a kernel that prefetches once in each step: see `codegen.product`."""
        pace = min(-(-self.size // max(steps, 1)), CACHE_LINE)
        return pace, self.size if self.length == self.stride else self.length, self.stride


def largest_read(
    body: KernelBody, operands: Mapping[int, Operand], axes: Sequence[int], tiles: Sequence[int]
) -> Prefetch | None:
    """The most that a factor's body reads of one operand, in a tile along these axes."""
    slots = zip(body.slots[:-1], body.itemsizes, strict=False)
    found = [_covering(operands[slot], itemsize, axes, tiles) for slot, itemsize in slots]
    return max(filter(None, found), key=lambda x: x.size, default=None)


def _covering(
    x: Operand, itemsize: int, axes: Sequence[int], tiles: Sequence[int]
) -> Prefetch | None:
    """Runs that cover the operand's tile along these axes, unless they would mostly miss it."""
    walks = sorted([(abs(x.strides[n]), tiles[n]) for n in axes if x.strides[n] and tiles[n] != 1])
    back = sum([x.strides[n] * (tiles[n] - 1) for n in axes if x.strides[n] < 0])
    length, stride, count = itemsize, 0, 1
    for step, size in walks:
        if stride:
            count += step * (size - 1) // stride
        elif step <= length + CACHE_LINE:
            length += step * (size - 1)
        else:
            stride, count = step, size
    if not stride:
        length, stride, count = CACHE_LINE, CACHE_LINE, -(-length // CACHE_LINE)
    found = Prefetch(x, length, stride, count).moved(back)
    used = itemsize * math.prod([size for _, size in walks])
    return found if x.region and used >= _LEAST_USED * found.size else None
