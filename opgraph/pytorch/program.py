"""An exported program as a graph: its inputs, weights and outputs."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import Any

from torch.export.graph_signature import InputKind, OutputKind

from opgraph.ir import Graph
from opgraph.ir.errors import Unsupported
from opgraph.lowering.traced import Traced
from opgraph.lowering.tracing import Tracer
from opgraph.pytorch.guards import conditions_of
from opgraph.pytorch.interpreter import Interpreter, interpret

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def to_graph(program: Any, examples: Sequence[Any]) -> Graph:
    """`examples` are the flattened arguments, or empty if a saved program came without them."""
    signature = program.graph_signature
    placeholders = program.graph.find_nodes(op="placeholder")
    state = {**program.state_dict, **program.constants}

    def run(interpreter: Interpreter) -> Any:
        weights, given = _Weights(interpreter.tracer), iter(examples)
        inputs, by_name = [], {}
        for node, item in zip(placeholders, signature.input_specs, strict=True):
            if item.kind is InputKind.USER_INPUT:
                value = interpreter.argument(node, next(given, None))
            elif item.kind in _WEIGHTS:
                is_used = node.users or item.target in signature.buffers_to_mutate.values()
                value = weights.shared(item.target, state[item.target]) if is_used else None
            else:
                raise Unsupported(f"the program's input {node.name} is a {item.kind.name.lower()}")
            inputs.append(value)
            by_name[item.target or node.name] = value
        outputs = interpreter.run(program.graph_module, inputs)
        returned = []
        for output, item in zip(outputs, signature.output_specs, strict=True):
            if item.kind is OutputKind.USER_OUTPUT:
                returned.append(output)
            elif isinstance(output, Traced):  # a functional program's form of a write
                by_name[item.target][...] = output
        return returned[0] if program.call_spec.out_spec.is_leaf() else tuple(returned)

    graph = interpret(run)
    if not graph.names:
        return graph
    pairs = zip(placeholders, signature.input_specs, strict=True)
    fakes = [node.meta.get("val") for node, item in pairs if item.kind is InputKind.USER_INPUT]
    conditions = conditions_of(program, fakes, graph.names)
    calls = graph.program and graph.program.replace(conditions=conditions)
    return graph.replace(conditions=conditions, program=calls)


class _Weights:
    """Tied weights are one input."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._seen: dict[Hashable, Traced] = {}

    def shared(self, path: str, tensor: Any) -> Traced:
        key = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if key not in self._seen:
            name = re.sub(r"^(?=\d)|\W", "_", path)
            self._seen[key] = self._tracer.weight(tensor, name)
            self._seen[key].writeable = True  # a model may update its buffers
        return self._seen[key]
