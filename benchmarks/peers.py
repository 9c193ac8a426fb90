"""opgraph beside torch eager, Inductor, XLA and onnxruntime. `--help` lists the options."""

from __future__ import annotations

import argparse
import functools
import math
import secrets
import statistics
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from benchmarks import contenders
from benchmarks.cases import CASES, Case, Draw, Operand
from benchmarks.chart import ratio_chart
from benchmarks.timing import duration, hardware, race
from benchmarks.torch_arrays import as_numbers
from opgraph import aclnn
from opgraph.ir.structure import leaves

SIZES = {"small": 64, "medium": 250_000, "large": 16_000_000}
_ROTATED_BYTES = 256 << 20  # several times a last-level cache
_MOST_TURNS = 16


@dataclass
class Result:
    case: Case
    size: str
    ours: float
    peers: dict[str, float]
    bytes_moved: int

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers[self.best_peer] / self.ours


def copies_beyond_cache(operands: Sequence[Operand]) -> list[Sequence[Operand]]:
    """cdist's operands are so small beside its work that they stay there all the same."""
    count = min(math.ceil(_ROTATED_BYTES / sum(x.storage.nbytes for x in operands)), _MOST_TURNS)
    return [[Operand(x.storage.copy(), x.layout) for x in operands] for _ in range(max(count, 2))]


def checked_calls(
    case: Case, turns: Sequence[Sequence[Operand]], peers: Sequence[str]
) -> dict[str, contenders.Call]:
    """opgraph's call and each peer's, once they give torch eager's values. The turns are equal."""
    operands = turns[0]
    ready = {name: contenders.PEERS[name](case, operands) for name in peers}
    ready = {"opgraph": contenders.opgraph(case, operands), **ready}
    calls = {name: contender.call(*turns) for name, contender in ready.items() if contender}
    expected = as_numbers(contenders.eager(case, operands).call(operands)())
    for name, call in calls.items():
        # A peer need only compute the same thing: onnxruntime's long float32 means lose digits.
        tolerance = 2e-4 if name == "opgraph" and "16" not in case.name else 3e-2
        for got, wanted in zip(as_numbers(call()), expected, strict=True):
            error, scale = np.abs(got - wanted).max(), np.abs(wanted).max()
            assert error <= tolerance * scale, f"{name} is off by {error} in {case.name}"
    return calls


def measure(case: Case, size: str, peers: Sequence[str], seed: int) -> Result:
    operands = case.operands(Draw(SIZES[size], np.random.default_rng([seed, CASES.index(case)])))
    turns = copies_beyond_cache(operands) if size == "large" else [operands]
    calls = checked_calls(case, turns, peers)
    arrays = [*(x.storage for x in operands), *leaves(calls["opgraph"]())]
    bytes_moved = sum(array.nbytes for array in arrays)
    del arrays
    times = race(calls)
    return Result(case, size, times.pop("opgraph"), times, bytes_moved)


def streaming_bandwidth() -> float:
    """Bytes a second: the best of reading, copying and adding, by either library, into a buffer."""
    a, b, out = whole = torch.ones(3, SIZES["large"])
    x, y, z = whole.numpy()
    streams = [
        (3, whole.sum),
        (2, lambda: out.copy_(a)),
        (3, lambda: torch.add(a, b, out=out)),
        (3, functools.partial(aclnn.reduce_sum, whole.numpy(), [])),
        (2, lambda: aclnn.inplace_copy(z, x)),
        (3, lambda: aclnn.add(x, y, out=z)),
    ]
    times = race({str(index): call for index, (_, call) in enumerate(streams)})
    return max(n * a.nbytes / time for (n, _), time in zip(streams, times.values(), strict=True))


def summary(results: Sequence[Result], sizes: Sequence[str]) -> list[str]:
    """A Markdown table: a row for each case, then the geometric means."""
    rows = [["Case", *(f"{SIZES[size]:,} elements" for size in sizes)], ["---"] * (1 + len(sizes))]
    for name in dict.fromkeys(result.case.name for result in results):
        own = [result for result in results if result.case.name == name]
        rows.append([name, *(f"{x.ratio:.2f}x {x.best_peer} ({duration(x.ours)})" for x in own)])
    for group in *dict.fromkeys(result.case.group for result in results), "all":
        chosen = [result for result in results if group in (result.case.group, "all")]
        means = [statistics.geometric_mean(x.ratio for x in chosen if x.size == s) for s in sizes]
        rows.append([f"**Geometric mean, {group}**", *(f"**{mean:.2f}x**" for mean in means)])
    return [f"| {' | '.join(row)} |" for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="parts of case or group names; default: all")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--peers", nargs="+", choices=contenders.PEERS, default=contenders.PEERS)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10_000))
    parser.add_argument("--chart", type=Path, help="write an SVG chart of the ratios")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{hardware()}, seed {options.seed}")
    results = []
    for case in CASES:
        if any(part in f"{case.name} {case.group}" for part in options.cases or [""]):
            for size in options.sizes:
                results.append(result := measure(case, size, options.peers, options.seed))
                times = {"opgraph": result.ours, **result.peers}
                listed = ", ".join(f"{name} {duration(time)}" for name, time in times.items())
                print(f"{result.ratio:5.2f}x  {case.name}, {size}: {listed}", flush=True)
    print("", *summary(results, options.sizes), sep="\n")
    if streamed := [x for x in results if x.size == "large" and x.case.memory_bound]:
        bandwidth = streaming_bandwidth()
        print(f"\nShare of the streaming bandwidth, {bandwidth / 1e9:.0f} GB/s:")
        for result in streamed:
            print(f"{result.bytes_moved / result.ours / bandwidth:5.0%}  {result.case.name}")
    if options.chart:
        points = [(x.case.name, f"{SIZES[x.size]:,} elements", x.ratio) for x in results]
        options.chart.write_text(ratio_chart(points), "utf-8")


if __name__ == "__main__":
    main()
