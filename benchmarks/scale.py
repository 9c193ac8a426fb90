"""Each stage's time against the length of the program: python -m benchmarks.scale [CALLS]"""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import opgraph as og
from benchmarks.timing import duration, hardware, seconds_per_call
from opgraph import aclnn
from opgraph.lowering.program import Call
from opgraph.views.report import report

Block = Callable[[Any, Any, int], Any]


def chain(x: Any, y: Any, _: int) -> Any:
    """Mixed dtypes, with a chain of casts that folds and one that does not."""
    wide = x.astype("float32") * y.astype("float32")
    return aclnn.maximum(wide.astype("float16"), y) + 0.1


def norms(x: Any, y: Any, _: int) -> Any:
    """Reductions, rows and matrix products, so that there are many kernels to order and plan."""
    normal = x / aclnn.mean(x * x, [-1], True)
    return aclnn.softmax(normal @ y.T, -1) + x


def stores(x: Any, y: Any, index: int) -> Any:
    """Reads and writes through views of one tensor."""
    x[index % 64] += y[:, index % 61] * x[(index + 1) % 64]
    return x


def joined(x: Any, y: Any, repeats: int) -> Any:
    """One call with a long list of copies."""
    return aclnn.cat([(x + y)[index % 64].copy() for index in range(repeats)], 0)


def repeated(block: Block, x: Any, y: Any, repeats: int) -> Any:
    for index in range(repeats):
        x = block(x, y, index)
    return x


def measure(program: Block, calls: int) -> dict[str, float]:
    """The processor's seconds in each stage, for a program of about so many calls."""
    x, y = np.zeros((2, 64, 64), np.float16)
    sample = og.trace(program, x, y, 10).program
    assert sample
    repeats = calls * 10 // sum(node.op is Call for node in sample.nodes)
    seconds = {}

    def timed(stage: str, work: Callable[[], Any]) -> Any:
        start = time.process_time()
        result = work()
        seconds[stage] = time.process_time() - start
        return result

    gc.collect()  # the graphs measured before
    graph = timed("trace", lambda: og.trace(program, x, y, repeats))
    optimized = timed("optimize", lambda: og.optimize(graph))
    compiled = timed("compile", lambda: og.compile(optimized))
    timed("first run", lambda: compiled(x, y))
    timed("launches", lambda: og.launches(graph).duration_us)
    timed("report", lambda: report(graph).to_dict())
    return seconds


def main() -> None:
    calls = int(sys.argv[1]) if len(sys.argv) > 1 else 30_000
    print(hardware())
    call = og.lower("aclnnGtTensor", "float16[8,8]", "float32[8,8]")
    print(f"one call: optimize {duration(seconds_per_call(lambda: og.optimize(call)))}")
    programs = {block.__name__: partial(repeated, block) for block in (chain, norms, stores)}
    for name, program in (programs | {"cat": joined}).items():
        # The others take far longer for each call.
        length = calls if name == "chain" else calls // 3
        measure(program, 30)  # imports, and the kernels that every length shares
        small, large = measure(program, length // 10), measure(program, length)
        print(f"{name}: {length:,} calls, and how many times as long as a tenth of them")
        for stage, seconds in large.items():
            print(f"  {stage:10}{duration(seconds):>8}{seconds / small[stage]:7.1f}x")
        print(f"  {'in all':10}{duration(sum(large.values())):>8}", end="")
        print(f"{sum(large.values()) / sum(small.values()):7.1f}x")


if __name__ == "__main__":
    main()
