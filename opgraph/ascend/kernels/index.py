"""The kernels of gathers."""

from __future__ import annotations

import math

from opgraph.ascend.chips import Chip
from opgraph.ascend.kernels.table import ON_AI_CPU, Choice, Request, always_ai_core, row, rule
from opgraph.ir import TensorSpec

row("Embedding", "any", ai_cpu=None)
row(
    "GatherElements",
    "floats ints",
    on={"950": "floats ints bool"},
    ai_core="GatherElements_GatherElements",
    ai_cpu="GatherElements_GatherElements",
)
row(
    "GatherElementsV2",
    "floats i32",
    on={"950 310P 910": ""},
    ai_core="GatherElementsV2_GatherElementsV2",
    ai_cpu=None,
)
row(
    "GatherV2",
    "floats ints bool",
    on={"950": "floats f64 i8 i16 i32 i64 u8 u16 bool c64"},
    ai_cpu="GatherV2AiCPU_GatherV2",
)
row(
    "GatherV2WithImplMode",
    "floats ints bool",
    on={"950": "floats f64 i8 i16 i32 i64 u8 u16 bool c64"},
    ai_core="GatherV2WithImplModeAiCore_GatherV2",
    ai_cpu="GatherV2AiCPU_GatherV2",
)
row("GatherV3", "floats ints bool", on={"950 310P 910": ""}, ai_cpu=None)
always_ai_core("IndexAiCore", "IndexAiCore_Index")
row("IndexAiCpu", "", ai_cpu="IndexAiCpu_Index")
row("IndexCheck", "i64", on={"310P 910": ""}, ai_core="IndexCheck_IndexCheck", ai_cpu=None)


@rule("GatherElements")
def gather_elements(request: Request) -> Choice | None:
    """Before the 950, a large gather stays on AI Core only if its rows fit the vector buffer."""
    x, index = request.inputs
    if request.chip.is_950 or (int(x.nbytes) < 2**31 and int(index.size) <= 2000):
        return None
    is_last = request.attrs.get("axis", -1) in (-1, x.ndim - 1)
    if int(x.nbytes) <= 3_072_000:
        return None
    fits = is_last and int(x.nbytes) < 2**31 and _rows_fit(request.chip, x, index)
    return None if fits else ON_AI_CPU


def _rows_fit(chip: Chip, x: TensorSpec, index: TensorSpec) -> bool:
    room = (190 if chip.is_910b else 254) * 1024
    count, sizes = int(index.shape[-1]), (x.dtype.itemsize, index.dtype.itemsize)
    row, per_block = int(x.shape[-1]) * sizes[0], 32 // min(sizes)
    needed = row + count * sum(sizes)
    if x.shape[:-1] != index.shape[:-1]:
        return count >= per_block and needed < room
    if chip.is_910b and x.dtype.is_half and needed + count * sizes[1] < room:
        return True
    if count % per_block == 0 and row <= room // 2:
        return True  # the indices can be taken in slices
    return needed * (per_block // math.gcd(count, per_block)) < room
