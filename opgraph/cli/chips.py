"""opgraph chips"""

from __future__ import annotations

from typing import Annotated

import typer

from opgraph.ascend.chips import SERIES_NAMES
from opgraph.cli.options import Arguments, AsJson, Target, comma_separated
from opgraph.cli.sizes import Sizes, read_sizes
from opgraph.cli.terminal import show, show_json, working
from opgraph.targets.loading import load_target
from opgraph.views.chips import Problem, compare_chips, render


def command(
    target: Target,
    arguments: Arguments = None,
    size: Sizes = None,
    chip: Annotated[list[str] | None, typer.Option(help="Only these, joined by commas.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the calls that fail or leave the AI Core on each chip. Exits with 1 if any fails."""
    with working(f"Reading {target}") as progress:
        graph = load_target(target, arguments)
        progress("Checking each chip")
        comparison = compare_chips(graph, read_sizes(size), comma_separated(chip) or SERIES_NAMES)
    if as_json:
        show_json(comparison.to_dict())
    else:
        show(*render(comparison))
    if any(finding.problem is Problem.REFUSED for finding in comparison.findings):
        raise typer.Exit(1)
