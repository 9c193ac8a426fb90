"""opgraph opt"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from opgraph.cli.options import Arguments, Force, Target, protect_inputs, require_format
from opgraph.cli.passes import Passes, pass_files, read_passes
from opgraph.cli.terminal import working
from opgraph.driver import verify as verifier
from opgraph.files import write_graph
from opgraph.ir import OpgraphError
from opgraph.passes.pipeline import Choice, ensure_optimized
from opgraph.targets.loading import is_onnx, load_target, require_program


def command(
    target: Target,
    arguments: Arguments = None,
    passes: Passes = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A file, instead of standard output.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Say on standard error what fired and what declined.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Run both graphs, and fail if any bit differs.")
    ] = False,
    force: Force = False,
) -> None:
    """Rewrite a graph with the passes, and print it in the graph file format.

    From one .onnx file to another, take out the nodes that the passes show to be needless.
    """
    if output and output.suffix.lower() == ".onnx":
        require_program(target)
        if arguments or not is_onnx(target):
            raise OpgraphError(
                "opt writes a .onnx file only from another, whose input shapes it keeps; use export"
            )
        from opgraph.backends.onnx.weights import data_path

        protect_inputs([output, data_path(output)], target, pass_files(passes), force)
        return _edit_model(target, output, read_passes(passes), explain, verify)
    protect_inputs([output], target, [*(arguments or []), *pass_files(passes)], force)
    require_format([output], ".opgraph")
    with working(f"Reading {target}") as progress:
        graph = load_target(target, arguments)
        progress("Optimizing")
        optimized = ensure_optimized(graph, read_passes(passes))
        difference = verifier.verify(graph, optimized) if verify else None
    if explain:
        print(optimized.account, file=sys.stderr)
    if difference:
        raise OpgraphError(f"the passes change a value: {difference}")
    if output:
        write_graph(output, optimized)
    else:
        print(optimized, end="")


def _edit_model(
    target: str, output: Path, passes: list[Choice] | None, explain: bool, verify: bool
) -> None:
    from opgraph.onnx_import.editing import Editor
    from opgraph.onnx_import.reading import read_model

    with working("Optimizing"):
        editor = Editor(read_model(target), passes)
        before = editor.census()
        editor.edit()
        for edit in editor.edits if verify else ():
            if difference := verifier.verify(*edit.graphs):
                raise OpgraphError(f"the passes change a value: {edit}: {difference}")
    if explain:
        print(
            *editor.edits,
            ensure_optimized(editor.imported, passes).account,
            sep="\n",
            file=sys.stderr,
        )
    editor.save(output)
    print(f"{output}: {editor.census()}, from {before}")
