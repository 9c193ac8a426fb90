"""Recipes for sorting. Before the 950, the kernels work along the last axis and index in int32."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.steps import (
    bool_as,
    cast,
    fill,
    launch,
    store,
    store_together,
    swap_axes,
)
from opgraph.ir import DType, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import Reshape
from opgraph.lowering.operands import Out, Tensor

_LAST_AXIS = "the kernel works along the last axis"
_MAX_RANK = 8
_BLOCK_BYTES = 32


def to_last(x: Value, axis: int) -> Value:
    """Swap `axis` with the last one. Doing so again swaps them back."""
    return swap_axes(x, axis, -1, _LAST_AXIS)


def works_along(chip: Chip, x: Value, axis: int) -> bool:
    """Whether Sort and Topk take an axis other than the last as it lies."""
    if not chip.is_950 or axis == x.ndim - 1 or x.ndim > _MAX_RANK:
        return False
    outer, inner = int(dims.product(x.shape[:axis])), int(dims.product(x.shape[axis + 1 :]))
    has_many_short_rows = outer >= 1024 and inner * x.dtype.itemsize < _BLOCK_BYTES
    return 2 <= int(x.shape[axis]) <= 2048 and not has_many_short_rows


def sorted_with(x: Value, index: DType, axis: int = -1) -> tuple[Value, ...]:
    return launch("Sort", x, out=[x, x.spec.dense(index)], attrs={"axis": axis})


@recipe("aclnnSort")
def sort(chip: Chip, self: Tensor, *, dim: int, valuesOut: Out, indicesOut: Out) -> None:
    if self.ndim == 0:
        x = self.load()
        return store_together((valuesOut, x), (indicesOut, launch("ZerosLike", x)))
    if self.shape[dim] == 1:
        store(valuesOut, self.load())
        return fill(indicesOut)
    x, axis = bool_as(dt.uint8, self.load()), dim % self.ndim
    if x.dtype is dt.bfloat16 and not chip.is_950:
        x = cast(x, dt.float32, "aclnnSort widens bfloat16")
    if x.ndim > _MAX_RANK:
        inner = [dims.product(x.shape[axis + 1 :])] if axis < x.ndim - 1 else []
        x, axis = Reshape(x, shape=(dims.product(x.shape[:axis]), x.shape[axis], *inner)), 1
    if works_along(chip, x, axis):
        values, indices = sorted_with(x, dt.int64, axis)
    else:
        x = to_last(x, axis)
        if chip.is_910 and x.dtype is dt.float32:
            x = cast(x, dt.float16, "the 910's Sort takes only float16")
        results = sorted_with(x, dt.int64 if chip.is_950 else dt.int32)
        values, indices = (to_last(result, axis) for result in results)
    return store_together((valuesOut, values), (indicesOut, indices))


@recipe("aclnnArgsort")
def argsort(chip: Chip, self: Tensor, dim: int, *, out: Out) -> None:
    """A 0-d input is not sorted: it and its index of 0 are moved into Sort's outputs."""
    x = self.load()
    if x.ndim == 0:
        zero = launch("ZerosLike", x).to(dt.int32)
        return store(out, launch("TensorMove", zero, after=[launch("TensorMove", x)]))
    _, indices = sorted_with(to_last(x, dim % x.ndim), dt.int32)
    return store(out, to_last(indices, dim % x.ndim))
