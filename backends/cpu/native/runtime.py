"""The native code that runs plans, and the number of threads that it may use.

A plan is 64-bit words: the number of grids of tasks, the workspace's place among the data pointers,
and the grids. A grid is

    its length; its tasks; the threads worth using; the bytes of scratch for each; 1 if it
    must run forwards
    the length of the frames, and their words for task 0
    (word, base) for each address: a data pointer's place, WORKSPACE or SCRATCH; then -1
    for each axis of tasks: their count, and (word, change per task, change in the last); then -1
    0, then (kernel, first word of its frame, period) for each call; then 0

A call with a period does the same for that many tasks in a row, and leaves its result in the
scratch. So a thread skips it if its last task was among the same ones.
"""

from __future__ import annotations

import ctypes
import operator
import os
import sys
from typing import Any

from opgraph.backends.cpu.native.llvm import LOCK, MachineCode, Processor, processor
from opgraph.backends.cpu.native.loader import load_permanently
from opgraph.ir import OpgraphError

WORKSPACE, SCRATCH = -1, -2
MOST_THREADS = 256
STACK_SCRATCH = 2**14  # a caller needs no workspace for this much
# Waking a thread takes tens of microseconds, so a worker watches for more work this long.
_SPIN_NANOSECONDS = 200_000
# Python's clock has been public since 3.13.
_READ_CLOCK = (
    "call i32 @PyTime_PerfCounterRaw(ptr %time)\n%now = load i64, ptr %time"
    if sys.version_info >= (3, 13)
    else "%now = call i64 @_PyTime_GetPerfCounter()"
)
_threads = ctypes.c_int64(0)  # native code reads it; 0 until the default is looked up


def runtime_constants() -> dict[str, Any]:
    return {"stack_scratch": STACK_SCRATCH, "threads": ctypes.addressof(_threads)}


def pool_constants(target: Processor, task: int) -> dict[str, Any]:
    return {
        "task": task,
        "most_threads": MOST_THREADS,
        "spin_nanoseconds": _SPIN_NANOSECONDS,
        "read_clock": _READ_CLOCK,
        "yield": "SwitchToThread" if target.is_windows else "sched_yield",
        "relax": "call void @llvm.x86.sse2.pause()" if target.is_x86 else "",
    }


class Runtime:
    """There is one, and it is never freed: workers run its code until the process ends."""

    def __init__(self) -> None:
        get_num_threads()  # which sets `_threads`
        self._module = load_permanently("runtime.ll", **runtime_constants())
        self._pool: MachineCode | None = None
        self.address = self._module.address("run")
        self.run = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)(self.address)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_workers)

    def need_pool(self) -> None:
        """Call this before running a grid that is worth several threads."""
        if self._pool:
            return
        with LOCK:
            if not self._pool:
                constants = pool_constants(processor(), self._module.address("task"))
                # Not optimized, since it is compiled while a first result is awaited.
                pool = load_permanently("pool.ll", optimized=False, **constants)
                _variable(self._module, "share").value = pool.address("share")
                self._pool = pool

    def _forget_workers(self) -> None:
        _variable(self._module, "busy").value = 0
        if self._pool:
            _variable(self._pool, "started").value = _variable(self._pool, "gate").value = 0


_runtime: Runtime | None = None


def runtime() -> Runtime:
    global _runtime
    if _runtime is None:
        with LOCK:
            _runtime = _runtime or Runtime()
    return _runtime


def _variable(module: MachineCode, name: str) -> ctypes.c_int64:
    return ctypes.c_int64.from_address(module.address(name))


def _default_threads() -> int:
    if given := os.environ.get("OPGRAPH_NUM_THREADS", "").strip():
        return _checked(int(given) if given.isdecimal() else given, "OPGRAPH_NUM_THREADS")
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, MOST_THREADS)


def _checked(count: object, name: str) -> int:
    if not hasattr(count, "__index__") or not 1 <= operator.index(count) <= MOST_THREADS:
        raise OpgraphError(f"{name} is {count!r}; expected a whole number from 1 to {MOST_THREADS}")
    return operator.index(count)


def set_num_threads(count: int | None) -> None:
    """Let the cpu back end's kernels use this many threads. No result depends on it.

    None restores the default: OPGRAPH_NUM_THREADS, or else the process's CPU affinity.
    """
    chosen = _default_threads() if count is None else _checked(count, "the number of threads")
    _threads.value = chosen


def get_num_threads() -> int:
    if not _threads.value:
        set_num_threads(None)
    return _threads.value
