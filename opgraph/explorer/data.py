"""Everything that the page shows, as plain data. page/data.js describes the fields."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from opgraph import ascend
from opgraph.backends.cpu import generated_code
from opgraph.display.labels import short_type
from opgraph.explorer.calls import (
    cann_workspace,
    describe_calls,
    describe_launch,
    linked,
    number_origins,
)
from opgraph.explorer.history import History
from opgraph.explorer.tables import Record, Table
from opgraph.ir import Graph, OpgraphError, TensorSpec
from opgraph.ir.collector import collector_paused
from opgraph.passes.account import Account
from opgraph.passes.fusion.memory import plan_memory
from opgraph.passes.pipeline import Choice, ensure_optimized
from opgraph.views.report import report

Progress: TypeAlias = Callable[[str], object]


def gather(
    graph: Graph,
    passes: Iterable[Choice] | None,
    sizes: Mapping[str, int],
    chip: ascend.Chip,
    quote_source: bool,
    progress: Progress,
) -> Record:
    """Without `passes`, an optimized graph is shown with those that it went through."""
    progress("Running the passes")
    account: Account = ensure_optimized(graph, passes).account
    before, after = account.before, account.after
    origins = number_origins(before)
    with collector_paused():
        history = History(account, origins)
    progress(f"Modelling the {chip.series}'s kernels")
    launches = linked(ascend.launches(before, sizes, chip), before)
    # The optimized graph still has its calls, if there were any, and so the cost as written too.
    costs = report(after, (), launches.sizes, chip)
    unfused = costs if after.program else report(before, (), launches.sizes, chip)
    progress("Generating code")
    return {
        "steps": history.steps,
        "versions": history.versions.rows,
        "types": history.types.rows,
        "rules": history.rules.rows,
        "declined": _declined(account, history),
        "calls": describe_calls(before, launches, quote_source),
        "launches": [describe_launch(x, history, origins.get(x.origin)) for x in launches.kernels],
        "chip": chip.series,
        "assumptions": launches.assumptions,
        "opaque": launches.opaque_note,
        "costs": [cost._asdict() for cost in (unfused.written, unfused.today, costs.fused)],
        "workspaces": {
            "written": cann_workspace(launches, history),
            "fused": _fused_workspace(after, launches, history),
        },
        "code": _code(after),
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


def _fused_workspace(graph: Graph, launches: ascend.Launches, history: History) -> Record:
    sized = graph.at(launches.sizes) if graph.names else graph
    shown = dict(zip(sized.nodes, graph.nodes, strict=True))
    plan = plan_memory(sized)
    buffers = [
        {
            "type": short_type(TensorSpec(storage.shape, storage.dtype)),
            **placement._asdict(),
            "node": history.ids.get(shown[storage.node]) if storage.node in shown else None,
        }
        for storage, placement in plan.placements.items()
    ]
    return {"size": plan.size, "kernels": len(plan.launches), "buffers": buffers}


def _code(graph: Graph) -> Record:
    """Each kernel's LLVM IR. Layers repeat their kernels, so a text is kept once, compressed."""
    texts = Table()
    try:
        graph.refuse_opaque_calls()
        kernels = [list(map(texts.add, group)) for group in generated_code(graph)]
    except OpgraphError as error:
        return {"texts": [], "kernels": [], "error": str(error)}
    packed = [base64.b64encode(zlib.compress(text.encode())).decode() for text in texts.rows]
    return {"texts": packed, "kernels": kernels}
