"""A graph as a networkx graph."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from opgraph.ir import Graph, Value
from opgraph.ir.printer import value_names

if TYPE_CHECKING:
    import networkx as nx

Vertices = dict[str, dict[str, Any]]
Edges = list[tuple[str, str, dict[str, Any]]]


def vertices_and_edges(graph: Graph) -> tuple[Vertices, Edges]:
    """Vertices have `op`: an l0 name, Input, Constant or Output. Edges have `operand` and `spec`.

    As in CANN's diagrams, a tensor that is only written is an Output and not also an Input.
    """
    names = value_names(graph)
    kernel_of = graph.kernel_numbers
    only_written = {target for target, _ in graph.writes if not graph.users[target]}
    only_written -= set(graph.outputs)
    vertices: Vertices = {}
    edges: Edges = []

    def connect(source: Value, target: str, operand: int) -> None:
        edges.append((names[source.node.result], target, {"operand": operand, "spec": source.spec}))

    for value in graph.inputs:
        if value not in only_written:
            name = value.node.attrs["name"]
            vertices[names[value]] = {"op": "Input", "name": name, **_type(value)}
    for node in graph.nodes:
        vertices[names[node.result]] = {
            "op": node.op.name,
            "attrs": dict(node.attrs),
            "api": node.origin and node.origin.api,
            "source": node.origin.source if node.origin else "",
            "kernel": kernel_of.get(node),
            **_type(node.result),
        }
        for position, operand in enumerate(node.operands):
            connect(operand, names[node.result], position)
    for index, (name, value) in enumerate(named_outputs(graph)):
        vertices[f"output {index}"] = {"op": "Output", "name": name, **_type(value)}
        connect(value, f"output {index}", 0)
    return vertices, edges


def _type(value: Value) -> dict[str, Any]:
    return {"dtype": value.dtype.name, "shape": value.shape}


def named_outputs(graph: Graph) -> Iterator[tuple[str, Value]]:
    for index, value in enumerate(graph.results):
        yield graph.result_keys.get(index, f"out{index if len(graph.results) > 1 else ''}"), value
    for target, value in graph.writes:
        yield target.node.attrs["name"], value


def to_networkx(graph: Graph) -> nx.MultiDiGraph[str]:
    import networkx as nx

    vertices, edges = vertices_and_edges(graph)
    network: nx.MultiDiGraph[str] = nx.MultiDiGraph()
    network.add_nodes_from(vertices.items())
    network.add_edges_from(edges)
    return network
