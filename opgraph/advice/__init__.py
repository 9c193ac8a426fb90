"""Edits to a PyTorch model that would save kernels on a chip.

A rule proposes a rewrite of the model's calls, with words for the same edit in its source. The
advice is given only if the rewritten calls are accepted, and launch fewer kernels in less time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from opgraph.advice import conversions, idioms
from opgraph.advice.edits import Advice, Model, is_decomposed
from opgraph.ascend import Kernel
from opgraph.ascend.chips import Chip, as_chip
from opgraph.ascend.program.rewrites import has_long_list, list_readers, source_of
from opgraph.ascend.program.trials import REFUSALS, Saving
from opgraph.ir import Graph, Node
from opgraph.lowering.program import Call

__all__ = ["Advice", "advise"]

_Subject = TypeVar("_Subject")
_MEMBERS_TRIED = 32


def advise(program: Graph, chip: Chip | str = "910B") -> list[Advice]:
    """The best advice for each kernel of a program with fixed sizes. Exact advice comes first.

    Each piece holds by itself, and the exact ones can be followed together.
    """
    model = Model(program.pruned(), as_chip(chip))
    calls = [node for node in model.program.nodes if node.op is Call and not is_decomposed(node)]
    sites = [site for call in calls for site in conversions.sites(model, call)]
    sites = _affordable(sites, lambda site: filter(has_long_list, [site.call]))
    calls = _affordable(calls, lambda x: () if source_of(x) is None else list_readers(model, x))
    found = [
        *_tried(model, conversions.KERNEL_RULES, sites),
        *_tried(model, (*conversions.CALL_RULES, *idioms.RULES), calls),
    ]
    chosen = []
    avoided: set[Kernel] = set()
    retyped: set[Node] = set()
    # Savings within a microsecond are alike to the model, and then the rules' order decides.
    for advice in sorted(found, key=lambda x: (not x.exact, -round(x.saving.duration_us))):
        # Either cast of `x.float() * y.float()` can go, but not both.
        clashes = advice.exact and not retyped.isdisjoint(advice.retyped)
        if not clashes and not avoided.issuperset(advice.avoided):
            chosen.append(advice)
            avoided.update(advice.avoided)
            retyped.update(advice.retyped)
    return chosen


def _affordable(
    subjects: list[_Subject], long_lists: Callable[[_Subject], Iterable[Node]]
) -> list[_Subject]:
    """Only the first members of a long list, since each trial rebuilds the whole of it."""
    counts: Counter[Node] = Counter()
    kept = []
    for subject in subjects:
        counts.update(lists := list(long_lists(subject)))
        if all(counts[call] <= _MEMBERS_TRIED for call in lists):
            kept.append(subject)
    return kept


def _tried(
    model: Model,
    rules: Iterable[Callable[[Model, _Subject], Advice | None]],
    subjects: list[_Subject],
) -> Iterator[Advice]:
    for rule in rules:
        for subject in subjects:
            with suppress(*REFUSALS):
                advice = rule(model, subject)
                if advice and _is_worthwhile(advice.saving):
                    yield advice


def _is_worthwhile(saving: Saving) -> bool:
    return saving.kernels > 0 and saving.duration_us > 0 and saving.ai_cpu_kernels >= 0
