"""What a command works on: an API call, a graph file or a function in a Python file."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from opgraph.cli import arguments
from opgraph.cli.examples import example_arguments
from opgraph.driver.inspection import lower_arguments
from opgraph.files import read_text
from opgraph.ir import Graph, GraphError, OpgraphError
from opgraph.ir.spec import looks_like_spec
from opgraph.lowering.program import parse
from opgraph.lowering.registry import find_api
from opgraph.lowering.tracing import trace
from opgraph.pytorch import load_pt2

Target = Annotated[
    str, typer.Argument(help="An API's name, a graph file, program.py:function or model.pt2.")
]
Arguments = Annotated[list[str] | None, typer.Argument(help=arguments.HELP, show_default=False)]
Force = Annotated[bool, typer.Option("--force", help="Allow an output to replace an input file.")]


def is_api(target: str) -> bool:
    return target.strip().isidentifier() and not Path(target).is_file()


def is_pt2(target: str) -> bool:
    return target.lower().endswith(".pt2")


def load_target(target: str, words: Sequence[str] | None = None) -> Graph:
    """The documented graph of the target. An API without arguments gets an example's."""
    words = words or []
    if is_api(target):
        api = find_api(target)
        args = arguments.read_call(api, words)[0] if words else example_arguments(api)
        return lower_arguments(api, args)
    if target.lower().endswith(".py") or ".py:" in target.lower():
        return trace_program(target, *read_examples(words))
    if words:
        raise OpgraphError(f"{target} holds its own input types; unexpected {' '.join(words)}")
    if is_pt2(target):
        return load_pt2(Path(target))[0]
    try:
        return parse(read_text(target))
    except GraphError as error:
        raise GraphError(f"{target}: {error}") from None


def read_examples(words: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a function, which has no declared types to go by."""

    def read(word: str) -> Any:
        is_tensor = looks_like_spec(word) or arguments.names_a_file(word)
        return arguments.read_tensor(word) if is_tensor else arguments.read_plain(word)

    positional, named = arguments.split(words)
    return list(map(read, positional)), {name: read(word) for name, word in named.items()}


def load_object(reference: str) -> Any:
    """What `file.py:name` names. This runs the file, as importing it would."""
    path, _, name = reference.rpartition(":")
    if not path.lower().endswith(".py"):
        raise OpgraphError(f"name a function in {reference}, as in {reference}:function")
    if not Path(path).is_file():
        raise OpgraphError(f"no such file: {path}")
    sys.path.insert(0, str(Path(path).parent))  # as when Python runs it
    try:
        namespace = runpy.run_path(path, run_name=Path(path).stem)
    except Exception as error:
        raise _in_program(error, path) from None
    if name not in namespace:
        raise OpgraphError(f"{path} defines no {name!r}")
    return namespace[name]


def trace_program(reference: str, examples: Sequence[Any], keywords: dict[str, Any]) -> Graph:
    """Trace `file.py:function`. The name may also be that of a graph."""
    found = load_object(reference)
    try:
        return found if isinstance(found, Graph) else trace(found, *examples, **keywords)
    except Exception as error:
        raise _in_program(error, reference.rpartition(":")[0]) from None


def _in_program(error: Exception, path: str) -> OpgraphError:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
    cause = error if isinstance(error, OpgraphError) else f"{type(error).__name__}: {error}"
    return OpgraphError(f"{path}:{lines[-1]}: {cause}" if lines else f"{path}: {cause}")


def protect_inputs(
    outputs: Iterable[Path | None], target: str, words: Sequence[str] | None, force: bool
) -> None:
    """Refuse an output that is one of the files that the command reads."""
    positional, named = arguments.split(words or [])
    parts = [target, target.rpartition(":")[0], *positional, *named.values()]
    inputs = [Path(part) for word in parts for part in {word, *word.split("+")}]
    for output in outputs:
        if output and output.is_file() and not force:
            for path in inputs:
                if os.path.isfile(path) and output.samefile(path):
                    raise OpgraphError(f"{output} is also an input; add --force to replace it")
