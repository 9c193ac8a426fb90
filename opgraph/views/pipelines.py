"""One graph after each of several pipelines of passes, side by side."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from opgraph.display.labels import printable
from opgraph.display.table import plain_table

_UNKNOWN = "?"
_NOTES = """\
kernels to workspace: the "fully fused" column of opgraph report. A model, not a measurement.
bits: against the target before these passes, on cpu, with special, edge and random values.
time: measured on this machine's CPU (threads: {threads}). It is no NPU's time.
noise: the pipelines take turns; time is the best turn, and the median one was this much slower."""


@dataclass(frozen=True)
class Contender:
    """What one pipeline makes of the graph. A figure is None if it could not be measured."""

    passes: str
    kernels: int
    casts: int
    bytes_moved: int
    workspace: int
    bits_changed: bool | None = None
    difference: str | None = None  # the first that was found
    cpu_time_us: float | None = None
    noise: float | None = None  # as a share of the time


@dataclass(frozen=True)
class PipelineComparison:
    pipelines: Sequence[Contender]
    sizes: Mapping[str, int]
    threads: int
    caveats: Sequence[str]  # such as why a figure is missing

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "timed_on": "cpu"}


def render(comparison: PipelineComparison) -> Iterator[RenderableType]:
    contenders = comparison.pipelines
    table = plain_table("")
    for contender in contenders:
        table.add_column(Text(printable(contender.passes)), justify="right", overflow="fold")
    for field in "kernels", "casts", "bytes_moved", "workspace":
        table.add_row(field.replace("_", " "), *[f"{getattr(x, field):,}" for x in contenders])
    verdicts = {False: "same", True: "changed", None: _UNKNOWN}
    table.add_row("bits", *[verdicts[x.bits_changed] for x in contenders])
    table.add_row("time on cpu (us)", *[_figure(x.cpu_time_us, ",.1f") for x in contenders])
    table.add_row("noise", *[_figure(x.noise, ".0%") for x in contenders])
    yield table
    yield Text(f"\n{_NOTES.format(threads=comparison.threads)}", "dim")
    if sizes := [f"{name}={size}" for name, size in comparison.sizes.items()]:
        yield Text(printable(f"Sizes: {', '.join(sizes)}"), "dim")
    for x in contenders:
        if x.difference:
            yield Text(printable(f"After {x.passes}, {x.difference}"), "yellow")
    yield from (Text(printable(caveat), "magenta") for caveat in comparison.caveats)


def _figure(number: float | None, form: str) -> str:
    return _UNKNOWN if number is None else format(number, form)
