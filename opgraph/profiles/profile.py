"""A profile: its kernels, its calls and their totals."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from opgraph.ascend.chips import Chip
from opgraph.ascend.model.totals import Runs, Totals, add_up, add_up_by
from opgraph.ascend.prediction import written_launches
from opgraph.ir import Graph
from opgraph.ir.cached import cached_property
from opgraph.profiles.alignment import Alignment, align
from opgraph.profiles.causes import is_overhead, likely_causes
from opgraph.profiles.grouping import group_calls
from opgraph.profiles.kernels import MeasuredCall, MeasuredKernel, Signature
from opgraph.profiles.rows import NONE, Indices, Numbering, Rows, per_row

_Item = TypeVar("_Item")


class _MadeOnDemand(Sequence[_Item]):
    """A million objects would take far more memory than the columns that they are made from."""

    def __init__(self, length: int, make: Callable[[int], _Item]) -> None:
        self._indices, self._make = range(length), make

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> _Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[_Item]: ...
    def __getitem__(self, index: int | slice) -> _Item | list[_Item]:
        if isinstance(index, slice):
            return list(map(self._make, self._indices[index]))
        return self._make(self._indices[index])

    def __repr__(self) -> str:
        return f"<{len(self):,} items>" if len(self) > 20 else repr(self[:])


class CallGroup(NamedTuple):
    """All the calls of one API that launch the same kernels on the same shapes."""

    api: str
    calls: int
    kernels: tuple[Signature, ...]
    durations_us: tuple[float, ...]  # of each kernel, over all the calls

    @property
    def timed(self) -> Iterator[tuple[Signature, float]]:
        return zip(self.kernels, self.durations_us, strict=True)

    @property
    def duration_us(self) -> float:
        return math.fsum(self.durations_us)

    @property
    def overhead_us(self) -> float:
        """The time in casts, in copies and on AI CPU."""
        return math.fsum(us for kernel, us in self.timed if is_overhead(kernel))

    @property
    def causes(self) -> list[str]:
        return likely_causes(self.kernels, self.durations_us)


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    files: list[Path]
    steps: int | None  # that the profiler marked, if it marked any
    devices: int
    signatures: list[Signature]
    rows: NDArray[np.void]  # the kernels, by device and then by start
    collective_rows: NDArray[np.void]
    call_apis: list[str]

    @classmethod
    def from_rows(cls, files: list[Path], read: Rows) -> Profile:
        signatures, table = list(read.signatures.distinct), read.table()
        numbers = Numbering[Any]()
        device = np.array([numbers[device] for device, _ in read.streams])[table["stream"]]
        is_collective = per_row(signatures, table, attrgetter("is_collective")) == 1
        order = np.lexsort((table["start"], device))
        kernels, collectives = order[~is_collective[order]], order[is_collective[order]]
        steps = len({step.strip() for step in read.steps if step.strip()[:1].isdecimal()}) or None
        devices = len(np.unique(device[kernels]))
        return cls(
            files, steps, devices, signatures, table[kernels], table[collectives], read.call_apis
        )

    @property
    def kernels(self) -> Sequence[MeasuredKernel]:
        return self._as_kernels(self.rows)

    @property
    def collectives(self) -> Sequence[MeasuredKernel]:
        """They overlap the kernels and include waiting, so no total counts them."""
        return self._as_kernels(self.collective_rows)

    @property
    def collectives_us(self) -> float:
        return math.fsum(self.collective_rows["duration"])

    @property
    def calls(self) -> Sequence[MeasuredCall]:
        order, edges = self._calls

        def call(number: int) -> MeasuredCall:
            rows = self.rows[order[edges[number] : edges[number + 1]]]
            api = self._api(rows["signature"][0], rows["call"][0])
            return MeasuredCall(api, tuple(self._as_kernels(rows)))

        return _MadeOnDemand(len(edges) - 1, call)

    @cached_property
    def totals(self) -> Totals:
        return add_up(runs for _, runs in self.runs_in(slice(None)))

    @property
    def duration_us(self) -> float:
        return self.totals.duration_us

    @cached_property
    def ranking(self) -> list[CallGroup]:
        """The calls, those with most overhead first, and then those that take most time."""
        order, edges = self._calls
        numbers, first = self.rows["signature"][order], self.rows[order[edges[:-1]]]
        slots: dict[tuple[str, bytes], int] = {}  # where each group's kernels begin in `times`
        call_slots, slot_count = np.empty(len(first), np.int64), 0
        apis = map(self._api, first["signature"], first["call"])
        for call, (api, (begin, end)) in enumerate(zip(apis, pairwise(edges), strict=True)):
            key = api, numbers[begin:end].tobytes()
            if key not in slots:
                slots[key], slot_count = slot_count, slot_count + end - begin
            call_slots[call] = slots[key]
        row_slots = np.repeat(call_slots - edges[:-1], np.diff(edges)) + np.arange(len(order))
        times, counts = np.bincount(row_slots, self.rows["duration"][order]), np.bincount(row_slots)
        groups = []
        for (api, packed), slot in slots.items():
            kernels = tuple(self.signatures[x] for x in np.frombuffer(packed, np.int32))
            durations = tuple(times[slot : slot + len(kernels)].tolist())
            groups.append(CallGroup(api, int(counts[slot]), kernels, durations))
        return sorted(groups, key=lambda group: (-group.overhead_us, -group.duration_us))

    @property
    def ops(self) -> dict[str, Totals]:
        return add_up_by((kernel.op, runs) for kernel, runs in self.runs_in(slice(None)))

    def runs_in(self, chosen: slice | NDArray[np.bool_]) -> Iterator[tuple[Signature, Runs]]:
        """The launches and time of each signature among the chosen rows."""
        numbers, durations = self.rows["signature"][chosen], self.rows["duration"][chosen]
        counts, times = np.bincount(numbers), np.bincount(numbers, durations)
        for number in np.flatnonzero(counts):
            kernel = self.signatures[number]
            yield kernel, Runs(kernel.role, kernel.core, int(counts[number]), float(times[number]))

    def against(
        self, graph: Graph, sizes: Mapping[str, int] | None = None, chip: Chip | str = "910B"
    ) -> Alignment:
        """Pair the measured kernels with those predicted for the program that was profiled."""
        return align(self, written_launches(graph, sizes, chip))

    @cached_property
    def _calls(self) -> tuple[Indices, Indices]:
        """The rows in the order of their calls, and the edges between calls in that order."""
        calls = group_calls(self.signatures, self.rows)
        return np.argsort(calls, kind="stable"), np.append(0, np.cumsum(np.bincount(calls)))

    def _api(self, signature: int, call: int) -> str:
        return self.signatures[signature].api if call == NONE else self.call_apis[call]

    def _as_kernels(self, rows: NDArray[np.void]) -> Sequence[MeasuredKernel]:
        def kernel(index: int) -> MeasuredKernel:
            row = rows[index]
            signature = self.signatures[row["signature"]]
            shared = {field.name: getattr(signature, field.name) for field in fields(Signature)}
            start, duration = float(row["start"]), float(row["duration"])
            return MeasuredKernel(**shared, start_us=start, duration_us=duration)

        return _MadeOnDemand(len(rows), kernel)

    def __repr__(self) -> str:
        return f"<Profile of {len(self.rows):,} kernels in {self.duration_us:,.1f} us>"
