"""opgraph show"""

from __future__ import annotations

import enum
from typing import Annotated

import typer

from opgraph.cli.options import Arguments, Target
from opgraph.cli.terminal import show, working
from opgraph.display.table import graph_table
from opgraph.ir import Graph
from opgraph.lowering.registry import find_api
from opgraph.targets.loading import is_api, load_target


class Format(enum.StrEnum):
    TABLE = "table"
    TEXT = "text"
    MERMAID = "mermaid"
    DOT = "dot"


_WRITERS = {Format.TEXT: Graph.__str__, Format.MERMAID: Graph.to_mermaid, Format.DOT: Graph.to_dot}


def command(
    target: Target,
    arguments: Arguments = None,
    format: Annotated[
        Format,
        typer.Option(
            case_sensitive=False, metavar="|".join(Format), help="text is the graph file format."
        ),
    ] = Format.TABLE,
    optimize: Annotated[bool, typer.Option("--optimize", help="After the passes.")] = False,
) -> None:
    """Show the l0 graph. For an API without arguments, show an example."""
    with working(f"Reading {target}") as progress:
        graph = load_target(target, arguments)
        if optimize:
            from opgraph.passes import pipeline

            progress("Optimizing")
            graph = pipeline.ensure_optimized(graph)
    if format is not Format.TABLE:
        print(_WRITERS[format](graph), end="")
        return
    if is_api(target):
        show(find_api(target).signature, find_api(target).summary, " ")
    show(graph_table(graph))
