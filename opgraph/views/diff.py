"""What changed between two programs or profiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from rich.text import Text

from opgraph.ascend.model.text import counted
from opgraph.display.labels import printable
from opgraph.profiles.diff import Change, Diff, LinePair, Side
from opgraph.views.totals import ROWS, columns, count_cell, heading, time_cell, top

_COUNTS = {"kernels": "kernels", "casts": "casts", "copies": "copies", "AI CPU": "ai_cpu"}


def to_dict(diff: Diff) -> dict[str, Any]:
    def figures(change: Change[Any]) -> dict[str, Any]:
        return {"old": change.old, "new": change.new}

    def line_dict(change: Change[LinePair]) -> dict[str, Any]:
        old, new = (place and place._asdict() for place in change.key)
        return {"old_line": old, "new_line": new, "code": _code(diff, change.key)} | figures(change)

    return {
        "old": _side_dict(diff.old),
        "new": _side_dict(diff.new),
        "per_step": diff.is_per_step,
        "compared": figures(diff.totals),
        "ops": {change.key: figures(change) for change in diff.ops},
        "modules": {change.key: figures(change) for change in diff.modules},
        "lines": list(map(line_dict, diff.lines)),
    }


def _side_dict(side: Side) -> dict[str, Any]:
    return {
        "measured": side.is_measured,
        "steps": side.steps,
        "totals": side.totals._asdict(),
        "assumptions": side.launches and side.launches.assumptions,
        "unknown_calls": side.unknown_calls,
    }


def render(diff: Diff, show_all: bool) -> Iterator[Text]:
    totals = diff.totals
    rows = [["old", "new", "change", "old time", "new time", "change", ""]]
    for title, (count, time) in ROWS.items():
        counts = count_cell(totals.old[count]), count_cell(totals.new[count]), _grown(totals, count)
        times = time_cell(totals.old[time]), time_cell(totals.new[time]), _grown(totals, time)
        rows.append([*counts, *times, title])
    yield from columns(rows)
    yield Text()
    yield from _notes(diff)
    lines = [Change(_line_title(diff, x.key), x.old, x.new) for x in diff.lines]
    modules = diff.modules if len({*diff.old.modules, *diff.new.modules}) > 1 else []
    for subject, changes in {"line": lines, "module": modules, "op type": diff.ops}.items():
        if changes:
            yield heading(f"Changes by {subject}")
            yield from _change_table(subject, changes, show_all)


def _notes(diff: Diff) -> Iterator[Text]:
    for name, side in ("Old", diff.old), ("New", diff.new):
        if not side.is_measured and side.launches:
            yield Text(f"{name}: a model, not a measurement: {side.launches.assumptions}.", "dim")
        elif diff.is_per_step and side.steps:
            yield Text(f"{name}: measured, the mean of {counted(side.steps, 'step')}.", "dim")
        else:
            yield Text(f"{name}: measured, the whole profile.", "dim")
        for call, count in side.unknown_calls.items():
            yield Text(printable(f"  Cost unknown: {count}x {call}"), "yellow")
    if not diff.is_per_step:
        yield Text("Not both profiles mark their steps, so they must hold equally many.", "yellow")
    if not diff.has_lines:
        yield Text("For lines and modules, give the program with --against.", "dim")


def _change_table(subject: str, changes: list[Change[str]], show_all: bool) -> Iterator[Text]:
    def table(shown: Sequence[Change[str]]) -> Iterator[Text]:
        figures = "duration_us", *_COUNTS.values()
        rows = ([*(_grown(change, name) for name in figures), change.key] for change in shown)
        return columns([["time", *_COUNTS, subject], *rows])

    return top(changes, show_all, table)


def _grown(change: Change[Any], figure: str) -> str:
    if change.old[figure] is None or change.new[figure] is None:
        return "?"
    growth = change.growth(figure)
    cell = time_cell if figure.endswith("_us") else count_cell
    return f"{'+' * (growth > 0)}{cell(growth)}" if growth else "0"


def _code(diff: Diff, pair: LinePair) -> str:
    side, place = (diff.new, pair.new) if pair.new else (diff.old, pair.old)
    return side.code.get(place, "") if place else ""


def _line_title(diff: Diff, pair: LinePair) -> str:
    if pair.old is None or pair.new is None:
        place = f"{pair.new} (new)" if pair.new else f"{pair.old} (gone)"
    else:
        place = str(pair.new) if pair.new == pair.old else f"{pair.new} (was {pair.old})"
    return f"{place}  {_code(diff, pair)}".rstrip()
