"""The l0 nodes that a chip launches for a call: its lowering's, or else its recipe's."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import Recipe, Replacements, find_recipe
from opgraph.ascend.recipes.steps import launch_as
from opgraph.ascend.support import on_chip, unpromised, with_cube_mode
from opgraph.ir import Input, Node, TensorSpec, Value
from opgraph.ir.calls import fill_slots
from opgraph.ir.node import reachable
from opgraph.ir.structure import leaves
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.sources import Constant, DimSize
from opgraph.l0.core.views import Reshape, View
from opgraph.l0.families.layout import Contiguous, SqueezeNd, UnsqueezeNd, ViewCopy
from opgraph.l0.families.reinterpret import Reinterpret
from opgraph.lowering.errors import AclnnError, Meaningless
from opgraph.lowering.operands import Outs
from opgraph.lowering.registry import find_api
from opgraph.lowering.signatures.api import COUNT, Api, Lowered, Stored

VIEWS = (View, Reshape, UnsqueezeNd, SqueezeNd, Reinterpret)
_NOT_WORK = (*VIEWS, Constant, DimSize, Contiguous, Cast, ViewCopy)


class Expansion(NamedTuple):
    inputs: list[Value]  # one for each of the call's tensors
    lowered: list[Node]
    launched: list[tuple[Node, int]]  # each with the position in `lowered` that it stands for
    stored: list[Stored]
    refusal: AclnnError | None
    warning: str


def expand(
    name: str, args: tuple[Any, ...], operands: tuple[TensorSpec, ...], chip: Chip
) -> Expansion:
    api = find_api(name)
    inputs = [Input(spec=spec, name="") for spec in operands]
    filled = fill_slots(args, inputs)
    stored, refusal = api.lower(filled)
    lowered = _nodes(stored)
    launched = [(node, position) for position, node in enumerate(lowered)]
    documented, recipe = stored, find_recipe(api)
    if stored and stored[-1].parameter is COUNT and stored[0].value.spec.is_empty:
        launched, recipe = [], None  # the library returns at once, and counts nothing
    if (variant := on_chip(api, chip)) is not api:
        try:
            stored, refusal = _lower_variant(api, filled, stored, variant)
        except Meaningless:  # the library returns before the check that failed
            pass
        except AclnnError as error:
            return Expansion(inputs, lowered, launched, stored, error, "")
    if recipe and not all(item.value.spec.is_empty for item in stored):
        stored = _follow(recipe, chip, api, filled, stored)
    if stored is not documented:
        launched = _pair(_nodes(stored), lowered)
    return Expansion(inputs, lowered, launched, stored, refusal, unpromised(api, chip, filled))


def lower_on_chip(call: Node, operands: Sequence[Value], chip: Chip) -> list[Stored]:
    """What a call stores, given these operands and the chip's promotion."""
    api, args = find_api(call.attrs["api"]), fill_slots(call.attrs["args"], operands)
    stored, variant = api.lower(args).stored, on_chip(api, chip)
    return stored if variant is api else _lower_variant(api, args, stored, variant).stored


def _lower_variant(api: Api, args: Sequence[Any], lowered: list[Stored], variant: Api) -> Lowered:
    """By a chip's own checks. An output that only an allocating call fills stays as it was."""
    stored, refusal = _lower_again(api, args, lowered, variant.body)
    present = {item.parameter for item in stored}
    remaining = iter(stored)
    return Lowered([next(remaining) if x.parameter in present else x for x in lowered], refusal)


def _nodes(stored: Sequence[Stored]) -> list[Node]:
    return reachable([item.value for item in stored], stop=lambda node: node.op is Input)


def _follow(
    recipe: Recipe, chip: Chip, api: Api, args: Sequence[Any], lowered: list[Stored]
) -> list[Stored]:
    """Run a recipe in place of the API's lowering, which stored `lowered`."""
    replacements: Replacements | None = None
    absent = set(api.outputs) - {item.parameter for item in lowered}

    def body(*operands: Any) -> None:
        nonlocal replacements
        pairs = zip(api.parameters, operands, strict=True)
        present = tuple([None if parameter in absent else operand for parameter, operand in pairs])
        replacements = recipe(chip, *with_cube_mode(api, chip, present))

    stored = _lower_again(api, args, lowered, body).stored
    return stored if replacements is None else _replace(lowered, replacements)


def _lower_again(
    api: Api, args: Sequence[Any], lowered: list[Stored], body: Callable[..., None]
) -> Lowered:
    """Lower a call by another body, into outputs like those that its own lowering stored."""

    def with_outputs(*operands: Any) -> None:
        for parameter, operand in zip(api.parameters, operands, strict=True):
            items = [item for item in lowered if item.parameter is parameter]
            if items:
                outs = operand.take(len(items)) if isinstance(operand, Outs) else leaves(operand)
                for out, item in zip(outs, items, strict=True):
                    out.given, out.destination = item.value.spec, item.destination
        body(*operands)

    return dataclasses.replace(api, body=with_outputs).lower(args)


def _replace(stored: list[Stored], replacements: Replacements) -> list[Stored]:
    if not replacements:
        return stored
    new: dict[Value, Value] = {}
    for old in _nodes(stored):  # all are built anew, since the order of building is that of launch
        node = Node(old.op, [new.get(x, x) for x in old.operands], old.attrs)
        made: Value | Sequence[Value] = node.results
        if replacement := replacements.get(old.op.name):
            made = (
                launch_as(replacement, node) if isinstance(replacement, str) else replacement(node)
            )
        new.update(zip(old.results, [made] if isinstance(made, Value) else made, strict=True))
    return [item._replace(value=new[item.value]) for item in stored]


def _pair(nodes: Sequence[Node], lowered: Sequence[Node]) -> list[tuple[Node, int]]:
    """Pair each node with the position of an equal lowered one, or of the last that computes."""
    unpaired: Mapping[Hashable, list[int]] = {_signature(node): [] for node in lowered}
    for position, node in enumerate(lowered):
        unpaired[_signature(node)].append(position)
    work = max((i for i, node in enumerate(lowered) if node.op not in _NOT_WORK), default=-1)
    return [(x, equal.pop(0) if (equal := unpaired.get(_signature(x))) else work) for x in nodes]


def _signature(node: Node) -> Hashable:
    operands = tuple([x if x.op is Input else x.spec for x in node.operands])
    return node.op, operands, tuple([x.spec for x in node.results])
