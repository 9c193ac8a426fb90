"""Programs: graphs of whole aclnn calls and views, and their expansion into l0 graphs."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from opgraph.ir import Graph, GraphError, Input, Kind, Node, Primitive, TensorSpec, Value
from opgraph.ir.calls import fill_slots, make_slots
from opgraph.ir.collector import collector_paused
from opgraph.ir.graph import Array
from opgraph.ir.parser import Parser
from opgraph.ir.repeats import Expanded, form_of
from opgraph.l0.decompose import expand
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.migrations import from_version_1, from_version_2
from opgraph.lowering.registry import find_api
from opgraph.lowering.signatures.api import Api, Lowered
from opgraph.lowering.signatures.parameters import Parameter
from opgraph.lowering.variables import with_numbers

# For each tensor that a call stores: its parameter, its slot unless it is allocated, and its spec.
Effects = tuple[tuple[Parameter, int | None, TensorSpec], ...]


@lru_cache(maxsize=8192)  # every stage asks, and a decoding loop has thousands of distinct calls
def effects(api: str, args: tuple[Any, ...], operands: tuple[TensorSpec, ...]) -> Effects:
    """Check a call, and say what it stores."""
    values = [Input(spec=spec, name="") for spec in operands]
    slots = {value: slot for slot, value in enumerate(values)}
    return tuple(
        (parameter, None if destination is None else slots[destination], value.spec)
        for parameter, destination, value, _ in find_api(api).lower(fill_slots(args, values)).stored
    )


def counted_axes(api: str, args: tuple[Any, ...], operands: Sequence[TensorSpec]) -> dict[int, int]:
    """For each result of a call that the call fills only in part, the axis on which it does so."""
    values = [Input(spec=spec, name="") for spec in operands]
    stored = enumerate(find_api(api).lower(fill_slots(args, values)).stored)
    return {index: item.counted_axis for index, item in stored if item.counted_axis is not None}


def _call_rule(*operands: TensorSpec, api: str, args: tuple[Any, ...]) -> list[TensorSpec]:
    return [spec for _, _, spec in effects(api, args, operands)]


# One aclnn call. Its operands are all its tensors, outputs too; its results are what it stores.
Call = Primitive("Call", Kind.OPAQUE, _call_rule)


def _not_launched_rule(
    *operands: TensorSpec, results: tuple[TensorSpec, ...], refusal: tuple[Any, ...] | None
) -> list[TensorSpec]:
    match refusal:
        case None | (str(), str(), int(), str()) if all(type(x) is TensorSpec for x in results):
            return list(results)
    raise GraphError("NotLaunched takes its results' specs, and an AclnnError's arguments or None")


# Among torch_npu's calls: an operator that launches nothing, because CANN refuses its call or the
# host computes it. `refusal` holds the arguments of the AclnnError.
NotLaunched = Primitive("NotLaunched", Kind.OPAQUE, _not_launched_rule)


def call_node(api: Api, args: Sequence[Any]) -> Node:
    """`args` are in C order, with values for tensors."""

    def tensor(name: str, given: Any) -> Value:
        if not isinstance(given, Value):
            raise AclnnError(name, f"is {given!r}; expected a tensor")
        return given

    slots, operands = make_slots(api.convert(args, tensor), Value)
    return Node(Call, operands, {"api": api.name, "args": slots})


def lower_call(node: Node, operands: Sequence[Value] | None = None) -> Lowered:
    """The l0 nodes of a Call, on its own operands or on others."""
    args = fill_slots(node.attrs["args"], node.operands if operands is None else operands)
    return find_api(node.attrs["api"]).lower(args)


def lower_program(program: Graph, numbers: Sequence[Any] = ()) -> Graph:
    """The l0 graph as documented, which keeps `program`. `numbers` replace its calls' own."""
    remaining = iter(numbers)
    lowered: dict[Hashable, Expanded] = {}

    def lower(call: Node, operands: Sequence[Value]) -> list[Value]:
        args = with_numbers(call.attrs["args"], remaining) if numbers else call.attrs["args"]
        stored = find_api(call.attrs["api"]).lower(fill_slots(args, operands)).stored
        return [item.value for item in stored]

    def build(node: Node, operands: list[Value]) -> Sequence[Value]:
        if node.op is not Call:
            return Node(node.op, operands, node.attrs).results
        if numbers:
            return lower(node, operands)
        if earlier := lowered.get(form := form_of(node, operands)):
            return earlier.copied(operands)
        lowered[form] = made = Expanded(partial(lower, node), operands)
        return made.results

    return program.map(build).replace(program=program)


def parse(text: str, weights: Mapping[int, Array] | None = None) -> Graph:
    """Read the text form. `weights` supplies inputs by position; the rest are arguments.

    Pickled graphs name this function and its module, so neither may move.
    """

    def build_call(name: str, args: tuple[Any, ...]) -> Node:
        return call_node(find_api(name), args)

    parser = Parser(build_call, expand)
    with collector_paused():
        graph = parser.parse(text)
    has_only_calls = any(node.op is Call for node in graph.nodes)
    if parser.version == 1:
        graph = from_version_1(graph, build_call, lower_program)
    elif parser.version == 2:  # version 1 had none of the APIs that have changed since
        graph = from_version_2(graph, build_call)
    if has_only_calls:
        graph = lower_program(graph)
    if not weights:
        return graph
    arguments = tuple(item for item in graph.arguments if item.input not in weights)

    def with_weights(level: Graph) -> Graph:
        return level.replace(weights=weights, arguments=arguments)

    return with_weights(graph).with_programs(with_weights)
