"""opgraph profile"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from opgraph.cli.options import Arguments, AsJson, ChipName, ShowAll
from opgraph.cli.sizes import Sizes, read_sizes
from opgraph.cli.terminal import show, show_json, working
from opgraph.ir import OpgraphError
from opgraph.profiles import read_profile
from opgraph.sources import Sources
from opgraph.targets.loading import load_target
from opgraph.views import profile as view
from opgraph.views.advice import advice_for
from opgraph.views.breakdown import lines_of


def command(
    path: Annotated[
        Path,
        typer.Argument(help="kernel_details.csv, op_summary_*.csv, trace_view.json or a folder."),
    ],
    arguments: Arguments = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="PROGRAM", help="The profiled program, for lines and advice."),
    ] = None,
    size: Sizes = None,
    chip: ChipName = "910B",
    show_all: ShowAll = False,
    as_json: AsJson = False,
) -> None:
    """Show where a real profile's time goes: work, casts, copies, format changes and AI CPU."""
    if (arguments or size) and against is None:
        given = " ".join(arguments or ["--size"])
        raise OpgraphError(f"unexpected {given}; a program's arguments need --against PROGRAM")
    with working(f"Reading {path}") as progress:
        profile = read_profile(path)
        data = view.profile_dict(profile) if as_json else {}
        shown = [] if as_json else list(view.render_profile(profile, show_all))
        if against is not None:
            progress("Aligning it with the program")
            graph = load_target(against, arguments)
            alignment = profile.against(graph, read_sizes(size), chip)
            sources = Sources.of(graph, against)
            findings = lines_of(advice_for(graph, alignment.launches, sources))
            data["against"] = view.alignment_dict(alignment, findings)
            shown += view.render_alignment(alignment, findings, sources, show_all)
    if as_json:
        show_json(data)
    else:
        show(*shown)
