"""Which nodes must run before which."""

from __future__ import annotations

import graphlib
from collections.abc import Sequence

import onnx

from opgraph.onnx_import.reading import InvalidModel, subgraphs


def captured_names(node: onnx.NodeProto) -> list[str]:
    """The values from outside that the node's subgraphs read."""
    captured: dict[str, None] = {}
    for graph in subgraphs(node):
        own = {item.name for items in (graph.input, graph.initializer) for item in items}
        own |= {name for inner in graph.node for name in inner.output}
        read = [name for inner in graph.node for name in names_read(inner)]
        read += [item.name for item in graph.output]
        captured |= dict.fromkeys(name for name in read if name not in own)
    return list(captured)


def names_read(node: onnx.NodeProto) -> list[str]:
    return [*filter(None, node.input), *captured_names(node)]


def in_running_order(nodes: Sequence[onnx.NodeProto]) -> list[tuple[int, onnx.NodeProto]]:
    """With their positions. ONNX asks for sorted nodes, but float16 converters append casts."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output}
    needs = {
        number: [makers[name] for name in names_read(node) if name in makers]
        for number, node in enumerate(nodes)
    }
    if all(other < number for number, others in needs.items() for other in others):
        return list(enumerate(nodes))
    try:
        return [(n, nodes[n]) for n in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise InvalidModel(f"{nodes[error.args[1][0]].output[0]!r} depends on itself") from None
