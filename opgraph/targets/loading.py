"""Turns a target into a graph."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from opgraph.driver.inspection import lower_arguments
from opgraph.file_kinds import GRAPH, ONNX, PT2, kind_of, require_kind, similar_files
from opgraph.files import read_text
from opgraph.ir import Graph, GraphError, OpgraphError
from opgraph.ir.spec import looks_like_spec
from opgraph.lowering.program import parse
from opgraph.lowering.registry import find_api
from opgraph.pytorch import load_pt2
from opgraph.targets import arguments
from opgraph.targets.examples import example_arguments
from opgraph.targets.python_files import load_program, split_reference

# What may stand before an API's name, as in torch.nn.functional.gelu and aten::add.
MODULE_PREFIX = r"^\s*(torch|torch_npu|aten|aclnn|nn|F)(\.\w+)*(\.|::)"


def is_api(target: str) -> bool:
    """A file comes before an API of the same name, and an API before a folder."""
    if os.path.isdir(target):
        with suppress(OpgraphError):
            return bool(find_api(target))
    return bool(re.fullmatch(rf"({MODULE_PREFIX})?[\w\s-]+", target)) and not os.path.exists(target)


def is_function(target: str) -> bool:
    return split_reference(target) is not None


def is_pt2(target: str) -> bool:
    return kind_of(target) is PT2


def is_onnx(target: str | Path) -> bool:
    return kind_of(target) is ONNX


def require_program(target: str) -> None:
    """Name a file that is no program, before anything else is said of the words after it."""
    if is_api(target):
        return _require_api(target)
    if is_function(target):
        return
    module, _, name = target.rpartition(":")
    if module and os.path.isfile(f"{module}.py"):
        raise OpgraphError(f"no such file: {module}; did you mean {module}.py:{name}?")
    require_kind(target, "a program", GRAPH, ONNX, PT2)


def _require_api(name: str) -> None:
    try:
        find_api(name)
    except OpgraphError as error:
        suggests_an_api = str(error).endswith("?")
        if suggests_an_api or not (hint := similar_files(name)):
            raise
        raise OpgraphError(f"{name} is no API or file{hint}") from None


def load_target(target: str, words: Sequence[str] | None = None) -> Graph:
    """The documented graph of the target. An API without arguments gets an example's."""
    graph, takes_arguments = load_offering(target, words or [])
    if words and not takes_arguments:
        raise OpgraphError(f"{target} holds its own input types; unexpected {' '.join(words)}")
    return graph


def load_offering(target: str, words: Sequence[str]) -> tuple[Graph, bool]:
    """The target's graph, and whether it took the arguments or holds its own input types."""
    require_program(target)
    if is_api(target):
        return lower_api(target, words)[0], True
    if is_function(target):
        return load_program(target, *read_examples(words))
    if is_onnx(target):
        return _load_onnx(target, *read_examples(words)), True
    if is_pt2(target):
        return load_pt2(Path(target))[0], False
    try:
        return parse(read_text(target)), False
    except GraphError as error:
        raise GraphError(f"{target}: {error}") from None


def lower_api(name: str, words: Sequence[str]) -> tuple[Graph, tuple[Any, ...], dict[str, Path]]:
    """The call's graph, its arguments, and the files that were named for its outputs."""
    api = find_api(name)
    args, files = arguments.read_call(api, words) if words else (example_arguments(api), {})
    return lower_arguments(api, args), args, files


def _load_onnx(path: str, examples: Sequence[Any], named: dict[str, Any]) -> Graph:
    """It returns a dict, so that an export keeps the names of the outputs."""
    from opgraph.onnx_import.program import Program
    from opgraph.onnx_import.reading import read_model

    return Program(read_model(path), examples, named).graph(returns_dict=True)


def files_of(target: str) -> list[str]:
    """The files that loading the target may read."""
    if reference := split_reference(target):
        return [reference[0]]
    if not is_onnx(target):
        return [target]
    from opgraph.onnx_import.reading import read_model

    return [target, *map(str, read_model(target).data_files())]


def read_examples(words: Sequence[str]) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a function, which has no declared types to go by."""

    def read(word: str) -> Any:
        is_tensor = looks_like_spec(word) or arguments.names_a_file(word)
        return arguments.read_tensor(word) if is_tensor else arguments.read_plain(word)

    positional, named = arguments.split(words)
    return list(map(read, positional)), {name: read(word) for name, word in named.items()}


def title_of(target: str) -> str:
    return find_api(target).name if is_api(target) else Path(target).name


def is_own_program(target: object) -> bool:
    """A saved graph or model could name any file as its source, so its lines are not quoted."""
    return not (isinstance(target, str | Path) and Path(target).is_file())
