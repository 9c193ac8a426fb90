"""Records a node that cannot be mapped as an opaque call, whose results have declared types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import onnx

from opgraph.ir import Dim, OpgraphError, TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.ir.structure import leaves
from opgraph.onnx_import.declarations import as_expression, declared_shape
from opgraph.onnx_import.reading import domain_of, dtype_of
from opgraph.onnx_import.values import Recorder, Tensor


class Untyped(NamedTuple):
    """A value that no tensor can stand for. Only a node that reads it fails."""

    error: OpgraphError


def record(
    recorder: Recorder,
    node: onnx.NodeProto,
    why: str,
    operands: Sequence[Any],
    *accounts: Mapping[str, onnx.TypeProto],
) -> list[Any]:
    """The node's results. Each of `accounts` may give the types of some, by name."""
    tracer, name = recorder.tracer, f"{domain_of(node)}::{node.op_type}".removeprefix("::")
    tensors = [recorder.tensor(x) for x in leaves(list(operands)) if isinstance(x, Tensor)]

    def size_from_data() -> Dim:
        (count,) = tracer.opaque(f"{name}.size", why, tensors, [TensorSpec([], dt.int64)])
        return tracer.read_size(count)

    results: dict[str, Any] = {}
    for output in filter(None, node.output):
        try:
            dtype, shape = _merged(
                [types[output] for types in accounts if output in types], recorder
            )
            results[output] = TensorSpec(
                [size_from_data() if n is None else n for n in shape], dtype
            )
        except Unsupported as error:
            cause = f"{name} cannot be mapped ({why}), nor can its result {output!r} be opaque"
            results[output] = Untyped(OpgraphError(f"{cause}: {error}"))
    specs = {output: x for output, x in results.items() if isinstance(x, TensorSpec)}
    results.update(zip(specs, tracer.opaque(name, why, tensors, [*specs.values()]), strict=True))
    return [results.get(output) for output in node.output]


def _merged(
    types: Sequence[onnx.TypeProto], recorder: Recorder
) -> tuple[dt.DType, list[Dim | None]]:
    """The dtype, and each size that any of the types gives in terms of the graph's names."""
    element_types = [x.tensor_type.elem_type for x in types if x.tensor_type.elem_type]
    shapes = [shape for shape in map(declared_shape, types) if shape is not None]
    if not (element_types and shapes):
        raise Unsupported("the model does not declare it as a tensor of some type and rank")

    def size(declared: int | str | None) -> Dim | None:
        if not isinstance(declared, str):
            return declared
        expression = as_expression(declared)
        return expression if expression and all(map(recorder.has_name, expression.names)) else None

    columns = zip(*[map(size, x) for x in shapes if len(x) == len(shapes[0])], strict=True)
    merged = [next((n for n in column if n is not None), None) for column in columns]
    return dtype_of(element_types[0]), merged
