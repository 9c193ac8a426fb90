"""Edits to a PyTorch model that would save kernels on a chip.

A rule proposes a rewrite of the model's calls, with words for the same edit in its source. The
advice is given only if the rewritten calls are accepted, and take less time.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from opgraph.advice import conversions, cores
from opgraph.advice.dtype_reads import checked_against_source
from opgraph.advice.edits import Advice, Model, is_backward, is_decomposed
from opgraph.advice.fused import FUSIONS
from opgraph.advice.fusions import fused
from opgraph.advice.optimizers import fused_steps
from opgraph.advice.projections import fused_projection
from opgraph.advice.recommendations import Recommendation, gathered
from opgraph.ascend.chips import Chip, as_chip
from opgraph.ascend.program.rewrites import has_long_list, list_readers, source_of
from opgraph.ascend.program.trials import REFUSALS
from opgraph.ir import Graph, Node
from opgraph.ir.collector import collector_paused
from opgraph.sources import AS_THEY_STAND, Sources

__all__ = ["Advice", "Recommendation", "recommend"]

_Subject = TypeVar("_Subject")
_MEMBERS_TRIED = 32
_LAUNCH_US = 5.0  # an allowance for the host's time per launch, which the model does not count


@collector_paused()
def recommend(
    program: Graph, chip: Chip | str = "910B", sources: Sources = AS_THEY_STAND
) -> list[Recommendation]:
    """The edits to a program with fixed sizes: the exact ones, then the others, each by saving.

    Each holds by itself, and the exact ones can be followed together.
    """
    model = Model(program, as_chip(chip))
    calls = [call for call in model.calls if not is_decomposed(call) and not is_backward(call)]
    calls = _affordable(calls, lambda x: () if source_of(x) is None else list_readers(model, x))
    # On a line with a backward pass, any edit but dropping a copy would change the gradients.
    untrained = [call for call in calls if not model.backward_of(call)]
    sites = [site for call in untrained for site in conversions.sites(model, call)]
    sites = _affordable(sites, lambda site: filter(has_long_list, [site.call]))
    found = [
        *(advice for fusion in FUSIONS for advice in fused(model, fusion)),
        *fused_steps(model),
        *_tried(model, conversions.KERNEL_RULES, sites),
        *_tried(model, conversions.COPY_RULES, calls),
        *_tried(model, (conversions.needless_cast, fused_projection, *cores.RULES), untrained),
    ]
    checked = (checked_against_source(x, sources) for x in found if _is_worthwhile(x))
    return gathered(model, filter(None, checked))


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
                if advice := rule(model, subject):
                    yield advice


def _is_worthwhile(advice: Advice) -> bool:
    with suppress(*REFUSALS):
        saving = advice.saving
        needed_us = 0 if saving.kernels > 0 else _LAUNCH_US * (1 - saving.kernels)
        return saving.duration_us > needed_us and saving.ai_cpu_kernels >= 0
    return False
