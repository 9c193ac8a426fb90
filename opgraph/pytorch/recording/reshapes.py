"""Finds where a recorded run would have computed something else from other strides.

A reshape is a view for some strides and a copy for others. That shows if either tensor is written
afterwards, while the program still uses the operand.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import torch

from opgraph.pytorch.recording.composites import Forward
from opgraph.pytorch.recording.tape import Entry, Event, Read, Span, Storage, Variable

aten = torch.ops.aten
_KEPT_WHOLE = (aten.reshape.default, aten.contiguous.default)
# A `view` on the tape may have been a `flatten` in the program.
_VIEWS = (aten.view.default, aten._reshape_alias.default, aten.contiguous.default)


def storages_whose_strides_show(
    events: Sequence[Event], results: Iterable[Variable]
) -> set[Storage]:
    made_at: dict[Variable, int] = {}
    last_use: dict[Variable, int] = {}
    reshapes: dict[int, Entry] = {}
    for position, event in enumerate(events):
        is_idle_contiguous = type(event) is Span
        use = event.whole if isinstance(event, Span) and is_idle_contiguous else event
        if isinstance(use, Entry | Read):
            last_use.update(dict.fromkeys(use.operands, position))
        if isinstance(use, Entry):
            for variable in use.results:
                made_at.setdefault(variable, position)
            if _is_reshape_by_program(use):
                reshapes[position] = use
    last_use.update(dict.fromkeys(results, len(events)))

    def shows(position: int, reshape: Entry) -> bool:
        storage = reshape.args[0].storage
        if max(storage.last_write, reshape.result.storage.last_write) <= position:
            return False
        return storage.is_outside or any(
            made_at.get(x, position) < position < last_use.get(x, position)
            for x in storage.variables.values()
        )

    return {entry.args[0].storage for position, entry in reshapes.items() if shows(position, entry)}


def _is_reshape_by_program(entry: Entry) -> bool:
    if entry.place.backward:
        return False
    if isinstance(entry.span, Forward) and entry.span.operator not in _KEPT_WHOLE:
        return False
    is_contiguous_copy = entry.keywords.get("memory_format") is torch.contiguous_format
    return entry.operator in _VIEWS or (entry.operator is aten.clone.default and is_contiguous_copy)
