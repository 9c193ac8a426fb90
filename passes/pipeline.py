"""Runs passes in order."""

from __future__ import annotations

from opgraph.ir import Graph


def optimize(graph: Graph) -> Graph:
    return graph.pruned()
