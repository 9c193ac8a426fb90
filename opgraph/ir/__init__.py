"""Dtypes, tensor specs, nodes and graphs."""

from opgraph.ir.dims import Dim, Expr, Shape
from opgraph.ir.dtypes import DType, Number
from opgraph.ir.errors import GraphError, OpgraphError
from opgraph.ir.graph import Argument, Graph, Write
from opgraph.ir.node import PRIMITIVES, Input, Kind, Node, Origin, Primitive, Value
from opgraph.ir.spec import TensorSpec

__all__ = [
    "PRIMITIVES",
    "Argument",
    "DType",
    "Dim",
    "Expr",
    "Graph",
    "GraphError",
    "Input",
    "Kind",
    "Node",
    "Number",
    "OpgraphError",
    "Origin",
    "Primitive",
    "Shape",
    "TensorSpec",
    "Value",
    "Write",
]
