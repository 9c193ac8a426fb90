"""`torch_npu.profiler`. There is no card to measure, so it writes no profile."""

from __future__ import annotations

import warnings
from enum import Enum
from typing import Any

import torch

from opgraph.pytorch.stand_in.package.npu import constant

_ENUMS = {
    "ProfilerActivity": "CPU NPU",
    "ProfilerLevel": "Level0 Level1 Level2 Level_none",
    "ExportType": "Db Text",
    "HostSystem": "CPU MEM DISK NETWORK OSRT",
    "AiCMetrics": """PipeUtilization ArithmeticUtilization Memory MemoryL0 MemoryUB
        ResourceConflictRatio L2Cache MemoryAccess AiCoreNone""",
}


class Profile:
    start = stop = step = __exit__ = add_metadata = add_metadata_json = constant()
    export_chrome_trace = export_stacks = export_memory_timeline = constant()

    def __init__(self, **_: Any) -> None:
        warnings.warn("opgraph's stand-in for torch_npu writes no profile", stacklevel=2)

    def __enter__(self) -> Profile:
        return self


CONTENTS: dict[str, Any] = {
    **{name: Enum(name, members) for name, members in _ENUMS.items()},
    "profile": Profile,
    "schedule": torch.profiler.schedule,
    "ProfilerAction": torch.profiler.ProfilerAction,
    "tensorboard_trace_handler": constant(constant()),
    "_ExperimentalConfig": constant(),
}
