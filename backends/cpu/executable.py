"""A graph that is decomposed and scheduled once, for any layout and any named sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opgraph.backends.cpu.binding import Binding, Sizes
from opgraph.backends.cpu.codegen import kernel_text
from opgraph.backends.cpu.core import to_core
from opgraph.backends.cpu.launch import Launch
from opgraph.backends.cpu.llvm import LOCK, processor
from opgraph.backends.cpu.plan import Plan
from opgraph.backends.cpu.runtime import runtime
from opgraph.backends.cpu.schedule import schedule
from opgraph.ir import Expr, Graph
from opgraph.ir.graph import Array

_SAMPLE_SIZE = 64


class Executable:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.target = processor()  # which the core ops are chosen for
        core = to_core(graph)
        self.schedule = schedule(core)
        values = (*core.inputs, *[node.result for node in core.nodes]) if graph.names else ()
        self._named = {dim for value in values for dim in value.shape if isinstance(dim, Expr)}

    def plan(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Plan:
        known = Sizes(sizes)
        if any(known[dim] <= 0 for dim in self._named):
            # The schedule has no loops over nothing, so empty tensors get one of their own.
            return Executable(self.graph.at(sizes)).plan(inputs, {})
        strides = [x.strides for x in inputs]
        results = [(known.of(value.shape), value.dtype.numpy) for value in self.graph.results]
        threads = max(2, runtime().threads.value)
        with LOCK:  # which fork waits for, lest a child inherit a cached property's lock
            return Plan(Binding(self.schedule, strides, known, self.target, threads), results)


def generated_code(graph: Graph) -> list[list[str]]:
    """The LLVM IR of each group in `graph.kernels`, for inputs laid out as their specs say."""
    graph = graph.at(dict.fromkeys(graph.names, _SAMPLE_SIZE)) if graph.names else graph
    sizes, target = Sizes({}), processor()
    strides = [[n * x.dtype.itemsize for n in sizes.of(x.spec.strides)] for x in graph.inputs]
    texts: list[dict[str, None]] = [{} for _ in graph.kernels]
    for group, action in Binding(Executable(graph).schedule, strides, sizes, target, 2).actions():
        if isinstance(action, Launch) and group is not None and group < len(texts):
            for call in action.calls:
                texts[group][kernel_text(call.program, call.variant, target)] = None
    return [list(group) for group in texts]
