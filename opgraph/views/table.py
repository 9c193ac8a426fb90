"""A graph as a table for the terminal."""

from __future__ import annotations

from pathlib import PurePath

from rich.table import Table
from rich.text import Text

from opgraph.ir import Graph, Node, Value
from opgraph.ir.printer import value_names
from opgraph.views.labels import Role, attributes, printable, role_of, type_of

_STYLES = {
    Role.TENSOR: "green",
    Role.CAST: "bold yellow",
    Role.COPY: "bold cyan",
    Role.IDLE: "dim",
    Role.VIEW: "",
    Role.WORK: "bold",
}


def plain_table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold underline")
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def graph_table(graph: Graph) -> Table:
    """A program of several calls also gets their source lines, and a fused graph its kernels."""
    names = value_names(graph)
    kernel_of = {node: index for index, group in enumerate(graph.kernels) for node in group}
    has_sources = len({node.origin for node in graph.nodes}) > 1 and any(map(_source, graph.nodes))
    extra = ["source"] * has_sources + ["kernel"] * bool(kernel_of)
    table = plain_table("value", "op", "operands", "type", "call", *extra)
    tensor = _STYLES[Role.TENSOR]
    for value in graph.inputs:
        table.add_row(Text(names[value]), Text("Input", tensor), "", _types(value))
    for node in graph.nodes:
        operands = filter(None, [*(names[x] for x in node.operands), attributes(node)])
        notes = {"source": Text(_source(node), "dim"), "kernel": Text(str(kernel_of.get(node, "")))}
        table.add_row(
            Text(", ".join(names[value] for value in node.results)),
            Text(node.op.name, _STYLES[role_of(node)]),
            Text(", ".join(operands)),
            _types(*node.results),
            Text((node.origin and node.origin.api) or "", "dim"),
            *[notes[column] for column in extra],
        )
    stores = [("", value) for value in graph.results]
    for name, value in stores + [(names[target], value) for target, value in graph.writes]:
        table.add_row(Text(name), Text("Output", tensor), Text(names[value]), _types(value))
    return table


def _types(*values: Value) -> Text:
    text = Text(", ".join(type_of(value.spec) for value in values))
    text.highlight_words([" strided"], "cyan")
    return text


def _source(node: Node) -> str:
    return printable(PurePath(node.origin.source).name) if node.origin else ""
