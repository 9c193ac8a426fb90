"""What a graph costs as written, with the rewrites that a chip allows today, and fully fused."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rich.console import RenderableType
from rich.text import Text

from opgraph import ascend
from opgraph.ascend.chips import DEFAULT_CHIP
from opgraph.ascend.memory import DeviceMemory, device_memory
from opgraph.ascend.model import with_sizes
from opgraph.ascend.model.duration import ai_core_us
from opgraph.ascend.model.text import ranking_lines, wait_lines
from opgraph.ascend.model.work import flops
from opgraph.ascend.storage import Roots
from opgraph.display.labels import printable
from opgraph.display.table import plain_table
from opgraph.ir import Graph, GraphError, Input
from opgraph.ir import dtypes as dt
from opgraph.ir.collector import collector_paused
from opgraph.ir.errors import not_a_graph
from opgraph.ir.opaque import Opaque
from opgraph.l0.core.casts import Cast
from opgraph.lowering.program import Call
from opgraph.passes.account import Declined
from opgraph.passes.analysis.patterns import beneath_views
from opgraph.passes.fusion.launches import Launch
from opgraph.passes.fusion.memory import MemoryPlan, place_by_lifetime, plan_memory
from opgraph.passes.pipeline import Choice, ensure_optimized
from opgraph.sources import AS_THEY_STAND, Sources
from opgraph.views import memory, opaque
from opgraph.views.launches import summary_dict
from opgraph.views.totals import heading, render_totals, top

_COLUMNS = {"written": "as written", "today": "{chip} today", "fused": "fully fused"}
_NOTES = """\
time: the kernels' estimated durations. The host's time to launch each comes on top.
as written: the kernels that CANN launches for these calls. A cast to the same type is none.
{chip} today: after the rewrites that leave every call an accepted aclnn call.
fully fused: after the passes, if the chip could launch fused kernels; its casts are inside them."""


class Cost(NamedTuple):
    kernels: int
    casts: int
    bytes_moved: int  # read plus written
    workspace: int  # bytes; CANN's is that of the largest call
    temporaries: int  # the peak bytes of tensors that the program passes from call to call
    duration_us: float


@dataclass(frozen=True)
class Report:
    written: Cost
    today: Cost
    fused: Cost
    launches: ascend.Launches  # as written
    optimized: Graph  # with its account
    plan: MemoryPlan  # the kernels of the fully fused graph
    memory: DeviceMemory  # as written

    def __repr__(self) -> str:
        kernels = ", ".join(f"{getattr(self, column).kernels} {column}" for column in _COLUMNS)
        return f"<Report of kernels: {kernels}>"

    @property
    def refusals(self) -> list[str]:
        """The calls that the library would not run at all."""
        refused = (call for call in self.launches.calls if call.refusal)
        return [f"{call.source}: {call.refusal}".removeprefix(": ") for call in refused]

    @property
    def differences(self) -> list[str]:
        """The lines where torch_npu's results differ from PyTorch's by more than rounding."""
        calls = self.optimized.torch_npu
        origins = [node.origin for node in calls.nodes if node.origin] if calls else []
        lines = (f"{x.source}: {x.difference}".removeprefix(": ") for x in origins if x.difference)
        return list(dict.fromkeys(lines))

    @property
    def warnings(self) -> list[str]:
        """What CANN's docs do not promise on this chip, once for each API."""
        calls = (call for call in self.launches.calls if call.warning and not call.refusal)
        return list(dict.fromkeys(f"{call.api}: {call.warning}" for call in calls))

    def to_dict(self) -> dict[str, Any]:
        return {
            **{column: getattr(self, column)._asdict() for column in _COLUMNS},
            **summary_dict(self.launches),
            "refusals": self.refusals,
            "warnings": self.warnings,
            "differences": self.differences,
            "memory": self.memory.to_dict(),
            "account": self.optimized.account.to_dict(),
        }


@collector_paused()
def report(
    graph: Graph,
    passes: Iterable[Choice] | None = None,
    sizes: Mapping[str, int] | None = None,
    chip: ascend.Chip | str = "910B",
) -> Report:
    """What a graph costs on a chip: `.written`, `.today` and `.fused`, as in `opgraph report`.

    All figures come from models. `sizes` gives the named dimensions.

    Without `passes`, an optimized graph is reported as it is, and any other after the default ones.
    """
    if not isinstance(graph, Graph):
        raise GraphError(not_a_graph("report", graph))
    # A graph that is already optimized still has the calls that it came from.
    graph, sizes = with_sizes(graph, sizes or {})
    held = device_memory(graph, chip=chip)
    launches = replace(held.launches, sizes=sizes)
    program = ascend.written_program(graph, launches.chip)
    written = today = _launched(launches, program)
    if program:
        simplified = ascend.simplify(program, chip)
        today = _launched(ascend.launch_calls(simplified, launches.chip), simplified)
    optimized = ensure_optimized(graph, passes)
    plan = fused_plan(optimized)
    return Report(written, today, fused_cost(plan, launches.chip), launches, optimized, plan, held)


