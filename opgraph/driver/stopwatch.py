"""Times graphs against each other on `cpu`."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.driver.compiled import Compiled
from opgraph.driver.verify import spare_inputs
from opgraph.ir import Graph
from opgraph.ir.collector import collector_paused
from opgraph.ir.graph import Array

_TURN_SECONDS = 0.02


class Timing(NamedTuple):
    seconds: float  # of a run, in the best turn
    noise: float  # the share by which the median turn was slower


class Stopwatch:
    """A graph as it is, compiled and run once, so that no turn pays for either."""

    def __init__(self, graph: Graph, inputs: Sequence[Array]) -> None:
        self.graph, self.inputs = graph, inputs
        self.plan = Compiled(graph, "cpu", optimize=False).plan(spare_inputs(graph, inputs))
        self._one_run()

    def turn(self) -> float:
        """The median of as many runs as fit in a turn."""
        end = time.perf_counter() + _TURN_SECONDS
        runs = [self._one_run()]
        while time.perf_counter() < end:
            runs.append(self._one_run())
        return statistics.median(runs)

    def _one_run(self) -> float:
        inputs = spare_inputs(self.graph, self.inputs)  # so that every run meets the same values
        start = time.perf_counter()
        self.plan.run(inputs)
        return time.perf_counter() - start


@collector_paused()
def race(stopwatches: Sequence[Stopwatch], turns: int) -> list[Timing]:
    """They take turns, so that a change in the machine's load falls on all alike."""
    rounds = [[stopwatch.turn() for stopwatch in stopwatches] for _ in range(turns)]
    return [Timing(min(x), statistics.median(x) / min(x) - 1) for x in zip(*rounds, strict=True)]
