"""Tracing and optimizing time against the size of the graph: python -m benchmarks.scale [NODES]"""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable
from typing import Any

import opgraph as og
from benchmarks.timing import duration, hardware, seconds_per_call
from opgraph import aclnn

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


def trace(block: Block, repeats: int) -> og.Graph:
    def program(x: Any, y: Any) -> Any:
        for index in range(repeats):
            x = block(x, y, index)
        return x

    return og.trace(program, og.spec("float16[64,64]"), og.spec("float16[64,64]"))


def measure(block: Block, nodes: int) -> float:
    repeats = -(-nodes * 10 // len(trace(block, 10).nodes))
    gc.collect()  # the graph measured before
    start = time.perf_counter()
    graph = trace(block, repeats)
    traced = time.perf_counter()
    optimized = og.optimize(graph)
    end = time.perf_counter()
    print(
        f"{block.__name__:7}{len(graph.nodes):>8,} nodes: trace {duration(traced - start):>8},"
        f" optimize {duration(end - traced):>8}, {len(optimized.kernels):,} kernels"
    )
    return end - start


def main() -> None:
    nodes = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    print(hardware())
    call = og.lower("aclnnGtTensor", "float16[8,8]", "float32[8,8]")
    once = seconds_per_call(lambda: og.optimize(call))
    print(f"one call{len(call.nodes):>7} nodes: optimize {duration(once)}")
    for block in chain, norms, stores:
        small, large = measure(block, nodes), measure(block, 10 * nodes)
        print(f"{'':7}ten times the nodes take {large / small:.1f} times as long")


if __name__ == "__main__":
    main()
