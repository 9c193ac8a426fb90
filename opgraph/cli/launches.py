"""opgraph launches"""

from __future__ import annotations

from typing import Annotated

import typer

from opgraph.ascend import launches
from opgraph.cli.options import Arguments, AsJson, ChipName, Target
from opgraph.cli.sizes import Sizes, read_sizes
from opgraph.cli.terminal import show_json, working
from opgraph.passes import pipeline
from opgraph.targets.loading import load_target
from opgraph.views.launches import to_dict


def command(
    target: Target,
    arguments: Arguments = None,
    optimize: Annotated[
        bool, typer.Option("--optimize", help="Only the calls that the npu back end would make.")
    ] = False,
    size: Sizes = None,
    chip: ChipName = "910B",
    as_json: AsJson = False,
) -> None:
    """Predict the kernels that a chip launches, their causes and the workspace."""
    with working(f"Reading {target}") as progress:
        graph = load_target(target, arguments)
        progress("Predicting the launches")
        sizes = read_sizes(size)
        model = launches(pipeline.ensure_optimized(graph) if optimize else graph, sizes, chip)
    if as_json:
        show_json(to_dict(model))
    else:
        print(model)
