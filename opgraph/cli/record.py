"""opgraph record"""

from __future__ import annotations

import re
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opgraph.cli.options import require_format
from opgraph.cli.terminal import working
from opgraph.file_kinds import SCRIPT, require_kind
from opgraph.files import write_graph
from opgraph.ir import GraphError, Input, OpgraphError
from opgraph.pytorch import npu_stand_in, script_to_record

if TYPE_CHECKING:
    from opgraph.pytorch.recording.script import Script


def command(
    script: Annotated[Path, typer.Argument(help="A Python file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .opgraph file to write.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="The script's own, best after `--`.")
    ] = None,
    step: Annotated[
        str | None, typer.Option(help="Only this step, counted from 1, or these, as in 5-8.")
    ] = None,
    line: Annotated[
        str | None,
        typer.Option(help="Where a step begins, as LINE or FILE:LINE. Default: at a model's call."),
    ] = None,
) -> None:
    """Run a PyTorch script unchanged, and save the calls that torch_npu would make for it."""
    require_kind(script, "a Python script", SCRIPT)
    if not output.resolve().parent.is_dir() or output.is_dir():  # known before a long run
        raise OpgraphError(f"cannot write {output}: it is not a file in an existing folder")
    if output.exists() and output.samefile(script):
        raise OpgraphError(f"{output} is the script itself")
    require_format([output], ".opgraph")
    if line and not step:
        raise OpgraphError("--line says where a step begins, so it needs --step")
    output = output.absolute()  # the script may change the folder
    with working("Loading PyTorch"):
        recorded = script_to_record(script, _steps(step) if step else None, *_place(line))
    with npu_stand_in():
        _run_and_save(recorded, arguments or [], output)


def _run_and_save(recorded: Script, arguments: list[str], output: Path) -> None:
    try:
        recorded.run(arguments, lambda: _say("recorded; Ctrl-C saves it without waiting"))
    except BaseException as error:  # the script's own, with which it ends as under `python`
        if recorded.is_recorded:
            _save(recorded, output)
        if not isinstance(error, Exception):
            raise
        traceback.print_exception(error)
        raise typer.Exit(1) from None
    _save(recorded, output)


def _save(recorded: Script, output: Path) -> None:
    with working("Saving the graph"):
        graph = recorded.graph()
        try:
            write_graph(output, graph)
        except GraphError as error:
            raise OpgraphError(f"{error}; record fewer steps, with --step") from None
    is_empty = all(node.op is Input for node in graph.nodes)
    _say(f"wrote {output}" + ", but the script made no call on a tensor" * is_empty)


def _say(message: str) -> None:
    print(f"opgraph: {message}", file=sys.stderr)


def _steps(text: str) -> range:
    found = re.fullmatch(r"([1-9][0-9]{0,17})(?:-([0-9]{1,18}))?", text)
    if not (found and (steps := range(int(found[1]), int(found[2] or found[1]) + 1))):
        raise OpgraphError(f"--step is {text!r}; expected a number from 1, or a range such as 5-8")
    return steps


def _place(text: str | None) -> tuple[str, int]:
    if text is None:
        return "", 0
    if not (found := re.fullmatch(r"(?:(.+):)?([1-9][0-9]{0,17})", text)):
        raise OpgraphError(f"--line is {text!r}; expected a line's number, or FILE:LINE")
    return found[1] or "", int(found[2])
