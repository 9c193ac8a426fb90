"""Runs the nodes of an ONNX graph on traced and known tensors."""

from __future__ import annotations

import dataclasses
import hashlib
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import onnx
from onnx import defs, helper

from opgraph.ir import DType, OpgraphError, Origin
from opgraph.ir.errors import NeedsFixedSize, Unsupported
from opgraph.ir.limits import MAX_NODES, MAX_ONNX_DEPTH
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import import opaque, schemas
from opgraph.onnx_import.folding import fold
from opgraph.onnx_import.operation import RULES, Body, Operation
from opgraph.onnx_import.ordering import captured_names, in_running_order
from opgraph.onnx_import.reading import InvalidModel, Model, domain_of, dtype_of, opsets_of
from opgraph.onnx_import.rules import NEVER_FOLDED
from opgraph.onnx_import.values import Known, Recorder

_NOT_MAPPED = (Unsupported, NeedsFixedSize, AclnnError)
# What a rule meets where attributes or shapes make no sense, and ONNX's checks let them pass.
_NONSENSE = (ValueError, LookupError, ArithmeticError, TypeError, AttributeError)


class NodeError(OpgraphError):
    """It names the node at which the import stopped."""


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function body can see."""

    values: ChainMap[str, Any]
    opsets: Mapping[str, int]
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # a function's
    within: Origin | None = None  # the node whose definition by ONNX this is
    prefix: str = ""  # of the names of the nodes in a subgraph or in a model's own function
    depth: int = 0
    runs: int = 1  # how often the loops around it are known to run it
    declared: Mapping[str, onnx.TypeProto] = field(default_factory=dict)

    def inner(self, **changes: Any) -> Scope:
        if self.depth == MAX_ONNX_DEPTH:
            limit = f"the limit of {MAX_ONNX_DEPTH:,}"
            raise InvalidModel(f"functions and subgraphs nest deeper than {limit}")
        return dataclasses.replace(self, depth=self.depth + 1, **changes)

    def read(self, name: str) -> Any:
        if name and name not in self.values:
            raise InvalidModel(f"{name!r} is read, but no input or node gives it")
        value = self.values.get(name) if name else None
        if isinstance(value, opaque.Untyped):
            raise value.error
        return value


class Interpreter:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.recorder = Recorder()
        self._functions = {(domain_of(f), f.name, f.overload): f for f in model.proto.functions}
        self._read: dict[bytes, Known] = {}
        self._visited = 0

    def check_size(self) -> None:
        """Refuses at once a model that has too many nodes with its functions inlined."""
        calls = Counter(map(_function_key, self.model.proto.graph.node))
        count = 0
        for _ in range(MAX_ONNX_DEPTH):
            _check_count(count := count + calls.total())
            called, calls = calls, Counter()
            for key in called.keys() & self._functions.keys():
                for node in self._functions[key].node:
                    calls[_function_key(node)] += called[key]

    def run_graph(self, graph: onnx.GraphProto, scope: Scope) -> list[Any]:
        """The outputs. `scope` holds the inputs, and gets every other value."""
        for tensor in graph.initializer:
            if tensor.name not in scope.values.maps[0]:
                scope.values[tensor.name] = self._initializer(tensor, scope)
        if graph.sparse_initializer:
            raise Unsupported("the model has sparse initializers, which opgraph does not read")
        self.run(
            graph.node,
            dataclasses.replace(scope, declared=_declared([*graph.value_info, *graph.output])),
        )
        return [scope.read(item.name) for item in graph.output]

    def _initializer(self, tensor: onnx.TensorProto, scope: Scope) -> Known | opaque.Untyped:
        try:
            return self._known(tensor, scope)
        except Unsupported as error:
            return opaque.Untyped(NodeError(f"the initializer {tensor.name!r}: {error}"))

    def _known(self, tensor: onnx.TensorProto, scope: Scope) -> Known:
        """A body may run many times, and its tensors are read once."""

        def read() -> Known:
            return Known(self.model.array(tensor), dtype_of(tensor.data_type), str(tensor.name))

        if not scope.depth:
            return read()
        if (key := hashlib.sha256(tensor.SerializeToString()).digest()) not in self._read:
            self._read[key] = read()
        return self._read[key]

    def run(self, nodes: Sequence[onnx.NodeProto], scope: Scope) -> None:
        tracer = self.recorder.tracer
        outer = tracer.location
        _check_count(scope.runs * len(nodes))
        for number, node in in_running_order(nodes):
            name = f"{scope.prefix}{node.name or f'{node.op_type}_{number}'}"
            tracer.location = scope.within or Origin(module=name)
            with _naming(node, name, scope):
                self._visited += 1
                _check_count(self._visited)
                results = self._results(_with_attributes(node, scope), name, scope)
                if any(node.output[len(results) :]):
                    raise InvalidModel(f"it has {len(node.output)} outputs, not {len(results)}")
                if repeated := set(filter(None, node.output)) & scope.values.maps[0].keys():
                    raise InvalidModel(f"its output {repeated.pop()!r} is already defined")
            scope.values.update(zip(node.output, results, strict=False))
        tracer.location = outer

    def _results(self, node: onnx.NodeProto, name: str, scope: Scope) -> Sequence[Any]:
        if raw := [x for x in (*node.input, *node.output) if isinstance(x, bytes)]:
            raise InvalidModel(f"the name {raw[0]!r} is not UTF-8, as ONNX requires")
        inputs = list(map(scope.read, node.input))
        if function := self._functions.get(_function_key(node)):
            attributes = {item.name: item for item in (*function.attribute_proto, *node.attribute)}
            return self._call(function, inputs, attributes, scope, prefix=f"{name}/")
        schema = schemas.find_schema(node, scope.opsets)
        try:
            if schema is None:
                raise Unsupported(f"it is not in ONNX's opset {scope.opsets.get('', '')}".strip())
            return self._standard(schema, node, inputs, name, scope)
        except _NOT_MAPPED as error:
            if scope.within:
                raise Unsupported(f"its definition uses {node.op_type}: {error}") from None
            inferred = schemas.infer_types(schema, node, inputs, True) if schema else {}
            used = [*inputs, *map(scope.values.get, captured_names(node))]
            return opaque.record(self.recorder, node, str(error), used, inferred, scope.declared)

    def _standard(
        self,
        schema: defs.OpSchema,
        node: onnx.NodeProto,
        inputs: list[Any],
        name: str,
        scope: Scope,
    ) -> Sequence[Any]:
        op = self._operation(schema, node, inputs, name, scope)
        refusal: OpgraphError = Unsupported("opgraph has no rule for it")
        if not schema.domain and schema.name in RULES:
            try:
                with self.recorder.attempt():
                    return (op.name not in NEVER_FOLDED and fold(op, _apply)) or _apply(op)
            except _NOT_MAPPED as error:
                refusal = error
        if defining := schemas.defining_schema(schema):
            try:
                with self.recorder.attempt():
                    return self._expand(defining, node, op, name, scope)
            except _NOT_MAPPED as error:
                refusal = refusal if schema.name in RULES else error
        raise refusal

    def _operation(
        self,
        schema: defs.OpSchema,
        node: onnx.NodeProto,
        inputs: list[Any],
        name: str,
        scope: Scope,
    ) -> Operation:
        # Checking a Constant would copy its elements, and look for their file in the wrong folder.
        types = {} if schema.name == "Constant" else schemas.infer_types(schema, node, inputs)
        given = schemas.attributes_of(node, schema)
        return Operation(
            self.recorder,
            schema.name,
            schema.since_version,
            inputs,
            [item.name for item in schema.inputs],
            {key: self._attribute(item, name, scope) for key, item in given.items()},
            list(node.output),
            [_dtype(types.get(output)) for output in node.output],
        )

    def _attribute(self, item: onnx.AttributeProto, name: str, scope: Scope) -> Any:
        match item.type:
            case item.TENSOR:
                return self._known(item.t, scope)
            case item.GRAPH:
                return Body(partial(self._run_body, item.g, name, scope), len(item.g.output))
            case item.STRING:
                return item.s.decode(errors="replace")
            case item.STRINGS:
                return [text.decode(errors="replace") for text in item.strings]
        return helper.get_attribute_value(item)

    def _run_body(
        self, graph: onnx.GraphProto, name: str, scope: Scope, inputs: Sequence[Any], runs: int
    ) -> list[Any]:
        values = dict(zip([item.name for item in graph.input], inputs, strict=True))
        inner = scope.inner(
            values=scope.values.new_child(values), prefix=f"{name}/", runs=scope.runs * runs
        )
        return self.run_graph(graph, inner)

    def _expand(
        self, schema: defs.OpSchema, node: onnx.NodeProto, op: Operation, name: str, scope: Scope
    ) -> list[Any]:
        """`schema` may be a later version's, which takes as inputs what were attributes."""
        later = [op.attributes.get(item.name) for item in schema.inputs[len(op.input_names) :]]
        inputs = [*op.inputs, *[x if x is None else Known.of(x) for x in later]]
        function = schemas.definition(schema, node, inputs)
        given = schemas.attributes_of(node, schema)
        within = scope.within or Origin(module=name, decomposed=schema.name)
        return self._call(function, inputs, given, scope, within=within)

    def _call(
        self,
        function: onnx.FunctionProto,
        inputs: Sequence[Any],
        attributes: Mapping[str, onnx.AttributeProto],
        scope: Scope,
        **place: Any,
    ) -> list[Any]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        inner = scope.inner(
            values=ChainMap(values),
            opsets={**scope.opsets, **opsets_of(function.opset_import)},
            attributes=attributes,
            declared=_declared(function.value_info),
            **place,
        )
        self.run(function.node, inner)
        return [inner.values.get(output) for output in function.output]


