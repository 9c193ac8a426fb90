"""The kernels of ops that join, split, pad and rearrange."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.ascend.chips import Chip, Core
from opgraph.ascend.kernels.table import ON_AI_CPU, Choice, Request, always_ai_core, row, rule
from opgraph.ir import TensorSpec, dims
from opgraph.ir import dtypes as dt

always_ai_core("ConcatD RepeatInterleave RepeatInterleaveV2 Tril Triu")
row("Expand", "floats i8 i32 i64 u8 bool")
row("Flatten", "floats ints bool", ai_cpu=None)
row("MirrorPad", "floats i16 i32 i64", on={"950": "floats f64 ints bool"})
row("Pack", "floats f64 ints bool c64")
row("PadV3", "floats i8 i32", on={"950": "floats f64 ints bool", "310P 910": "f32 f16 i32"})
row(
    "ReverseV2",
    "f32 f16 i16 i32 i64",
    on={"950": "floats f64 ints bool c64"},
    ai_core="ReverseV2Aicore_ReverseV2",
    ai_cpu="ReverseV2Aicpu_ReverseV2",
)
row("Roll StridedSliceV3", "any", ai_cpu=None)
row("SplitV", "floats i8 i64 u8", on={"950": "floats ints bool"})
always_ai_core("StridedSliceV3V2", "StridedSliceV3AiCore_StridedSliceV3")
row("Tile", "floats ints bool c64", on={"310P": "f32 f16 ints bool", "910": "f32 f16 i32 i64 bool"})


@rule("PadV3")
def pad(request: Request) -> Choice | None:
    """The row is that of the mode "constant"."""
    x, mode = request.inputs[0], request.attrs.get("mode", "constant")
    if mode == "circular":
        return Choice("CircularPadAiCore_CircularPad", Core.AI_CORE)
    if mode != "constant" and (x.ndim > 5 or not (x.dtype.is_float or request.chip.is_950)):
        return ON_AI_CPU
    return None


def has_concat_v2(chip: Chip, parts: Sequence[TensorSpec], axis: int | None) -> bool:
    if not (chip.is_910b and axis == 0 and 32 < len(parts) <= 2048):
        return False
    return all(int(x.shape[-1]) * parts[0].dtype.itemsize % 32 == 0 for x in parts)


@rule("ConcatD")
def concat(request: Request) -> Choice | None:
    is_v2 = has_concat_v2(request.chip, request.inputs, request.attrs.get("axis"))
    return Choice("ConcatD_ConcatDV2") if is_v2 else None


def has_split_v2(chip: Chip, x: TensorSpec, axis: int, pieces: int) -> bool:
    if not (chip.is_910b and x.dtype in dt.CORE_FLOATS and pieces > 32 and axis):
        return False
    return int(dims.product(x.shape[:axis])) * x.dtype.itemsize <= 32 and int(x.size) > 65536


@rule("SplitV")
def split(request: Request) -> Choice | None:
    axis, pieces = request.attrs.get("axis", 0), len(request.outputs)
    is_v2 = has_split_v2(request.chip, request.inputs[0], axis, pieces)
    return Choice("SplitV2AiCore_SplitV2") if is_v2 else None
