"""A graph as a table for the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PurePath

from rich.table import Table
from rich.text import Text

from opgraph.display.labels import NodeRole, attributes, printable, role_of, type_of
from opgraph.ir import Graph, Node, Origin, Value
from opgraph.ir.printer import value_names

_WIDEST = 36  # a longer cell shifts only its own line
_STYLES = {
    NodeRole.TENSOR: "green",
    NodeRole.CAST: "bold yellow",
    NodeRole.COPY: "bold cyan",
    NodeRole.IDLE: "dim",
    NodeRole.VIEW: "",
    NodeRole.WORK: "bold",
    NodeRole.OPAQUE: "bold magenta",
}


def plain_table(*headers: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold underline")
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def graph_table(graph: Graph) -> Text:
    """A line for each node, under a heading for each call, or for each kernel if it is fused."""
    lines = list(_lines(graph))
    columns = zip(*(line for line in lines if isinstance(line, list)), strict=True)
    widths = [min(max(cell.cell_len for cell in column), _WIDEST) for column in columns]

    def aligned(cells: list[Text]) -> Text:
        padding = [" " * (width - x.cell_len) for x, width in zip(cells, widths, strict=True)]
        return Text("  ").join(x + spaces for x, spaces in zip(cells, padding, strict=True))

    texts = [aligned(line) if isinstance(line, list) else line for line in lines]
    for text in texts:
        text.rstrip()
    return Text("\n").join(texts)


def _lines(graph: Graph) -> Iterator[list[Text] | Text]:
    """Rows of cells, and the headings between them, which a rich Table cannot span."""
    names = value_names(graph)

    def row(name: str, op: str, role: NodeRole, reads: Sequence[Value], *rest: Text) -> list[Text]:
        return [
            Text(name),
            Text(op, _STYLES[role]),
            Text(", ".join(names[x] for x in reads)),
            *rest,
        ]

    has_attributes = any(map(attributes, graph.nodes))
    headers = "value", "op", "operands", "type", "attributes" * has_attributes
    yield [Text.assemble((header, "bold underline")) for header in headers]
    for value in graph.inputs:
        yield row(names[value], "Input", NodeRole.TENSOR, (), _types(value), Text())
    kernel_of = graph.kernel_numbers
    for group, members in groupby(graph.nodes, lambda node: kernel_of.get(node, node.origin)):
        nodes = list(members)
        yield Text(_heading(group, nodes), "blue")
        for node in nodes:
            results = ", ".join(names[value] for value in node.results)
            details = _types(*node.results), Text(attributes(node), "dim")
            yield row(results, node.op.name, role_of(node), node.operands, *details)
    stores = [("", value) for value in graph.results]
    for name, value in stores + [(names[target], value) for target, value in graph.writes]:
        yield row(name, "Output", NodeRole.TENSOR, [value], _types(value), Text())


def _heading(group: int | Origin | None, nodes: Sequence[Node]) -> str:
    if isinstance(group, int):
        calls = dict.fromkeys(node.origin.api for node in nodes if node.origin and node.origin.api)
        return f"# kernel {group}: {', '.join(calls)}".removesuffix(": ")
    if group is None:
        return "# l0 nodes"
    parts = group.api or "view", group.module, PurePath(group.source).name
    return printable(f"# {'  '.join(filter(None, parts))}")


def _types(*values: Value) -> Text:
    text = Text(", ".join(type_of(value.spec) for value in values))
    text.highlight_words([" strided"], "cyan")
    return text
