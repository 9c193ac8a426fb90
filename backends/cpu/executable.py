"""A graph that is scheduled once, for any layout and any named sizes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from opgraph.backends.cpu.body import ACCESSES, ACCUMULATIONS, KernelBody, body_of
from opgraph.backends.cpu.codegen import kernel_text
from opgraph.backends.cpu.codegen.arithmetic import COMPLEX_OPS, OPS
from opgraph.backends.cpu.math import expand
from opgraph.backends.cpu.native.llvm import processor
from opgraph.backends.cpu.native.probe import require_native_code
from opgraph.backends.cpu.native.runtime import get_num_threads
from opgraph.backends.cpu.planning.binding import Binding, DimValues
from opgraph.backends.cpu.planning.grid import TaskGrid
from opgraph.backends.cpu.planning.plan import Plan
from opgraph.ir import Graph
from opgraph.ir.errors import Unsupported
from opgraph.ir.graph import Array
from opgraph.passes.fusion.schedule import schedule

_SAMPLE_SIZE = 64
_NOT_POINTWISE = ACCESSES | ACCUMULATIONS | {"Library", "Attend", "Scatter", "Check"}


class Executable:
    def __init__(self, graph: Graph) -> None:
        require_native_code()
        self.graph = graph
        self.target = processor()  # which the expansions are chosen for
        self.schedule = schedule(graph, expand)
        self.bodies = {launch: _checked(body_of(launch)) for launch in self.schedule.launches}

    def plan(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Plan:
        known = DimValues(sizes)
        if any(known[dim] <= 0 for dim in self.schedule.named_sizes):
            # The schedule has no loops over nothing, so empty tensors get one of their own.
            return Executable(self.graph.at(sizes)).plan(inputs, {})
        results = [(known.of(value.shape), value.dtype.numpy) for value in self.graph.results]
        threads = max(2, get_num_threads())  # the plan is kept, and more may be allowed later
        return Plan(self.bind([x.strides for x in inputs], known, threads), results)

    def bind(self, strides: Sequence[Sequence[int]], sizes: DimValues, threads: int) -> Binding:
        return Binding(self.schedule, self.bodies, strides, sizes, self.target, threads)


def _checked(body: KernelBody) -> KernelBody:
    for op, dtype, operands, _ in body.terms:
        if operands and op not in _NOT_POINTWISE:
            is_complex = body.terms[operands[-1]].dtype.is_complex
            if op not in (COMPLEX_OPS if is_complex else OPS):
                raise Unsupported(f"the cpu back end has no code for {op} of {dtype}")
    return body


def generated_code(graph: Graph) -> list[list[str]]:
    """The LLVM IR of each group in `graph.kernels`, for inputs laid out as their specs say."""
    graph = graph.at(dict.fromkeys(graph.names, _SAMPLE_SIZE)) if graph.names else graph
    sizes, executable = DimValues({}), Executable(graph)
    strides = [[n * x.dtype.itemsize for n in sizes.of(x.spec.strides)] for x in graph.inputs]
    texts: list[dict[str, None]] = [{} for _ in graph.kernels]
    number_of, text_of = graph.kernel_numbers, functools.cache(kernel_text)  # layers repeat kernels
    for launch, action in executable.bind(strides, sizes, threads=2).actions():
        if launch and isinstance(action, TaskGrid):
            written = [text_of(x.body, x.variant, executable.target) for x in action.calls]
            for node in number_of.keys() & launch.nodes:
                texts[number_of[node]].update(dict.fromkeys(written))
    return [list(group) for group in texts]
