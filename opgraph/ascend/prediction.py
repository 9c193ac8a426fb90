"""Runs the stages on a graph: which calls a device makes, and the kernels that they launch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from opgraph.ascend.chips import DEFAULT_CHIP, Chip, as_chip
from opgraph.ascend.model import CallLaunch, Launches, launch, launch_l0_graph, with_sizes
from opgraph.ascend.model.results import Wait
from opgraph.ascend.program.legalize import legalize
from opgraph.ascend.program.rewrites import simplify
from opgraph.ascend.storage import Roots
from opgraph.ir import Graph, GraphError, Node, Origin, Value
from opgraph.ir.collector import collector_paused
from opgraph.ir.errors import not_a_graph
from opgraph.ir.opaque import Opaque
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.frames.cube import ALLOW_FP32_DOWN_PRECISION
from opgraph.lowering.program import Call, NotLaunched
from opgraph.lowering.registry import find_api


def device_program(
    program: Graph, optimized: bool, packed: Collection[int] = (), chip: Chip = DEFAULT_CHIP
) -> Graph:
    """The calls that `npu` launches for a program with fixed sizes. See `legalize` for `packed`."""
    program = legalize(program, packed)
    return simplify(program, chip) if optimized else program


def written_program(graph: Graph, chip: Chip) -> Graph | None:
    """The calls that the user's own code makes on a chip, if the graph has calls."""
    if graph.torch_npu is None or chip.multiplies_float32:
        return graph.as_written
    return graph.torch_npu.map(_with_lower_precision)


def _with_lower_precision(node: Node, operands: list[Value]) -> Sequence[Value] | None:
    """By default, torch_npu lets a chip that cannot multiply float32 round it to float16."""
    if node.op is not Call:
        return None
    pairs = zip(find_api(node.attrs["api"]).parameters, node.attrs["args"], strict=True)
    args = [ALLOW_FP32_DOWN_PRECISION if x.name == "cubeMathType" else arg for x, arg in pairs]
    return Node(Call, operands, {**node.attrs, "args": tuple(args)}).results


def _opaque_launch(call: Node) -> CallLaunch:
    return CallLaunch(call.attrs["name"], call, (), (), (), None)


def launches(
    graph: Graph, sizes: Mapping[str, int] | None = None, chip: Chip | str = "910B"
) -> Launches:
    """Predict the kernels that a chip launches, and the workspace, from CANN's source.

    For an optimized graph, that is of the calls that `npu` would make; otherwise of the calls as
    they were written. A named dimension that `sizes` leaves out gets a sample size.
    """
    if not isinstance(graph, Graph):
        raise GraphError(not_a_graph("launches", graph))
    chip = as_chip(chip)
    program = graph.program if graph.is_optimized else written_program(graph, chip)
    program, sizes = with_sizes(program or graph, sizes or {})
    if graph.program is None:
        opaque = map(_opaque_launch, program.opaque_calls)
        return Launches((launch_l0_graph(program, graph, chip), *opaque), sizes, chip)
    documented: dict[Origin | None, list[Node]] = defaultdict(list)
    if graph.is_optimized:
        program = device_program(program, optimized=True, chip=chip)
    else:
        for node in graph.nodes:
            documented[node.origin].append(node)
    return replace(launch_calls(program, chip, documented), sizes=sizes)


@collector_paused()
def launch_calls(
    program: Graph, chip: Chip, documented: Mapping[Origin | None, Sequence[Node]] | None = None
) -> Launches:
    """A program's calls as they stand, with fixed sizes. `documented` has their l0 nodes."""
    roots, documented = Roots(), documented or {}
    launched: list[CallLaunch] = []
    waits = []
    counting = {size.value.node for size in program.data_sizes}
    for node in program.nodes:
        if node.op is Call:
            launched.append(launch(node, roots, documented.get(node.origin, ()), chip))
        elif node.op is Opaque:
            launched.append(_opaque_launch(node))
        elif node.op is NotLaunched and node.attrs["refusal"]:
            refusal = AclnnError(*node.attrs["refusal"])
            launched.append(CallLaunch(refusal.api, node, (), (), (), refusal))
        if node.origin and (node.origin.wait or node in counting):
            why = node.origin.wait or "a size is read from the device"
            waits.append(Wait(why, node.origin, len(launched)))
    return Launches(tuple(launched), chip=chip, waits=tuple(waits))


def written_launches(
    graph: Graph, sizes: Mapping[str, int] | None = None, chip: Chip | str = "910B"
) -> Launches:
    """The kernels of the calls as they were written, also if the graph has been optimized."""
    return written_calls(graph, sizes, chip)[1]


def written_calls(
    graph: Graph, sizes: Mapping[str, int] | None, chip: Chip | str
) -> tuple[Graph, Launches]:
    """`written_launches`, after the graph with fixed sizes whose nodes it refers to."""
    graph, sizes = with_sizes(graph, sizes or {})
    chip = as_chip(chip)
    program = written_program(graph, chip)
    found = launch_calls(program, chip) if program else launches(graph, chip=chip)
    return program or graph, replace(found, sizes=sizes)