def _launched(launches: ascend.Launches, program: Graph | None) -> Cost:
    totals = launches.totals
    temporaries = _temporaries(program) if program else 0
    sizes = launches.bytes_moved, launches.workspace, temporaries
    return Cost(totals.kernels, totals.casts, *sizes, totals.duration_us)


def _temporaries(program: Graph) -> int:
    owners = Roots()
    kept = {owners[value] for value in program.outputs}
    kept.update(program.inputs)
    calls = [node for node in program.nodes if node.op in (Call, Opaque)]
    touched = [[owners[value] for value in (*call.operands, *call.results)] for call in calls]
    passed = [[value for value in values if value not in kept] for values in touched]
    return place_by_lifetime(passed, lambda value: int(value.spec.nbytes))[1]


def _with_shared_results(graph: Graph) -> Graph:
    """Return whole tensors in place of their views, since a device returns those without a copy."""
    if graph.program is None:
        return graph
    owners = Roots()
    results = {}
    for value, returned in zip(graph.results, graph.program.results, strict=True):
        base = beneath_views(value, limit=None)[0]
        if owners[returned].op is not Input:
            results[owners[returned], base] = base if base.node.operands else value
    returns = tuple(range(len(results)))
    return graph.replace(results=tuple(results.values()), returns=returns, program=None)


def fused_plan(optimized: Graph) -> MemoryPlan:
    return plan_memory(_with_shared_results(optimized))


def fused_cost(plan: MemoryPlan, chip: ascend.Chip = DEFAULT_CHIP) -> Cost:
    nodes = {node for launch in plan.launches for node in launch.nodes}
    casts = sum(
        node.op is Cast and node.operands[0].dtype is not node.result.dtype for node in nodes
    )
    moved = sum(launch.bytes_moved for launch in plan.launches)
    duration = math.fsum(fused_us(launch, chip) for launch in plan.launches)
    return Cost(len(plan.launches), casts, moved, plan.size, 0, duration)


def fused_us(launch: Launch, chip: ascend.Chip) -> float:
    """A fused kernel would run on AI Core, and stream its data as an Add does."""
    product = launch.contraction
    dtype, work = (product.operands[0].dtype, flops(product)) if product else (dt.float32, 0)
    return ai_core_us(chip, "Add" if launch.nodes else "Memcpy", dtype, launch.bytes_moved, work)


def summary(report: Report) -> Iterator[RenderableType]:
    """The totals, the calls that the chip refuses, and where torch_npu gives other values."""
    chip = report.launches.chip.series
    table = plain_table("", *[title.format(chip=chip) for title in _COLUMNS.values()])
    for column in table.columns[1:]:
        column.justify = "right"
    costs = [getattr(report, column) for column in _COLUMNS]
    unknown = " + ?" if report.launches.opaque_calls else ""
    table.add_row("time (us)", *(f"{cost.duration_us:,.1f}{unknown}" for cost in costs))
    for field in Cost._fields[:-1]:
        figures = (getattr(cost, field) for cost in costs)
        table.add_row(field.replace("_", " "), *(f"{figure:,}" for figure in figures))
    yield table
    yield Text(f"\n{_NOTES.format(chip=chip)}", "dim")
    yield Text(f"A model, not a measurement: {report.launches.assumptions}.", "dim")
    yield from opaque.render(report.launches)
    yield from (Text(printable(f"The {chip} refuses {x}"), "red") for x in report.refusals)
    yield from (Text(f"Not promised: {warning}", "yellow") for warning in report.warnings)
    yield from (Text(printable(f"Under torch_npu, {x}"), "yellow") for x in report.differences)
    yield from (Text(printable(line), "yellow") for line in wait_lines(report.launches.waits))


def render(
    report: Report, show_all: bool = False, sources: Sources = AS_THEY_STAND
) -> Iterator[RenderableType]:
    """The report for a terminal."""
    yield from summary(report)
    if report.launches.kernels:
        yield heading("Time, as written")
        yield from render_totals(report.launches.totals)
        yield heading("Costliest kernels, as written")
        yield from (Text(f"  {line}") for line in ranking_lines(report.launches.ranking, show_all))
    yield from memory.render(report.memory, sources)
    account = report.optimized.account
    fired = Counter(item.label for item in account.fired if item.removed)
    if fired:
        yield heading("Rewrites")
        yield from top(fired.most_common(), show_all, _counted_lines)
    sections: dict[str, list[Declined]] = {}
    for item in account.declined:
        sections.setdefault(_TITLES.get(item.pass_name, "Rewrites declined"), []).append(item)
    for title, declined in sections.items():
        yield heading(title)
        counts = Counter(f"{x.node.op.name}{x.place}: {x.explanation}" for x in declined)
        yield from top(counts.most_common(), show_all, _counted_lines)


_TITLES = {"casts": "Casts that stay", "fuse": "Fusions declined"}


def _counted_lines(counts: Sequence[tuple[str, int]]) -> Iterator[Text]:
    return (Text(printable(f"  {count}x {line}")) for line, count in counts)
