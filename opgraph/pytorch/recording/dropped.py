"""Finds the results that a script computes and lets go, as a timing loop does."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from opgraph.pytorch.recording.tape import Entry, Event, Read, Storage


def dropped_results(
    events: Sequence[Event], wanted: Collection[Storage], held: Iterable[Storage]
) -> list[Storage]:
    """Those of `wanted` that reach no held tensor, write or read, and so would seem dead code."""
    live, dropped = set(held), []
    for event in reversed(events):
        if isinstance(event, Entry) and not event.is_view:
            made = [x.storage for x in (*event.results, *event.written)]
            for storage in made:
                if storage in wanted and not (storage in live or storage.is_outside):
                    live.add(storage)
                    dropped.append(storage)
            if any(x in live or x.is_outside for x in made):
                live.update([x.storage for x in event.operands])
        elif isinstance(event, Read):
            live.update([x.storage for x in event.operands])
    return dropped[::-1]
