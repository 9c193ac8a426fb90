"""Gathers the advice on every run of a line into one edit, and drops edits that others cover."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import filterfalse

from opgraph.advice.edits import Advice, Model, is_backward, place_of
from opgraph.ascend import Kernel
from opgraph.ascend.model.results import Place
from opgraph.ascend.program.trials import Saving
from opgraph.ir import Node
from opgraph.ir.cached import cached_property


@dataclass(frozen=True, eq=False)
class Recommendation:
    """One edit to the source, with a piece of advice for each time that its line runs."""

    pieces: list[Advice]
    exceptions: int  # like calls on the line, for which the edit does not hold or saves nothing

    @property
    def first(self) -> Advice:
        return self.pieces[0]

    @property
    def place(self) -> Place:
        return place_of(self.first.call)

    @cached_property
    def saving(self) -> Saving:
        kernels, on_ai_cpu, moved, times = zip(*(x.saving for x in self.pieces), strict=True)
        return Saving(sum(kernels), sum(on_ai_cpu), sum(moved), math.fsum(times))

    @cached_property
    def avoided(self) -> set[Kernel]:
        return {kernel for piece in self.pieces for kernel in piece.avoided}


def gathered(model: Model, found: Iterable[Advice]) -> list[Recommendation]:
    """Exact edits come first, and then those that save most."""
    alike: dict[Hashable, list[Advice]] = defaultdict(list)
    for advice in _compatible(found):
        alike[place_of(advice.call), advice.text, advice.code, advice.exact].append(advice)
    peers: dict[Hashable, set[Node]] = defaultdict(set)
    for call in filterfalse(is_backward, model.calls):
        peers[_likeness(call)].add(call)
    edits = []
    for pieces in map(_disjoint, alike.values()):
        pieces.sort(key=lambda x: is_backward(x.call))  # a checkpoint's second runs come last
        keys = {_likeness(x.call) for x in pieces}
        others = set().union(*(peers[key] for key in keys))
        edits.append(
            Recommendation(pieces, len(others.difference(*(x.trial.removed for x in pieces))))
        )
    chosen = []
    avoided: set[Kernel] = set()
    for edit in sorted(edits, key=lambda x: _preference(x.first.exact, x.saving)):
        if not avoided.issuperset(edit.avoided):
            chosen.append(edit)
            avoided.update(edit.avoided)
    return chosen


def _preference(exact: bool, saving: Saving) -> tuple[bool, int]:
    """Savings within a microsecond are alike to the model, and then the rules' order decides."""
    return not exact, -round(saving.duration_us)


def _compatible(found: Iterable[Advice]) -> Iterable[Advice]:
    """Either cast of `x.float() * y.float()` can go exactly, but not both."""
    retyped: set[Node] = set()
    for advice in sorted(found, key=lambda x: _preference(x.exact, x.saving)):
        if not advice.exact or retyped.isdisjoint(advice.retyped):
            retyped.update(advice.retyped)
            yield advice


def _disjoint(pieces: list[Advice]) -> list[Advice]:
    """So that their savings add up."""
    kept = []
    avoided: set[Kernel] = set()
    for piece in pieces:
        if avoided.isdisjoint(piece.avoided):
            kept.append(piece)
            avoided.update(piece.avoided)
    return kept


def _likeness(call: Node) -> Hashable:
    return place_of(call), call.attrs["api"], call.result.dtype
