"""A recurrence as one compiled step that runs again and again, so that its length costs no code."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from opgraph import backends
from opgraph.backends.cpu.native.outputs import allocate
from opgraph.backends.cpu.native.runtime import runtime
from opgraph.ir import Graph, Input, TensorSpec
from opgraph.ir.graph import Array, Write
from opgraph.l0.helpers.recurrence import Step


def repeat_step(step: Step, first: Array, *sequences_and_states: Array) -> None:
    *sequences, states = sequences_and_states
    states[0] = first
    walked = states[:-1], *sequences, states[1:]
    entries = [x[0] for x in walked]
    executable = _prepared(step, *[TensorSpec(x.shape, x.dtype) for x in entries])
    plan: Any = executable.plan(entries, {})
    workspace = allocate((1, plan.workspace_size), np.dtype(np.uint8))
    starts = [x.ctypes.data for x in (*walked, workspace)]
    strides = [x.strides[0] if len(x) > 1 else 0 for x in (*walked, workspace)]
    pointers = np.arange(len(states) - 1)[:, None] * strides + starts  # a row for each step
    run, context, start = runtime().run, plan.native[1], pointers.ctypes.data
    for number, row in enumerate(range(start, start + pointers.nbytes, pointers.strides[0])):
        if run(context, row):  # from Python, it raises the error
            plan.run([x[number % len(x)] for x in walked])


@functools.lru_cache(maxsize=256)
def _prepared(step: Step, *specs: TensorSpec) -> backends.Executable:
    """Its last input takes the next state."""
    *given, following = inputs = [Input(spec=spec, name="") for spec in specs]
    graph = Graph.of(inputs, (), [Write(following, step(*given))])
    return backends.load("cpu").prepare(graph.replace(kernels=(graph.nodes,)))
