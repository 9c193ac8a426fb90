"""The device memory that a program holds during each of its calls, as torch_npu allocates it."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from opgraph.ascend.chips import Chip
from opgraph.ascend.model import Launches
from opgraph.ascend.model.workspace import padded
from opgraph.ascend.prediction import written_calls
from opgraph.ascend.storage import Roots
from opgraph.ir import Graph, GraphError, Input, Node, Origin, TensorSpec, Value
from opgraph.ir.cached import cached_property
from opgraph.ir.collector import collector_paused
from opgraph.ir.errors import not_a_graph
from opgraph.ir.graph import Held
from opgraph.ir.opaque import Opaque
from opgraph.lowering.program import Call, NotLaunched
from opgraph.passes.fusion.memory import lifetimes


class Category(enum.StrEnum):
    WEIGHTS = "weights"
    GRADIENTS = "gradients"
    OPTIMIZER_STATE = "optimizer state"
    INPUTS = "inputs"  # any other tensor that was there before the first call
    ACTIVATIONS = "activations"  # any other tensor that the program makes
    WORKSPACE = "workspace"


_OF_ROLES = {
    "weight": Category.WEIGHTS,
    "gradient": Category.GRADIENTS,
    "optimizer state": Category.OPTIMIZER_STATE,
}


class Allocation(NamedTuple):
    """A block that is held from the call numbered `first` through that numbered `last`."""

    category: Category
    size: int  # in bytes, as the allocator rounds it
    first: int
    last: int
    origin: Origin | None  # None for an input


class Holder(NamedTuple):
    """The blocks of one category that one source line allocated. Inputs have no line."""

    file: str
    line: int
    category: Category
    blocks: int
    size: int


@dataclass(frozen=True, eq=False, repr=False)
class DeviceMemory:
    """Bytes that are allocated, not those that the allocator reserves."""

    calls: Sequence[Node | None]  # one None for a graph without calls
    allocations: Sequence[Allocation]
    launches: Launches  # of those calls
    has_recorded_frees: bool  # or else each tensor is taken to be freed after its last use

    @cached_property
    def timeline(self) -> dict[Category, list[int]]:
        """For each category, the bytes that it holds during each of `calls`."""
        changes = {category: [0] * (len(self.calls) + 1) for category in Category}
        for category, size, first, last, _ in self.allocations:
            changes[category][first] += size
            changes[category][last + 1] -= size
        return {category: list(accumulate(steps[:-1])) for category, steps in changes.items()}

    @cached_property
    def totals(self) -> list[int]:
        return list(map(sum, zip(*self.timeline.values(), strict=True)))

    @cached_property
    def peak_call(self) -> int:
        """The position in `calls` of the first call during which most is held."""
        return self.totals.index(max(self.totals))

    @property
    def peak(self) -> int:
        return self.totals[self.peak_call]

    @property
    def peak_origin(self) -> Origin:
        call = self.calls[self.peak_call]
        return (call and call.origin) or Origin()

    @property
    def at_peak(self) -> dict[Category, int]:
        return {category: sizes[self.peak_call] for category, sizes in self.timeline.items()}

    @cached_property
    def holders(self) -> list[Holder]:
        """What is held at the peak, the largest first."""
        sizes: dict[tuple[str, int, Category], list[int]] = defaultdict(list)
        for category, size, first, last, origin in self.allocations:
            if first <= self.peak_call <= last:
                origin = origin or Origin()
                sizes[origin.file, origin.line, category].append(size)
        holders = [Holder(*key, len(blocks), sum(blocks)) for key, blocks in sizes.items()]
        return sorted(holders, key=lambda holder: -holder.size)

    def to_dict(self) -> dict[str, Any]:
        origin = self.peak_origin
        return {
            "peak": self.peak,
            "peak_call": {"number": self.peak_call, "api": origin.api, "source": origin.source},
            "at_peak": self.at_peak,
            "holders": [holder._asdict() for holder in self.holders],
            "has_recorded_frees": self.has_recorded_frees,
            "timeline": self.timeline,
        }

    def __repr__(self) -> str:
        return f"<DeviceMemory with a peak of {self.peak:,} bytes>"


@collector_paused()
def device_memory(
    graph: Graph, sizes: Mapping[str, int] | None = None, chip: Chip | str = "910B"
) -> DeviceMemory:
    """Predict the device memory over time, for the calls as they were written.

    A named dimension that `sizes` leaves out gets a sample size.
    """
    if not isinstance(graph, Graph):
        raise GraphError(not_a_graph("device_memory", graph))
    return _memory(*written_calls(graph, sizes, chip))


def _memory(program: Graph, launched: Launches) -> DeviceMemory:
    calls: list[Node | None] = [x for x in program.nodes if x.op in (Call, NotLaunched, Opaque)]
    calls, roots = calls or [None], Roots()
    roles = {roots[x.value]: x.role for x in program.held}
    is_recorded = any(root.op is not Input for root in roles)
    alive = [[roots[x] for x in values] for values in _alive(program, calls, is_recorded)]
    allocations = []
    for root, (first, last) in lifetimes(alive).items():
        category = _category(root, roles.get(root))
        size = block_size(_bytes_of(root), launched.chip)
        allocations.append(Allocation(category, size, first, last, root.node.origin))
    numbers = {call: number for number, call in enumerate(calls)}
    for launch in launched.calls:
        number, size = numbers.get(launch.node, 0), block_size(launch.workspace, launched.chip)
        allocations.append(Allocation(Category.WORKSPACE, size, number, number, launch.origin))
    return DeviceMemory(calls, [x for x in allocations if x.size], launched, is_recorded)


def _alive(
    program: Graph, calls: Sequence[Node | None], is_recorded: bool
) -> Iterable[list[Value]]:
    """For each call, the tensors that it uses, and those that must last until it has run."""
    alive = {call: [*call.operands, *call.results] if call else [] for call in calls}
    first, last = alive[calls[0]], alive[calls[-1]]
    # A recording has further inputs, which only a replay reads.
    held = program.held if is_recorded else [Held(x, "", None) for x in program.inputs]
    for value, _, until in held:
        if value.op is Input:
            first.append(value)
        (last if until is None else alive.get(until.node, last)).append(value)
    last += program.results
    return alive.values()


def _category(root: Value, role: str | None) -> Category:
    return _OF_ROLES.get(role or "", Category.INPUTS if root.op is Input else Category.ACTIVATIONS)


def _bytes_of(root: Value) -> int:
    """An input counts only its own elements, since the rest of its storage may be other inputs."""
    low, high = root.spec.bounds
    return int(TensorSpec([min(int(root.spec.size), int(high - low))], root.dtype).nbytes)


def block_size(size: int, chip: Chip) -> int:
    """What torch_npu's caching allocator, with default settings, takes for a request."""
    return padded(size, spare=0) if chip.is_950 or not size else padded(size)
