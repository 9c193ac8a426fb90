"""Graphs as ONNX models."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from opgraph.backends.onnx import DEFAULT_OPSET, draft, refusal, weights
from opgraph.driver.sizes import implied_conditions
from opgraph.ir import Argument, Graph
from opgraph.ir.errors import not_a_graph
from opgraph.lowering.signatures.api import WrongArguments
from opgraph.lowering.tracing.weights import RANDOM_OFFSET
from opgraph.passes import pipeline

if TYPE_CHECKING:
    import onnx


def to_onnx(
    graph: Graph,
    opset: int = DEFAULT_OPSET,
    *,
    optimize: bool = True,
    passes: Sequence[pipeline.Choice] | None = None,
    functions: bool = False,
    output_names: Sequence[str] | None = None,
    path: str | Path | None = None,
    external_data: bool = False,
) -> onnx.ModelProto:
    """A model with the graph's inputs in order; its outputs are the results, then the writes.

    With `functions`, each l0 node is a call of an ONNX function. With `path`, the model is also
    saved; weights go to `path` + ".data" if they exceed 2 GB, or with `external_data`.
    """
    if not isinstance(graph, Graph):
        raise WrongArguments(not_a_graph("to_onnx", graph))
    if external_data and path is None:
        raise WrongArguments("external_data needs a path")
    if passes is not None and not optimize:
        raise WrongArguments("passes are given, but optimizing is turned off; leave out one")
    made = draft(_prepared(graph, optimize, passes), opset, functions, output_names)
    return weights.embedded(made) if path is None else weights.save(made, path, external_data)


def onnx_refusal(graph: Graph, opset: int = DEFAULT_OPSET) -> str | None:
    """Why `to_onnx` would refuse the graph at this opset, or None if it exports."""
    return refusal(_prepared(graph, optimize=True), opset)


def with_offset_as_argument(graph: Graph) -> Graph:
    """An ONNX model keeps no state, so with the offset as a weight every run would draw alike."""
    for position in graph.weights:
        if graph.inputs[position].node.attrs["name"] == RANDOM_OFFSET:
            weights = {other: x for other, x in graph.weights.items() if other != position}
            arguments = (*graph.arguments, Argument(RANDOM_OFFSET, position))
            return graph.replace(weights=weights, arguments=arguments)
    return graph


def _prepared(
    graph: Graph, optimize: bool, passes: Sequence[pipeline.Choice] | None = None
) -> Graph:
    """With every condition on its sizes spelled out, also those of views that a pass removes."""
    graph.refuse_opaque_calls()
    graph = with_offset_as_argument(graph)
    conditions = implied_conditions(graph)
    return (pipeline.ensure_optimized(graph, passes) if optimize else graph).requiring(conditions)
