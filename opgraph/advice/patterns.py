"""Patterns over a program's calls.

A pattern takes an argument of a call and the match so far, and yields each way to extend that.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from opgraph.ascend.program.rewrites import has_new_outputs, source_of
from opgraph.ir import Node, Primitive, Value
from opgraph.ir.calls import Slot, TypedNumber, fill_slots
from opgraph.lowering.program import Call

_AFFIXES = re.compile(r"^aclnn(Inplace)?|V\d$")


class Match(NamedTuple):
    names: dict[str, Any]
    calls: tuple[Node, ...] = ()  # those that the pattern covers

    def __getattr__(self, name: str) -> Any:
        """What the pattern gave that name; None if it took a branch without it."""
        return self.names.get(name)

    def has(self, name: str) -> bool:
        return name in self.names

    def covering(self, node: Node) -> Match:
        return Match(self.names, (*self.calls, node))


Pattern = Callable[[Any, Match], Iterator[Match]]


def anything(given: Any, match: Match) -> Iterator[Match]:
    yield match


def named(name: str, pattern: Pattern = anything) -> Pattern:
    """A name that is used twice must be the same tensor or number."""

    def extend(given: Any, match: Match) -> Iterator[Match]:
        if match.names.get(name, given) == given:
            yield from pattern(given, Match({**match.names, name: given}, match.calls))

    return extend


def where(pattern: Pattern, holds: Callable[[Any, Match], bool]) -> Pattern:
    return lambda given, match: (x for x in pattern(given, match) if holds(given, x))


def equal(expected: object) -> Pattern:
    return where(anything, lambda given, _: bool(given == expected))


def one_of(*patterns: Pattern) -> Pattern:
    """The earlier patterns are preferred."""
    return lambda given, match: (x for pattern in patterns for x in pattern(given, match))


def listed(*patterns: Pattern) -> Pattern:
    return lambda given, match: _each(patterns, given if len(given) == len(patterns) else (), match)


def call(apis: str, *arguments: Pattern, commutes: bool = False, result: int = 0) -> Pattern:
    """A result of one of these APIs or their in-place forms, by its first arguments in C order.

    Each result of a foreach call counts as a call on that member of its lists.
    """
    names = frozenset(apis.split())

    def extend(given: Any, match: Match) -> Iterator[Match]:
        if not isinstance(given, Value) or (name := api_of(given.node)) not in names:
            return
        node, args = given.node, given.node.attrs["args"]
        if name.startswith("Foreach"):
            args = [arg[given.index] if type(arg) is tuple else arg for arg in args]
        elif given.index != result:
            return
        found = [_argument(arg, node) for arg in args[: len(arguments)]]
        yield from _each(arguments, found, match.covering(node))
        if commutes:
            yield from _each(arguments, [found[1], found[0], *found[2:]], match.covering(node))

    return extend


def product(left: Pattern, right: Pattern) -> Pattern:
    return call("Mul", left, right, commutes=True)


def total(left: Pattern, right: Pattern) -> Pattern:
    return call("Add", left, right, equal(1), commutes=True)


def copy(pattern: Pattern) -> Pattern:
    """A cast or a copy into new memory."""

    def extend(given: Value, match: Match) -> Iterator[Match]:
        if (source := source_of(given.node)) is not None and has_new_outputs(given.node):
            yield from pattern(source, match.covering(given.node))

    return extend


def cast(pattern: Pattern) -> Pattern:
    """A cast between float types."""

    def extend(given: Value, match: Match) -> Iterator[Match]:
        source = source_of(given.node)
        if source is None or source.dtype is given.dtype:
            return
        if source.dtype.is_float and given.dtype.is_float:
            yield from copy(pattern)(given, match)

    return extend


def maybe_cast(pattern: Pattern) -> Pattern:
    return one_of(cast(pattern), pattern)


def through(op: Primitive, pattern: Pattern, operand: int = 0) -> Pattern:
    """A view, or another node that is no call."""

    def extend(given: Value, match: Match) -> Iterator[Match]:
        if given.op is op:
            yield from pattern(given.node.operands[operand], match)

    return extend


def api_of(node: Node) -> str:
    """A call's API as patterns name it; empty for other nodes."""
    return _short_name(node.attrs["api"]) if node.op is Call else ""


@cache
def _short_name(api: str) -> str:
    return _AFFIXES.sub("", api)


def _argument(arg: Any, node: Node) -> Any:
    if isinstance(arg, Slot):
        return node.operands[arg.index]
    return arg.value if isinstance(arg, TypedNumber) else fill_slots((arg,), node.operands)[0]


def _each(patterns: Sequence[Pattern], given: Sequence[Any], match: Match) -> Iterator[Match]:
    if not patterns:
        yield match
    elif given:
        for extended in patterns[0](given[0], match):
            yield from _each(patterns[1:], given[1:], extended)
