"""Loops over time. Their definitions spell out each step, and a back end may repeat one instead."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from opgraph.ir import Kind, Primitive, TensorSpec, Value, dims
from opgraph.l0.core import views
from opgraph.l0.core.structural import Concat

Step = Callable[..., Value]
STEPS: dict[Primitive, Step] = {}


def recurrence(step: Step) -> Primitive:
    """Declare a primitive by `step(state, *entries)`, which gives the next state.

    The primitive takes the first state and then sequences, and stacks all the states. The first
    sequence has an entry for each step. Another may have just one, which serves every step.
    """

    def infer(first: TensorSpec, *sequences: TensorSpec) -> TensorSpec:
        return TensorSpec((sequences[0].shape[0] + 1, *first.shape), first.dtype)

    def define(first: Value, *sequences: Value) -> Value:
        states = [first]
        for number in range(dims.fixed(sequences[0].shape[0], "each step is spelled out")):
            entries = [x if x.shape[0] == 1 else views.narrow(x, 0, number, 1) for x in sequences]
            states.append(step(states[-1], *[views.squeeze(x, [0]) for x in entries]))
        return Concat(*[views.unsqueeze(state, [0]) for state in states], axis=0)

    names = tuple([str(x).partition(":")[0] for x in inspect.signature(step).parameters.values()])
    doc = step.__doc__ or ""
    op = Primitive(step.__name__, Kind.OPAQUE, infer, define=define, doc=doc, operands=names)
    STEPS[op] = step
    return op
