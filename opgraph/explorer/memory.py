"""The device's memory over time, and the buffers in the workspace."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate

from opgraph.ascend import Launches
from opgraph.ascend.memory import DeviceMemory
from opgraph.ascend.model.workspace import bucket_sizes
from opgraph.display.labels import short_type
from opgraph.explorer.history import History
from opgraph.explorer.tables import Record
from opgraph.ir import Node, TensorSpec
from opgraph.passes.fusion.memory import MemoryPlan
from opgraph.views.memory import binary_size


def describe_device_memory(memory: DeviceMemory, history: History) -> Record:
    """Sizes are worded as in the report."""
    makers = {
        (x.origin.file, x.origin.line, x.category): history.calls.get(x.origin)
        for x in memory.allocations
        if x.origin and x.first <= memory.peak_call <= x.last
    }
    return {
        "peak": binary_size(memory.peak),
        "peakAt": memory.peak_call,
        "calls": [history.calls.get(call.origin) if call else None for call in memory.calls],
        "timeline": {name: sizes for name, sizes in memory.timeline.items() if any(sizes)},
        "holders": [
            x._asdict() | {"size": binary_size(x.size), "call": makers.get(x[:3])}
            for x in memory.holders
        ],
    }


def cann_workspace(launches: Launches, history: History) -> Record:
    """CANN's workspace buffers over time. Calls run in turn, so each starts at offset 0."""
    buffers: list[Record] = []
    start = 0
    for call in launches.calls:
        offsets = list(accumulate(bucket_sizes(call.buffers), initial=0))
        buffers += [
            {
                "type": short_type(buffer.spec),
                "size": buffer.size,
                "offset": offsets[buffer.bucket],
                "first": start + buffer.first,
                "last": start + buffer.last,
                "node": history.ids.get(call.kernels[buffer.first].node),
                "call": history.calls.get(call.kernels[buffer.first].origin),
            }
            for buffer in call.buffers
        ]
        start += len(call.kernels)
    return {"size": launches.workspace, "kernels": start, "buffers": buffers}


def fused_workspace(
    plan: MemoryPlan, planned: Mapping[Node | None, Node], history: History
) -> Record:
    buffers = [
        {
            "type": short_type(TensorSpec(storage.shape, storage.dtype)),
            **placement._asdict(),
            "node": history.ids.get(planned.get(storage.node)),
            "call": history.calls.get(storage.node.origin) if storage.node else None,
        }
        for storage, placement in plan.placements.items()
    ]
    return {"size": plan.size, "kernels": len(plan.launches), "buffers": buffers}
