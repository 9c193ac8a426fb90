"""A graph as an ONNX model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import onnx
from onnx import helper

from opgraph.ascend.storage import stores
from opgraph.ir import Graph, OpgraphError, Value, dims
from opgraph.ir.conditions import names_in_condition
from opgraph.ir.errors import NeedsFixedSize, Unsupported
from opgraph.ir.graph import Array
from opgraph.lowering.program import Call

from .builder import Body, Builder, Label
from .checks import after, check_sizes
from .pairs import without_complex_values
from .protos import Names, Writer, needed, value_infos
from .shapes import expand
from .translate import translate, translate_to_functions

OPSETS = range(13, 29)  # up to the newest that onnxruntime loads
DEFAULT_OPSET = 18  # the first with bit operations; onnxruntime has loaded it since 1.14
CONDITIONS_KEY = "opgraph.conditions"  # in the metadata
_FUNCTIONS_IR_VERSION = 8


@dataclass(frozen=True)
class Draft:
    """A model whose weights are still arrays, because one message cannot hold more than 2 GB."""

    model: onnx.ModelProto
    weights: dict[str, Array]


def draft(
    graph: Graph,
    opset: int = DEFAULT_OPSET,
    functions: bool = False,
    output_names: Sequence[str] | None = None,
) -> Draft:
    graph = without_complex_values(graph)
    body = _body(graph, opset, functions)
    names = Names()
    inputs = [names.take(value.node.attrs["name"] or "input") for value in graph.inputs]
    outputs = _output_names(graph, inputs, names, output_names)
    writer = Writer(opset, names, dict(zip(body.inputs, inputs, strict=True)))
    nodes = writer.nodes(body, outputs)
    infos = value_infos(inputs, body.inputs)
    arguments = [info for position, info in enumerate(infos) if position not in graph.weights]
    results = value_infos(outputs, body.outputs)
    # Shape inference cannot see that the checks leave the inputs' shapes as they are.
    checked = [x for x in writer.tensors if x.source("Reshape") in body.inputs]
    checked = [x for x in checked if x not in body.outputs and dims.names_in(x.shape)]
    known = value_infos(map(writer.name, checked), checked)
    standard = [helper.make_opsetid("", opset)]
    domains = sorted({function.domain for function in writer.functions.values()})
    oldest = helper.find_min_ir_version_for(standard)
    model = helper.make_model(
        helper.make_graph(nodes, "opgraph", arguments, results, writer.constants, value_info=known),
        opset_imports=standard + [helper.make_opsetid(domain, 1) for domain in domains],
        ir_version=max(oldest, _FUNCTIONS_IR_VERSION) if domains else oldest,
        functions=list(writer.functions.values()),
        producer_name="opgraph",
    )
    if graph.conditions:
        helper.set_model_props(model, {CONDITIONS_KEY: "\n".join(graph.conditions)})
    _, read = needed(body)
    weights = {inputs[i]: array for i, array in graph.weights.items() if body.inputs[i] in read}
    return Draft(model, weights)


def refusal(graph: Graph, opset: int = DEFAULT_OPSET) -> str | None:
    """Why the graph does not export at this opset, or None if it does."""
    try:
        _body(without_complex_values(graph), opset, functions=False)
    except (Unsupported, NeedsFixedSize) as error:
        return str(error)
    return None


def _body(graph: Graph, opset: int, functions: bool) -> Body:
    if not isinstance(opset, Integral) or opset not in OPSETS:
        raise OpgraphError(f"opset is {opset!r}; expected {OPSETS[0]} to {OPSETS[-1]}")
    if not _delivered(graph):
        raise Unsupported("the graph returns and writes nothing, and a model needs an output")
    builder = Builder(int(opset))
    inputs = [builder.input(value.dtype, value.shape) for value in graph.inputs]
    builder.sizes.learn(inputs)
    names = [value.node.attrs["name"] for value in graph.inputs]
    on_data = [
        x for x in graph.conditions if names_in_condition(x) & (graph.names - graph.input_names)
    ]
    on_inputs = [x for x in graph.conditions if x not in on_data]
    passed = check_sizes(builder, list(zip(names, inputs, strict=True)), on_inputs)
    checked = [after(passed, x) if passed and dims.names_in(x.shape) else x for x in inputs]
    builder.sizes.learn(checked)
    made = (translate_to_functions if functions else translate)(builder, graph.pruned(), checked)
    outputs = []
    for tensor, value in zip(made, _delivered(graph), strict=False):
        builder.label = Label(value.op.name, value.node.origin)
        outputs.append(expand(tensor, value.shape))
    if sizes_fit := check_sizes(builder, [], on_data):
        outputs = [after(sizes_fit, x) for x in outputs]
    body = Body(inputs, builder.steps, outputs)
    if passed and passed not in needed(body)[1]:  # no output depends on a named size
        outputs[0] = after(passed, outputs[0])
    return body


def _delivered(graph: Graph) -> list[Value]:
    return [*graph.results, *[write.value for write in graph.writes]]


def _output_names(
    graph: Graph, inputs: list[str], names: Names, given: Sequence[str] | None
) -> list[str]:
    if given is None:
        written = [f"{inputs[position]}_out" for position in graph.written_inputs]
        return [names.take(name) for name in _result_names(graph) + written]
    if isinstance(given, str) or len(given) != len(_delivered(graph)):
        raise OpgraphError(f"output_names is {given!r}; expected {len(_delivered(graph))} names")
    for name in given:
        if not (name and isinstance(name, str) and names.take(name) == name):
            raise OpgraphError(f"output name {name!r} is not a name, or is taken")
    return list(given)


def _result_names(graph: Graph) -> list[str]:
    """The keys of a returned dict, or else the names that the APIs give their outputs."""
    results = enumerate((graph.program or graph).results)
    return [graph.result_keys.get(index) or _parameter_name(value) for index, value in results]


def _parameter_name(value: Value) -> str:
    return stores(value.node)[value.index][0].name if value.op is Call else "out"
