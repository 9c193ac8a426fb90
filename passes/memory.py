"""Places intermediates in one workspace, reusing the room of those that are dead."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Sequence

ALIGNMENT = 64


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
