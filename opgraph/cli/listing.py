"""opgraph list"""

from __future__ import annotations

import re
from typing import Annotated

import typer

from opgraph.cli.terminal import show
from opgraph.display.table import plain_table
from opgraph.file_kinds import explain_file
from opgraph.ir import OpgraphError
from opgraph.lowering.registry import OTHER_WORDS, all_apis, find_api
from opgraph.spelling import unknown
from opgraph.targets.loading import MODULE_PREFIX


def command(
    words: Annotated[
        list[str] | None, typer.Argument(help="Part of a name, family or PyTorch name.")
    ] = None,
    family: Annotated[str, typer.Option(help="Only this family.")] = "",
) -> None:
    """List the APIs."""
    search = " ".join(words or ())
    families = sorted({api.family for api in all_apis().values()})
    family = family.strip().lower()
    if family and family not in families:
        raise OpgraphError(unknown("family", family, families))
    wanted = _letters(re.sub(MODULE_PREFIX, "", search))
    found = [
        api
        for api in all_apis().values()
        if any(wanted in _letters(x) for x in (api.name, api.family, api.torch))
        or wanted in OTHER_WORDS.get(api.name, "").split()
    ]
    if not found and (explanation := explain_file(search)):
        raise OpgraphError(f"expected part of an API's name, but {explanation}")
    found = found or [find_api(search)]
    shown = [api for api in found if family in ("", api.family)]
    if not shown:
        others = " and ".join(sorted({api.family for api in found}))
        raise OpgraphError(f"no API of the family {family} matches {search!r}, only of {others}")
    table = plain_table("API", "Python", "family", "PyTorch")
    for api in shown:
        table.add_row(api.name, api.python_name, api.family, api.torch)
    show(table)


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())
