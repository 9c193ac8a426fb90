"""Runs models in onnxruntime."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opgraph.ir import Graph, OpgraphError, TensorSpec
from opgraph.ir.dtypes import as_dtype
from opgraph.ir.graph import Array
from opgraph.l0.core.structural import BadData, IndexOutOfRange

from ..numpy import deliver
from ..packing import packed, unpacked_int4
from .builder import element_type
from .model import draft
from .pairs import side_by_side, without_complex_values

OPSET = 26  # has CumProd and BitCast
_WORTH_THREADS = 2**15  # elements; each session with threads keeps a pool of its own


class Session:
    """A model, as bytes or a file's path, at onnxruntime's default level of optimization."""

    def __init__(self, model: bytes | str, threads: int = 0) -> None:
        try:
            import onnxruntime
        except ImportError:
            reason = "running an ONNX model needs onnxruntime; install opgraph[onnxruntime]"
            raise OpgraphError(reason) from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors are raised, and need not be printed too
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = [formal.name for formal in self._session.get_inputs()]
        self._outputs = [formal.name for formal in self._session.get_outputs()]

    def run(self, inputs: Sequence[Array], specs: Sequence[TensorSpec]) -> list[Array]:
        """Pass the arrays by address, since onnxruntime takes no bfloat16 NumPy array."""
        dense = [np.asarray(x, order="C") for x in inputs]
        outputs = [np.empty(list(map(int, spec.shape)), spec.dtype.numpy) for spec in specs]
        read, written = list(map(packed, dense)), list(map(packed, outputs))
        binding = self._session.io_binding()
        for bind, names, arrays, buffers in (
            (binding.bind_input, self._inputs, dense, read),
            (binding.bind_output, self._outputs, outputs, written),
        ):
            for name, x, buffer in zip(names, arrays, buffers, strict=True):
                bind(name, "cpu", 0, element_type(as_dtype(x.dtype)), x.shape, buffer.ctypes.data)
        try:
            self._session.run_with_iobinding(binding)
        except RuntimeError as error:
            if not re.search("out of data bounds|Out of range value", str(error)):
                raise
            reasons = (reason.value for reason in BadData if f"={reason.index} " in str(error))
            unnamed = "an index is outside the axis that it picks from"
            raise IndexOutOfRange(next(reasons, unnamed)) from error
        pairs = zip(outputs, written, strict=True)
        return [x if x is buffer else unpacked_int4(buffer, x.shape) for x, buffer in pairs]


@dataclass(frozen=True)
class Plan:
    graph: Graph
    session: Session | None  # None for a graph without outputs
    specs: Sequence[TensorSpec]
    workspace_size: int = 0  # onnxruntime allocates the intermediates

    def plan(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Plan:
        return Plan(self.graph, self.session, [spec.at(sizes) for spec in self.specs])

    def run(self, inputs: Sequence[Array], workspace: Array | None = None) -> list[Array]:
        real = [side_by_side(x) if x.dtype.kind == "c" else x for x in inputs]
        outputs = self.session.run(real, self.specs) if self.session else []
        return deliver(self.graph, inputs, outputs)


def prepare(graph: Graph) -> Plan:
    if not graph.outputs:
        return Plan(graph, None, [])
    # Weights stay shared, as inputs. The driver has checked the sizes before a plan is made.
    model = draft(without_complex_values(graph).replace(weights={}, conditions=()), OPSET).model
    sizes = [value.spec.size for value in graph.users]
    small = all(isinstance(size, int) and size < _WORTH_THREADS for size in sizes)
    session = Session(model.SerializeToString(), threads=1 if small else 0)
    return Plan(graph, session, [value.spec.dense() for value in graph.outputs])
