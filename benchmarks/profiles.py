"""Reading and aligning long profiles: python -m benchmarks.profiles [KERNELS]

The profile is that of a made-up program of 1,400 kernels, with one kernel in 200 replaced by
another, so that no two steps are alike. Each case has its own process, for its peak memory.
"""

from __future__ import annotations

import csv
import json
import random
import resource
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import ijson

import opgraph as og
from benchmarks.timing import hardware
from opgraph import aclnn
from opgraph.profiles import align
from tests.profiles.writing import Row, events, save, table

COUNTERS = ["0.125"] * 30  # the hardware counters that widen a real table


def program(x: Any, w: Any) -> Any:
    for _ in range(200):
        x = aclnn.softmax((aclnn.exp(x.T) * x).astype("float16") @ w, -1).astype("float32")
    return x


def predicted() -> Any:
    return og.launches(og.trace(program, og.spec("float32[64,64]"), og.spec("float16[64,64]")))


def calls(count: int) -> Iterator[tuple[str, list[Row]]]:
    draw = random.Random(0)
    step = [(call.api, [kernel.name for kernel in call.kernels]) for call in predicted().calls]
    while count > 0:
        for api, names in step:
            if draw.random() < 0.005:
                api, names = draw.choice(step)
            count -= len(names)
            yield api, [Row(name, round(draw.uniform(2, 50), 3)) for name in names]


def write(path: Path, count: int) -> None:
    if path.suffix == ".csv":
        rows = table(row for _, rows in calls(count) for row in rows)
        save((row + COUNTERS for row in rows), path)
        return
    with open(path, "w", encoding="utf-8") as stream:
        for number, event in enumerate(events(calls(count))):
            stream.write(f"{', ' if number else '['}{json.dumps(event)}")
        stream.write("]")


def parse_only(path: Path) -> None:
    if path.suffix == ".csv":
        with open(path, encoding="utf-8", newline="") as text:
            deque(csv.reader(text), 0)
    else:
        with open(path, "rb") as stream:
            deque(ijson.items(stream, "item"), 0)


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(path: Path) -> str:
    launches = predicted()
    before, start = peak_mb(), time.process_time()
    parse_only(path)
    parsed = time.process_time()
    profile = og.read_profile(path)
    assert profile.ranking and profile.totals.kernels
    read, memory = time.process_time(), peak_mb() - before
    matched = align(profile, launches).matched.kernels / len(profile.kernels)
    aligned = time.process_time()
    return (
        f"| {path.name} | {len(profile.kernels):,} | {path.stat().st_size / 1e6:.0f}"
        f" | {read - parsed:.1f} | {(read - parsed) / (parsed - start):.1f}x | {memory:.0f}"
        f" | {aligned - read:.1f} | {matched:.1%} |"
    )


def main(kernels: int) -> None:
    print(f"{hardware()}; CPU seconds\n")
    print("| File | Kernels | MB | Read and rank | To parsing alone | Peak MB | Align | Matched |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name in "kernel_details.csv", "trace_view.json":
            for count in kernels // 10, kernels:
                path = Path(folder, name)
                write(path, count)
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    print(pool.submit(measure, path).result(), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
