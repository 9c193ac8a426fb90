"""opgraph export"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from opgraph.backends.onnx import DEFAULT_OPSET, OPSETS
from opgraph.backends.onnx.runtime import Session
from opgraph.backends.onnx.weights import data_path
from opgraph.cli.options import Arguments, Force, Target, protect_inputs, require_format
from opgraph.cli.passes import Passes, pass_files, read_passes
from opgraph.cli.terminal import working
from opgraph.driver import stages
from opgraph.driver.export import to_onnx, with_offset_as_argument
from opgraph.ir import Graph, GraphError, OpgraphError, TensorSpec
from opgraph.ir.dtypes import as_dtype
from opgraph.ir.graph import Array
from opgraph.l0.core.structural import IndexOutOfRange
from opgraph.targets.loading import load_target
from opgraph.targets.tensors import with_values

_SIZES = (3, 8, 16, 33, 64, 128, 256, 512)  # for named dimensions; the first two that fit are used


def command(
    target: Target,
    arguments: Arguments = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path(
        "model.onnx"
    ),
    opset: Annotated[int, typer.Option(help=f"{OPSETS[0]} to {OPSETS[-1]}.")] = DEFAULT_OPSET,
    optimize: Annotated[bool, typer.Option(help="Leave out the passes.")] = True,
    passes: Passes = None,
    functions: Annotated[
        bool, typer.Option("--functions", help="Keep each l0 primitive as an ONNX function.")
    ] = False,
    external_data: Annotated[
        bool, typer.Option("--external-data", help="Put weights in OUTPUT.data, as past 2 GB.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Compare the file with the numpy back end.")
    ] = False,
    force: Force = False,
) -> None:
    """Write an ONNX model."""
    protect_inputs(
        [output, data_path(output)], target, [*(arguments or []), *pass_files(passes)], force
    )
    require_format([output], ".onnx")
    with working(f"Reading {target}") as progress:
        graph = with_offset_as_argument(load_target(target, arguments))
        progress("Exporting")
        model = to_onnx(
            graph,
            opset,
            optimize=optimize,
            passes=read_passes(passes),
            functions=functions,
            path=output,
            external_data=external_data,
        )
    inputs, outputs = ([x.name for x in side] for side in (model.graph.input, model.graph.output))
    count = len(model.graph.node)
    signature = f"({', '.join(inputs)}) -> ({', '.join(outputs)})"
    print(f"{output}: {signature}, opset {opset}, {count} node{'s' * (count != 1)}")
    if verify:
        _verify(graph, output, outputs)


def _verify(graph: Graph, path: Path, names: Sequence[str]) -> None:
    session, failed = Session(str(path)), set()
    trials = list(itertools.islice(_at_sizes(graph), 2))
    if not trials:
        raise OpgraphError(f"cannot verify {path}: none of the sizes {_SIZES} fits the graph")
    for sizes, sized in trials:
        with working("Verifying"):
            inputs, expected = _reference_run(sized)
            arguments = [x for position, x in enumerate(inputs) if position not in graph.weights]
            found = session.run(arguments, [TensorSpec(x.shape, x.dtype) for x in expected])
        gaps = list(map(_largest_difference, found, expected))
        failed |= {n for n, gap, x in zip(names, gaps, expected, strict=True) if gap > _allowed(x)}
        where = "".join(f"{name}={size} " for name, size in sizes.items())
        print(f"{where}largest difference from numpy: {max(gaps):.3g}")
    if failed:
        raise OpgraphError(
            f"{path} differs from numpy beyond rounding in {', '.join(sorted(failed))}"
        )


def _at_sizes(graph: Graph) -> Iterator[tuple[dict[str, int], Graph]]:
    """The graph at sample sizes. Each name gets a different size, so that a mix-up shows."""
    for first in _SIZES if graph.input_names else _SIZES[:1]:
        sizes = {name: first + offset for offset, name in enumerate(sorted(graph.input_names))}
        try:
            yield sizes, graph.at(sizes)
        except GraphError:
            continue


def _reference_run(graph: Graph) -> tuple[list[Array], list[Array]]:
    """Random inputs and the outputs for them. Integers become 0 if they index past an axis."""
    given = [graph.weights.get(position, x.spec) for position, x in enumerate(graph.inputs)]
    inputs = with_values(graph, given, seed=0)
    results = (*graph.results, *[write.value for write in graph.writes])
    plan = stages.prepare(graph.replace(results=results, writes=(), program=None), "numpy").plan(
        inputs, {}
    )
    try:
        return inputs, plan.run(inputs)
    except IndexOutOfRange:
        for position, x in enumerate(inputs):
            if position not in graph.weights and x.dtype.kind == "i":
                x[...] = 0
        return inputs, plan.run(inputs)


def _largest_difference(found: Array, expected: Array) -> float:
    """The largest absolute difference, which is infinite if only one side is NaN."""
    differs = (found != expected) & ((found == found) | (expected == expected))
    exact = object if found.dtype.kind in "iub" else np.float64
    gaps = abs(found[differs].astype(exact) - expected[differs].astype(exact)).astype(np.float64)
    return float(np.where(np.isnan(gaps), np.inf, gaps).max(initial=0))


def _allowed(expected: Array) -> float:
    """The tolerance for an output. Errors add up over a model, so it exceeds one operator's."""
    dtype = as_dtype(expected.dtype)
    if not dtype.is_float:
        return 0
    sizes = abs(expected.astype(np.float64))
    return max(1e-4, 2.0 ** (3 - dtype.precision)) * float(sizes[np.isfinite(sizes)].max(initial=1))
