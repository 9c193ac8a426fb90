"""A graph as a table for the terminal."""

from __future__ import annotations

from rich.table import Table
from rich.text import Text

from opgraph.ir import Graph, Node
from opgraph.ir.printer import value_names
from opgraph.views.labels import attributes, type_of

_STYLES = {"Cast": "yellow", "Contiguous": "cyan", "ViewCopy": "cyan", "BroadcastTo": "cyan"}


def plain_table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold underline")
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def graph_table(graph: Graph) -> Table:
    names = value_names(graph)
    kernel_of = {node: str(index) for index, group in enumerate(graph.kernels) for node in group}
    table = plain_table("value", "op", "operands", "type", "call", *["kernel"] * bool(kernel_of))
    for value in graph.inputs:
        table.add_row(Text(names[value]), Text("Input", "green"), "", Text(type_of(value.spec)))
    for node in graph.nodes:
        operands = filter(None, [*(names[x] for x in node.operands), attributes(node)])
        table.add_row(
            Text(", ".join(names[value] for value in node.results)),
            Text(node.op.name, _STYLES.get(node.op.name, "bold")),
            Text(", ".join(operands)),
            Text(", ".join(type_of(value.spec) for value in node.results)),
            Text(_call(node), "dim"),
            *[kernel_of.get(node, "")] * bool(kernel_of),
        )
    stores = [("", value) for value in graph.results]
    for name, value in stores + [(names[target], value) for target, value in graph.writes]:
        row = Text(name), Text("Output", "green"), Text(names[value]), Text(type_of(value.spec))
        table.add_row(*row)
    return table


def _call(node: Node) -> str:
    return (node.origin and node.origin.api) or ""
