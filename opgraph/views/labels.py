"""How a node is described to people."""

from __future__ import annotations

from opgraph.ir import Node, TensorSpec
from opgraph.ir.printer import format_attribute


def attributes(node: Node) -> str:
    """Those that the result's type does not already show."""
    shown = (item for item in node.attrs.items() if item[0] not in ("dtype", "shape", "out"))
    return ", ".join(f"{name}={format_attribute(attr)}" for name, attr in shown)


def type_of(spec: TensorSpec) -> str:
    return f"{spec.dense()}{'' if spec.is_contiguous else ' strided'}"
