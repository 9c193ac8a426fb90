"""Everything that the page shows, as plain data. page/data.js describes the fields."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from opgraph import ascend
from opgraph.ascend.prediction import written_launches
from opgraph.explorer.calls import describe_calls, linked, number_origins
from opgraph.explorer.costs import describe_costs
from opgraph.explorer.fused import describe_fused, planned_nodes
from opgraph.explorer.history import History
from opgraph.explorer.memory import cann_workspace, describe_device_memory, fused_workspace
from opgraph.explorer.tables import Record
from opgraph.ir import Graph
from opgraph.ir.collector import collector_paused
from opgraph.passes.account import Account
from opgraph.passes.pipeline import Choice, ensure_optimized
from opgraph.profiles import Profile
from opgraph.sources import Sources
from opgraph.views.report import report

Progress: TypeAlias = Callable[[str], object]


def gather(
    graph: Graph,
    passes: Iterable[Choice] | None,
    sizes: Mapping[str, int],
    chip: ascend.Chip,
    sources: Sources,
    quote_source: bool,
    progress: Progress,
    profile: Profile | None = None,
) -> Record:
    """Without `passes`, an optimized graph is shown with those that it went through."""
    progress("Running the passes")
    account: Account = ensure_optimized(graph, passes).account
    before, after = account.before, account.after
    origins = number_origins(before)
    with collector_paused():
        history = History(account, origins)
    progress(f"Modelling the {chip.series}'s kernels")
    # `ascend.launches` knows each kernel's node, but would simplify an optimized graph's calls.
    launches = (written_launches if before.is_optimized else ascend.launches)(before, sizes, chip)
    drawn = linked(launches, before)
    # The optimized graph still has its calls, if there were any, and so the cost as written too.
    costs = report(after, (), launches.sizes, chip)
    unfused = costs if after.program else report(before, (), launches.sizes, chip)
    planned = planned_nodes(costs, after)
    progress("Trying advice, and generating code")
    return {
        "steps": history.steps,
        "versions": history.versions.rows,
        "types": history.types.rows,
        "rules": history.rules.rows,
        "declined": _declined(account, history),
        "calls": describe_calls(before, launches, history, quote_source),
        **describe_costs(before, launches, drawn, history, profile, sources, quote_source),
        "fused": describe_fused(costs, after, planned, history),
        "chip": chip.series,
        "assumptions": launches.assumptions,
        "opaque": launches.opaque_note,
        "costs": [cost._asdict() for cost in (unfused.written, unfused.today, costs.fused)],
        "memory": describe_device_memory(unfused.memory, history),
        "workspaces": {
            "written": cann_workspace(drawn, history),
            "fused": fused_workspace(costs.plan, planned, history),
        },
    }


def _declined(account: Account, history: History) -> list[Record]:
    return [
        {
            "node": history.ids.get(item.node),
            "pass": item.pass_name,
            "rule": item.label,
            "reason": item.reason,
            "witness": item.witness and str(item.witness),
        }
        for item in account.declined
    ]
