"""Mermaid and DOT text. Fused groups are boxes, and the user's names stay text."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from opgraph.display.labels import NodeRole, printable, type_of
from opgraph.display.sketch import Box, sketch
from opgraph.ir import Graph

# Casts and copies differ in outline, so that they stand out in any theme.
_MERMAID_BRACKETS = {
    NodeRole.TENSOR: ("[(", ")]"),
    NodeRole.CAST: ("{{", "}}"),
    NodeRole.COPY: ("[[", "]]"),
    NodeRole.OPAQUE: ("[/", "/]"),
}
_DOT_LOOKS = {
    NodeRole.TENSOR: ", shape=cylinder",
    NodeRole.CAST: ', shape=hexagon, style=filled, fillcolor="#fff1d3", margin=0',
    NodeRole.COPY: ', peripheries=2, style=filled, fillcolor="#dcf4f8"',
    NodeRole.IDLE: ", color=gray60, fontcolor=gray40",
    NodeRole.OPAQUE: ', style="dashed,filled", fillcolor="#f3e6fb"',
}


def _by_kernel(boxes: list[Box]) -> Iterator[tuple[int | None, Iterator[tuple[int, Box]]]]:
    return itertools.groupby(enumerate(boxes), lambda item: item[1].kernel)


def _label(box: Box) -> str:
    return printable(f"{box.name} ({box.gist})" if box.gist else box.name)


def _mermaid_text(text: str) -> str:
    """Entity codes keep quotes, markup and Markdown from meaning anything."""
    escaped = re.sub(r"[^\w ,.\[\]-]|(?<![^\W_])_|_(?![^\W_])", lambda m: f"#{ord(m[0])};", text)
    return f'"{escaped or " "}"'


def _dot_text(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return f'"{escaped}"'


def _mermaid_lines(graph: Graph) -> Iterator[str]:
    boxes, wires = sketch(graph)
    yield "graph LR"
    for kernel, members in _by_kernel(boxes):
        if kernel is not None:
            yield f'  subgraph k{kernel}["kernel {kernel}"]'
        for place, box in members:
            left, right = _MERMAID_BRACKETS.get(box.role, ("([", "])"))
            yield f"  n{place}{left}{_mermaid_text(_label(box))}{right}"
        if kernel is not None:
            yield "  end"
    for source, target, spec in wires:
        arrow = "-->" if spec.is_contiguous else "-.->"
        yield f"  n{source} {arrow}|{_mermaid_text(type_of(spec))}| n{target}"


def _dot_lines(graph: Graph) -> Iterator[str]:
    boxes, wires = sketch(graph)
    yield "digraph opgraph {"
    yield '  fontname="sans-serif";'
    yield '  node [shape=box, style=rounded, fontname="sans-serif"];'
    yield '  edge [fontname="sans-serif", fontsize=10];'
    for kernel, members in _by_kernel(boxes):
        if kernel is not None:
            yield f'  subgraph cluster_{kernel} {{ label="kernel {kernel}"; style=dashed;'
        for place, box in members:
            yield f"  n{place} [label={_dot_text(_label(box))}{_DOT_LOOKS.get(box.role, '')}];"
        if kernel is not None:
            yield "  }"
    for source, target, spec in wires:
        dashes = "" if spec.is_contiguous else ", style=dashed"
        yield f"  n{source} -> n{target} [label={_dot_text(type_of(spec))}{dashes}];"
    yield "}"


def to_mermaid(graph: Graph) -> str:
    return "\n".join(_mermaid_lines(graph)) + "\n"


def to_dot(graph: Graph) -> str:
    return "\n".join(_dot_lines(graph)) + "\n"
