"""Which of a recorded program's steps the host would run, if the program ran on an NPU."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.pytorch.recording.spans import Step
from opgraph.pytorch.recording.tape import Entry, Read, Storage

_TRANSFERS = ("npu::_to_card", "npu::_to_host", "aten::copy_")  # the first two are the stand-in's


def steps_on_host(steps: Sequence[Step]) -> set[Entry | Read]:
    uses = [step for step in steps if isinstance(step, Entry | Read)]
    on_card = {x.storage for use in uses for x in use.operands if x.storage.is_on_card}
    return _off_card(uses, on_card) if on_card else _on_host_scalars(uses)


def _on_host_scalars(uses: Sequence[Entry | Read]) -> set[Entry | Read]:
    """A program for the CPU does not say, so only arithmetic on the host's numbers stays there."""
    on_host = {x.storage for use in uses for x in use.operands if x.storage.is_on_host}
    found: set[Entry | Read] = set()
    for use in uses:
        results = use.results if isinstance(use, Entry) else []
        storages = {x.storage for x in use.operands}
        if storages and storages <= on_host and not any(x.form.shape for x in results):
            found.add(use)
            on_host.update([x.storage for x in results])
        elif isinstance(use, Entry):
            on_host.difference_update([x.storage for x in use.written])
    return found


def _off_card(uses: Sequence[Entry | Read], on_card: set[Storage]) -> set[Entry | Read]:
    """The stand-in knows where the program's tensors are, but not those that PyTorch makes.

    An operator's tensors are all on one side, except for transfers and operands without axes.
    """
    entries = [x for x in uses if isinstance(x, Entry) and x.operator.name() not in _TRANSFERS]
    count = 0
    while count < len(on_card):
        count = len(on_card)
        for entry in *entries, *reversed(entries):
            if any(x.storage in on_card for x in (*entry.operands, *entry.results)):
                on_card.update([x.storage for x in entry.operands if x.form.shape])
                on_card.update([x.storage for x in entry.results])
    tensors = {x: [*x.operands, *(x.results if isinstance(x, Entry) else ())] for x in uses}
    return {use for use in uses if not any(x.storage in on_card for x in tensors[use])}
