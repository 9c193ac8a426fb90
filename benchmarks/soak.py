"""Memory over a million calls and 10,000 distinct programs, which should level off."""

from __future__ import annotations

import argparse
import gc
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import opgraph as og
from opgraph import aclnn

STEPS = (aclnn.add, aclnn.sub, aclnn.mul, aclnn.maximum, aclnn.minimum, aclnn.div, aclnn.rsub)


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def one_call(index: int) -> None:
    """Mostly repeats, among which shapes and scalars keep changing."""
    rare = index % 100 == 0
    x = np.ones(2 + index // 100 if rare else 8, np.float32)
    aclnn.muls(x, index if rare and index % 200 else 2)


def one_program(index: int) -> None:
    """The digits of `index` choose the calls, so that each program has a kernel of its own."""

    def program(x: Any, y: Any) -> Any:
        for digit in np.base_repr(index, len(STEPS)):
            x, y = y, STEPS[int(digit)](x, y)
        return y

    og.jit(program)(np.ones(8, np.float32), np.ones(8, np.float32))


def soak(name: str, step: Callable[[int], None], count: int) -> None:
    readings = []
    for index in range(count):
        step(index)
        if (index + 1) % (count // 5) == 0:
            readings.append(resident_megabytes())
    listed = ", ".join(f"{reading:.0f}" for reading in readings)
    growth = readings[-1] / readings[1]
    print(
        f"{count:,} {name}: {listed} MB after each fifth; last to second {growth:.2f}x", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--programs", type=int, default=10_000)
    options = parser.parse_args()
    soak("calls", one_call, options.calls)
    soak("programs", one_program, options.programs)