def _function_key(node: onnx.NodeProto) -> tuple[str, str, str]:
    return domain_of(node), node.op_type, node.overload


def _check_count(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise InvalidModel(f"the model expands past the limit of {MAX_NODES:,} nodes")


def _apply(op: Operation) -> list[Any]:
    made = RULES[op.name](op)
    results = zip(made if isinstance(made, tuple) else [made], op.dtypes, strict=False)
    return [x.to(dtype) if dtype and isinstance(x, Traced) else x for x, dtype in results]


@contextmanager
def _naming(node: onnx.NodeProto, name: str, scope: Scope) -> Iterator[None]:
    try:
        yield
    except (OpgraphError, *_NONSENSE) as error:
        if scope.within or isinstance(error, NodeError):
            raise
        raise NodeError(f"{node.op_type} node {name!r}: {error}") from error


def _with_attributes(node: onnx.NodeProto, scope: Scope) -> onnx.NodeProto:
    """In a function: with the caller's attributes, and without the inputs that it left out."""
    if not scope.depth:
        return node
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for item in node.attribute:
        if given := scope.attributes.get(item.ref_attr_name) if item.ref_attr_name else item:
            bound.attribute.append(given)
            bound.attribute[-1].name = item.name
    bound.input[:] = ["" if scope.read(name) is None else name for name in node.input]
    return bound


def _declared(infos: Iterable[onnx.ValueInfoProto]) -> dict[str, onnx.TypeProto]:
    return {info.name: info.type for info in infos}


def _dtype(inferred: onnx.TypeProto | None) -> DType | None:
    element_type = inferred.tensor_type.elem_type if inferred else 0
    return dtype_of(element_type) if element_type else None
