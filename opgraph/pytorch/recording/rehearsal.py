"""Operators that the CPU runs fused and an NPU in parts, such as attention with a float mask.

The parts are PyTorch's own for a device without the fused kernel. So a second recording on meta
tensors gives them, forward and backward.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from opgraph.pytorch.recording.composites import Composites, Forward
from opgraph.pytorch.recording.recorder import Recorder
from opgraph.pytorch.recording.spans import Step, resolved
from opgraph.pytorch.recording.tape import Entry, Span, Variable, mapped, variables_in

Present = tuple[bool, ...]  # for each result, whether a backward pass brings it a gradient


class _Pass(NamedTuple):
    operands: list[Variable]  # for a backward pass, the results' gradients
    entries: list[Entry]
    results: list[Variable | None]


def with_rehearsals(steps: Sequence[Step], is_shown: bool) -> Iterator[Step]:
    passes: dict[Forward, list[Present]] = defaultdict(list)
    for step in steps:
        if isinstance(step, Entry) and (span := _rehearsed(step)) and step is not span.whole:
            passes[span].append(_present(step))
    made: dict[Hashable, dict[Present, _Pass]] = {}  # layers repeat
    saved: dict[Forward, dict[Any, Any]] = defaultdict(dict)
    for step in steps:
        if not (isinstance(step, Entry) and (span := _rehearsed(step))):
            yield step
            continue
        forms = repr(mapped(Variable, lambda x: x.form, span.arguments))
        key = span.operator, forms, span.needs_gradient, *passes[span]
        if key not in made:
            made[key] = _rehearse(span, passes[span], is_shown)
        if step is span.whole:
            yield from _copies(made[key][()], step, step.operands, saved[span])
        else:
            gradients = list(variables_in(step.args[0]))
            yield from _copies(made[key][_present(step)], step, gradients, dict(saved[span]))


def _rehearsed(entry: Entry) -> Forward | None:
    span = entry.saved_in
    return (
        span if isinstance(span, Forward) and span.how.definition and span.needs_gradient else None
    )


def _present(backward: Entry) -> Present:
    return tuple([gradient is not None for gradient in backward.args[0]])


def _copies(
    rehearsed: _Pass, whole: Entry, operands: list[Variable], names: dict[Any, Any]
) -> Iterator[Entry]:
    """`names` has the real run's variables and spans for the rehearsal's, and gains new ones."""

    def renamed(variable: Variable) -> Any:
        return names.setdefault(variable, Variable.unseen(variable.form))

    results = whole.result if isinstance(whole.result, list | tuple) else [whole.result]
    names.update(zip(rehearsed.operands, operands, strict=True))
    aliases = []
    for ours, real in zip(rehearsed.results, results, strict=True):
        if ours and real and names.setdefault(ours, real) is not real:  # two biases have one
            aliases.append(
                Entry(torch.ops.aten.clone.default, (names[ours],), {}, real, whole.place)
            )
    for entry in rehearsed.entries:
        args, keywords, result = mapped(
            Variable, renamed, (entry.args, entry.keywords, entry.result)
        )
        saved_in = entry.saved_in and names.setdefault(entry.saved_in, Span(whole.place))
        yield Entry(entry.operator, args, keywords, result, whole.place, None, saved_in)
    yield from aliases


def _meta(variable: Variable) -> Any:
    shape, strides, _, dtype, *_ = variable.form
    return torch.empty_strided(shape, strides, dtype=dtype, device="meta")


@torch.inference_mode(False)  # type: ignore[untyped-decorator]
@torch.enable_grad()  # type: ignore[untyped-decorator]
def _rehearse(span: Forward, passes: list[Present], is_shown: bool) -> dict[Present, _Pass]:
    """The forward pass has the key ()."""
    assert span.how.definition
    recorder, given = Recorder(), mapped(Variable, _meta, span.arguments)
    operands = [x for x in tree_leaves(given) if torch.is_tensor(x)]
    leaves = [
        x.requires_grad_() for x, needs in zip(operands, span.needs_gradient, strict=True) if needs
    ]
    made, owners = {}, {}

    def end_pass(key: Present, start: int, taken: list[Any], results: list[Any]) -> None:
        made[key] = _Pass(recorder.variables(taken), [], recorder.variables(results))
        for event in recorder.events[start:]:
            owners[event.whole if isinstance(event, Span) else event] = made[key]

    with Composites(recorder).intercepting():
        with recorder:
            results = tree_leaves(span.how.definition(**given))
        end_pass((), 0, operands, results)
        for present in dict.fromkeys(passes):
            reached = [x for x, has_gradient in zip(results, present, strict=True) if has_gradient]
            gradients, start = [x.new_empty(x.shape) for x in reached], len(recorder.events)
            with recorder:
                found = iter(
                    torch.autograd.grad(reached, leaves, gradients, True, allow_unused=True)
                )
            of_operands = [next(found) if x.requires_grad else None for x in operands]
            end_pass(present, start, gradients, of_operands)
    needed = variables_in([x.results for x in made.values()])
    for step in resolved(list(recorder.events), needed, is_shown):
        if isinstance(step, Entry):
            owners[step].entries.append(step)
    return made
