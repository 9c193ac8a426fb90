"""Recipes for gathers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.steps import (
    as_int32,
    launch,
    spec_of,
    store,
    swap_axes,
    transpose,
)
from opgraph.ir import TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.sources import constant
from opgraph.l0.core.views import reshaped
from opgraph.lowering.operands import Out, Tensor, Tensors

_INT32_MAX = 2**31 - 1
_INDEX_ON_AI_CORE = dt.CORE_FLOATS | {dt.int64, dt.int32, dt.int8, dt.uint8, dt.bool_}
_NEW_CHECK = "CANN's source launches it, but profiles of releases 8.3 and 8.5 do not show it"


@recipe("aclnnEmbedding")
def embedding(chip: Chip, weight: Tensor, indices: Tensor, out: Out) -> Replacements:
    """The 910B has a mode for rows that are read often, and the 950 a kernel for short ones."""
    count, row_bytes = int(indices.spec.size), int(weight.shape[1]) * weight.dtype.itemsize
    if chip.is_950:
        is_small = max(int(weight.spec.size), int(spec_of(out).size)) <= _INT32_MAX
        has_kernel = weight.dtype is not dt.complex128 and (row_bytes < 2048 or count < 32)
        return as_lowered(GatherV2="Embedding") if is_small and has_kernel else as_lowered()
    is_reused = count >= 101 * int(weight.shape[0]) and int(weight.spec.nbytes) > 96 * 1024
    if chip.is_910b and is_reused and row_bytes >= 128 and row_bytes % 32 == 0:
        return as_lowered(GatherV2="GatherV2WithImplMode")
    return as_lowered()


@recipe("aclnnIndexSelect")
def index_select(chip: Chip, self: Tensor) -> Replacements:
    has_v3 = chip.is_910b and self.dtype in dt.REAL - {dt.float64}
    return as_lowered(GatherV2="GatherV3") if has_v3 else as_lowered()


@recipe("aclnnGather")
def gather(chip: Chip, self: Tensor, dim: int, index: Tensor, out: Out) -> None:
    """Before the 950, the axis is first moved to the end, unless V2 can gather along it."""
    axis, spec = dim % max(self.ndim, 1), spec_of(out)
    last = max(self.ndim, 1) - 1
    if axis == 0 and index.spec.strides == (1, 0) and self.shape[1:] == index.shape[1:]:
        x, rows = self.load(), TensorSpec(index.shape[:1], index.dtype)
        picks = index.value if chip.is_950 else launch("Slice", index.value, out=rows)
        return store(out, launch("GatherV2", x, picks, out=spec, bytes_read=int(spec.nbytes)))
    if chip.is_950:
        operands = [x.load() if self.dtype is dt.float64 else x.value for x in (self, index)]
        return store(out, _gather_elements("GatherElements", *operands))

    x, positions = [reshaped(tensor.load(), tensor.shape or (1,)) for tensor in (self, index)]
    has_v2 = chip.is_910b and self.dtype in dt.CORE_FLOATS | {dt.int32}
    if has_v2 and axis != last and _v2_gathers_in_place(x.spec, positions.spec, axis):
        return store(out, _gather_elements("GatherElementsV2", x, as_int32(positions)))
    why = "the kernel gathers along the last axis"
    x, positions = swap_axes(x, axis, last, why), swap_axes(positions, axis, last, why)
    is_long = _has_many_long_rows(positions) and x.dtype is dt.float16
    is_v2 = has_v2 and x.shape[:-1] == positions.shape[:-1]
    if is_v2 or (chip.is_310p and is_long):
        positions = as_int32(positions)
    result = _gather_elements("GatherElementsV2" if is_v2 else "GatherElements", x, positions)
    return store(out, swap_axes(result, axis, last, why))


def _gather_elements(op: str, x: Value, index: Value) -> Value:
    out = index.spec.dense(x.dtype)
    return launch(op, x, index, out=out, bytes_read=int(out.nbytes + index.spec.nbytes))


def _has_many_long_rows(index: Value) -> bool:
    *batch, length = map(int, index.shape)
    return math.prod(batch) >= 256 and 512 <= length <= 122_400 and length % 16 == 0


def _v2_gathers_in_place(x: TensorSpec, index: TensorSpec, axis: int) -> bool:
    """Whether V2 takes an inner axis, which it does if that needs less memory than Transposes."""
    sizes, counts = list(map(int, x.shape)), list(map(int, index.shape))
    if any(sizes[i] != counts[i] for i in range(x.ndim) if i not in (0, axis, axis + 1)):
        return False
    if math.prod(sizes[axis + 1 :]) <= 32 or int(x.size) >= _INT32_MAX:
        return False
    size, count, width = sizes[axis], counts[axis], x.dtype.itemsize
    if size * width > 192 * 1024:
        return True
    if size * width >= 120_000 or min(size, count) < 16:
        return False
    cores, before, after = 48, math.prod(counts[:axis]), math.prod(counts[axis + 1 :])
    if before * after <= cores:
        return int(x.size) > before * after * (size + count)
    lines = min(512 // width, math.ceil(after / max(1, cores // before)))
    scratch = cores * lines * (count * index.dtype.itemsize + size * width)
    return int(x.nbytes + index.nbytes) > int(index.size) * width + scratch


@recipe("aclnnIndex")
def index(chip: Chip, self: Tensor, indices: Tensors, out: Out) -> None:
    """AI Core takes only indices of one shape, and before the 950 no `:` after one of them."""
    used, spec = [item for item in indices if not item.is_empty], spec_of(out)
    skipped = len(indices) - len(used)
    checks = [index_check(used)] if chip.is_910b and len({item.dtype for item in used}) == 1 else []
    is_on_core = self.dtype in _INDEX_ON_AI_CORE and len({item.shape for item in used}) == 1
    if not chip.is_950:
        is_on_core &= all(item.is_empty for item in indices[:skipped])
    if (chip.is_310p or chip.is_910) and len(used) == self.ndim:
        is_on_core &= int(used[0].spec.size) <= 500_000
    reads_in_place = chip.is_950 and is_on_core and self.ndim <= 4 and len(used) > 1
    *positions, x = [item.value if reads_in_place else item.load() for item in (*used, self)]
    read = int(spec.nbytes) + sum(int(item.spec.nbytes) for item in positions)

    def pick(x: Value, out: TensorSpec) -> Value:
        op = "IndexAiCore" if is_on_core else "IndexAiCpu"
        return launch(op, x, *positions, out=out, after=checks, bytes_read=read)

    has_short_tail = math.prod(map(int, self.shape[len(indices) :])) < 32
    if chip.is_950 or not (is_on_core and skipped and has_short_tail):
        return store(out, pick(x, spec))
    why, rank = "the kernel wants the indexed axes first", used[0].ndim
    x = transpose(x, swapped_blocks(skipped, len(used), self.ndim), why)
    shape = [spec.shape[axis] for axis in swapped_blocks(skipped, rank, spec.ndim)]
    result = pick(x, TensorSpec(shape, spec.dtype))
    return store(out, transpose(result, swapped_blocks(rank, skipped, spec.ndim), why))


def index_check(indices: Sequence[Tensor]) -> Value:
    bounds = constant(0, dt.int64)
    return launch("IndexCheck", bounds, *[item.load() for item in indices], undecided=_NEW_CHECK)


def swapped_blocks(first: int, second: int, ndim: int) -> list[int]:
    """The order in which the `first` leading axes change places with the next `second`."""
    return [*range(first, first + second), *range(first), *range(first + second, ndim)]
