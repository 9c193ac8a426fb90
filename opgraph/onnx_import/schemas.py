"""What the onnx package says of a node: its schema, its results' types and its definition."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import defs, helper, numpy_helper, shape_inference

from opgraph.backends.onnx.builder import element_type
from opgraph.ir import Expr
from opgraph.ir.errors import Unsupported
from opgraph.onnx_import.folding import MAX_FOLDED
from opgraph.onnx_import.reading import OPSETS, InvalidModel, domain_of, subgraphs
from opgraph.onnx_import.values import Known, Tensor


def find_schema(node: onnx.NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema | None:
    """None for a custom operator. Before the first opset, only unchanged operators are known."""
    domain = domain_of(node)
    opset = min(opsets.get(domain, 0), OPSETS[-1])
    if opset < 1 or not defs.has(node.op_type, opset, domain):
        return None
    schema = defs.get_schema(node.op_type, opset, domain)
    if not domain and opset < OPSETS[0]:
        later = defs.get_schema(node.op_type, OPSETS[0])
        if later.since_version != schema.since_version:
            raise Unsupported(f"the model has opset {opset}; expected {OPSETS[0]} to {OPSETS[-1]}")
    return schema


def type_of(value: Tensor) -> onnx.TypeProto:
    shape: Any = [str(size) if isinstance(size, Expr) else size for size in value.shape]
    return helper.make_tensor_type_proto(element_type(value.spec.dtype), shape)


def infer_types(
    schema: defs.OpSchema, node: onnx.NodeProto, inputs: Sequence[Any], reads_values: bool = False
) -> dict[str, onnx.TypeProto]:
    """The outputs' types, by name. This also checks the node against its schema."""
    given = {name: x for name, x in zip(node.input, inputs, strict=True) if name}
    if any(subgraphs(node)) or not all(isinstance(x, Tensor) for x in given.values()):
        return {}
    types = {name: type_of(x) for name, x in given.items()}
    known = {name: x for name, x in given.items() if reads_values and isinstance(x, Known)}
    values = {
        name: numpy_helper.from_array(x.array)
        for name, x in known.items()
        if not x.is_named and x.array.size <= MAX_FOLDED
    }
    opsets = [helper.make_opsetid(schema.domain, schema.since_version)]
    try:
        return shape_inference.infer_node_outputs(schema, node, types, values, None, opsets)
    except (onnx.checker.ValidationError, shape_inference.InferenceError, RuntimeError) as error:
        raise InvalidModel(" ".join(str(error).split())) from None


def attributes_of(node: onnx.NodeProto, schema: defs.OpSchema) -> dict[str, onnx.AttributeProto]:
    """With the schema's defaults."""
    defaults = {name: item.default_value for name, item in schema.attributes.items()}
    given = {item.name: item for item in node.attribute}
    return {name: value for name, value in defaults.items() if value.type} | given


def defining_schema(schema: defs.OpSchema) -> defs.OpSchema | None:
    """The first version of the operator, from this one on, that ONNX defines by a function."""
    for opset in range(schema.since_version, OPSETS[-1] + 1):
        later: Any = defs.get_schema(schema.name, opset, schema.domain)
        if later.has_function or later.has_context_dependent_function:
            return later  # type: ignore[no-any-return]
    return None


def definition(schema: Any, node: onnx.NodeProto, inputs: Sequence[Any]) -> onnx.FunctionProto:
    if schema.has_function:
        text = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    else:
        types = [type_of(x) if isinstance(x, Tensor) else onnx.TypeProto() for x in inputs]
        try:
            text = schema.get_context_dependent_function_with_opset_version(
                max(schema.context_dependent_function_opset_versions),
                node.SerializeToString(),
                [item.SerializeToString() for item in types],
            )
        except (onnx.checker.ValidationError, RuntimeError) as error:
            raise InvalidModel(str(error)) from None
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(text)
    if not function.node:
        raise Unsupported("ONNX has no definition of it for these inputs and attributes")
    return function
