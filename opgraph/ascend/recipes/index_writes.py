"""Recipes for writes of whole slices, with deterministic computing off."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import Replacements, as_lowered, launched_as, recipe
from opgraph.ascend.recipes.index import index_check, swapped_blocks
from opgraph.ascend.recipes.scatter import (
    copy_of,
    sorted_indices,
    write_into,
)
from opgraph.ascend.recipes.steps import as_int32, cast, launch, leave, store, swap_axes, transpose
from opgraph.ir import Node, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import with_an_axis
from opgraph.l0.families.layout import Empty
from opgraph.l0.families.scatter import indexed_shape
from opgraph.lowering.checks import broadcast
from opgraph.lowering.frames.elementwise import expanded
from opgraph.lowering.operands import InOut, Out, Scalar, Tensor, Tensors

_ADDS_ATOMICALLY = dt.CORE_FLOATS | {dt.int32, dt.int8, dt.bool_}
_WIDER_SUMS = "the kernel accumulates in a wider type"


@recipe("aclnnIndexCopy")
def index_copy(chip: Chip, self: Tensor, dim: int, index: Tensor, source: Tensor, out: Out) -> None:
    """Before the 950, the axis is moved to the front."""
    if index.is_empty:
        return leave(out)
    x, picks, slices = [with_an_axis(item.load()) for item in (self, index, source)]
    axis, why = dim % x.ndim, "the kernel writes along the first axis"
    if axis and not (chip.is_950 and self.dtype is not dt.complex128):
        x, slices = [swap_axes(item, 0, axis, why) for item in (x, slices)]
        made = write_into("ScatterUpdate", x, picks, slices)
        return store(out, swap_axes(made, 0, axis, why))
    if not isinstance(out, InOut) and self.spec.is_contiguous:
        x = copy_of(x)
    return store(out, write_into("IndexPutV2" if axis else "ScatterUpdate", x, picks, slices))


@recipe("aclnnIndexAdd")
def index_add(
    chip: Chip, self: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Scalar, out: Out
) -> None:
    """The 910B has two kernels of its own for the first axis."""
    if source.is_empty:
        return leave(out)
    x, slices, picks = self.load(), source.load(), index.load()
    if chip.is_910b and dim == 0 and self.ndim and self.dtype.is_half:
        order = sorted_indices(as_int32(picks))
        return store(out, write_into("InplaceIndexAddWithSorted", x, slices, *order))
    if self.dtype is dt.bfloat16 and not chip.is_950:
        x, slices = [cast(item, dt.float32, "the kernel takes no bfloat16") for item in (x, slices)]
    on_core = dt.CORE_FLOATS | ({dt.int32, dt.int16} if chip.is_910b else set())
    is_on_core = self.dtype is not dt.float64 if chip.is_950 else self.dtype in on_core
    op = "InplaceIndexAddAiCore" if is_on_core else "InplaceIndexAddAiCpu"
    is_plain = self.ndim and dim % self.ndim == 0 and alpha.value == 1
    if chip.is_910b and is_plain and x.dtype in (dt.float32, dt.int32):
        op = "InplaceScatterAddAiCore"
    return store(out, write_into(op, x, picks, slices))


@recipe("aclnnIndexFill")
def index_fill(chip: Chip, self: Tensor, dim: int, index: Tensor, *, out: Out) -> None:
    """Before the 950, int64 and bool are not filled along the last axis."""
    if index.is_empty:
        return store(out, self.load())
    x, picks = with_an_axis(self.load()), index.load()
    if chip.is_950 and isinstance(out, InOut):
        return store(out, write_into("InplaceIndexFill", x, picks))
    moves = not chip.is_950 and self.dtype in (dt.int64, dt.bool_) and dim % x.ndim == x.ndim - 1
    last = x.ndim - 1 if moves else 0
    why = f"the kernel fills no last axis of {self.dtype}"
    made = launch("IndexFill", swap_axes(x, 0, last, why), picks)
    return store(out, swap_axes(made, 0, last, why))


@recipe("aclnnIndexFillTensor")
def index_fill_tensor(chip: Chip) -> Replacements:
    """Before the 950, the host builds a mask and the values, in float32 and self's shape."""

    def with_host_tensors(node: Node) -> Value:
        x = node.operands[0]
        sent = Empty(shape=x.shape, dtype=dt.float32)
        return launch("IndexFillD", x, *[sent.to(x.dtype) for _ in range(2)])

    return as_lowered(IndexFillD="IndexFill" if chip.is_950 else with_host_tensors)


launched_as("aclnnScatterNdUpdate", ScatterNdUpdate=lambda x: write_into(x.op.name, *x.operands))


