"""opgraph launches"""

from __future__ import annotations

from typing import Annotated

import typer

from opgraph.ascend import launches
from opgraph.cli.targets import Arguments, Target, load_target
from opgraph.cli.terminal import working
from opgraph.ir import OpgraphError
from opgraph.passes import pipeline


def command(
    target: Target,
    arguments: Arguments = None,
    optimize: Annotated[
        bool, typer.Option("--optimize", help="Only the calls that the npu back end would make.")
    ] = False,
    size: Annotated[
        list[str] | None, typer.Option(metavar="NAME=SIZE", help="For a named dimension.")
    ] = None,
) -> None:
    """Predict the kernels that a 910B launches, their causes and the workspace."""
    with working("Lowering"):
        graph = load_target(target, arguments)
        sizes = dict(map(_read_size, size or []))
        model = launches(pipeline.optimize(graph) if optimize else graph, sizes)
    print(model)


def _read_size(word: str) -> tuple[str, int]:
    name, _, number = word.partition("=")
    if not number.strip().isdecimal():
        raise OpgraphError(f"--size is {word!r}; expected a form such as N=128")
    return name.strip(), int(number)
