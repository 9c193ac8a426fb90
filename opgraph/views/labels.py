"""How a node is described to people."""

from __future__ import annotations

import enum
import re

from opgraph.ir import Kind, Node, TensorSpec
from opgraph.ir.printer import format_attribute
from opgraph.l0.casts import Cast
from opgraph.l0.layout import BroadcastTo, Contiguous, ViewCopy


class Role(enum.StrEnum):
    """What makes a node stand out in a table or a picture."""

    CAST = "cast"
    COPY = "copy"
    IDLE = "idle"  # a cast or a copy whose operand is already as wanted
    VIEW = "view"
    WORK = "work"


def role_of(node: Node) -> Role:
    if node.op in (Cast, Contiguous, ViewCopy, BroadcastTo):
        given, made = node.operands[0].spec, node.result.spec
        if node.op is Cast:
            return Role.IDLE if given.dtype is made.dtype else Role.CAST
        is_idle = given.is_contiguous and made.is_contiguous and given.shape == made.shape
        return Role.IDLE if is_idle else Role.COPY
    return Role.VIEW if node.kind is Kind.VIEW else Role.WORK


def attributes(node: Node) -> str:
    """Those that the result's type does not already show."""
    shown = (item for item in node.attrs.items() if item[0] not in ("dtype", "shape", "out"))
    return ", ".join(f"{name}={format_attribute(attr)}" for name, attr in shown)


def type_of(spec: TensorSpec) -> str:
    return f"{spec.dense()}{'' if spec.is_contiguous else ' strided'}"


def short_type(spec: TensorSpec) -> str:
    """`type_of` with a dtype such as bf16 or u8."""
    return re.sub(r"^(bf|[fiuc])[a-z]*(?=\d)", r"\1", type_of(spec))
