"""The table from l0 primitive to ONNX. Every core op has a rule; a compound one may."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from opgraph.ir import Kind, Node, Primitive, Shape
from opgraph.ir import dtypes as dt

from .builder import Builder, OnnxValue


@dataclass(frozen=True)
class Site:
    """The node that a rule translates."""

    builder: Builder
    node: Node
    zero_sign_is_read: bool  # by a later node, such as a division
    later_results_are_read: bool = True  # if not, the rule may give only the first

    @property
    def shape(self) -> Shape:
        return self.node.result.shape


Build = TypeVar("Build", bound=Callable[..., OnnxValue | Sequence[OnnxValue]])
Condition = Callable[[Node, int], bool]


@dataclass(frozen=True)
class Rule:
    build: Callable[..., OnnxValue | Sequence[OnnxValue]]  # of a Site, operands and attributes
    when: Condition | None  # of the node and the opset; where it fails, the definition is used
    broadcasts: bool  # its operands may come unexpanded, in any shape that broadcasts to theirs


RULES: dict[Primitive, Rule] = {}


def rule(
    *primitives: Primitive, when: Condition | None = None, broadcasts: bool = False
) -> Callable[[Build], Build]:
    """Register a translation. Its result may have any shape that broadcasts to the node's."""

    def register(build: Build) -> Build:
        for primitive in primitives:
            RULES[primitive] = Rule(build, when, broadcasts or primitive.kind is Kind.POINTWISE)
        return build

    return register


def formula(*primitives: Primitive, when: Condition | None = None) -> Callable[[Build], Build]:
    """Register a translation that needs no Site, and which other rules can therefore call."""

    def register(build: Build) -> Build:
        def at_site(
            site: Site, *operands: OnnxValue, **attrs: Any
        ) -> OnnxValue | Sequence[OnnxValue]:
            return build(*operands, **attrs)

        rule(*primitives, when=when)(at_site)
        return build

    return register


def in_float32(node: Node, opset: int) -> bool:
    """Whether the node computes in float32, as half types do, and has no empty operand.

    Few of onnxruntime's compound operators have float64 kernels.
    """
    operands = node.operands
    return operands[0].dtype.widened is dt.float32 and not any(x.spec.is_empty for x in operands)


def direct(operators: dict[Primitive, str], when: Condition | None = None) -> None:
    """Register primitives that are one ONNX operator each."""

    @rule(*operators, when=when)
    def apply(site: Site, *operands: OnnxValue) -> OnnxValue:
        return site.builder.apply(operators[site.node.op], *operands)
