"""Complex values as pairs of real ones, since ONNX has no arithmetic on them.

Each complex value is rebuilt as a Complex node. Its readers take that node's operands, so none of
these nodes is needed in the end.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opgraph.ir import Graph, Input, Node, TensorSpec, Value
from opgraph.ir.errors import Unsupported
from opgraph.ir.graph import Array
from opgraph.l0.complex_parts import in_real_parts
from opgraph.l0.core import views
from opgraph.l0.core.arithmetic import Equal, Mul, NotEqual
from opgraph.l0.core.casts import Cast, Complex, Imag, Real
from opgraph.l0.core.sources import Constant, constant
from opgraph.l0.decompose import decompose
from opgraph.l0.families.compare import Signbit

_ADVICE = "which onnxruntime does not load; use its real and imaginary parts"


def without_complex_values(graph: Graph) -> Graph:
    """The same graph in real values. A complex weight gets a last axis for its two parts."""
    if not any(value.dtype.is_complex for value in graph.users):
        return graph
    _require_real_interface(graph)
    inputs, read, weights = list(graph.inputs), list(graph.inputs), dict(graph.weights)
    for position, x in enumerate(graph.inputs):
        if x.dtype.is_complex:
            weights[position] = side_by_side(weights[position])
            spec = TensorSpec((*x.shape, 2), x.dtype.real)
            inputs[position] = Input(spec=spec, name=x.node.attrs["name"])
            parts = (views.narrow(inputs[position], x.ndim, part, 1) for part in (0, 1))
            read[position] = Complex(*[views.squeeze(part, [x.ndim]) for part in parts])
    paired = graph.map(_in_pairs, read)
    nodes = Graph.of(inputs, paired.needed).nodes
    return paired.replace(inputs=tuple(inputs), nodes=nodes, weights=weights, kernels=())


def side_by_side(weight: Array) -> Array:
    return np.stack([weight.real, weight.imag], axis=-1)


def _require_real_interface(graph: Graph) -> None:
    for position, x in enumerate(graph.inputs):
        if x.dtype.is_complex and position not in graph.weights:
            raise Unsupported(f"{x.node.attrs['name']} is {x.dtype}, {_ADVICE}")
    for x in graph.outputs:
        if x.dtype.is_complex:
            raise Unsupported(f"{_call(x.node)}an output is {x.dtype}, {_ADVICE}")


def _call(node: Node) -> str:
    return f"{node.origin.api}: " if node.origin and node.origin.api else ""


def _is_complex(node: Node) -> bool:
    return any(x.dtype.is_complex for x in (*node.operands, *node.results))


def _parts(x: Value) -> list[Value]:
    return [views.broadcast_to(z, x.shape) for z in x.node.operands] if x.dtype.is_complex else [x]


def _in_pairs(node: Node, operands: list[Value]) -> Sequence[Value] | None:
    """Decomposes the node on inputs of its own, so that the real nodes around it stay whole."""
    if not _is_complex(node):
        return None
    groups = [[Input(spec=z.spec.dense(), name="") for z in _parts(x)] for x in operands]
    joined = [Complex(*group) if len(group) == 2 else group[0] for group in groups]
    alone = Graph.of([x for group in groups for x in group], node.with_operands(joined).results)
    try:
        split = decompose(alone, _split)
    except Unsupported as error:
        raise Unsupported(f"{_call(node)}{node.op.name} cannot be exported: {error}") from None
    return split.map(lambda *_: None, [z for x in operands for z in _parts(x)]).results


def _split(node: Node) -> Sequence[Value] | None:
    if node.op is Signbit:  # no complex function needs the sign of a NaN, which takes opset 26
        return [node.operands[0] + 1 / node.operands[0] < 0]
    if node.op.define or node.op is Complex or not _is_complex(node):
        return None
    inexact = in_real_parts(node)
    return [_exact_op(node) if inexact is None else inexact]


def _exact_op(node: Node) -> Value:
    op, dtype, parts = node.op, node.result.dtype, list(map(_parts, node.operands))
    if op is Constant:
        number = node.attrs["value"]
        return Complex(constant(number.real, dtype.real), constant(number.imag, dtype.real))
    if op in (Real, Imag):
        return parts[0][op is Imag]
    if op is Cast:
        real, imag = parts[0] if len(parts[0]) == 2 else (parts[0][0], node.operands[0].like(0))
        if dtype.is_complex:
            return Complex(real.to(dtype.real), imag.to(dtype.real))
        return real.to(dtype) | imag.to(dtype) if dtype.kind == "b" else real.to(dtype)
    if op is Mul:
        (a, b), (c, d) = parts
        return Complex(a * c - b * d, a * d + b * c)
    if node.attrs.get("combine") == "prod":
        raise Unsupported("ONNX has no product of many complex numbers")
    # The other ops treat each part alike. A real operand, such as an index, serves both.
    real, imag = (op(*[part[k] for part in parts], **node.attrs) for k in (0, -1))
    if op in (Equal, NotEqual):
        return real & imag if op is Equal else real | imag
    return Complex(real, imag)
