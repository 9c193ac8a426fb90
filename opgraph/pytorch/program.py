"""An exported program as a graph: its inputs, weights and outputs."""

from __future__ import annotations

from functools import partial
from itertools import zip_longest
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from opgraph.ir import Graph
from opgraph.ir.errors import Unsupported
from opgraph.ir.graph import Held
from opgraph.ir.structure import map_leaves
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch import autocast
from opgraph.pytorch.capture import Captured
from opgraph.pytorch.guards import conditions_of
from opgraph.pytorch.interpreter import CANNOT_CHECK, Interpreter
from opgraph.pytorch.torch_npu import interpret_with_torch_npu
from opgraph.pytorch.weights import Weights, as_name, member_name, refuse_tangled_weights

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def to_graph(captured: Captured) -> Graph:
    program = captured.program
    graph = interpret_with_torch_npu(partial(_run, captured), autocast.current())
    captured.holders.attach(graph)
    refuse_tangled_weights(graph)
    _refuse_lost_assertions(program)
    graph = _with_weights_marked(graph, program)
    if not graph.input_names:
        return graph
    fakes = [node.meta.get("val") for node in _user_inputs(program)]
    needs_layout_guards = captured.tests_sizes or bool(graph.layouts)
    assumed = conditions_of(program, fakes, graph.input_names, needs_layout_guards)
    return graph.requiring([*assumed, *captured.conditions])


def _with_weights_marked(graph: Graph, program: Any) -> Graph:
    """For the memory model, since weights without data, or in a file, look like arguments."""
    assert graph.torch_npu
    count = sum(torch.is_tensor(node.meta.get("val")) for node in _user_inputs(program))
    given = {argument.input for argument in graph.arguments[:count]}
    held = [Held(x, "weight", None) for i, x in enumerate(graph.inputs) if i not in given]
    return graph.replace(torch_npu=graph.torch_npu.replace(held=tuple(held)))


def _refuse_lost_assertions(program: Any) -> None:
    """Export drops a `torch._check` of a tensor's float from the graph, but keeps a note of it."""
    mode = detect_fake_mode([node.meta.get("val") for node in _inputs(program)])
    checked = mode.shape_env.deferred_runtime_asserts if mode and mode.shape_env else ()
    if any(symbol is not None and not symbol.is_integer for symbol in checked):
        raise Unsupported(f"the model calls torch._check, but {CANNOT_CHECK}")


def _inputs(program: Any) -> dict[Any, Any]:
    """Each placeholder, with what the signature says of it."""
    placeholders = program.graph.find_nodes(op="placeholder")
    return dict(zip(placeholders, program.graph_signature.input_specs, strict=True))


def _user_inputs(program: Any) -> list[Any]:
    return [node for node, item in _inputs(program).items() if item.kind is InputKind.USER_INPUT]


def _argument_names(program: Any) -> list[str]:
    """The placeholders' names, but for those in which export put `_` for other alphabets."""
    nodes = _user_inputs(program)
    args, keywords = pytree.tree_unflatten(nodes, program.call_spec.in_spec)
    parameters = program.module_call_graph[0].signature.forward_arg_names or ()
    names = {node: node.name for node in nodes}
    named = dict(zip(parameters, args, strict=False)) | keywords
    for path, node in pytree.tree_leaves_with_path(named):
        name = member_name(path)
        names[node] = node.name if name.isascii() else as_name(name)
    return list(names.values())


def _run(captured: Captured, interpreter: Interpreter) -> Any:
    program = captured.program
    signature, state = program.graph_signature, {**program.state_dict, **program.constants}
    written = {item.target for item in signature.output_specs}
    given = zip_longest(_user_inputs(program), captured.examples, _argument_names(program))
    values = {node.name: interpreter.argument(node, example, name) for node, example, name in given}
    inputs, weights = _inputs(program), Weights(interpreter.tracer, captured.holders)
    for node, item in inputs.items():
        if item.kind in _WEIGHTS:
            is_used = node.users or item.target in written
            values[node.name] = weights.shared(item.target, state[item.target]) if is_used else None
        elif isinstance(state.get(item.target), torch.Generator):
            raise Unsupported("a draw has a torch.Generator; pass none, as a graph has its own")
        elif item.kind is not InputKind.USER_INPUT:
            raise Unsupported(f"the program's input {node.name} is a {item.kind.name.lower()}")
    by_path = {item.target or node.name: values[node.name] for node, item in inputs.items()}
    outputs = interpreter.run(program.graph_module, [values[node.name] for node in inputs])
    returned = []
    for output, item in zip(outputs, signature.output_specs, strict=True):
        if item.kind is OutputKind.USER_OUTPUT:
            returned.append(output)
        elif isinstance(output, Traced):  # a functional program's form of a write
            by_path[item.target][...] = output
    return map_leaves(returned.__getitem__, captured.returns)
