"""The edits that would save most, which a report opens with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rich.text import Text

from opgraph import ascend
from opgraph.advice import Recommendation, recommend
from opgraph.advice.edits import is_backward, place_of
from opgraph.ascend.model import with_sizes
from opgraph.ascend.model.results import Place
from opgraph.ascend.model.text import counted, format_us
from opgraph.display.labels import printable
from opgraph.ir import Graph
from opgraph.lowering.program import Call
from opgraph.sources import AS_THEY_STAND, Sources
from opgraph.views.totals import cost_text, top

_MOST_LINES = 6  # quoted for one edit


class Advised(NamedTuple):
    launches: ascend.Launches  # of the calls that the edits were tried on
    recommendations: list[Recommendation]  # exact ones first
    sources: Sources

    @property
    def ranked(self) -> list[Recommendation]:
        return sorted(self.recommendations, key=lambda x: -x.saving.duration_us)


def advice_for(
    graph: Graph, launches: ascend.Launches, sources: Sources = AS_THEY_STAND
) -> Advised:
    """For the chip and the sizes of `launches`."""
    chip = launches.chip
    program = ascend.written_program(graph, chip)
    if not program:
        return Advised(launches, [], sources)
    program, _ = with_sizes(
        program, {x: n for x, n in launches.sizes.items() if x in program.names}
    )
    return Advised(ascend.launch_calls(program, chip), recommend(program, chip, sources), sources)


def mark(exact: bool) -> str:
    return "exact" if exact else "value-changing"


def saving_text(duration_us: float, kernels: int) -> str:
    if kernels < 0:
        return f"{format_us(duration_us)}, with {counted(-kernels, 'kernel')} more"
    return f"{format_us(duration_us)} and {counted(kernels, 'kernel')}"


def as_dict(edit: Recommendation) -> dict[str, Any]:
    first = edit.first
    return {
        "kind": first.kind,
        "text": first.text,
        "write": first.code,
        "exact": first.exact,
        **edit.place._asdict(),
        "lines": [place._asdict() for place in _places(edit)],
        "times": len(edit.pieces),
        "exceptions": edit.exceptions,
        "saving": edit.saving._asdict(),
    }


def render(advised: Advised, show_all: bool = False) -> Iterator[Text]:
    def rows(edits: Sequence[Recommendation]) -> Iterator[Text]:
        for rank, edit in enumerate(edits, 1):
            yield from _described(rank, edit, edits[: rank - 1], advised.sources)

    if advised.recommendations:
        whole = cost_text(advised.launches.duration_us, len(advised.launches.kernels))
        yield Text(f"Top advice, for a program of {whole}", "bold")
        yield from top(advised.ranked, show_all, rows)
        yield Text()


def _described(
    rank: int, edit: Recommendation, above: Sequence[Recommendation], sources: Sources
) -> Iterator[Text]:
    first, saving, times = edit.first, edit.saving, len(edit.pieces)
    saved = saving_text(saving.duration_us, saving.kernels) + f" over {times} uses" * (times > 1)
    yield Text(printable(f"{rank}. {edit.place}  (saves {saved})"), "bold")
    for place in _places(edit)[-_MOST_LINES:]:
        if code := sources.line(*place):
            label = place.line if place.file == edit.place.file else place
            yield Text(printable(f"     {label}: {code}"), "cyan")
    colour = "green" if first.exact else "yellow"
    yield Text(printable(f"   {mark(first.exact)}: {first.text}"), colour)
    if first.code:
        yield Text(printable(f"   write: {first.code}"), colour)
    if edit.exceptions:
        others = counted(edit.exceptions, "other such call")
        module = first.call.origin.module if first.call.origin else ""
        example = f" It holds in {module}, for one." if module else ""
        yield Text(printable(f"   Not for {others} from this line.{example}"), "yellow")
    shared = [str(i) for i, x in enumerate(above, 1) if not x.avoided.isdisjoint(edit.avoided)]
    if shared:
        yield Text(f"   Part of this saving is also in {' and '.join(shared)}.", "dim")


def _places(edit: Recommendation) -> list[Place]:
    """The lines that the line to write replaces, in the order in which they run."""
    trial = edit.first.trial
    if not edit.first.code:
        return [edit.place]
    calls = [x for x in trial.removed if x.op is Call and not is_backward(x)]
    return list(dict.fromkeys(map(place_of, sorted(calls, key=trial.survey.step.__getitem__))))
