"""A graph as a list of kernels, each with the tensors that it reads from and writes to memory.

It is the graph's own model, the same for every back end: views and constants cost nothing, and
a node outside any fused group is a kernel by itself.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from opgraph.ir import Graph, Input, Kind, Node, Value
from opgraph.l0.views import Update


@dataclass(eq=False)
class Launch:
    """One kernel. Without nodes, it copies a view, a constant or an input to an output."""

    nodes: tuple[Node, ...]
    reads: dict[Value, int] = field(default_factory=dict)  # bytes of each stored tensor
    writes: dict[Value, int] = field(default_factory=dict)
    in_place: bool = False  # an Update that is the last to read the tensor that it changes

    @property
    def bytes_moved(self) -> int:
        return sum(self.reads.values()) + sum(self.writes.values())


@dataclass(frozen=True)
class Schedule:
    launches: list[Launch]
    outputs: set[Value]  # the tensors that kernels write straight to an output


def schedule(graph: Graph) -> Schedule:
    """Every size must be a number; see `Graph.at`."""
    bases: dict[Value, Value] = {}
    launch_of: dict[Node, Launch] = {}
    launches: list[Launch] = []
    groups = {node: group for group in graph.kernels for node in group}
    for node in graph.nodes:
        if node.kind is Kind.VIEW:
            bases[node.result] = bases.get(node.operands[0], node.operands[0])
        elif node.kind is not Kind.SOURCE:
            group = groups.get(node, (node,))
            if not launches or launches[-1].nodes is not group:
                launches.append(Launch(group))
            launch_of[node] = launches[-1]
    seen: set[tuple[Launch, Value]] = set()

    def read(launch: Launch, value: Value) -> None:
        base = bases.get(value, value)
        producer = launch_of.get(base.node)
        is_stored = base.op is Input or producer not in (None, launch)
        if is_stored and (launch, value) not in seen:
            seen.add((launch, value))
            launch.reads[base] = min(launch.reads.get(base, 0) + _bytes(value), _bytes(base))
            if producer:
                producer.writes[base] = _bytes(base)

    for node, launch in launch_of.items():
        for operand in node.operands:
            read(launch, operand)
    outputs: set[Value] = set()
    for value in _stored_outputs(graph):
        base = bases.get(value, value)
        if base.node in launch_of and base not in outputs and _bytes(base) == _bytes(value):
            outputs.add(base)
            launch_of[base.node].writes[base] = _bytes(base)
        else:
            launches.append(Launch((), writes={value: _bytes(value)}))
            read(launches[-1], value)
    _mark_in_place(graph, launches, bases, outputs)
    return Schedule(launches, outputs)


def _bytes(value: Value) -> int:
    return int(value.spec.nbytes)


def _stored_outputs(graph: Graph) -> list[Value]:
    graph = graph.without_written_results()
    written = [value for target, value in graph.writes if value is not target]
    return [value for value in (*written, *graph.results) if not value.spec.is_empty]


def _mark_in_place(
    graph: Graph, launches: list[Launch], bases: Mapping[Value, Value], outputs: set[Value]
) -> None:
    last_reader = {value: launch for launch in launches for value in launch.reads}
    targets = {write.target for write in graph.writes}
    for launch in launches:
        if launch.nodes and launch.nodes[0].op is Update:
            update = launch.nodes[0]
            x, part = update.operands
            may_change = x in targets if x.op is Input else x not in outputs
            if may_change and last_reader.get(x) is launch and bases.get(part, part) is not x:
                launch.in_place = True
                launch.reads[x], launch.writes[update.result] = 0, _bytes(part)
