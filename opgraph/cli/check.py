"""opgraph check"""

from __future__ import annotations

from typing import Annotated

import typer

from opgraph.cli.arguments import read_call
from opgraph.cli.targets import Arguments
from opgraph.driver.inspection import check
from opgraph.lowering.registry import find_api


def command(
    api: Annotated[str, typer.Argument(help="An API's name.")], arguments: Arguments = None
) -> None:
    """Say whether a 910B would accept a call. Exits with 1 if not."""
    declared = find_api(api)
    verdict = check(declared.name, *read_call(declared, arguments or [])[0])
    print(verdict)
    if not verdict:
        raise typer.Exit(1)
