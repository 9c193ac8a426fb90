"""Runs several pipelines of passes on one graph, and measures what each makes of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from opgraph import backends
from opgraph.ascend.model import with_sizes
from opgraph.backends.cpu import get_num_threads
from opgraph.driver.stopwatch import Stopwatch, race
from opgraph.driver.verify import verify
from opgraph.ir import Graph, OpgraphError
from opgraph.ir.graph import Array
from opgraph.passes.pipeline import Choice, optimize
from opgraph.views.pipelines import Contender, PipelineComparison
from opgraph.views.report import fused_cost, fused_plan


def compare_pipelines(
    graph: Graph,
    pipelines: Sequence[tuple[str, Sequence[Choice]]],
    sizes: Mapping[str, int],
    inputs: Sequence[Array],
    turns: int,
) -> PipelineComparison:
    """Each pipeline comes with its title. They are timed on `inputs`, which have these `sizes`."""
    modelled, sizes = with_sizes(graph, sizes)
    # The model takes a size from data to be as large as it can be; a run finds the real one.
    before = graph.at({x: sizes[x] for x in graph.input_names}) if graph.data_sizes else modelled
    caveats = list(_caveats(graph))
    contenders: list[Contender] = []
    stopwatches: dict[int, Stopwatch] = {}
    for title, passes in pipelines:
        after = optimize(modelled, passes)
        cost = fused_cost(fused_plan(after))
        contender = Contender(title, cost.kernels, cost.casts, cost.bytes_moved, cost.workspace)
        if not graph.opaque_calls:
            after = after if before is modelled else optimize(before, passes)
            with _noting_failure(f"No bits were compared after {title}", caveats):
                found = verify(before, after, backends.default())
                difference = repr(found) if found else None
                contender = replace(contender, bits_changed=bool(found), difference=difference)
            with _noting_failure(f"No time was measured after {title}", caveats):
                stopwatches[len(contenders)] = Stopwatch(after, inputs)
        contenders.append(contender)
    timings = race(list(stopwatches.values()), turns)
    for index, (seconds, noise) in zip(stopwatches, timings, strict=True):
        contenders[index] = replace(contenders[index], cpu_time_us=seconds * 1e6, noise=noise)
    return PipelineComparison(contenders, sizes, get_num_threads(), caveats)


def _caveats(graph: Graph) -> Iterator[str]:
    if graph.is_optimized:
        yield "The target is already optimized, so each pipeline runs on top of its earlier passes."
    if names := dict.fromkeys(call.attrs["name"] for call in graph.opaque_calls):
        yield f"Nothing was run, and the figures leave out the opaque calls: {', '.join(names)}."


@contextmanager
def _noting_failure(consequence: str, caveats: list[str]) -> Iterator[None]:
    """A graph that cannot run still has its other figures."""
    try:
        yield
    except OpgraphError as error:
        caveats.append(f"{consequence}: {error}")
