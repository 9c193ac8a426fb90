"""Which of a program's calls each chip refuses, runs on AI CPU, or is not promised to run."""

from __future__ import annotations

import enum
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from rich.console import RenderableType
from rich.text import Text

from opgraph.ascend import CallLaunch, Chip, Core, launches
from opgraph.ascend.chips import SERIES_NAMES, as_chip
from opgraph.ascend.model.launches import assumptions
from opgraph.display.labels import printable
from opgraph.display.table import plain_table
from opgraph.ir import Graph, OpgraphError


class Problem(enum.StrEnum):
    """What can go wrong with a call, worst first. A call that is not promised often works."""

    REFUSED = "refused"
    AI_CPU = "AI CPU"
    NOT_PROMISED = "not promised"
    UNKNOWN_CORE = "unknown core"
    OPAQUE = "opaque"


_STYLES = {Problem.REFUSED: "red", Problem.AI_CPU: "yellow"}


class ChipFinding(NamedTuple):
    """One problem of the calls that a source line makes to one API."""

    source: str
    problem: Problem
    api: str
    cause: str
    calls: int
    chips: tuple[str, ...]


@dataclass(frozen=True)
class ChipComparison:
    findings: tuple[ChipFinding, ...]  # grouped by source line, the worst first
    totals: Mapping[str, Mapping[Problem, int]]  # by chip, the calls that have each problem
    calls: int
    assumptions: str

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"findings": [finding._asdict() for finding in self.findings]}


def compare_chips(
    graph: Graph,
    sizes: Mapping[str, int] | None = None,
    chips: Iterable[Chip | str] | Chip | str = SERIES_NAMES,
) -> ChipComparison:
    """Run the launch model for each chip, and gather the calls that go wrong on any."""
    chosen = dict.fromkeys(map(as_chip, [chips] if isinstance(chips, Chip | str) else chips))
    if not chosen:
        raise OpgraphError("chips is empty; expected at least one chip")
    models = [launches(graph, sizes, chip) for chip in chosen]
    affected: dict[tuple[str, Problem, str, str, int], list[str]] = defaultdict(list)
    totals = {}
    for model in models:
        found = [(call, *item) for call in model.calls for item in _problems(call)]
        counts = Counter((call.source, problem, call.api, cause) for call, problem, cause in found)
        for key, count in counts.items():
            affected[*key, count].append(model.chip.name)
        totals[model.chip.name] = {
            kind: len({call for call, problem, _ in found if problem is kind}) for kind in Problem
        }
    findings = [ChipFinding(*key, tuple(names)) for key, names in affected.items()]
    calls = max(len(model.calls) for model in models)
    assumed = assumptions(*chosen, sizes=models[0].sizes, tensors=models[0].tensors)
    return ChipComparison(_worst_first(findings), totals, calls, assumed)


def _problems(call: CallLaunch) -> Iterator[tuple[Problem, str]]:
    if call.node and call.is_opaque:
        yield Problem.OPAQUE, call.node.attrs["why"]
    if call.refusal:  # it launches nothing, so nothing else about it matters
        yield Problem.REFUSED, call.refusal.cause
        return
    for core, problem in (Core.AI_CPU, Problem.AI_CPU), (Core.UNKNOWN, Problem.UNKNOWN_CORE):
        kernels = (kernel for kernel in call.kernels if kernel.core is core)
        if names := dict.fromkeys(f"{x.op} of {(*x.inputs, *x.outputs)[0].dtype}" for x in kernels):
            yield problem, ", ".join(names)
    if call.warning:
        yield Problem.NOT_PROMISED, call.warning


def _worst_first(findings: list[ChipFinding]) -> tuple[ChipFinding, ...]:
    lines: dict[str, list[ChipFinding]] = defaultdict(list)
    for x in sorted(
        findings, key=lambda x: (list(Problem).index(x.problem), -len(x.chips), -x.calls)
    ):
        lines[x.source].append(x)
    return tuple([finding for line in lines.values() for finding in line])


def render(comparison: ChipComparison) -> Iterator[RenderableType]:
    table = plain_table(f"calls, of {comparison.calls}", *comparison.totals)
    for column in table.columns[1:]:
        column.justify = "right"
    for problem in Problem:
        counts = [totals[problem] for totals in comparison.totals.values()]
        if any(counts) or problem not in (Problem.UNKNOWN_CORE, Problem.OPAQUE):
            table.add_row(problem, *map(str, counts))
    yield table
    source = None
    for x in comparison.findings:
        if x.source != source:
            source = x.source
            yield Text(f"\n{printable(source or 'an unknown line')}", "bold")
        subject = f"{x.calls}x " * (x.calls > 1) + (x.api or "the graph")
        line = f"  {x.problem} on {', '.join(x.chips)}: {subject}: {x.cause}"
        yield Text(printable(line), _STYLES.get(x.problem, ""))
    yield Text(f"\nA model, not a measurement: {comparison.assumptions}.", "dim")
