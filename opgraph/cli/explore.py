"""opgraph explore"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from opgraph.cli.options import Arguments, ChipName, Force, Target, protect_inputs, require_format
from opgraph.cli.passes import Passes, pass_files, read_passes
from opgraph.cli.sizes import Sizes, read_sizes
from opgraph.cli.terminal import working
from opgraph.explorer import render_page
from opgraph.files import write_atomically
from opgraph.profiles import read_profile
from opgraph.sources import Sources
from opgraph.targets.loading import is_own_program, load_target, title_of


def command(
    target: Target,
    arguments: Arguments = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page.")] = Path("plan.html"),
    passes: Passes = None,
    size: Sizes = None,
    chip: ChipName = "910B",
    profile: Annotated[
        Path | None, typer.Option(help="A profile of the program, for measured times.")
    ] = None,
    source: Annotated[bool, typer.Option(help="Keep your source lines out of the page.")] = True,
    force: Force = False,
) -> None:
    """Write one offline page that steps from the documented graph to the fused kernels."""
    measured = None
    if profile:
        with working(f"Reading {profile}"):
            measured = read_profile(profile)
    read = [*pass_files(passes), *map(str, measured.files if measured else ())]
    protect_inputs([output], target, [*(arguments or []), *read], force)
    require_format([output], ".html")
    with working(f"Reading {target}") as progress:
        graph = load_target(target, arguments)
        page = render_page(
            graph,
            title_of(target),
            read_passes(passes),
            sizes=read_sizes(size),
            chip=chip,
            profile=measured,
            sources=Sources.of(graph, target),
            quote_source=source and is_own_program(target),
            progress=progress,
        )
    write_atomically(output, page)
    print(f"Wrote {output}")
