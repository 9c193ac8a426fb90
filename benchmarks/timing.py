"""The stopwatch that the benchmarks share."""

from __future__ import annotations

import contextlib
import os
import platform
import re
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

THREADS = len(os.sched_getaffinity(0))


def seconds_per_call(call: Callable[[], object], budget: float = 0.1) -> float:
    """The median of batches of warm calls."""
    for _ in range(3):
        call()
    timer = timeit.Timer(call)
    once = timer.timeit(1)
    batch = max(1, int(budget / 10 / max(once, 1e-6)))
    batches = max(3, min(10, int(budget / once)))
    return statistics.median(timer.repeat(batches, batch)) / batch


def race(
    calls: Mapping[str, Callable[[], object]], rounds: int = 2, budget: float = 0.1
) -> dict[str, float]:
    """Each contender's best round. They take turns, and each one's threads get time to sleep."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(budget / 2)
            best[name] = min(best[name], seconds_per_call(call, budget))
    return best


@contextlib.contextmanager
def busy_machine() -> Iterator[None]:
    """Another process spins on each core."""
    spinners = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(THREADS)
    ]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {THREADS} threads"
