"""Splits a graph whose sizes come from data into graphs whose sizes are known when they start."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from opgraph.ir import dims
from opgraph.ir.calls import TypedNumber
from opgraph.ir.dtypes import uint8
from opgraph.ir.errors import GraphError
from opgraph.ir.graph import Graph, Write
from opgraph.ir.node import Input, Kind, Node, Value, reachable
from opgraph.ir.spec import TensorSpec


class Stage(NamedTuple):
    """`graph` takes the values `reads`, then an empty tensor of shape [size, 0] for each name."""

    graph: Graph
    reads: tuple[Value, ...]
    names: tuple[str, ...]
    gives: tuple[Value, ...]  # the whole graph's value for each of its results


def stage_numbers(graph: Graph, keeps_order: bool = False) -> dict[Node, int]:
    """For each node, how many of the graph's data sizes must be read before it can run."""
    numbers = {str(item.size): number for number, item in enumerate(graph.data_sizes, 1)}
    stages = {value.node: 0 for value in graph.inputs}
    latest = 0
    for node in graph.nodes:
        by_names = [numbers.get(name, 0) for name in _names([*node.attrs.values()])]
        stages[node] = max([latest, *by_names, *[stages[x.node] for x in node.operands]])
        latest = stages[node] if keeps_order else 0
    for number, (size, value, _) in enumerate(graph.data_sizes):
        if stages[value.node] > number:
            raise GraphError(f"dimension {size} is used before the value that it is read from")
    return stages


def split(graph: Graph, keeps_order: bool = False) -> list[Stage]:
    """Stage `i` runs before data size `i` is read. The last one makes all the writes.

    Calls overwrite their tensors, so a graph of calls must be split with `keeps_order`.
    """
    numbers, last = stage_numbers(graph, keeps_order), len(graph.data_sizes)
    members: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        members[numbers[node]].append(node)
    kernel_of = {node: kernel for kernel in graph.kernels for node in kernel}
    wanted = dict.fromkeys([*graph.results, *[item.value for item in graph.data_sizes]])
    given: dict[int, dict[Value, None]] = defaultdict(dict)
    stages = []
    for number in range(last, -1, -1):
        for value in wanted:  # a returned input is copied last, as earlier stages read the original
            given[last if value.op is Input else numbers[value.node]][value] = None
        writes = graph.writes if number == last else ()
        stages.append(_stage(members[number], tuple(given[number]), writes, kernel_of))
        wanted = dict.fromkeys([value for value in stages[-1].reads if value.op is not Input])
    return stages[::-1]


def _stage(
    own: list[Node],
    gives: tuple[Value, ...],
    writes: tuple[Write, ...],
    kernel_of: Mapping[Node, tuple[Node, ...]],
) -> Stage:
    """Views and constants of earlier stages are made again, which copies nothing."""
    inside = set(own)
    used = [*[x for node in own for x in node.operands], *[x for write in writes for x in write]]
    remade = reachable(used, stop=lambda node: node in inside or not _is_free(node))
    new: dict[Value, Value] = {}
    inputs: dict[Value, Value] = {}

    def local(value: Value) -> Value:
        if value not in new:
            made = value if value.op is Input else Input(spec=value.spec.dense(), name="earlier")
            new[value] = inputs[value] = made
        return new[value]

    nodes = []
    kernels: dict[Node, list[Node]] = defaultdict(list)
    for node in (*remade, *own):
        nodes.append(node.with_operands(map(local, node.operands)))
        new.update(zip(node.results, nodes[-1].results, strict=True))
        if node in kernel_of and node in inside:
            kernels[kernel_of[node][0]].append(nodes[-1])
    results = tuple(map(local, gives))
    stores = tuple([Write(local(target), local(value)) for target, value in writes])
    attrs = [attr for node in nodes for attr in node.attrs.values()]
    names = tuple(sorted(_names([*attrs, *[value.spec for value in inputs.values()]])))
    shown = [Input(spec=TensorSpec((name, 0), uint8), name=name) for name in names]
    graph = Graph.of([*inputs.values(), *shown], ()).replace(
        nodes=tuple(nodes),
        results=results,
        writes=stores,
        kernels=tuple(map(tuple, kernels.values())),
    )
    return Stage(graph, (*inputs,), names, gives)


def _is_free(node: Node) -> bool:
    return node.op is not Input and node.kind in (Kind.VIEW, Kind.SOURCE)


def _names(attrs: Iterable[Any]) -> set[str]:
    found: set[str] = set()
    for attr in attrs:
        if isinstance(attr, TensorSpec):
            attr = (*attr.shape, *attr.strides, attr.offset, attr.storage)
        elif isinstance(attr, TypedNumber):
            attr = attr.value
        found |= _names(attr) if isinstance(attr, tuple) else dims.names_in([attr])
    return found
