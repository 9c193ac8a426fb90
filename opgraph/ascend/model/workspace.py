"""CANN's workspace allocator. Kernels also ask for scratch, which no graph reveals."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.ir import TensorSpec


class WorkspaceBuffer(NamedTuple):
    """An intermediate that lives from kernel `first` of its call, which writes it, to `last`."""

    spec: TensorSpec
    first: int
    last: int
    bucket: int

    @property
    def size(self) -> int:
        return padded(int(self.spec.nbytes))


def padded(size: int, spare: int = 32) -> int:
    """CANN's and torch_npu's allocators add `spare` bytes, and hand out blocks of 512."""
    return -(-(size + spare) // 512) * 512


def allocate(lifetimes: Sequence[tuple[TensorSpec, int, int]]) -> tuple[WorkspaceBuffer, ...]:
    """In order, each intermediate takes the last free bucket of any size, or else a new one."""
    busy: list[tuple[int, int]] = []  # a heap of buckets, each after its last kernel
    free: list[int] = []  # sorted
    buffers = []
    for spec, first, last in lifetimes:
        while busy and busy[0][0] < first:
            bisect.insort(free, heapq.heappop(busy)[1])
        bucket = free.pop() if free else len(busy)
        heapq.heappush(busy, (last, bucket))
        buffers.append(WorkspaceBuffer(spec, first, last, bucket))
    return tuple(buffers)


def bucket_sizes(buffers: Sequence[WorkspaceBuffer]) -> list[int]:
    """By bucket, the size of its largest buffer."""
    buckets: dict[int, int] = {}
    for buffer in buffers:
        buckets[buffer.bucket] = max(buckets.get(buffer.bucket, 0), buffer.size)
    return [buckets[bucket] for bucket in range(len(buckets))]


def workspace_size(buffers: Sequence[WorkspaceBuffer]) -> int:
    return sum(bucket_sizes(buffers))
