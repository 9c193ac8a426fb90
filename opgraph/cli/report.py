"""opgraph report"""

from __future__ import annotations

import json
from typing import Annotated

import typer

from opgraph.cli.passes import Passes, read_passes
from opgraph.cli.sizes import Sizes, read_sizes
from opgraph.cli.targets import Arguments, Target, load_target
from opgraph.cli.terminal import show, working
from opgraph.views.report import render, report


def command(
    target: Target,
    arguments: Arguments = None,
    passes: Passes = "default",
    size: Sizes = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Tabulate kernels, casts, bytes moved and workspace before and after the passes."""
    with working("Optimizing"):
        made = report(load_target(target, arguments), read_passes(passes), read_sizes(size))
    if as_json:
        print(json.dumps(made.to_dict(), indent=2))
    else:
        show(*render(made))
