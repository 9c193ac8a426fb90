"""opgraph diff"""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from opgraph.ascend import Launches
from opgraph.ascend.prediction import written_launches
from opgraph.cli.options import Arguments, AsJson, ChipName, ShowAll
from opgraph.cli.sizes import Sizes, read_sizes
from opgraph.cli.terminal import show, show_json, working
from opgraph.display.labels import printable
from opgraph.file_kinds import PROFILES, kind_of
from opgraph.ir import OpgraphError
from opgraph.profiles import Alignment, Profile, align, compare, read_profile
from opgraph.profiles.diff import FIGURES, known_figures
from opgraph.targets.loading import is_api, is_own_program, require_program
from opgraph.targets.versions import load_versions
from opgraph.views import diff as view

Version = Annotated[str, typer.Argument(help="A program, a graph file or a profile.")]


def command(
    old: Version,
    new: Version,
    arguments: Arguments = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(metavar="FIGURES", help=f"Exit with 1 if any grew: {','.join(FIGURES)}."),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(metavar="PERCENT", help="By how much time may grow.")
    ] = 0,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="PROGRAM", help="Two profiles' program; or twice, the old and new."),
    ] = None,
    size: Sizes = None,
    chip: ChipName = "910B",
    show_all: ShowAll = False,
    as_json: AsJson = False,
) -> None:
    """Compare two programs, graph files or profiles, by line and by module."""
    figures = known_figures(fail_on) if fail_on else []
    if against and (len(against) > 2 or not (_is_profile(old) and _is_profile(new))):
        raise OpgraphError("--against names the program of two profiles, or the old and the new")
    for program in against or ():
        require_program(program)
    programs = [against[0], against[-1]] if against else [old, new]
    with working("Comparing"):
        targets = [target for target in dict.fromkeys(programs) if not _is_profile(target)]
        launches = _predict(targets, arguments or [], read_sizes(size), chip)
        diff = compare(
            _side(old, programs[0], launches),
            _side(new, programs[1], launches),
            quote=(is_own_program(programs[0]), is_own_program(programs[1])),
        )
        failures = diff.failures(*figures, tolerance=tolerance) if figures else []
    if as_json:
        show_json(view.to_dict(diff) | {"failures": failures})
    else:
        show(*view.render(diff, show_all))
    for failure in failures:
        print(f"failed: {printable(failure)}", file=sys.stderr)
    raise typer.Exit(1 if failures else 0)


def _is_profile(target: str) -> bool:
    return not is_api(target) and kind_of(target) in PROFILES


def _predict(
    targets: list[str], words: list[str], sizes: dict[str, int], chip: str
) -> dict[str, Launches]:
    """A size applies to the programs that have that dimension."""
    graphs = load_versions(targets, words)
    for name in sizes:
        if not any(name in graph.names for graph in graphs):
            raise OpgraphError(f"neither side has a dimension named {name!r}")
    return {
        target: written_launches(graph, {x: sizes[x] for x in sizes if x in graph.names}, chip)
        for target, graph in zip(targets, graphs, strict=True)
    }


def _side(
    target: str, program: str, launches: dict[str, Launches]
) -> Launches | Profile | Alignment:
    if not _is_profile(target):
        return launches[target]
    profile = read_profile(target)
    return align(profile, launches[program]) if program in launches else profile
