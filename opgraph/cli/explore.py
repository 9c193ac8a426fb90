"""opgraph explore"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from opgraph.cli.passes import Passes, pass_files, read_passes
from opgraph.cli.targets import Arguments, Force, Target, is_api, load_target, protect_inputs
from opgraph.cli.terminal import working
from opgraph.files import write_atomically
from opgraph.lowering.registry import find_api
from opgraph.views.explorer import render_page


def command(
    target: Target,
    arguments: Arguments = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page.")] = Path("plan.html"),
    passes: Passes = "default",
    source: Annotated[
        bool, typer.Option(help="Quote the lines of a Python program that made the calls.")
    ] = True,
    force: Force = False,
) -> None:
    """Write one offline page that steps from the documented graph to the fused kernels."""
    protect_inputs([output], target, [*(arguments or []), *pass_files(passes)], force)
    with working("Lowering") as progress:
        graph = load_target(target, arguments)
        # A graph file could name any file as its source, so only a traced program is quoted.
        quote = source and ".py:" in target.lower()
        chosen = read_passes(passes)
        page = render_page(graph, title_of(target), chosen, quote_source=quote, progress=progress)
    write_atomically(output, page)
    print(f"Wrote {output}")


def title_of(target: str) -> str:
    return find_api(target).name if is_api(target) else Path(target).name
