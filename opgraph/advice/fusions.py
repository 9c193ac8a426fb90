"""How a row of the table of fused operators becomes advice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from opgraph.advice.edits import Advice, Model, is_backward, line_in_module
from opgraph.advice.patterns import Match, Pattern, api_of
from opgraph.ascend.program.rewrites import source_of
from opgraph.ascend.program.trials import REFUSALS, Rejected, Trial
from opgraph.ascend.storage import parent
from opgraph.ir import Kind, Node, Value
from opgraph.l0.families.layout import Empty


class Rewrite(NamedTuple):
    text: str
    code: str  # the line to write
    new: Mapping[Value, Value]
    prepared: Sequence[Value] = ()  # made once, ahead of the step
    at: Node | None = None  # the call whose line to edit, if not the pattern's last arithmetic


class Fusion(NamedTuple):
    """The pattern's last result is named `y`."""

    kind: str
    ends: str  # the APIs that the pattern can end in
    pattern: Pattern
    rewrite: Callable[[Model, Match], Rewrite]
    # What autograd makes of the pattern, for each gradient. Only the first must be there.
    gradients: Sequence[Pattern] = ()


def fused(model: Model, fusion: Fusion) -> Iterator[Advice]:
    """Goes from the last call to the first, so that the longest form of a pattern wins."""
    ends = fusion.ends.split()
    taken: set[Node] = set()
    # Under checkpointing, the backward pass runs a line again, and that run has the gradients.
    recomputed: Counter[Hashable] = Counter()
    for call in reversed(model.calls):
        if api_of(call) not in ends or call in taken:
            continue
        line = line_in_module(call)
        for match in (x for y in call.results for x in fusion.pattern(y, Match({"y": y}))):
            if not all(_writes_own_memory(x, match) for x in match.calls):
                continue
            complete = _with_gradients(model, fusion, match, taken)
            if complete is None and (is_backward(call) or not recomputed[line]):
                continue
            with suppress(*REFUSALS):
                advice = _tried(model, fusion, complete or match)
                taken.update(advice.trial.removed)
                recomputed[line] += -1 if complete is None else is_backward(call)
                yield advice
                break


def trial_of(model: Model, rewrite: Rewrite) -> Trial:
    nodes = {old.node for old in rewrite.new}
    if not all(old in rewrite.new for node in nodes for old in node.results):
        raise Rejected("a call has results that the rewrite does not give")
    if any(old.dtype is not new.dtype for old, new in rewrite.new.items()):
        raise Rejected("the fused operator gives another dtype")
    replacements = {node: [rewrite.new[old] for old in node.results] for node in nodes}
    return model.edit(replacements, rewrite.prepared)


def _tried(model: Model, fusion: Fusion, match: Match) -> Advice:
    # A last cast may be on another line, as where autocast makes it for the next operator.
    last = next(call for call in match.calls if source_of(call) is None)
    rewrite = fusion.rewrite(model, match)
    trial = trial_of(model, rewrite)
    is_trained = any(map(model.backward_of, match.calls))
    if is_trained and not all(call in trial.removed for call in match.calls):
        raise Rejected("the backward pass reads what the fused operator does not give")
    return Advice(fusion.kind, rewrite.at or last, rewrite.text, trial, code=rewrite.code)


def _writes_own_memory(call: Node, match: Match) -> bool:
    """A fused operator would not write to a tensor that was there before."""
    target = parent(call.result)
    return target is None or target.op is Empty or target.node in match.calls


def _with_gradients(model: Model, fusion: Fusion, match: Match, taken: set[Node]) -> Match | None:
    """The match with its backward calls, if it has any. None if they fit no pattern."""
    if not any(map(model.backward_of, match.calls)):
        return match
    views = [x.node for call in match.calls for x in call.operands if x.op.kind is Kind.VIEW]
    backward = {x for node in (*match.calls, *views) for x in model.backward_of(node)} - taken
    results = [x.result for x in sorted(backward, key=model.step.__getitem__, reverse=True)]

    def extended(match: Match, pattern: Pattern) -> Match | None:
        return next((found for result in results for found in pattern(result, match)), None)

    if not fusion.gradients or not (found := extended(match, fusion.gradients[0])):
        return None
    for pattern in fusion.gradients[1:]:
        found = extended(found, pattern) or found
    return found
