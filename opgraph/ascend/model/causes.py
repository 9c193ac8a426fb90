"""Why a kernel runs: which of the caller's tensors is to blame, and the view that made it so."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opgraph.ascend.model.copies import layout_traits
from opgraph.ascend.reasons import Reason
from opgraph.ascend.storage import descriptor_spec, parent
from opgraph.ir import Node, TensorSpec, Value
from opgraph.l0.core.views import Reshape, View

# The layout that each kernel of a Contiguous undoes. Its Casts surround a bool BroadcastTo.
UNDOES = {
    "Slice": ("a slice", "a stepped slice"),
    "StridedSlice": ("a slice", "a stepped slice"),
    "Transpose": ("transposed",),
    "BroadcastTo": ("broadcast",),
    "Cast": ("broadcast",),
}


class CallerTensor(NamedTuple):
    """A tensor that the caller passes, by the name of its parameter."""

    name: str
    value: Value | None = None  # in the program; None for an output that is allocated
    root: Value | None = None  # the owner of its memory


class Cause(NamedTuple):
    reason: Reason
    text: str
    argument: CallerTensor | None = None
    traits: tuple[str, ...] = ()  # of the argument's layout, if that is the cause


def named(argument: CallerTensor | None) -> str:
    return f"`{argument.name}`" if argument else "an intermediate"


def layout_cause(
    reason: Reason,
    spec: TensorSpec,
    argument: CallerTensor | None,
    undone: Sequence[str] | None = None,
) -> Cause:
    traits = layout_traits(spec)
    traits = [trait for trait in traits if trait in (undone or traits)] or traits
    return Cause(reason, f"{named(argument)} is {' and '.join(traits)}", argument, tuple(traits))


def causing_view(value: Value | None, traits: Sequence[str]) -> Node | None:
    """The latest view on the way to `value` that brought in one of these traits."""
    wanted = set(traits)
    while value is not None and wanted & _traits(value):
        earlier = parent(value)
        if earlier is None:
            break
        if value.op in (View, Reshape) and wanted - _traits(earlier):
            return value.node
        value = earlier
    return None


def _traits(value: Value) -> set[str]:
    return set(layout_traits(descriptor_spec(value)))
