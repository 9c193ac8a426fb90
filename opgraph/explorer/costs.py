"""The kernels as written, with their estimated or measured times, by source line and by module."""

from __future__ import annotations

from opgraph.advice import Recommendation
from opgraph.ascend import Kernel, Launches
from opgraph.ascend.model.text import counted, format_us
from opgraph.ascend.model.totals import Runs, Totals, add_up, add_up_by
from opgraph.explorer.calls import quoted
from opgraph.explorer.history import History
from opgraph.explorer.tables import Record
from opgraph.ir import Graph, Origin
from opgraph.profiles import Alignment, Profile, align
from opgraph.sources import Sources
from opgraph.views import advice


def describe_costs(
    graph: Graph,
    launches: Launches,
    drawn: Launches,
    history: History,
    profile: Profile | None,
    sources: Sources,
    quote_source: bool,
) -> Record:
    """`drawn` has the same kernels as `launches`, with the nodes and calls that the page draws."""
    kernels = launches.kernels
    alignment = align(profile, launches) if profile else None
    times = alignment.measured_us if alignment else [x.duration_us for x in kernels]
    runs = {x: Runs(x.role, x.core, 1, us or 0.0) for x, us in zip(kernels, times, strict=True)}
    lines = add_up_by((x.place, runs[x]) for x in kernels)
    modules = add_up_by((launches.module_name(x.origin), runs[x]) for x in kernels)
    line_ranks = {place: rank for rank, place in enumerate(lines)}
    module_ranks = {name: rank for rank, name in enumerate(modules)}
    # As in the report, only a PyTorch program gets advice, which is to edit PyTorch code.
    edits = advice.advice_for(graph, launches, sources).ranked if graph.torch_npu else []
    changed = list(map(_changed_kernels, edits))
    return {
        "launches": [
            _figures(add_up([runs[kernel]]))
            | _kernel(kernel)
            | {
                "unmatched": time is None,
                "node": history.ids.get(shown.node),
                "call": history.calls.get(shown.origin),
                "line": line_ranks[kernel.place],
                "module": module_ranks[launches.module_name(kernel.origin)],
                "advice": [i for i, x in enumerate(changed) if (kernel.origin, kernel.op) in x],
            }
            for kernel, shown, time in zip(kernels, drawn.kernels, times, strict=True)
        ],
        "lines": [
            _figures(totals) | place._asdict() | {"quote": quoted(*place) if quote_source else ""}
            for place, totals in lines.items()
        ],
        "modules": [_figures(totals) | {"name": name} for name, totals in modules.items()],
        "advice": [_advice(edit, history) for edit in edits],
        "profile": _profile_note(alignment) if alignment else "",
    }


def _figures(totals: Totals) -> Record:
    counts = {"kernels": totals.kernels, "casts": totals.casts, "copies": totals.copies}
    return counts | {"time": totals.duration_us}


def _kernel(kernel: Kernel) -> Record:
    return {
        "name": kernel.name,
        "core": kernel.core,
        "cause": "; ".join(filter(None, [kernel.cause, kernel.note])),
        "bytes": kernel.bytes_moved,
        "estimate": kernel.duration_us,
    }


def _changed_kernels(edit: Recommendation) -> set[tuple[Origin | None, str]]:
    """By origin and op, since the edit was tried on its own copy of the kernels."""
    tried = (call for piece in edit.pieces for call in piece.trial.before)
    origins = {piece.call.origin for piece in edit.pieces}
    edited = [kernel for call in tried if call.origin in origins for kernel in call.kernels]
    return {(kernel.origin, kernel.op) for kernel in (*edit.avoided, *edited)}


def _advice(edit: Recommendation, history: History) -> Record:
    return advice.as_dict(edit) | {
        "mark": advice.mark(edit.first.exact),
        "calls": [history.calls.get(piece.call.origin) for piece in edit.pieces],
    }


def _profile_note(alignment: Alignment) -> str:
    matched, whole = alignment.matched, alignment.profile.totals
    note = (
        f"Measured times are the means over {counted(alignment.runs, 'run')} of the program."
        f" Matched: {matched.kernels:,} of the profile's {counted(whole.kernels, 'kernel')},"
        f" and {matched.duration_us:,.1f} of its {format_us(whole.duration_us)}."
    )
    if missing := alignment.missing:
        note += f" Missing from a run: {counted(len(missing), 'predicted kernel')}."
    if other_sizes := alignment.other_sizes:
        note += f" The result has another size in {counted(len(other_sizes), 'kernel')}."
    return note