@recipe("aclnnScatterPaKvCache")
def scatter_pa_kv_cache(chip: Chip) -> Replacements:
    def into_both(node: Node) -> Sequence[Value]:
        key, _, _, value, _ = node.operands
        moved = int(key.spec.nbytes + value.spec.nbytes)
        return launch(
            node.op.name, *node.operands, out=node.results, bytes_read=moved, bytes_written=moved
        )

    return as_lowered(ScatterPaKvCache=into_both)


@recipe("aclnnIndexPutImpl")
def index_put(chip: Chip, self: InOut, indices: Tensors, values: Tensor, accumulate: bool) -> None:
    """Masks go to AI CPU, and on the 910B large sums go by sorted indices."""
    used = [item for item in indices if not item.is_empty]
    if values.is_empty or not used:
        return leave(self)
    axes = tuple([axis for axis, item in enumerate(indices) if not item.is_empty])
    numbers = [item for item in used if item.dtype is not dt.bool_]
    checks = [index_check(numbers)] if chip.is_910b and len({x.dtype for x in numbers}) == 1 else []
    x, new, *picks = [item.load() for item in (self, values, *used)]
    tail = math.prod(map(int, self.shape[len(indices) :]))
    is_on_core = len(numbers) == len(used) and self.dtype not in (dt.float64, dt.int16)
    if not chip.is_950:
        is_on_core = is_on_core and _fits_ai_core(chip, self, used, axes, tail, accumulate)
    is_sorted = is_on_core and chip.is_910b and accumulate and _sorts(self, indices, values, tail)
    if accumulate and not is_sorted:
        widened = (dt.int8, dt.uint8) if chip.is_950 else (dt.bool_,)
        wide = dt.int32 if self.dtype in widened else self.dtype.widened
        x, new = [cast(item, wide, _WIDER_SUMS) for item in (x, new)]
    if not is_on_core:
        return store(self, write_into("IndexPut", x, new, *picks, after=checks))
    index_shape = broadcast(*used)
    picks = [expanded(item, index_shape) for item in picks]
    new = expanded(new, indexed_shape(self.shape, index_shape, axes))
    if is_sorted:
        flat = TensorSpec((picks[0].spec.size,), dt.int32)
        order = sorted_indices(launch("LinearIndexV2", *picks, out=flat, after=checks))
        return store(self, write_into("IndexPutWithSort", x, new, *order))
    skipped = 0 if chip.is_950 or tail >= 1024 else len(indices) - len(used)
    why = "the kernel wants the indexed axes first"
    x, new = [
        transpose(v, swapped_blocks(skipped, v.ndim - skipped, v.ndim), why) for v in (x, new)
    ]
    made = write_into("IndexPutV2", x, new, *picks, after=checks)
    return store(self, transpose(made, swapped_blocks(x.ndim - skipped, skipped, x.ndim), why))


def _fits_ai_core(
    chip: Chip, self: Tensor, used: Tensors, axes: Sequence[int], tail: int, accumulate: bool
) -> bool:
    """It wants adjacent indices of one shape, and few unless it adds the type atomically."""
    count = int(used[0].spec.size)
    if len({item.shape for item in used}) > 1 or axes[-1] - axes[0] >= len(axes):
        return False
    if count > 60_000_000 or (axes[0] and not chip.is_910b):
        return False
    if chip.is_910b and self.dtype in _ADDS_ATOMICALLY:
        return True
    if tail <= 100 and count <= 100 and (tail > 70 or int(self.spec.size) > 5_400_000):
        return False
    if count <= 100 and tail * math.prod(map(int, self.shape[: axes[0]])) <= 128:
        return True
    is_float_sum = accumulate and self.dtype in (dt.float16, dt.float32)
    return is_float_sum and (tail > 1024 or count <= 20_000)


def _sorts(self: Tensor, indices: Tensors, values: Tensor, tail: int) -> bool:
    """Whether the 910B expects to gain by sorting the indices of a sum."""
    first, count = indices[0], int(indices[0].spec.size)
    if self.dtype not in dt.CORE_FLOATS or not 1 <= first.ndim <= values.ndim:
        return False
    if any(item.is_empty or item.dtype is not first.dtype for item in indices):
        return False
    if count >= 20_000 and tail <= 128:
        return True
    if self.dtype is dt.float32:
        return count >= 100_000 and tail <= 1024
    is_huge = 6 * int(self.spec.size + values.spec.size) > 250 * 2**20
    return is_huge or max(count, tail) >= 100_000 or (count >= 100 and tail >= 30_000)
