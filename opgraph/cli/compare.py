"""opgraph compare"""

from __future__ import annotations

from typing import Annotated

import typer

from opgraph.cli.options import Arguments, AsJson, Target
from opgraph.cli.passes import PIPELINE_HELP, read_pipeline
from opgraph.cli.sizes import Sizes, read_sizes
from opgraph.cli.terminal import show, show_json, working
from opgraph.driver.pipelines import compare_pipelines
from opgraph.targets.tensors import load_with_inputs
from opgraph.views.pipelines import render


def command(
    target: Target,
    arguments: Arguments = None,
    passes: Annotated[
        list[str] | None,
        typer.Option(
            help=f"Once for each pipeline. {PIPELINE_HELP} Left out: none against default.",
        ),
    ] = None,
    size: Sizes = None,
    turns: Annotated[int, typer.Option(min=2, help="How often each pipeline is timed.")] = 7,
    as_json: AsJson = False,
) -> None:
    """Set pipelines and fusion policies side by side: kernels, bytes, bits, and time on cpu."""
    with working(f"Reading {target}") as progress:
        pipelines = [(text, read_pipeline(text)) for text in passes or ["none", "default"]]
        graph, sizes, inputs = load_with_inputs(target, arguments or [], read_sizes(size))
        progress("Compiling and timing")
        comparison = compare_pipelines(graph, pipelines, sizes, inputs, turns)
    if as_json:
        show_json(comparison.to_dict())
    else:
        show(*render(comparison))
