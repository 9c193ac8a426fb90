"""The --size option, which gives a named dimension a number."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Annotated

import typer

from opgraph.cli.options import comma_separated
from opgraph.ir import OpgraphError

Sizes = Annotated[
    list[str] | None,
    typer.Option("--size", metavar="NAME=SIZE", help="A named dimension's size, such as N=128."),
]


def read_sizes(words: Sequence[str] | None) -> dict[str, int]:
    sizes = {}
    for word in comma_separated(words):
        found = re.fullmatch(r"\s*(\w+)\s*=\s*(\d{1,19})\s*", word)
        if not found:
            raise OpgraphError(f"--size is {word!r}; expected a form such as N=128")
        sizes[found[1]] = int(found[2])
    return sizes
