"""Chooses, for each span on a tape, between the whole operator and its parts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from opgraph.pytorch.recording.tape import Draw, Entry, Event, Freed, Read, Span, Variable

Step = Entry | Read | Freed | Draw


def resolved(events: Sequence[Event], results: Iterable[Variable], is_shown: bool) -> list[Step]:
    """The tape without spans, and without the views that nothing reads.

    A span keeps its parts if something else reads what they computed, as a second derivative does.
    `is_shown` asks for torch_npu's calls, and not for those that run.
    """
    spans = {event if isinstance(event, Span) else event.span for event in events}
    split = {x for x in spans if x and (x.keeps_parts or (x.is_shown_only and not is_shown))}
    results = set(results)
    while True:
        count = len(split)
        steps = _needed(events, set(results), split)
        split.update([x for x in spans if x and x.needs_whole in split])
        if len(split) == count:
            return steps


def _needed(events: Sequence[Event], read: set[Variable], split: set[Span]) -> list[Step]:
    """Adds to `split` the spans that turn out to need their parts."""
    steps: list[Step] = []
    for event in reversed(events):
        step = _chosen(event, split)
        if isinstance(step, Entry) and step.is_view and read.isdisjoint(step.results):
            continue
        if isinstance(step, Entry | Read):
            operands = step.operands
            read.update(operands)
            split.update([x.private_to for x in operands if x.private_to])
        if step:
            steps.append(step)
    return steps[::-1]


def _chosen(event: Event, split: set[Span]) -> Step | None:
    if isinstance(event, Span):
        return None if event in split else event.whole
    if event.span is None or event.span in split:
        return event
    # Later operators may read a part's view of a tensor that the span did not make.
    is_view = isinstance(event, Entry) and event.is_view
    return event if is_view and event.operands[0].storage.span is not event.span else None
