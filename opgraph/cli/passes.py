"""The --passes option."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

import typer

from opgraph.cli.options import comma_separated
from opgraph.ir import OpgraphError
from opgraph.passes.pipeline import Choice, default_passes
from opgraph.targets.python_files import load_object, split_reference

PIPELINE_HELP = (
    f"Joined by commas: {', '.join(default_passes)}; default for all of those, or none; and"
    " file.py:name for a rule or a fusion policy of your own."
)
# A list, since an option that takes one value would keep the last of several without a word.
Passes = Annotated[
    list[str] | None,
    typer.Option(
        help=f"{PIPELINE_HELP} Left out: default, or none for a graph that is already optimized.",
    ),
]
_GROUPS = {"default": default_passes, "none": ()}


def read_passes(given: Sequence[str] | None) -> list[Choice] | None:
    """For a command that runs one pipeline."""
    if given and len(given) > 1:
        raise OpgraphError(
            f"--passes is given {len(given)} times; join the passes with commas to run them all,"
            " or set them side by side with opgraph compare"
        )
    return read_pipeline(given[0]) if given else None


def read_pipeline(text: str) -> list[Choice]:
    chosen: list[Choice] = []
    for name in comma_separated([text]):
        if ".py" in name.lower():
            chosen.append(load_object(name))
        else:
            chosen += _GROUPS.get(name.lower(), [name.lower()])
    return chosen


def pass_files(given: Sequence[str] | None) -> list[str]:
    return [found[0] for found in map(split_reference, comma_separated(given)) if found]
