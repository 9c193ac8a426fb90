"""How a node is described to people."""

from __future__ import annotations

import enum
import re

from opgraph.ir import Kind, Node, Shape, TensorSpec
from opgraph.ir.opaque import Opaque
from opgraph.ir.printer import format_attribute
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.sources import Constant
from opgraph.l0.core.views import View, Window
from opgraph.l0.families.layout import BroadcastTo, Contiguous, ViewCopy

_LONG_FLOAT = re.compile(r"-?\d+\.\d{7,}(e[-+]\d+)?")
_SHOWN_BY_TYPE = ("dtype", "shape", "out", "results")


class NodeRole(enum.StrEnum):
    """What makes a node stand out in a table or a picture."""

    TENSOR = "tensor"  # an input or an output
    CAST = "cast"
    COPY = "copy"
    IDLE = "idle"  # a cast or a copy whose operand is already as wanted
    VIEW = "view"
    WORK = "work"
    OPAQUE = "opaque"


def role_of(node: Node) -> NodeRole:
    if node.op is Opaque:
        return NodeRole.OPAQUE
    if node.op in (Cast, Contiguous, ViewCopy, BroadcastTo):
        given, made = node.operands[0].spec, node.result.spec
        if node.op is Cast:
            return NodeRole.IDLE if given.dtype is made.dtype else NodeRole.CAST
        is_idle = given.is_contiguous and made.is_contiguous and given.shape == made.shape
        return NodeRole.IDLE if is_idle else NodeRole.COPY
    return NodeRole.VIEW if node.kind is Kind.VIEW else NodeRole.WORK


def attributes(node: Node) -> str:
    """A node's attributes as text, without those that its result's type already shows."""
    shown = (item for item in node.attrs.items() if item[0] not in _SHOWN_BY_TYPE)
    return ", ".join(f"{name}={format_attribute(attr)}" for name, attr in shown)


def gist(node: Node) -> str:
    """A few words to stand beside the node's name in a picture."""
    role = role_of(node)
    if role is NodeRole.CAST:
        return f"{_short(node.operands[0].dtype.name)} → {_short(node.result.dtype.name)}"
    if role in (NodeRole.IDLE, NodeRole.COPY):
        return "no-op" if role is NodeRole.IDLE else "copy"
    if role is NodeRole.OPAQUE:
        return str(node.attrs["name"])
    if node.op is View:
        return _effects(Window(**node.attrs), node.operands[0].shape)
    text = str(node.attrs["value"]) if node.op is Constant else attributes(node)
    return _LONG_FLOAT.sub(lambda number: f"≈{float(number[0]):.5g}", text).replace("=≈", "≈")


def _effects(window: Window, shape: Shape) -> str:
    sizes = list(zip(window.axes, window.shape, strict=True))
    walked = [axis for axis in window.axes if axis is not None]
    is_whole = {axis: size for axis, size in sizes if axis is not None and size != 1} == {
        axis: size for axis, size in enumerate(shape) if size != 1
    }
    effects = {
        "transpose": walked != sorted(walked),
        "windows" if len(set(walked)) < len(walked) else "slice": not is_whole,
        "flip": any(isinstance(step, int) and step < 0 for step in window.steps),
        "broadcast": any(axis is None and size != 1 for axis, size in sizes),
    }
    return ", ".join(name for name, applies in effects.items() if applies)


def printable(text: str) -> str:
    """Replace unprintable characters by spaces: XML cannot hold them, and terminals obey them."""
    return "".join(character if character.isprintable() else " " for character in text)


def type_of(spec: TensorSpec) -> str:
    return f"{spec.dense()}{'' if spec.is_contiguous else ' strided'}"


def short_type(spec: TensorSpec) -> str:
    return _short(type_of(spec))


def _short(text: str) -> str:
    """Abbreviate the dtype that starts the text, as in bf16 or u8."""
    return re.sub(r"^(bf|[fiuc])[a-z]*(?=\d)", r"\1", text)
