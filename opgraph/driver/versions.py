"""Compiled versions of a call or a trace, each for a range of the numbers that it is given."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from opgraph import backends
from opgraph.ir import Argument, Graph
from opgraph.ir.calls import Slot, exact_key
from opgraph.lowering.program import Call, lower_program
from opgraph.lowering.registry import find_api
from opgraph.lowering.signatures.c_types import SEEDS
from opgraph.lowering.variables import (
    NeedsValue,
    Variable,
    can_vary,
    has_number,
    is_scalar_list,
    only_ordinal,
    ordinal,
)

Item = TypeVar("Item")


class Versions(Generic[Item]):
    """For each key, items with their bounds, newest first. The oldest go beyond the capacity.

    Bounds are a range of ordinals for each number. There is no lock for `fork` to strand.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.items: dict[Hashable, tuple[tuple[Any, Item], ...]] = {}
        self._ages: list[Hashable] = []

    def matching(self, key: Hashable, numbers: Sequence[Any]) -> Iterator[tuple[Any, Item]]:
        ordinals = list(map(ordinal, numbers))
        for entry in self.items.get(key, ()):
            if all(map(operator.contains, entry[0], ordinals)):
                yield entry

    def add(self, key: Hashable, bounds: Any, item: Item) -> None:
        self.items[key] = ((bounds, item), *self.items.get(key, ()))
        self._ages.append(key)
        with suppress(KeyError, IndexError):  # another thread got there first
            while len(self._ages) > self.capacity:
                if kept := self.items.pop(oldest := self._ages.pop(0))[:-1]:
                    self.items[oldest] = kept

    def pinned(self, key: Hashable, objects: Iterable[Any]) -> list[Any]:
        """For an item to keep, if its key holds these objects' ids. The key goes when one does."""
        forget = functools.partial(self.items.pop, key)  # the dead reference is pop's default
        return [weakref.ref(x, forget) if type(x).__weakrefoffset__ else x for x in objects]

    def clear(self) -> None:
        self.items.clear()
        self._ages.clear()

    def changed(self, key: Hashable, numbers: Sequence[Any]) -> set[int]:
        """The positions of the numbers that the newest version does not have as constants."""
        if not (entries := self.items.get(key)):
            return set()
        pairs = enumerate(zip(numbers, entries[0][0], strict=True))
        return {position for position, (number, bounds) in pairs if bounds != only_ordinal(number)}


def split_numbers(args: tuple[Any, ...]) -> tuple[Hashable, list[Any]]:
    """A key for a call's arguments without their numbers, and those numbers."""
    key: list[Hashable] = []
    numbers = []
    for arg in args:
        if type(arg) is Slot:
            key.append(arg.index)
        elif has_number(arg):
            key.append(arg.dtype)
            numbers.append(arg.value)
        elif is_scalar_list(arg):
            dtypes, members = split_numbers(arg)
            key.append(dtypes)
            numbers += members
        else:
            key.append(exact_key(arg))
    return tuple(key), numbers


def seeds_among(graph: Graph, backend: str) -> set[int]:
    """Which numbers of the graph's calls are seeds and offsets. Those vary from the first call."""
    assert graph.program
    calls = [node.attrs for node in graph.program.nodes if node.op is Call]
    c_types = [
        parameter.ctype
        for call in calls
        for parameter, arg in zip(find_api(call["api"]).parameters, call["args"], strict=True)
        for _ in split_numbers((arg,))[1]
    ]
    takes_variables = backends.canonical(backend) != "npu"  # which launches the calls as they are
    return {n for n, ctype in enumerate(c_types) if takes_variables and ctype in SEEDS}


def with_variables(
    graph: Graph, numbers: Sequence[Any], varying: set[int]
) -> tuple[Graph, list[Any]]:
    """`graph`, lowered again with a last argument for each number that varies and is not read.

    `numbers` are those of its calls, in order. They come back with variables in place.
    """
    assert graph.program
    positions = {position for position in varying if can_vary(numbers[position])}
    while positions:
        values = [Variable(n, x) if n in positions else x for n, x in enumerate(numbers)]
        inputs = [values[position].input for position in sorted(positions)]
        added = [
            Argument(value.node.attrs["name"], index)
            for index, value in enumerate(inputs, len(graph.inputs))
        ]
        program = graph.program.replace(
            inputs=(*graph.inputs, *inputs), arguments=(*graph.arguments, *added)
        )
        try:
            return lower_program(program, values).replace(program=None), values
        except NeedsValue as error:
            positions -= {error.label}
    return graph, list(numbers)


def variables_among(values: Sequence[Any]) -> list[int]:
    return [position for position, value in enumerate(values) if type(value) is Variable]
