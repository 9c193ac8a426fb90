"""The kernels that a chip launches for one call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from numbers import Integral
from typing import Any

from opgraph.ascend.chips import DEFAULT_CHIP, Chip
from opgraph.ascend.model.causes import CallerTensor
from opgraph.ascend.model.expansion import Expansion, expand
from opgraph.ascend.model.recorder import KernelRecorder
from opgraph.ascend.model.results import CallLaunch, Kernel
from opgraph.ascend.storage import Roots, descriptor_spec, named_slots
from opgraph.ir import Graph, GraphError, Node, OpgraphError, TensorSpec, Value, dims
from opgraph.ir.conditions import pinned_sizes
from opgraph.ir.repeats import sameness
from opgraph.l0.core.sources import Constant, DimSize
from opgraph.lowering.program import Call
from opgraph.lowering.registry import find_api

# Tried in turn for named dimensions that are given no size.
_SAMPLE_SIZES = (64, 8, 2, 1024, 1)


def with_sizes(graph: Graph, given: Mapping[str, int]) -> tuple[Graph, dict[str, int]]:
    """The graph with numbers for its named dimensions, and those numbers.

    A size that comes from data is taken to be as large as it can be, unless the graph pins it.
    """
    for name, size in given.items():
        if name not in graph.names:
            known = ", ".join(sorted(graph.names)) or "none"
            raise GraphError(f"the graph has no dimension named {name!r}; it has {known}")
        if not isinstance(size, Integral) or size < 0:
            raise GraphError(f"dimension {name} is given {size!r}; expected a size of 0 or more")
    if not graph.names:
        return graph, {}
    failures, pinned = [], pinned_sizes(graph.conditions)
    given = {**pinned, **{name: int(size) for name, size in given.items()}}
    for sample in _SAMPLE_SIZES:
        sizes = {name: given.get(name, sample) for name in sorted(graph.input_names)}
        for counted, _, limit in graph.data_sizes:
            largest = sample if limit is None else dims.substitute(limit, sizes)
            sizes[str(counted)] = given.get(str(counted), largest)
        try:
            return graph.at(sizes), {name: n for name, n in sizes.items() if name not in pinned}
        except OpgraphError as error:
            failures.append(f"sizes {sizes} do not fit the graph; give others: {error}")
    raise GraphError(failures[0])


def launch(
    call: Node, roots: Roots, documented: Sequence[Node] = (), chip: Chip = DEFAULT_CHIP
) -> CallLaunch:
    """One call with fixed sizes. Its kernels point into `documented`, if that is its lowering."""
    specs = tuple(map(descriptor_spec, call.operands))
    sharing = sameness([roots[operand] for operand in call.operands])
    known, expansion = launch_alone(call.attrs["api"], call.attrs["args"], specs, sharing, chip)
    values: dict[Value | None, Value] = dict(zip(expansion.inputs, call.operands, strict=True))
    shown: dict[Node, Node] = {}
    if [node.op for node in documented] == [node.op for node in expansion.lowered]:
        shown = dict(zip(expansion.lowered, documented, strict=True))

    def placed(kernel: Kernel) -> Kernel:
        node = shown.get(kernel.node, kernel.node)
        origin = call.origin or node.origin
        return replace(kernel, node=node, origin=origin, value=values.get(kernel.value))

    free = tuple([shown.get(node, node) for node in known.free])
    return replace(known, node=call, kernels=tuple(map(placed, known.kernels)), free=free)


@lru_cache(maxsize=1024)  # a model's layers repeat their calls
def launch_alone(
    name: str,
    args: tuple[Any, ...],
    specs: tuple[TensorSpec, ...],
    sharing: tuple[int, ...],
    chip: Chip,
) -> tuple[CallLaunch, Expansion]:
    """A call on its expansion's inputs. Operands with equal numbers in `sharing` share memory."""
    expansion = expand(name, args, specs, chip)
    call = Node(Call, expansion.inputs, {"api": name, "args": args})
    inputs = {
        call.operands[i]: CallerTensor(label, call.operands[i], call.operands[sharing[i]])
        for _, label, i in named_slots(call)
    }
    outputs = {
        value: CallerTensor(parameter.name) if destination is None else inputs[destination]
        for parameter, destination, value, _ in expansion.stored
    }
    recorder = KernelRecorder(chip, find_api(name), inputs, outputs)
    recorder.refusal = expansion.refusal
    if writes_nothing(call):
        return _summary(recorder, call, (), expansion.warning), expansion
    for node, position in expansion.launched:
        recorder.record(node, expansion.lowered[position])
    return _summary(recorder, call, expansion.lowered, expansion.warning), expansion


def writes_nothing(call: Node) -> bool:
    """Whether the library leaves the call's output as it was, where the lowering stores zeros."""
    skips = find_api(call.attrs["api"]).omits_zeros_if_empty
    required = (call.operands[slot] for item, _, slot in named_slots(call) if not item.optional)
    return skips and any(value.spec.is_empty for value in required)


def launch_l0_graph(sized: Graph, graph: Graph, chip: Chip) -> CallLaunch:
    """A graph without calls, as if it were one call's body. `sized` is it with fixed sizes."""
    inputs = {x: CallerTensor(x.node.attrs["name"], x, x) for x in sized.inputs}
    outputs = {value: inputs[target] for target, value in sized.writes}
    recorder = KernelRecorder(chip, None, inputs, outputs)
    for node, shown in zip(sized.nodes, graph.nodes, strict=True):
        recorder.record(node, shown)
    for value in sized.outputs:
        recorder.write_directly(recorder.locations[value])
    return _summary(recorder, None, graph.nodes)


def _summary(
    recorder: KernelRecorder, call: Node | None, nodes: Sequence[Node], warning: str = ""
) -> CallLaunch:
    launching = {kernel.node for kernel in recorder.kernels}
    free = tuple([x for x in nodes if x not in launching and x.op not in (Constant, DimSize)])
    api = recorder.api.name if recorder.api else ""
    return CallLaunch(
        api, call, tuple(recorder.kernels), free, recorder.buffers(), recorder.refusal, warning
    )
