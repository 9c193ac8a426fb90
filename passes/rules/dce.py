"""Removes dead code."""

from __future__ import annotations

from collections.abc import Iterator

from opgraph.ir import Graph
from opgraph.passes.account import Firing, PassRun


class DeadCode:
    name = "dce"

    def __call__(self, graph: Graph) -> PassRun:
        live = {value.node for value in graph.needed}
        dead = []
        for node in reversed(graph.nodes):
            if node in live:
                live.update([operand.node for operand in node.operands])
            else:
                dead.append(node)

        def list_fired() -> Iterator[Firing]:
            for node in reversed(dead):
                yield Firing(self.name, "unused", node, "No output depends on it.", (node,), ())

        return PassRun(self.name, graph, graph.pruned() if dead else graph, list_fired)


PASS = DeadCode()
