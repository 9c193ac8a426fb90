"""The tensors on which a command runs its target: files, or random values for specs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opgraph.ascend.model import with_sizes
from opgraph.driver.sizes import solve_sizes
from opgraph.ir import Graph, OpgraphError, TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Array
from opgraph.ir.structure import leaves
from opgraph.l0.families.embedding import EmbeddingBag
from opgraph.l0.families.random import Multinomial
from opgraph.lowering.registry import find_api
from opgraph.lowering.tracing.arrays import as_array, as_plain
from opgraph.lowering.tracing.tracer import is_example
from opgraph.pytorch import load_pt2
from opgraph.targets.loading import (
    is_api,
    is_function,
    is_pt2,
    load_offering,
    lower_api,
    read_examples,
    require_program,
)


def load_with_tensors(target: str, arguments: Sequence[str]) -> tuple[Graph, list[Any], list[Path]]:
    """The graph, an array or spec for each of its arguments, and the files named as outputs."""
    require_program(target)
    if is_api(target):
        graph, args, files = lower_api(target, arguments)
        return graph, list(filter(is_example, leaves(args))), _in_order(target, graph, files)
    positional, named = read_examples(arguments)
    takes_arguments = False
    if is_pt2(target):
        graph, examples = load_pt2(Path(target))
        if examples and not arguments:
            return graph, examples, []
    else:
        graph, takes_arguments = load_offering(target, arguments)
    names = [argument.name for argument in graph.arguments]
    tensors = list(filter(is_example, positional))
    by_name = {name: value for name, value in named.items() if is_example(value)}
    given = dict(zip(names, tensors, strict=False)) | by_name
    # Only a function has a use for arguments that are no tensors.
    takes_others = takes_arguments and is_function(target)
    count = len(tensors) + len(by_name) if takes_others else len(positional) + len(named)
    if not arguments:
        given = {name: view or graph.inputs[i].spec for name, i, view in graph.arguments}
    if count > len(names) or given.keys() != set(names):
        raise OpgraphError(f"{target} takes the tensors ({', '.join(names)})")
    return graph, [given[name] for name in names], []


def _in_order(name: str, graph: Graph, files: Mapping[str, Path]) -> list[Path]:
    """The files that were named for an API's outputs, which must be the first that it gives."""
    outputs = find_api(name).outputs
    pairs = zip(outputs, graph.returns if len(outputs) > 1 else [graph.returns], strict=False)
    leading = [item.name for item, result in pairs if result is not None][: len(files)]
    if skipped := [x for x in leading if x not in files]:
        raise OpgraphError(f"outputs are saved in order; name a file as {skipped[0]}=FILE too")
    if absent := [x for x in files if x not in leading]:
        raise OpgraphError(f"{absent[0]} is absent from this call, so it cannot be saved")
    return [files[x] for x in leading]


def load_with_inputs(
    target: str, arguments: Sequence[str], sizes: Mapping[str, int]
) -> tuple[Graph, dict[str, int], list[Array]]:
    """The graph, the sizes of its names, and an array for each input, weights included."""
    graph, tensors, files = load_with_tensors(target, arguments)
    if files:
        raise OpgraphError(f"{files[0]} is named as an output, but this command saves none")
    given: list[Any] = [graph.weights.get(i, x.spec) for i, x in enumerate(graph.inputs)]
    if arguments or not sizes:  # sizes take the place of a .pt2's examples
        for (name, position, view), x in zip(graph.arguments, tensors, strict=True):
            if view is None:
                given[position] = x if isinstance(x, TensorSpec) else as_plain(as_array(x, name))
    if any(isinstance(x, TensorSpec) and x.names for x in given):
        chosen = with_sizes(graph, sizes)[1]
        given = [x.at(chosen) if isinstance(x, TensorSpec) else x for x in given]
    inputs = with_values(graph, given, seed=0, largest_integer=1)  # they may be indices or masks
    found = solve_sizes(graph, inputs)
    for name in found.keys() & sizes.keys():
        if found[name] != sizes[name]:
            raise OpgraphError(f"--size has {name}={sizes[name]}, but the tensors {found[name]}")
    return graph, {**sizes, **found}, inputs


def _random_tensor(spec: TensorSpec, random: np.random.Generator, largest_integer: int) -> Array:
    if spec.names:
        raise OpgraphError(
            f"{spec} needs sizes to be run; give a .npy file, or a spec with numbers"
        )
    shape: Any = spec.shape
    if spec.dtype in dt.INEXACT:
        return np.asarray(random.standard_normal(shape)).astype(spec.dtype.numpy)
    return np.asarray(
        random.integers(0, 2 if spec.dtype is dt.bool_ else largest_integer + 1, shape),
        spec.dtype.numpy,
    )


def with_values(
    graph: Graph, tensors: Sequence[Array | TensorSpec], seed: int, largest_integer: int = 3
) -> list[Array]:
    """Random values for the specs. None is negative if the graph may take them for weights.

    Integers do not fall if it may take them for offsets.
    """
    random = np.random.default_rng(seed)
    ops = {node.op for node in graph.nodes}

    def values(spec: TensorSpec) -> Array:
        drawn = _random_tensor(spec, random, largest_integer)
        if EmbeddingBag in ops and spec.dtype in dt.INTEGERS:
            drawn.reshape(-1).sort()
        return np.abs(drawn, out=drawn, casting="unsafe") if Multinomial in ops else drawn

    return [values(x) if isinstance(x, TensorSpec) else x for x in tensors]
