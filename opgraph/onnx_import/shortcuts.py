"""Shorter ways to a node's result, which count only if the passes show them to be the same."""

from __future__ import annotations

import dataclasses
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from opgraph.ir import Graph, OpgraphError
from opgraph.ir.conditions import REQUIRED, nonnegative_conditions
from opgraph.ir.spec import TensorSpec
from opgraph.onnx_import.interpreter import Interpreter, Scope
from opgraph.onnx_import.reading import Model, opsets_of
from opgraph.passes.pipeline import Choice, optimize

Chain = list[onnx.NodeProto]  # each node's first input is the result of the one before it
CASTS = {"Cast", "CastLike"}
# onnxruntime runs these on any dtype, so they are no slower on a narrower one.
MOVES = {"Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
# A chain of these may give back its input.
MAY_CANCEL = CASTS | MOVES | {"Add", "Div", "Dropout", "Expand", "Mul", "Neg", "Not", "Sub"}


def shortcuts(chain: Chain, is_shared: bool, taken: set[str]) -> Iterator[Chain]:
    """Candidates, the best first. `is_shared` says that other nodes read the chain's inner values.

    None has a node that the chain lacks, so none is more work.
    """
    first, last = chain[0], chain[-1]
    source, result = first.input[0], last.output[0]
    if len(chain) > 1 or last.op_type != "Identity":
        yield [helper.make_node("Identity", [source], [result], last.name)]
    if len(chain) == 1 or not {first.op_type, last.op_type} <= CASTS or is_shared:
        return
    middle = chain[1:-1]
    if all(node.op_type in MOVES for node in middle):
        for kept in [middle, [*middle, last]] if middle else [[last]]:
            yield _linked(kept, source, result, taken)


def _linked(nodes: Chain, source: str, result: str, taken: set[str]) -> Chain:
    """Copies that lead from `source` to `result`. Their values get new names, as types change."""
    copies = []
    for node in nodes:
        name = node.output[0]
        while name in taken:
            name += "_"
        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        copy.input[0], copy.output[0] = source, result if node is nodes[-1] else name
        copies.append(copy)
        source = copy.output[0]
    return copies


def as_graphs(model: Model, values: Mapping[str, Any], *chains: Chain) -> list[Graph] | None:
    """A graph for each chain, over the same inputs, or None if one of them cannot be imported.

    `values` has a spec or a known tensor for each name that they read.
    """
    interpreter = Interpreter(model)
    tracer = interpreter.recorder.tracer
    given = {
        name: tracer.argument("x", value) if isinstance(value, TensorSpec) else value
        for name, value in values.items()
    }
    results, assumptions = [], []
    for chain in chains:
        scope = Scope(ChainMap(dict(given)), opsets_of(model.proto.opset_import))
        try:
            with REQUIRED.collected() as margins:
                interpreter.run(chain, scope)
            results.append(interpreter.recorder.tensor(scope.read(chain[-1].output[0])))
        except OpgraphError:
            return None
        assumptions.append([*nonnegative_conditions(margins), *tracer.conditions])
        tracer.conditions.clear()
    graphs = [tracer.graph(x.handle).replace(program=None).pruned() for x in results]
    return [x.requiring(conditions) for x, conditions in zip(graphs, assumptions, strict=True)]


def are_same(graphs: Sequence[Graph], passes: Sequence[Choice]) -> bool:
    """Whether the passes bring the graphs to one form, under the same conditions."""
    if len({x.results[0].spec.dense() for x in graphs}) > 1 or any(x.opaque_calls for x in graphs):
        return False
    return len({_text(optimize(graph, passes)) for graph in graphs}) == 1


def _text(graph: Graph) -> str:
    for node in graph.nodes:
        node.origin = None
    return str(dataclasses.replace(graph, kernels=()))
