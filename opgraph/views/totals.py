"""Tables of totals, and the cut that keeps a long report short."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from rich.text import Text

from opgraph.ascend.model.text import RANKED, counted, format_us
from opgraph.ascend.model.totals import Totals
from opgraph.display.labels import printable
from opgraph.sources import Sources

_Item = TypeVar("_Item")

# The title of each row, and its count and time in Totals.
ROWS = {
    "work": ("work", "work_us"),
    "casts": ("casts", "casts_us"),
    "copies": ("copies", "copies_us"),
    "  format changes among them": ("format_changes", "format_changes_us"),
    "all": ("kernels", "duration_us"),
    "  on AI CPU among them": ("ai_cpu", "ai_cpu_us"),
}


def columns(rows: Iterable[Sequence[str]]) -> Iterator[Text]:
    """A header and rows of figures. A row's name comes last, so a long one breaks no column."""
    cells = list(rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)][:-1]
    for number, (*figures, name) in enumerate(cells):
        line = "  ".join([*map(str.rjust, figures, widths), printable(name)])
        yield Text(line, "" if number else "bold underline")


def top(
    items: Sequence[_Item], show_all: bool, render: Callable[[Sequence[_Item]], Iterable[Text]]
) -> Iterator[Text]:
    """The first ten items, and how to see the rest."""
    shown = items if show_all else items[:RANKED]
    yield from render(shown)
    if len(shown) < len(items):
        yield Text(f"and {len(items) - len(shown):,} more; --all shows them", "dim")


def heading(title: str) -> Text:
    return Text(f"\n{title}", "bold")


def cost_text(duration_us: float, kernels: int) -> str:
    return f"{format_us(duration_us)} in {counted(kernels, 'kernel')}"


def quotation(code: str) -> Iterator[Text]:
    """A line of source under its heading, if it is known."""
    if code:
        yield Text(f"    {printable(code)}", "cyan")


def render_changed(sources: Sources) -> Iterator[Text]:
    return (Text(printable(note), "yellow") for note in sources.notes())


def count_cell(count: float | None) -> str:
    return "?" if count is None else f"{round(count, 2):,.12g}"


def time_cell(duration_us: float | None) -> str:
    return "?" if duration_us is None else format_us(duration_us)


def render_totals(totals: Totals) -> Iterator[Text]:
    rows = [["time", "share", "kernels", ""]]
    for title, names in ROWS.items():
        count, time = (getattr(totals, name) for name in names)
        share = "?" if time is None else f"{time / (totals.duration_us or 1):.0%}"
        rows.append([time_cell(time), share, count_cell(count), title])
    return columns(rows)


def render_ranked(subject: str, totals: Mapping[str, Totals], show_all: bool) -> Iterator[Text]:
    def render(names: Sequence[str]) -> Iterator[Text]:
        rows = [["time", "kernels", "casts", "copies", "AI CPU", subject]]
        for name in names:
            x = totals[name]
            counts = map(count_cell, (x.kernels, x.casts, x.copies, x.ai_cpu))
            rows.append([format_us(x.duration_us), *counts, name])
        return columns(rows)

    return top(list(totals), show_all, render)


def as_dicts(totals: Mapping[str, Totals]) -> dict[str, Any]:
    return {name: x._asdict() for name, x in totals.items()}
