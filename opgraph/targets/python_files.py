"""Runs a user's Python file, for the function, module, graph or pass that `file.py:name` names."""

from __future__ import annotations

import inspect
import re
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from opgraph.file_kinds import SCRIPT, require_kind
from opgraph.ir import Graph, OpgraphError, TensorSpec
from opgraph.lowering.tracing.tracer import trace
from opgraph.pytorch import from_torch
from opgraph.pytorch.stand_in.on_import import stand_in_with_torch
from opgraph.spelling import did_you_mean

_LISTED = 10  # of the names in a file
_EXAMPLE_SIZE = 32  # of a named dimension: large enough for a few halvings


def split_reference(reference: str) -> tuple[str, str] | None:
    """The path and the name in `file.py:name`. A path may have colons of its own."""
    found = re.fullmatch(r"(?is)(.*\.py):+(.*)", reference)
    return (found[1], found[2].strip()) if found else None


def load_object(reference: str) -> Any:
    with _loaded(reference) as found:
        return found


def load_program(
    reference: str, examples: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Graph, bool]:
    """Its graph, and whether that was traced on the arguments, which a ready graph is not."""
    with _loaded(reference) as found:
        if isinstance(found, Graph):
            return found, False
        return _traced(found, examples, keywords), True


def _traced(program: Any, examples: Sequence[Any], keywords: dict[str, Any]) -> Graph:
    if isinstance(program, type):
        raise OpgraphError(f"{program.__name__} is a class; name an instance of it")
    if "torch" in sys.modules and isinstance(program, sys.modules["torch"].nn.Module):
        return _trace_module(program, examples, keywords)
    return trace(program, *examples, **keywords)


def _trace_module(module: Any, examples: Sequence[Any], keywords: dict[str, Any]) -> Graph:
    if examples and keywords:
        raise OpgraphError("give a torch module's arguments all in order, or all by name")
    inspect.signature(module.forward).bind(*examples, **keywords)  # says best what is missing
    named = {name: _as_example(value) for name, value in keywords.items()}
    given = named or tuple(map(_as_example, examples))
    free = [_free_axes(value) for value in (*examples, *keywords.values())]
    shapes = dict(zip(keywords, free, strict=True)) if keywords else free
    return from_torch(module, given, shapes if any(free) else None)


def _free_axes(value: Any) -> dict[int, Any] | None:
    """A spec's entry in torch.export's `dynamic_shapes`."""
    if not (isinstance(value, TensorSpec) and value.names):
        return None
    make = sys.modules["torch"].export.Dim
    return {axis: make(str(x)) for axis, x in enumerate(value.shape) if not isinstance(x, int)}


def _as_example(value: Any) -> Any:
    """torch.export takes tensors, though it reads none of their values."""
    if not isinstance(value, TensorSpec):
        return value
    is_plain = all(isinstance(x, int) or str(x) in value.names for x in value.shape)
    if not is_plain or value != TensorSpec(value.shape, value.dtype):
        raise OpgraphError(
            f"a torch module takes plain specs such as float16[N,3], not {value}; for others,"
            " name a graph from og.from_torch"
        )
    shape: Any = value.at(dict.fromkeys(value.names, _EXAMPLE_SIZE)).shape
    return np.zeros(shape, value.dtype.numpy)


@contextmanager
def _loaded(reference: str) -> Iterator[Any]:
    """Runs the file, as importing it would. An error inside the block gets the user's line."""
    path, name = split_reference(reference) or (reference, "")
    require_kind(path, "a Python file", SCRIPT)
    if not name:
        raise OpgraphError(f"name a function in {path}, as in {path}:FUNCTION")
    sys.path.insert(0, str(Path(path).parent))  # as when Python runs it
    # Standard output is the command's result, such as JSON or a graph file.
    with stand_in_with_torch(), redirect_stdout(sys.stderr):
        with _blaming(path):
            namespace = runpy.run_path(path, run_name=Path(path).stem)
        if name not in namespace:
            raise OpgraphError(f"{path} defines no {name!r}{_other_names(name, namespace, path)}")
        with _blaming(path):
            yield namespace[name]


def _other_names(name: str, namespace: dict[str, Any], path: str) -> str:
    own = [
        key
        for key, value in namespace.items()
        if isinstance(value, Graph) or getattr(value, "__module__", "") == Path(path).stem
    ]
    return did_you_mean(name, own) or (f"; it has {', '.join(own[:_LISTED])}" if own else "")


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit):
            cause = 'it exits as it is imported; put its main part under if __name__ == "__main__"'
        elif isinstance(error, OpgraphError):
            cause = str(error)
        else:
            cause = "\n".join(
                [f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())]
            )
        lines = [x.lineno for x in traceback.extract_tb(error.__traceback__) if x.filename == path]
        raise OpgraphError(
            f"{path}:{lines[-1]}: {cause}" if lines else f"{path}: {cause}"
        ) from None
