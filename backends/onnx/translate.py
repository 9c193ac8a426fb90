"""From an l0 graph to ONNX steps: decompose to the primitives that have rules, and apply those."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from opgraph.ir import Expr, Graph, Input, Kind, Node, Origin, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.ir.stages import stage_numbers
from opgraph.l0.core.arithmetic import Abs, RealDiv
from opgraph.l0.core.casts import Bitcast
from opgraph.l0.core.scatter import Scatter
from opgraph.l0.core.sources import Constant
from opgraph.l0.core.structural import Concat, Take
from opgraph.l0.core.transcendental import Atan2, Exp, Power
from opgraph.l0.core.views import Update
from opgraph.l0.decompose import decompose
from opgraph.l0.decompose import expand as decompose_once

from .builder import Body, Builder, Label, OnnxValue
from .matrices import on_matrices
from .rules import RULES, Site
from .shapes import expand, reshape

_MOVES = (Concat, Scatter, Take, Update)


def translate(
    builder: Builder, graph: Graph, inputs: Sequence[OnnxValue], within: Site | None = None
) -> list[OnnxValue]:
    """The graph's outputs. Like `inputs`, they may lack the axes that broadcasting would add.

    `within` is the node that the graph stands for, if it is not the whole model.
    """
    labels: dict[Origin | None, Label] = {}

    def with_own_origin(node: Node, operands: list[Value]) -> Sequence[Value]:
        origin = dataclasses.replace(node.origin) if node.origin else Origin()
        labels[origin] = builder.label if within else Label(node.op.name, node.origin)
        return Node(node.op, operands, node.attrs, origin).results

    def take_whole(node: Node) -> Sequence[Value] | None:
        rule = RULES.get(node.op)
        widens = node.op.widens and any(operand.dtype.is_half for operand in node.operands)
        applies = rule and not widens and (not rule.when or rule.when(node, builder.opset))
        return node.results if applies else None

    core = on_matrices(decompose(graph.map(with_own_origin), take_whole))
    signed = _zero_signs_read(core, bool(within and within.zero_sign_is_read))
    read = {*core.outputs, *[operand for node in core.nodes for operand in node.operands]}
    tensors = dict(zip(core.inputs, inputs, strict=True))
    for node in _in_stages(builder, core, tensors):
        builder.label = labels[node.origin]
        site = Site(builder, node, node.result in signed, not read.isdisjoint(node.results[1:]))
        try:
            made = _apply_rule(site, [tensors[operand] for operand in node.operands])
        except Unsupported as error:
            raise (error if within else _refused(builder, node, error)) from None
        tensors.update(zip(node.results, made, strict=site.later_results_are_read))
    return [tensors[value] for value in core.outputs]


def _in_stages(
    builder: Builder, graph: Graph, tensors: Mapping[Value, OnnxValue]
) -> Iterator[Node]:
    """The nodes. The builder learns each size from data before the first node that needs it."""
    if not graph.data_sizes:
        yield from graph.nodes
        return
    numbers = stage_numbers(graph)
    stages = {
        n: list(x) for n, x in groupby(sorted(graph.nodes, key=numbers.__getitem__), numbers.get)
    }
    yield from stages.get(0, ())
    for number, (size, value, _) in enumerate(graph.data_sizes, 1):
        if isinstance(size, Expr):
            builder.sizes.passed_in[size] = reshape(tensors[value], (1,))
        yield from stages.get(number, ())


def define(site: Site, *operands: OnnxValue) -> list[OnnxValue]:
    """Translate the node by its definition, for a rule that covers only some cases or results."""
    node = _on_fresh_inputs(site.node)
    graph = Graph.of(node.operands, decompose_once(node) or ())
    return translate(site.builder, graph, operands, site)


def _on_fresh_inputs(node: Node) -> Node:
    return node.with_operands([Input(spec=operand.spec, name="") for operand in node.operands])


def _apply_rule(site: Site, operands: list[OnnxValue]) -> Sequence[OnnxValue]:
    node = site.node
    if all(value.spec.is_empty for value in node.results):
        return [site.builder.constant(0, value.dtype) for value in node.results]
    if node.op not in RULES:
        raise Unsupported(f"there is no ONNX form of {node.op.name}")
    rule = RULES[node.op]
    if not rule.broadcasts:
        operands = [expand(x, v.shape) for x, v in zip(operands, node.operands, strict=True)]
    made = rule.build(site, *operands, **node.attrs)
    return [made] if isinstance(made, OnnxValue) else made


def _refused(builder: Builder, node: Node, cause: Unsupported) -> Unsupported:
    label = builder.label
    call = f"{label.origin.api}: " if label.origin and label.origin.api else ""
    dtype = (node.operands or node.results)[-1].dtype
    what = f"{label.primitive} on {dtype} cannot be exported at opset {builder.opset}"
    return Unsupported(f"{call}{what}: {cause}")


def _zero_signs_read(graph: Graph, from_outputs: bool) -> set[Value]:
    """The values in which -0 for +0 could change more than the sign of an output's zero."""
    read = set(graph.outputs if from_outputs else ())
    for node in reversed(graph.nodes):
        passes_on = node.kind in (Kind.POINTWISE, Kind.VIEW) or node.op in _MOVES
        if node.op in (Atan2, Bitcast, Power) or (
            node.result in read and passes_on and node.op not in (Abs, Exp)
        ):
            read.update(operand for operand in node.operands if operand.dtype.is_float)
        elif node.op is RealDiv:
            read.add(node.operands[1])
    return read


def translate_to_functions(
    builder: Builder, graph: Graph, inputs: Sequence[OnnxValue]
) -> list[OnnxValue]:
    """Like `translate`, with one call of an ONNX function for each l0 node."""
    tensors = dict(zip(graph.inputs, inputs, strict=True))
    for node in _in_stages(builder, graph, tensors):
        operands = [tensors[operand] for operand in node.operands]
        builder.label = Label(node.op.name, node.origin)
        if node.op is Constant:
            tensors[node.result] = builder.constant(**node.attrs)
            continue
        try:
            tensors.update(zip(node.results, _call(builder, node, operands), strict=True))
        except Unsupported as error:
            raise _refused(builder, node, error) from None
    return [tensors[value] for value in graph.outputs]


def _call(caller: Builder, node: Node, operands: Sequence[OnnxValue]) -> list[OnnxValue]:
    inner = Builder(caller.opset, in_function=True)
    arguments = list(operands)
    parameters = [OnnxValue(inner, x.dtype, x.shape, value=x.value) for x in operands]
    inner.sizes.learn(parameters)

    def pass_size(name: Expr) -> OnnxValue:
        arguments.append(caller.sizes.vector([name]))
        parameters.append(inner.input(dt.int64, (1,)))
        inner.sizes.passed_in[name] = parameters[-1]
        return parameters[-1]

    inner.sizes.ask_caller = pass_size
    inner.label, node = caller.label, _on_fresh_inputs(node)
    site = Site(inner, node, zero_sign_is_read=True)  # a caller might read it
    results = translate(inner, Graph.of(node.operands, node.results), list(parameters), site)
    function = Body(parameters, inner.steps, results)
    return caller.add(node.op.name, arguments, [(x.dtype, x.shape) for x in results], function)
