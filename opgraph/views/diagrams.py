"""Mermaid and DOT text. Fused groups are boxes, and the user's names stay text."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from opgraph.ir import Graph
from opgraph.ir.printer import format_attribute
from opgraph.views.labels import type_of
from opgraph.views.network import vertices_and_edges

Box = tuple[int | None, list[tuple[str, str, bool]]]  # a kernel and its (id, label, is a tensor)


def _label(vertex: dict[str, Any]) -> str:
    if vertex["op"] == "Constant":
        return format_attribute(vertex["attrs"]["value"])
    return str(vertex.get("name", vertex["op"]))


def _drawing(graph: Graph) -> tuple[list[Box], list[tuple[str, str, str]]]:
    vertices, edges = vertices_and_edges(graph)
    ids = {key: f"n{index}" for index, key in enumerate(vertices)}
    runs = itertools.groupby(vertices.items(), lambda item: item[1].get("kernel"))
    boxes = [
        (kernel, [(ids[key], _label(vertex), "name" in vertex) for key, vertex in members])
        for kernel, members in runs
    ]
    return boxes, [(ids[a], ids[b], type_of(edge["spec"])) for a, b, edge in edges]


def _mermaid_text(text: str) -> str:
    """Entity codes keep quotes, markup and Markdown from meaning anything."""
    escaped = re.sub(r"[^\w ,.\[\]-]|(?<![^\W_])_|_(?![^\W_])", lambda m: f"#{ord(m[0])};", text)
    return f'"{escaped or " "}"'


def _dot_text(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
    return '"' + re.sub(r"[\x00-\x1f]", " ", escaped) + '"'


def _mermaid_lines(graph: Graph) -> Iterator[str]:
    boxes, edges = _drawing(graph)
    yield "graph LR"
    for kernel, members in boxes:
        if kernel is not None:
            yield f'  subgraph k{kernel}["kernel {kernel}"]'
        for key, label, is_tensor in members:
            text = _mermaid_text(label)
            yield f"  {key}[({text})]" if is_tensor else f"  {key}([{text}])"
        if kernel is not None:
            yield "  end"
    for source, target, label in edges:
        yield f"  {source} -->|{_mermaid_text(label)}| {target}"


def _dot_lines(graph: Graph) -> Iterator[str]:
    boxes, edges = _drawing(graph)
    yield "digraph opgraph {"
    yield '  node [shape=box, style=rounded, fontname="sans-serif"];'
    yield '  edge [fontname="sans-serif", fontsize=10];'
    for kernel, members in boxes:
        if kernel is not None:
            yield f'  subgraph cluster_{kernel} {{ label="kernel {kernel}"; style=dashed;'
        for key, label, is_tensor in members:
            yield f"  {key} [label={_dot_text(label)}{', shape=cylinder' * is_tensor}];"
        if kernel is not None:
            yield "  }"
    for source, target, label in edges:
        yield f"  {source} -> {target} [label={_dot_text(label)}];"
    yield "}"


def to_mermaid(graph: Graph) -> str:
    return "\n".join(_mermaid_lines(graph)) + "\n"


def to_dot(graph: Graph) -> str:
    return "\n".join(_dot_lines(graph)) + "\n"
