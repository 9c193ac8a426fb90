"""opgraph run"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path, PureWindowsPath
from typing import Annotated

import typer

from opgraph.cli.options import (
    BACKENDS_HELP,
    Arguments,
    Force,
    Seed,
    Target,
    protect_inputs,
    require_format,
)
from opgraph.cli.passes import Passes, pass_files, read_passes
from opgraph.cli.stand_in import UseStandIn
from opgraph.cli.terminal import working
from opgraph.driver.compiled import Compiled
from opgraph.files import replacing, write_npy
from opgraph.ir import OpgraphError, TensorSpec
from opgraph.ir.graph import Array
from opgraph.ir.structure import present_leaves
from opgraph.targets.arguments import split
from opgraph.targets.tensors import load_with_tensors, with_values


def command(
    target: Target,
    arguments: Arguments = None,
    output: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", help="A .npy file for each output. Default: print them."),
    ] = None,
    backend: Annotated[
        str | None,
        typer.Option(help=f"{BACKENDS_HELP} Default: cpu, or numpy where that cannot run."),
    ] = None,
    passes: Passes = None,
    seed: Seed = 0,
    force: Force = False,
    stand_in: UseStandIn = False,
) -> None:
    """Run a call or program. A tensor given as a spec gets random values; a .pt2 has its own."""
    with working(f"Reading {target}") as progress:
        graph, tensors, files = load_with_tensors(target, arguments or [])
        progress("Compiling and running")
        paths = [*files, *(output or [])]
        read = _without(arguments or [], files)
        protect_inputs(paths, target, [*read, *pass_files(passes)], force)
        require_format(paths, ".npy")
        arrays = with_values(graph, tensors, seed)
        compiled = Compiled(graph, backend, passes=read_passes(passes))
        returned = present_leaves(compiled(*arrays))
    written = [arrays[index] for index in compiled.written]
    outputs = returned + [x for x in written if not any(x is other for other in returned)]
    if paths:
        _save(outputs, paths)
    for index, array in enumerate(outputs):
        spec = TensorSpec(array.shape, array.dtype)
        print(f"{paths[index]}: {spec}" if paths else f"{spec}\n{array}")


def _without(arguments: Sequence[str], outputs: Sequence[Path]) -> list[str]:
    """The arguments' values, less one mention of each output. Another mention makes it an input."""
    positional, named = split(arguments)
    values = Counter(map(Path, [*positional, *named.values()]))
    return list(map(str, values - Counter(outputs)))


def _save(outputs: Sequence[Array], paths: Sequence[Path]) -> None:
    # A Mac's paths ignore letter case as Windows's do, but pathlib does not know it.
    fold = PureWindowsPath if sys.platform == "darwin" else Path
    if len({fold(path.resolve()) for path in paths}) != len(outputs) or len(paths) != len(outputs):
        raise OpgraphError(f"there are {len(outputs)} outputs; name a different file for each")
    with ExitStack() as files:  # no file is replaced until all are written
        for array, path in zip(outputs, paths, strict=True):
            write_npy(files.enter_context(replacing(path)), array)
