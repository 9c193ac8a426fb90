"""Reads trace_view.json, one event at a time."""

from __future__ import annotations

import codecs
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO

import ijson
import numpy as np

from opgraph.ir.limits import MAX_TRACE_DEPTH
from opgraph.profiles.kernels import COLLECTIVE_PREFIX, CORES, ProfileError
from opgraph.profiles.rows import NONE, Indices, Rows

_CALL_PREFIX = "AscendCL@aclnn"
_STEP_PREFIX = "ProfilerStep#"
_DEPTH_STEPS = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in _DEPTH_STEPS)


def read_trace(path: Path, rows: Rows, is_wrapped: bool) -> None:
    """`is_wrapped` says that the events lie under the key traceEvents, as in Chrome's own files."""
    trace = _Trace(rows)
    for number, event in enumerate(_events(path, is_wrapped), 1):
        try:
            if event.get("ph") == "X":
                trace.add(event)
        except KeyError as error:
            raise ProfileError(f"{path}: event {number} has no {error}") from None
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise ProfileError(f"{path}: event {number} is not a trace event: {error}") from None
    if not trace.connections:
        raise ProfileError(
            f"{path} is JSON, but no trace with kernels of an Ascend device;"
            " profile with ProfilerActivity.NPU, and give trace_view.json"
        )
    trace.assign_calls()


def _events(path: Path, is_wrapped: bool) -> Iterator[Any]:
    with open(path, "rb") as stream:
        if stream.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            stream.seek(0)
        guarded, count = _DepthGuard(stream), 0
        try:
            for event in ijson.items(guarded, "traceEvents.item" if is_wrapped else "item"):
                guarded.depth, count = 0, count + 1
                yield event
        except ijson.JSONError as error:
            cause = str(error).partition("\n")[0]
            where = f"after its first {count:,} events"
            raise ProfileError(f"{path} is damaged or cut short {where}: {cause}") from None


class _DepthGuard:
    """A stream that refuses deep nesting, for which ijson takes quadratic memory.

    Brackets in strings count too, so the reader resets `depth` at each event.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.depth = stream, 0

    def read(self, size: int) -> bytes:
        chunk = self.stream.read(size)
        steps = map(_DEPTH_STEPS.__getitem__, chunk.translate(None, _NOT_BRACKETS))
        depths = list(accumulate(steps, initial=self.depth))
        if max(depths) > MAX_TRACE_DEPTH:
            limit = f"the limit of {MAX_TRACE_DEPTH:,}"
            raise ProfileError(f"{self.stream.name} nests its brackets deeper than {limit}")
        self.depth = depths[-1]
        return chunk


class _Thread:
    """The aclnn calls and the launches of one host thread."""

    def __init__(self) -> None:
        self.apis: list[str] = []
        self.call_starts, self.call_ends = array("d"), array("d")
        self.launch_starts, self.launch_connections = array("d"), array("q")

    def enclosing_calls(self) -> Indices:
        """For each launch, the outermost call that it lies in, or NONE."""
        if not self.apis:
            return np.full(len(self.launch_starts), NONE)
        starts, ends = np.asarray(self.call_starts), np.asarray(self.call_ends)
        order = np.lexsort((-ends, starts))
        reach = np.maximum.accumulate(ends[order])
        outermost = order[np.diff(reach, prepend=-np.inf) > 0]
        latest = np.searchsorted(starts[outermost], self.launch_starts, side="right") - 1
        is_inside = (latest >= 0) & (np.asarray(self.launch_starts) <= ends[outermost[latest]])
        return np.where(is_inside, outermost[latest], NONE)


class _Trace:
    """A kernel shares its connection ID with a launch, which lies within its call's event."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.connections = array("q")  # of each row
        self.threads: dict[tuple[Any, Any], _Thread] = defaultdict(_Thread)

    def add(self, event: dict[str, Any]) -> None:
        name, args = event.get("name", ""), event.get("args") or {}
        task_type = args.get("Task Type")
        if task_type is not None:
            # The device's other tasks, such as PROFILING_DISABLE, are named in capitals.
            if task_type in CORES or not name.isupper():
                self._add_row(event, (name, "", task_type), _connection(args))
        elif name.startswith(COLLECTIVE_PREFIX):
            self._add_row(event, (name,), NONE)
        elif name == "Node@launch":
            thread = self.threads[event["pid"], event["tid"]]
            thread.launch_starts.append(float(event["ts"]))
            thread.launch_connections.append(_connection(args))
        elif name.startswith(_CALL_PREFIX):
            thread, start = self.threads[event["pid"], event["tid"]], float(event["ts"])
            thread.apis.append(sys.intern(name.partition("@")[2]))
            thread.call_starts.append(start)
            thread.call_ends.append(start + float(event["dur"]))
        elif name.startswith(_STEP_PREFIX):
            self.rows.steps.add(name.removeprefix(_STEP_PREFIX))

    def _add_row(self, event: dict[str, Any], cells: tuple[str, ...], connection: int) -> None:
        self.rows.add(cells, (event["pid"], event["tid"]), float(event["ts"]), float(event["dur"]))
        self.connections.append(connection)

    def assign_calls(self) -> None:
        """A kernel whose ID leads to no launch, or to several, is left to be grouped by name."""
        launched, callers = [np.array([NONE])], [np.array([NONE])]
        for thread in self.threads.values():
            calls = thread.enclosing_calls()
            launched.append(np.asarray(thread.launch_connections))
            callers.append(np.where(calls == NONE, NONE, calls + len(self.rows.call_apis)))
            self.rows.call_apis += thread.apis
        ids, first, counts = np.unique(np.hstack(launched), return_index=True, return_counts=True)
        call_of = np.where(counts == 1, np.hstack(callers)[first], NONE)
        found = np.searchsorted(ids, self.connections).clip(max=len(ids) - 1)
        calls = np.where(ids[found] == np.asarray(self.connections), call_of[found], NONE)
        np.asarray(self.rows.call)[-len(calls) :] = calls


def _connection(args: dict[str, Any]) -> int:
    """NONE for an ID that is absent, or is the profiler's mark for that: all 64 bits set."""
    connection = int(args.get("connection_id", NONE))
    return connection if connection < 1 << 63 else NONE
