"""Places intermediates in one workspace, reusing the room of those that are dead."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from opgraph.ir import Graph, Input, Node, Value
from opgraph.ir.opaque import Opaque
from opgraph.passes.analysis.patterns import beneath_views
from opgraph.passes.fusion.launches import Launch, Storage
from opgraph.passes.fusion.schedule import schedule

ALIGNMENT = 64
T = TypeVar("T", bound=Hashable)


class Placement(NamedTuple):
    """Where in the workspace an intermediate lies, and for how long."""

    size: int
    first: int  # the launch that writes it
    last: int  # the last launch that needs it
    offset: int


class MemoryPlan(NamedTuple):
    launches: Sequence[Launch]
    placements: dict[Storage, Placement]
    size: int  # of the workspace, in bytes

    @property
    def buffers(self) -> list[Placement]:
        return list(self.placements.values())


def plan_memory(graph: Graph) -> MemoryPlan:
    """Place what one launch writes and a later one reads. Every size must be a number."""
    launches = schedule(_around_opaque_calls(graph.without_written_results())).launches
    touched = [
        [x.storage for x in launch.accesses if x.storage and x.storage.argument is None]
        for launch in launches
    ]
    return MemoryPlan(launches, *place_by_lifetime(touched, lambda storage: storage.nbytes))


def _around_opaque_calls(graph: Graph) -> Graph:
    """The rest of the graph: what opaque calls read are results, and what they give are inputs."""
    if not graph.opaque_calls:
        return graph
    read: list[Value] = []

    def cut(node: Node, operands: list[Value]) -> Sequence[Value] | None:
        if node.op is not Opaque:
            return None
        read.extend([beneath_views(operand, limit=None)[0] for operand in operands])
        return [Input(spec=value.spec, name="") for value in node.results]

    rest = graph.map(cut)
    returned = set(rest.results)
    stored = [x for x in dict.fromkeys(read) if x.node.operands and x not in returned]
    given = {value for value in returned if value.op is Input} - set(rest.inputs)  # need no copy
    return rest.replace(
        inputs=(*rest.inputs, *[node.result for node in rest.nodes if node.op is Input]),
        nodes=tuple([node for node in rest.nodes if node.op is not Input]),
        results=(*[x for x in rest.results if x not in given], *stored),
    )


def lifetimes(touched: Iterable[Iterable[T]]) -> dict[T, list[int]]:
    """For each item, the first and the last step that touches it."""
    spans: dict[T, list[int]] = {}
    for step, items in enumerate(touched):
        for item in items:
            spans.setdefault(item, [step, step])[1] = step
    return spans


def place_by_lifetime(
    touched: Iterable[Iterable[T]], size_of: Callable[[T], int]
) -> tuple[dict[T, Placement], int]:
    """Place the items that each step touches, and give the size of the whole."""
    spans = lifetimes(touched)
    needs = [(size_of(item), first, last) for item, (first, last) in spans.items()]
    offsets, size = assign_offsets(needs)
    placements = [Placement(*need, offset) for need, offset in zip(needs, offsets, strict=True)]
    return dict(zip(spans, placements, strict=True)), size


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
        """Remove the gap at `start` from the free list, and return its end."""
        end = self.end_of.pop(start)
        del self.start_of[end], self.gaps[bisect.bisect_left(self.gaps, (end - start, start))]
        return end
