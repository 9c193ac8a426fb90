"""opgraph check"""

from __future__ import annotations

from contextlib import suppress
from typing import Annotated

import typer

from opgraph.ascend import launches
from opgraph.ascend.model.text import kernel_list
from opgraph.cli.options import Arguments, ChipName
from opgraph.driver.inspection import check, lower_arguments
from opgraph.file_kinds import quoted
from opgraph.ir import OpgraphError
from opgraph.lowering.registry import find_api
from opgraph.targets.arguments import read_call
from opgraph.targets.loading import is_api, require_program


def command(
    api: Annotated[str, typer.Argument(help="An API's name.")],
    arguments: Arguments = None,
    chip: ChipName = "910B",
) -> None:
    """Say whether a chip would accept a call, and what would mend it. Exits with 1 if not."""
    if not is_api(api):
        require_program(api)
        raise OpgraphError(f"{api} is a program, not one call; use: opgraph chips {quoted(api)}")
    declared = find_api(api)
    args = read_call(declared, arguments or [])[0]
    verdict = check(declared.name, *args, chip=chip)
    print(verdict)
    if verdict.suggestion:
        print(f"It would pass if you {verdict.suggestion}.")
    if not verdict:
        raise typer.Exit(1)
    with suppress(OpgraphError):  # the verdict has said why such a call has no graph
        print(kernel_list(launches(lower_arguments(declared, args), chip=chip).kernels))
