"""The kernels of the fully fused graph, as the report counts them, and their generated code."""

from __future__ import annotations

import base64
import zlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from opgraph.backends.cpu import generated_code
from opgraph.explorer.history import History
from opgraph.explorer.tables import Record, Table
from opgraph.ir import Graph, Node, OpgraphError
from opgraph.views.report import Report, fused_us


def planned_nodes(report: Report, graph: Graph) -> dict[Node | None, Node]:
    """The graph's node for each of those in the report's plan, where sizes are numbers.

    The plan also rebuilds whatever follows an opaque call; such nodes keep their origin and op.
    """
    shown: dict[Hashable, Node] = {}
    for sized, node in zip(report.optimized.nodes, graph.nodes, strict=True):
        shown[sized] = shown[node.origin, node.op] = node
    planned = [node for launch in report.plan.launches for node in launch.nodes]
    planned += [storage.node for storage in report.plan.placements if storage.node]
    found = {node: shown.get(node) or shown.get((node.origin, node.op)) for node in planned}
    return {node: same for node, same in found.items() if same}


def describe_fused(
    report: Report, graph: Graph, planned: Mapping[Node | None, Node], history: History
) -> Record:
    work = [[planned[x] for x in launch.nodes if x in planned] for launch in report.plan.launches]
    launches = [
        {
            "kernels": 1,
            "time": fused_us(launch, report.launches.chip),
            "node": history.ids.get(nodes[-1]) if nodes else None,
            "call": history.calls.get(nodes[-1].origin) if nodes else None,
        }
        for launch, nodes in zip(report.plan.launches, work, strict=True)
    ]
    texts = Table()
    code, error = _code(graph)
    groups = [
        {
            "launches": numbers,
            "nodes": history.known(node for group in members for node in graph.kernels[group]),
            "code": list(dict.fromkeys(texts.add(x) for group in members for x in code[group])),
        }
        for numbers, members in _launched_groups(graph, work)
    ]
    # Layers repeat their kernels, so a text is kept once, compressed.
    packed = [base64.b64encode(zlib.compress(text.encode())).decode() for text in texts.rows]
    return {"launches": launches, "groups": groups, "texts": packed, "error": error}


def _launched_groups(
    graph: Graph, work: Sequence[Sequence[Node]]
) -> list[tuple[list[int], list[int]]]:
    """The numbers of some launches, and of the groups in `graph.kernels` that they compute.

    A launch belongs to the group of its last node. A group without a launch of its own, such as a
    sum that is stored straight into a slice, joins the group whose launch does its work.
    """
    launches: dict[int, list[int]] = defaultdict(list)
    hosts: dict[int, int] = {}
    for number, nodes in enumerate(work):
        if groups := [graph.kernel_numbers[x] for x in nodes if x in graph.kernel_numbers]:
            launches[groups[-1]].append(number)
            hosts |= dict.fromkeys(groups, groups[-1])
    members: dict[int, list[int]] = defaultdict(list)
    for group, host in sorted(hosts.items()):
        members[group if group in launches else host].append(group)
    return [(numbers, members[group]) for group, numbers in launches.items()]


def _code(graph: Graph) -> tuple[list[list[str]], str | None]:
    """The LLVM IR of each group in `graph.kernels`, or why there is none."""
    try:
        graph.refuse_opaque_calls()
        return generated_code(graph), None
    except OpgraphError as error:
        return [[] for _ in graph.kernels], str(error)
