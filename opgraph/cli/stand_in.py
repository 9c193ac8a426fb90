"""The option `--stand-in`, of the commands that can use the `npu` back end."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

import opgraph

NOTICE = "npu uses a stand-in for CANN, which computes on the CPU with numpy. It is no NPU."


def _enter(context: typer.Context, wanted: bool) -> bool:
    if wanted:
        context.with_resource(opgraph.cann_stand_in())
        print(NOTICE, file=sys.stderr)
    return wanted


UseStandIn = Annotated[
    bool,
    typer.Option(
        "--stand-in", callback=_enter, help="Try npu without a card, on a stand-in for CANN."
    ),
]
