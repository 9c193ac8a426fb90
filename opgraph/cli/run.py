"""opgraph run"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from opgraph.cli import arguments as words
from opgraph.cli import targets
from opgraph.cli.examples import example_arguments
from opgraph.cli.terminal import working
from opgraph.driver.compiled import Compiled
from opgraph.driver.inspection import lower_arguments
from opgraph.files import replacing
from opgraph.ir import Graph, OpgraphError, TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Array
from opgraph.ir.structure import leaves
from opgraph.lowering.registry import find_api
from opgraph.lowering.tracing import is_example
from opgraph.pytorch import load_pt2


def command(
    target: targets.Target,
    arguments: targets.Arguments = None,
    output: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", help="A .npy file for each output. Default: print them."),
    ] = None,
    backend: str = "cpu",
    seed: Annotated[int, typer.Option(min=0, help="For the random values of a spec.")] = 0,
    force: targets.Force = False,
) -> None:
    """Run a call or program. A tensor given as a spec gets random values; a .pt2 has its own."""
    with working("Running"):
        graph, tensors, files = load_with_tensors(target, arguments or [])
        paths = [*files, *(output or [])]
        read = [word for word in arguments or [] if Path(word.rpartition("=")[2]) not in files]
        overwritten = [path for path in files if _mentions(arguments or [], path) > 1]
        targets.protect_inputs(paths, target, [*read, *map(str, overwritten)], force)
        random = np.random.default_rng(seed)
        arrays = [random_tensor(x, random) if isinstance(x, TensorSpec) else x for x in tensors]
        compiled = Compiled(graph, backend)
        returned = [x for x in leaves(compiled(*arrays)) if x is not None]
    written = [arrays[index] for index in compiled.written]
    outputs = returned + [x for x in written if not any(x is other for other in returned)]
    if paths:
        _save(outputs, paths)
    for index, array in enumerate(outputs):
        spec = TensorSpec(array.shape, array.dtype)
        print(f"{paths[index]}: {spec}" if paths else f"{spec}\n{array}")


def _mentions(arguments: Sequence[str], path: Path) -> int:
    return sum(Path(word.rpartition("=")[2]) == path for word in arguments)


def load_with_tensors(target: str, arguments: Sequence[str]) -> tuple[Graph, list[Any], list[Path]]:
    """The graph, an array or spec for each of its arguments, and the files named as outputs."""
    if targets.is_api(target):
        api = find_api(target)
        args, files = words.read_call(api, arguments) if arguments else (example_arguments(api), {})
        paths = [files[item.name] for item in api.outputs if item.name in files]
        return lower_arguments(api, args), list(filter(is_example, leaves(args))), paths
    positional, named = targets.read_examples(arguments)
    if ".py:" in target.lower():
        graph = targets.trace_program(target, positional, named)
    elif targets.is_pt2(target):
        graph, examples = load_pt2(Path(target))
        if examples and not arguments:
            return graph, examples, []
    else:
        graph = targets.load_target(target)
    names = [argument.name for argument in graph.arguments]
    tensors = list(filter(is_example, positional))
    given = dict(zip(names, tensors, strict=False)) | {
        name: value for name, value in named.items() if is_example(value)
    }
    if not arguments:
        given = {name: view or graph.inputs[i].spec for name, i, view in graph.arguments}
    if len(tensors) > len(names) or given.keys() != set(names):
        raise OpgraphError(f"{target} takes the tensors ({', '.join(names)})")
    return graph, [given[name] for name in names], []


def random_tensor(spec: TensorSpec, random: np.random.Generator) -> Array:
    if spec.names:
        raise OpgraphError(f"{spec} needs sizes to be run")
    shape: Any = spec.shape
    if spec.dtype in dt.INEXACT:
        return np.asarray(random.standard_normal(shape)).astype(spec.dtype.numpy)
    return np.asarray(
        random.integers(0, 2 if spec.dtype is dt.bool_ else 4, shape), spec.dtype.numpy
    )


def _save(outputs: Sequence[Array], paths: Sequence[Path]) -> None:
    if len({path.resolve() for path in paths}) != len(outputs) or len(paths) != len(outputs):
        raise OpgraphError(f"there are {len(outputs)} outputs; name a different file for each")
    with ExitStack() as files:  # no file is replaced until all are written
        for array, path in zip(outputs, paths, strict=True):
            np.save(files.enter_context(replacing(path)), array, allow_pickle=False)
