"""A whole model as a graph: its inputs, weights and outputs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from opgraph.ir import Graph
from opgraph.ir.collector import collector_paused
from opgraph.ir.errors import Unsupported
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import.declarations import input_specs
from opgraph.onnx_import.interpreter import Interpreter, Scope
from opgraph.onnx_import.reading import Model, opsets_of
from opgraph.onnx_import.values import Tensor


class Program:
    def __init__(self, model: Model, inputs: Sequence[Any] | Mapping[str, Any] = ()) -> None:
        self.model = model
        self.interpreter = Interpreter(model)
        self.scope = Scope(ChainMap(), opsets_of(model.proto.opset_import))
        weights = {tensor.name for tensor in model.proto.graph.initializer}
        arguments = [item for item in model.proto.graph.input if item.name not in weights]
        for name, spec in input_specs(arguments, inputs).items():
            self.scope.values[name] = self.interpreter.recorder.tracer.argument(str(name), spec)

    def graph(self) -> Graph:
        with collector_paused():
            graph = self.interpreter.recorder.tracer.run(self.results)
        return graph.pruned().with_programs(Graph.pruned)

    def results(self) -> Traced | tuple[Traced, ...]:
        graph = self.model.proto.graph
        outputs = self.interpreter.run_graph(graph, self.scope)
        for item, output in zip(graph.output, outputs, strict=True):
            if not isinstance(output, Tensor):
                raise Unsupported(f"the output {item.name!r} is not a tensor")
        results = tuple(map(self.interpreter.recorder.tensor, outputs))
        return results[0] if len(results) == 1 else results
