"""Where a profile's time goes, and with a program, on which lines and in which modules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich.text import Text

from opgraph.ascend.model.results import Place
from opgraph.ascend.model.text import counted, format_us
from opgraph.ascend.model.totals import Totals
from opgraph.display.labels import printable
from opgraph.profiles import Alignment, Profile
from opgraph.profiles.kernels import Signature
from opgraph.profiles.profile import CallGroup
from opgraph.sources import Sources
from opgraph.views import opaque
from opgraph.views.breakdown import Line, render_findings
from opgraph.views.launches import kernel_dict
from opgraph.views.totals import (
    as_dicts,
    columns,
    cost_text,
    heading,
    quotation,
    render_changed,
    render_ranked,
    render_totals,
    top,
)

_SHAPES_SHOWN = 3  # of a call's inputs


def profile_dict(profile: Profile) -> dict[str, Any]:
    return {
        "totals": profile.totals._asdict(),
        "steps": profile.steps,
        "devices": profile.devices,
        "calls": len(profile.calls),
        "collectives": {"count": len(profile.collectives), "duration_us": profile.collectives_us},
        "ops": as_dicts(profile.ops),
        "ranking": list(map(_group_dict, profile.ranking)),
    }


def _group_dict(group: CallGroup) -> dict[str, Any]:
    names = "api", "calls", "duration_us", "overhead_us", "causes"
    kernels = [
        {name: getattr(kernel, name) for name in ("name", "op", "core", "role")}
        | {"inputs": list(map(str, kernel.inputs)), "outputs": list(map(str, kernel.outputs))}
        | {"duration_us": duration}
        for kernel, duration in group.timed
    ]
    return {name: getattr(group, name) for name in names} | {"kernels": kernels}


def render_profile(profile: Profile, show_all: bool) -> Iterator[Text]:
    extent = f" and {counted(profile.steps, 'step')}" if profile.steps else ""
    extent += f", on {profile.devices} devices" if profile.devices > 1 else ""
    calls = counted(len(profile.calls), "call")
    yield Text(f"Measured: {counted(len(profile.kernels), 'kernel')} in {calls}{extent}\n", "bold")
    yield from render_totals(profile.totals)
    if profile.collectives:
        collectives = counted(len(profile.collectives), "collective")
        time = format_us(profile.collectives_us)
        yield Text(f"Not counted: {collectives} in {time}, which includes waiting.", "dim")
    if profile.totals.ai_cpu is None:
        yield Text("The profile does not give every kernel's core, as at level 0.", "yellow")
    if worst := [group for group in profile.ranking if group.overhead_us]:
        yield heading("Calls that lose most time to casts, copies and the AI CPU")
        yield from top(worst, show_all, _worst_calls)
    if costliest := sorted(profile.ranking, key=lambda group: -group.duration_us):
        yield heading("Costliest calls")
        yield from top(costliest, show_all, _costliest_calls)


def _worst_calls(groups: Sequence[CallGroup]) -> Iterator[Text]:
    rows = ([format_us(group.overhead_us), *_call_cells(group)] for group in groups)
    header, *lines = columns([["lost", "time", "calls", "call"], *rows])
    indent = " " * (len(header) - len("call") + 2)
    yield header
    for group, line in zip(groups, lines, strict=True):
        yield line
        yield from (Text(printable(f"{indent}likely: {x}"), "yellow") for x in group.causes)


def _costliest_calls(groups: Sequence[CallGroup]) -> Iterator[Text]:
    return columns([["time", "calls", "call"], *map(_call_cells, groups)])


def _call_cells(group: CallGroup) -> list[str]:
    ops = ", ".join(kernel.op for kernel in group.kernels)
    call = f"{group.api}: {ops}" if group.api else ops
    return [format_us(group.duration_us), f"{group.calls:,}", call + _shapes(group.kernels)]


def _shapes(kernels: Sequence[Signature]) -> str:
    inputs = next((kernel.inputs for kernel in kernels if kernel.inputs), ())
    shown = [str(x) for x in inputs if x.shape] or list(map(str, inputs))
    more = ", ..." * (len(shown) > _SHAPES_SHOWN)
    return f" on {', '.join(shown[:_SHAPES_SHOWN])}{more}" if shown else ""


def alignment_dict(alignment: Alignment, findings: Iterable[Line]) -> dict[str, Any]:
    found = {line.place: line.to_dict()["kernels"] for line in findings}
    missing, other_sizes = alignment.missing, alignment.other_sizes
    timed = zip(alignment.launches.kernels, alignment.measured_us, strict=True)
    return {
        "runs": alignment.runs,
        "assumptions": alignment.launches.assumptions,
        "opaque": opaque.to_dict(alignment.launches),
        "matched": alignment.matched._asdict(),
        "lines": [
            place._asdict() | totals._asdict() | {"findings": found.get(place, [])}
            for place, totals in alignment.lines.items()
        ],
        "modules": as_dicts(alignment.modules),
        "unexpected": as_dicts(alignment.unexpected),
        "kernels": [
            kernel_dict(kernel)
            | {"measured_us": measured, "missing_from_runs": missing.get(kernel, 0)}
            | {"has_other_size": kernel in other_sizes}
            for kernel, measured in timed
        ],
    }


def render_alignment(
    alignment: Alignment, findings: Iterable[Line], sources: Sources, show_all: bool
) -> Iterator[Text]:
    matched, whole, lines = alignment.matched, alignment.profile.totals, alignment.lines
    yield heading(
        f"Matched: {matched.kernels:,} of {counted(whole.kernels, 'kernel')}"
        f" and {matched.duration_us:,.1f} of {format_us(whole.duration_us)},"
        f" in {counted(alignment.runs, 'run')} of the program"
    )
    yield Text(f"Predicted for {alignment.launches.assumptions}.", "dim")
    yield from (Text(note, "magenta") for note in [alignment.launches.opaque_note] if note)
    if other_sizes := alignment.other_sizes:
        kernel, measured = next(iter(other_sizes.items()))
        warning = (
            f"The result has another size in {counted(len(other_sizes), 'kernel')}: {kernel.op} at"
            f" {kernel.place} gives {kernel.outputs[0]}, and {measured.outputs[0]} in the profile."
        )
        yield Text(printable(warning), "yellow")
    found = {line.place: line for line in findings}

    def render_lines(places: Sequence[Place]) -> Iterator[Text]:
        for place in places:
            yield Text(printable(f"{place}  ({_cost(lines[place])})"), "bold")
            yield from quotation(sources.line(*place))
            if place in found:
                yield from render_findings(found[place])

    yield heading("Measured time by source line")
    yield from render_changed(sources)
    if found:
        yield Text("Casts, copies and savings are the launch model's, for one run.", "dim")
    yield from top(list(lines), show_all, render_lines)
    if len(alignment.modules) > 1:
        yield heading("Measured time by module")
        yield from render_ranked("module", alignment.modules, show_all)
    yield from _unmatched(alignment, show_all)


def _cost(totals: Totals) -> str:
    overhead = totals.casts_us + totals.copies_us
    cost = cost_text(totals.duration_us, totals.kernels)
    return f"{cost}, {format_us(overhead)} of it in casts and copies" if overhead else cost


def _unmatched(alignment: Alignment, show_all: bool) -> Iterator[Text]:
    if alignment.unexpected:
        yield heading("Measured, but not predicted")
        yield from render_ranked("kernel", alignment.unexpected, show_all)
    missing: Counter[str] = Counter()
    for kernel, runs in alignment.missing.items():
        missing[f"{kernel.name} at {kernel.place}"] += runs
    if missing:
        yield heading("Predicted, but not measured")
        rows = [[f"{count:,}", name] for name, count in missing.most_common()]
        yield from top(rows, show_all, lambda shown: columns([["kernels", "kernel"], *shown]))
