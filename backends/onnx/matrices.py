"""Keeps a batch of sequences a matrix between linear layers, which saves a Reshape on each side."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph import l0
from opgraph.ir import Graph, Kind, Node, Shape, Value
from opgraph.l0.core import views


def on_matrices(graph: Graph) -> Graph:
    """Each node that works row by row on a reshaped matrix works on the matrix itself."""
    return graph.map(_on_matrices).pruned()


def _on_matrices(node: Node, operands: list[Value]) -> Sequence[Value] | None:
    shape, attrs = node.result.shape, dict(node.attrs)
    if node.op is l0.LayerNormV4 and attrs["axes"] == (len(shape) - 1,):
        attrs["axes"] = (1,)
    elif node.kind is not Kind.POINTWISE:
        return None
    matrices = [x.node.operands[0].shape for x in operands if _is_reshaped_matrix(x, shape)]
    if not matrices or any(x.ndim > 1 and _is_broadcast(x, shape) for x in operands):
        return None
    flat = [x if x.ndim <= 1 else views.reshaped(x, matrices[0]) for x in operands]
    pairs = zip(Node(node.op, flat, attrs).results, node.results, strict=True)
    return [views.reshaped(made, wanted.shape) for made, wanted in pairs]


def _is_reshaped_matrix(x: Value, shape: Shape) -> bool:
    is_reshaped = x.op is views.Reshape and x.shape == shape and x.ndim > 2
    return is_reshaped and x.node.operands[0].shape[1:] == shape[-1:]


def _is_broadcast(x: Value, shape: Shape) -> bool:
    """Reshaping such an operand would spell it out."""
    walks = zip(x.shape, x.spec.strides, strict=True)
    return x.shape != shape or any(size != 1 and stride == 0 for size, stride in walks)
