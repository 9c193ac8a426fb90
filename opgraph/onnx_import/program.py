"""A whole model as a graph: its inputs, weights and outputs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from opgraph.ir import Graph
from opgraph.ir.collector import collector_paused
from opgraph.ir.errors import Unsupported
from opgraph.onnx_import.declarations import input_specs
from opgraph.onnx_import.interpreter import Interpreter, Scope
from opgraph.onnx_import.reading import Model, opsets_of
from opgraph.onnx_import.values import Tensor


class Program:
    def __init__(
        self, model: Model, examples: Sequence[Any] = (), named: Mapping[str, Any] | None = None
    ) -> None:
        """The examples, in order and by name, replace the shapes that the inputs declare."""
        self.model = model
        self.interpreter = Interpreter(model)
        self.interpreter.check_size()
        self.scope = Scope(ChainMap(), opsets_of(model.proto.opset_import))
        weights = {tensor.name for tensor in model.proto.graph.initializer}
        arguments = [item for item in model.proto.graph.input if item.name not in weights]
        for name, spec in input_specs(arguments, examples, named or {}).items():
            self.scope.values[name] = self.interpreter.recorder.tracer.argument(str(name), spec)

    def graph(self, returns_dict: bool = False) -> Graph:
        with collector_paused():
            graph = self.interpreter.recorder.tracer.run(lambda: self._results(returns_dict))
        return graph.pruned().with_programs(Graph.pruned)

    def _results(self, as_dict: bool) -> Any:
        graph = self.model.proto.graph
        names = [str(item.name) for item in graph.output]
        outputs = self.interpreter.run_graph(graph, self.scope)
        for name, output in zip(names, outputs, strict=True):
            if not isinstance(output, Tensor):
                raise Unsupported(f"the output {name!r} is not a tensor")
        results = tuple(map(self.interpreter.recorder.tensor, outputs))
        if as_dict:
            return dict(zip(names, results, strict=True))
        return results[0] if len(results) == 1 else results
