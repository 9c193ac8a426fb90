"""The kernels of copies and changes of layout or format."""

from __future__ import annotations

import math

from opgraph.ascend.chips import Core
from opgraph.ascend.kernels.table import ON_AI_CPU, Choice, Request, always_ai_core, row, rule
from opgraph.ir import TensorSpec
from opgraph.ir import dtypes as dt

row("AsStrided", "floats ints bool c64", ai_cpu=None)
row("BroadcastTo", "floats i8 i32 i64 u8 u32 bool")
row("Slice Transpose ViewCopy", "floats ints bool")
row("StridedSlice", "floats ints bool c64")
row(
    "TensorMove",
    "floats f64 ints bool",
    on={"950": "floats f64 ints bool c64"},
    ai_cpu="TensorMoveAiCpu_Identity",
)
always_ai_core("TensorMoveAiCore", "TensorMoveAiCore_TensorMove")
always_ai_core("TransData")
always_ai_core("TransDataSpecial", "TransDataSpecial_TransData")
row("Memcpy", "any", ai_cpu=None)

_VECTOR_BUFFER = 192 * 1024  # bytes


@rule("Memcpy")
def memcpy(request: Request) -> Choice:
    return Choice("*_Memcpy", Core.MEMCPY, "unknown whether the profiler shows a row for it")


@rule("Slice")
def slice_(request: Request) -> Choice | None:
    """V2 takes large cuts along one axis. `last_start` is where the cut begins on the last axis."""
    x, out = request.inputs[0], request.outputs[0]
    if not request.chip.is_910b or x.dtype not in dt.CORE_FLOATS or x.ndim != out.ndim:
        return None
    sizes, kept, width = list(map(int, x.shape)), list(map(int, out.shape)), x.dtype.itemsize
    cut = [axis for axis in range(x.ndim) if kept[axis] < sizes[axis]]
    if len(cut) != 1:
        return None
    if cut[0] == x.ndim - 1:
        is_aligned = sizes[-1] * width % 32 == kept[-1] * width % 32 == 0
        starts_unaligned = request.attrs.get("last_start", 0) * width % 64 != 0
        is_v2 = is_aligned and starts_unaligned and sizes[-1] <= 192 and int(out.size) > 1 << 20
    else:
        count, inner = kept[cut[0]], math.prod(kept[cut[0] + 1 :]) * width
        fills_cores = count >= 48 and count * inner >= 48 * _VECTOR_BUFFER
        is_v2 = fills_cores and inner % 32 == 0 and sizes[0] <= 12
    return Choice("SliceV2AiCore_SliceV2") if is_v2 else None


@rule("Transpose")
def transpose(request: Request) -> Choice | None:
    """Only an API's own Transpose gives its order of axes. One that copies a view is never V2."""
    x = request.inputs[0]
    if not request.chip.is_910b or x.dtype not in dt.CORE_FLOATS or 1 in x.shape:
        return None
    match request.attrs.get("order"), [int(size) for size in x.shape]:
        case (0, 2, 1), [_, a, b]:
            is_v2 = max(a, b) <= 128
        case (1, 0, 2), [a, b, last]:
            is_v2 = last * x.dtype.itemsize < 128 or (last <= 256 and min(a, b) <= 64)
        case (0, 2, 1, 3), [first, a, b, last]:
            is_aligned = last <= 64 and last * x.dtype.itemsize % 32 == 0
            is_v2 = is_aligned and 1024 <= first <= 2048 and min(a, b) <= 64
        case _:
            is_v2 = False
    return Choice("TransposeV2AiCore_TransposeV2") if is_v2 else None


@rule("ViewCopy")
def view_copy(request: Request) -> Choice | None:
    """Before the 950, AI Core writes only into views whose strides have few gaps."""
    if request.chip.is_950:
        return None
    out = request.outputs[0]
    gaps: list[int] = []  # the strides that do not continue the axis after them
    run = expected = 1  # `run` counts the elements before the first gap
    for size, stride in zip(map(int, out.shape[::-1]), map(int, out.strides[::-1]), strict=True):
        gaps += [stride] if stride != expected else []
        run = run if gaps else run * size
        expected = stride * size
    few = len(gaps) == 1 or (len(gaps) <= 3 and run >= 32)
    if few and all(stride >= run for stride in gaps):
        return None
    return None if _interleaves_on_chip(out) else ON_AI_CPU


def _interleaves_on_chip(out: TensorSpec) -> bool:
    """Two transposed layouts of rank 3, which AI Core writes if they are small and aligned."""
    width = 8 if out.dtype is dt.bool_ else out.dtype.itemsize
    match list(map(int, out.shape)), list(map(int, out.strides)):
        case [_, rows, 2], [step, 1, last] if last == rows:
            run, held = 2 * rows, 4 * rows
        case [1, rows, columns], [1, 1, step]:
            run, held = rows, rows * (columns + 1)
        case _:
            return False
    return held * width < _VECTOR_BUFFER and (run * width % 32 == 0 or (step - run) * width >= 32)
