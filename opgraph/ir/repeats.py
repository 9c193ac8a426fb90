"""Layers repeat their nodes, so what one expands into is worked out once and then copied."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from opgraph.ir.cached import cached_property
from opgraph.ir.calls import exact_key
from opgraph.ir.node import Node, Value, reachable, watermark


def sameness(items: Sequence[Hashable]) -> tuple[int, ...]:
    """For each item, the position of the first one that equals it."""
    firsts: dict[Hashable, int] = {}
    return tuple([firsts.setdefault(item, position) for position, item in enumerate(items)])


def form_of(node: Node, operands: Sequence[Value]) -> Hashable:
    """Equal for nodes that expand alike on their operands."""
    return node.op, exact_key(node.attrs), sameness(operands), *[x.spec for x in operands]


class Expanded:
    """The nodes that `build` makes from some operands. It may look only at their specs."""

    def __init__(
        self, build: Callable[[Sequence[Value]], Sequence[Value]], operands: Sequence[Value]
    ) -> None:
        self._operands, self._mark = operands, watermark()
        self.results = build(operands)

    @cached_property
    def _nodes(self) -> list[Node]:
        return reachable(self.results, stop=lambda node: node.serial < self._mark)

    def copied(self, operands: Sequence[Value]) -> list[Value]:
        """The results of the same nodes on other operands of the same form."""
        new = dict(zip(self._operands, operands, strict=True))
        for node in self._nodes:
            copy = Node(node.op, [new[x] for x in node.operands], node.attrs, typed_as=node)
            new.update(zip(node.results, copy.results, strict=True))
        return [new[value] for value in self.results]
