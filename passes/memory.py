"""Places intermediates in one workspace, reusing the room of those that are dead."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.ir import Graph, Value
from opgraph.passes.schedule import Launch, schedule

ALIGNMENT = 64


class Buffer(NamedTuple):
    """Room for an intermediate, and for the values that stores then make of it in place."""

    values: tuple[Value, ...]
    size: int
    first: int  # the launch that writes it
    last: int  # the last launch that needs it
    offset: int


class MemoryPlan(NamedTuple):
    launches: Sequence[Launch]
    buffers: Sequence[Buffer]
    size: int  # of the workspace, in bytes


def plan_memory(graph: Graph) -> MemoryPlan:
    """Place what one kernel writes and a later one reads. Outputs have memory of their own."""
    planned = schedule(graph)
    tenants: dict[Value, list[Value]] = {value: [value] for value in graph.inputs}
    first: dict[Value, int] = {}
    last: dict[Value, int] = {}
    for step, launch in enumerate(planned.launches):
        for value in launch.reads:
            last[tenants[value][0]] = step
        for value in launch.writes if launch.nodes else ():
            if value.node is launch.in_place:
                tenants[value] = tenants[value.node.operands[0]]
                tenants[value].append(value)
            else:
                tenants[value] = [value]
                first[value] = last[value] = step
    inner = [value for value in first if tenants[value][-1] not in planned.outputs]
    needs = [(int(value.spec.nbytes), first[value], last[value]) for value in inner]
    offsets, size = assign_offsets(needs)
    buffers = [
        Buffer(tuple(tenants[value]), *need, offset)
        for value, need, offset in zip(inner, needs, offsets, strict=True)
    ]
    return MemoryPlan(planned.launches, buffers, size)


def assign_offsets(
    buffers: Sequence[tuple[int, int, int]], alignment: int = ALIGNMENT
) -> tuple[list[int], int]:
    """An offset for each (size, first step, last step), and the size of the whole.

    Both steps are part of the lifetime, so a step's output never shares room with its input.
    """
    arena = _Arena()
    offsets = [0] * len(buffers)
    live: list[tuple[int, int, int]] = []  # last step, offset, size
    for index in sorted(range(len(buffers)), key=lambda i: (buffers[i][1], -buffers[i][0])):
        size, first, last = buffers[index]
        while live and live[0][0] < first:
            arena.release(*heapq.heappop(live)[1:])
        if size:
            size = -(-size // alignment) * alignment
            offsets[index] = arena.take(size)
            heapq.heappush(live, (last, offsets[index], size))
    return offsets, arena.size


class _Arena:
    """A best-fit allocator that joins neighbouring gaps."""

    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []  # size and start, sorted
        self.end_of: dict[int, int] = {}
        self.start_of: dict[int, int] = {}

    def take(self, size: int) -> int:
        best = bisect.bisect_left(self.gaps, (size, 0))
        start = self.gaps[best][1] if best < len(self.gaps) else self.start_of.get(self.size)
        if start is None:
            start = self.size
        elif (end := self._close(start)) > start + size:
            self.release(start + size, end - start - size)
        self.size = max(self.size, start + size)
        return start

    def release(self, start: int, size: int) -> None:
        end = start + size
        if end in self.end_of:
            end = self._close(end)
        if start in self.start_of:
            start = self.start_of[start]
            self._close(start)
        self.end_of[start], self.start_of[end] = end, start
        bisect.insort(self.gaps, (end - start, start))

    def _close(self, start: int) -> int:
        """Take the gap at `start` off the books, and return its end."""
        end = self.end_of.pop(start)
        del self.start_of[end], self.gaps[bisect.bisect_left(self.gaps, (end - start, start))]
        return end
