"""The steps of the user's program, and the nodes of the drawing that stand for each."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import replace

from opgraph.ascend import Kernel, Launches
from opgraph.display.labels import NodeRole, role_of
from opgraph.explorer.history import History
from opgraph.explorer.tables import Record
from opgraph.ir import Graph, Node, Origin, Value
from opgraph.ir.calls import ALLOCATE, fill_slots
from opgraph.ir.printer import format_attribute
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.sources import Constant
from opgraph.l0.families.layout import Contiguous, ViewCopy
from opgraph.lowering.program import Call
from opgraph.lowering.registry import find_api
from opgraph.sources import AS_THEY_STAND

_LONGEST_QUOTE = 200
_PROMINENCE = [NodeRole(x) for x in ("opaque", "work", "cast", "copy", "view", "idle")]


def number_origins(graph: Graph) -> dict[Origin | None, int]:
    nodes = (*_steps(graph), *graph.nodes)
    origins = dict.fromkeys(node.origin for node in nodes if node.origin)
    return {origin: number for number, origin in enumerate(origins)}


def _steps(graph: Graph) -> list[Node]:
    return [node for level in (graph.program, graph.torch_npu) if level for node in level.nodes]


def linked(launches: Launches, graph: Graph) -> Launches:
    """Point each kernel of a call that only torch_npu makes at a node of the graph.

    The node is from the same source line, in one of the calls that run in that call's place.
    """
    known = set(graph.nodes)
    taken = {kernel.origin for kernel in launches.kernels if kernel.node in known}
    candidates: dict[Hashable, deque[Node]] = defaultdict(deque)
    for node in graph.nodes if graph.torch_npu else ():
        if node.origin and node.origin.api and node.origin not in taken:
            for key in _link_keys(node, node.origin):
                candidates[key].append(node)

    def link(kernel: Kernel) -> Kernel:
        keys = _link_keys(kernel.node, kernel.origin or Origin())
        nodes = next(filter(None, map(candidates.get, keys)), None)
        if kernel.node in known or not nodes:
            return kernel
        node = nodes.popleft() if len(nodes) > 1 else nodes[0]
        return replace(kernel, node=node, origin=node.origin)

    calls = [replace(call, kernels=tuple(map(link, call.kernels))) for call in launches.calls]
    return replace(launches, calls=tuple(calls))


def _link_keys(node: Node, origin: Origin) -> list[Hashable]:
    """The closest match first: the same op, then the same sort of work, the line, the module."""
    line = origin.source, origin.module
    is_overhead = node.op in (Cast, Contiguous, ViewCopy, Constant)
    return [(line, node.op), (line, is_overhead), line, origin.module]


def quoted(file: str, line: int) -> str:
    return AS_THEY_STAND.line(file, line)[:_LONGEST_QUOTE]


def describe_calls(
    graph: Graph, launches: Launches, history: History, quote_source: bool
) -> list[Record]:
    calls = {x.origin: x for x in _steps(graph) if x.op is Call}
    refusals = {call.origin: str(call.refusal) for call in launches.calls if call.refusal}
    waits = {wait.origin: wait.why for wait in launches.waits}
    nodes = _main_nodes(graph)
    return [
        {
            "api": origin.api,
            "file": origin.file,
            "line": origin.line,
            "quote": quoted(origin.file, origin.line) if quote_source else "",
            "module": origin.module,
            "operator": origin.decomposed or origin.operator,
            "decomposed": bool(origin.decomposed),
            "arguments": _arguments(calls[origin]) if origin in calls else {},
            "refusal": refusals.get(origin),
            "wait": waits.get(origin),
            "node": history.ids.get(next(filter(None, map(nodes.get, _call_keys(origin))), None)),
        }
        for origin in filter(None, number_origins(graph))
    ]


def _main_nodes(graph: Graph) -> dict[Hashable, Node]:
    """For each of the calls' keys, the first of the nodes that do most."""
    drawn = [node for node in graph.nodes if node.op is not Constant]
    nodes: dict[Hashable, Node] = {}
    for node in sorted(drawn, key=lambda node: _PROMINENCE.index(role_of(node))):
        for key in _call_keys(node.origin) if node.origin else ():
            nodes.setdefault(key, node)
    return nodes


def _call_keys(origin: Origin) -> list[Hashable]:
    """The closest match first. A call that only torch_npu makes has no nodes of its own."""
    line = origin.source, origin.module
    return [origin, (line, origin.operator), line, origin.module]


def _arguments(call: Node) -> dict[str, str]:
    types: dict[Value, str] = {value: str(value.spec) for value in call.operands}
    given = fill_slots(call.attrs["args"], call.operands)
    return {
        parameter.name: "allocated" if arg is ALLOCATE else format_attribute(arg, types)
        for parameter, arg in zip(find_api(call.attrs["api"]).parameters, given, strict=True)
    }
