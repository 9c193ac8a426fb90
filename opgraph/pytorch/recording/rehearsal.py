"""Attention that the CPU fuses and torch_npu does not, as the operators that torch_npu runs.

Those are PyTorch's own for a device without a fused kernel, so a second recording on meta tensors
gives them, forward and backward.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from opgraph.pytorch.decompose import attention_by_products
from opgraph.pytorch.recording.composites import Composites, Forward
from opgraph.pytorch.recording.recorder import Recorder
from opgraph.pytorch.recording.spans import Step, resolved
from opgraph.pytorch.recording.tape import Entry, Form, Span, Variable, mapped, variables_in


class _Rehearsal(NamedTuple):
    operands: list[Variable]
    forward: list[Entry]
    result: Variable
    gradient: Variable
    backward: list[Entry]
    gradients: list[Variable | None]


class Rehearsals:
    """Layers repeat, so there is one rehearsal for each form of the arguments."""

    def __init__(self) -> None:
        self._made: dict[Hashable, _Rehearsal] = {}

    def expand(self, steps: Sequence[Step]) -> Iterator[Step]:
        renamed: dict[Span, dict[Variable, Variable]] = {}
        for step in steps:
            span = step.saved_in if isinstance(step, Entry) else None
            if not (isinstance(step, Entry) and isinstance(span, Forward) and span.is_rehearsed):
                yield step
            elif step is span.whole:
                tape = self._rehearsal(span)
                names = renamed[span] = dict(zip(tape.operands, step.operands, strict=True))
                names[tape.result] = step.result
                yield from _copies(tape.forward, names, step)
            elif span in renamed:
                tape = self._rehearsal(span)
                pairs = zip(tape.gradients, step.result, strict=True)
                names = {x: y for x, y in pairs if x and y} | {tape.gradient: step.args[0]}
                yield from _copies(tape.backward, renamed[span] | names, step)
            else:
                yield step

    def _rehearsal(self, span: Forward) -> _Rehearsal:
        forms = mapped(Variable, lambda x: x.form, tuple(span.arguments.values()))
        key = forms, span.needs_gradient
        if key not in self._made:
            self._made[key] = _rehearse(span.arguments, span.needs_gradient)
        return self._made[key]


def _copies(entries: list[Entry], names: dict[Variable, Variable], whole: Entry) -> Iterator[Entry]:
    def renamed(variable: Variable) -> Variable:
        if variable not in names:
            names[variable] = Variable.unseen(variable.form)
        return names[variable]

    for entry in entries:
        args, keywords, result = mapped(
            Variable, renamed, (entry.args, entry.keywords, entry.result)
        )
        changes = {"args": args, "keywords": keywords, "result": result, "place": whole.place}
        yield dataclasses.replace(entry, **changes)


def _meta(form: Form) -> Any:
    return torch.empty_strided(form.shape, form.strides, dtype=form.dtype, device="meta")


def _rehearse(arguments: dict[str, Any], needs_gradient: Sequence[bool]) -> _Rehearsal:
    recorder = Recorder()
    with torch.inference_mode(False), torch.enable_grad():
        given = mapped(Variable, lambda x: _meta(x.form), arguments)
        leaves = [x.requires_grad_(y) for x, y in zip(given.values(), needs_gradient, strict=False)]
        operands = list(variables_in(recorder.variables(list(given.values()))))
        with Composites(recorder).intercepting(), recorder:
            result = attention_by_products(**given)
            gradient = torch.empty(result.shape, dtype=result.dtype, device="meta")
            found = iter(
                torch.autograd.grad(result, [x for x in leaves if x.requires_grad], gradient)
            )
            gradients = [
                recorder.variable(next(found)) if x.requires_grad else None for x in leaves
            ]
    result, gradient = recorder.variables((result, gradient))
    steps = resolved(recorder.events, [result, *filter(None, gradients)], is_shown=True)
    entries = [x for x in steps if isinstance(x, Entry) and x.result is not gradient]
    forward = [x for x in entries if not x.place.backward]
    backward = [x for x in entries if x.place.backward]
    return _Rehearsal(operands, forward, result, gradient, backward, gradients)
