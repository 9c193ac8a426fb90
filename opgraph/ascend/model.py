"""The kernels that a 910B launches for one call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opgraph.ascend.causes import Argument
from opgraph.ascend.executor import Executor
from opgraph.ascend.kernels import CallLaunch
from opgraph.ascend.storage import Roots, descriptor_spec, named_slots
from opgraph.ir import Graph, GraphError, Input, Node, OpgraphError
from opgraph.ir.node import adopt, watermark
from opgraph.lowering.program import lower_call

# Tried in turn for named dimensions that are given no size.
_SAMPLE_SIZES = (64, 8, 2, 1024, 1)


def with_sizes(graph: Graph, given: Mapping[str, int]) -> tuple[Graph, dict[str, int]]:
    """The graph with numbers for its named dimensions, and those numbers."""
    for name, size in given.items():
        if name not in graph.names:
            known = ", ".join(sorted(graph.names)) or "none"
            raise GraphError(f"the graph has no dimension named {name!r}; it has {known}")
        if not isinstance(size, int) or size < 0:
            raise GraphError(f"dimension {name} is given {size!r}; expected a size of 0 or more")
    if not graph.names:
        return graph, {}
    failures = []
    for sample in _SAMPLE_SIZES:
        sizes = {name: given.get(name, sample) for name in sorted(graph.names)}
        try:
            return graph.at(sizes), sizes
        except OpgraphError as error:
            failures.append(f"sizes {sizes} do not fit the graph; give others: {error}")
    raise GraphError(failures[0])


def launch(call: Node, roots: Roots, documented: Sequence[Node] = ()) -> CallLaunch:
    """One call with fixed sizes. Its kernels point into `documented`, if that is its lowering."""
    given = {}
    for _, name, index in named_slots(call):
        value = call.operands[index]
        given[Input(spec=descriptor_spec(value), name=name)] = Argument(name, value, roots[value])
    mark = watermark()
    lowered = lower_call(call, list(given))
    outputs = {
        value: Argument(parameter.name) if destination is None else given[destination]
        for parameter, destination, value in lowered.stored
    }
    nodes = adopt(outputs, mark, call.origin)
    if [node.op for node in documented] != [node.op for node in nodes]:
        documented = nodes
    executor = Executor(call.attrs["api"], call.origin, given, outputs)
    executor.refusal = lowered.library_refusal
    if not writes_nothing(call):
        for node, shown in zip(nodes, documented, strict=True):
            executor.record(node, shown)
    return _summary(executor, call)


def writes_nothing(call: Node) -> bool:
    """Given an empty input, the library's aclnnCdistBackward leaves its output as it was."""
    api = call.attrs["api"]
    return api == "aclnnCdistBackward" and any(value.spec.is_empty for value in call.operands)


def loose_nodes(sized: Graph, graph: Graph) -> CallLaunch:
    """A graph without calls, as if it were the body of one custom API."""
    given = {value: Argument(value.node.attrs["name"], value, value) for value in sized.inputs}
    outputs = {value: given[target] for target, value in sized.writes}
    executor = Executor("", None, given, outputs)
    for node, shown in zip(sized.nodes, graph.nodes, strict=True):
        executor.record(node, shown)
    for value in sized.outputs:
        executor.write_directly(executor.held[value])
    return _summary(executor, None)


def _summary(executor: Executor, call: Node | None) -> CallLaunch:
    kernels, free = tuple(executor.kernels), tuple(executor.free)
    return CallLaunch(executor.api, call, kernels, free, executor.buffers(), executor.refusal)
