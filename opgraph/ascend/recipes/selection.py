"""Recipes for searches, the kth value and medians. Before the 950, the last two sort."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.promotion import EXACT_IN_FLOAT32
from opgraph.ascend.recipes.sort import sorted_with, to_last, works_along
from opgraph.ascend.recipes.steps import fill, launch, spec_of, store, store_each, swap_axes
from opgraph.ir import DType, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.arithmetic import Equal, NotEqual, SelectV2
from opgraph.l0.core.sources import constant
from opgraph.l0.core.views import flattened, replaced, with_an_axis
from opgraph.l0.families.layout import filled
from opgraph.lowering.operands import Out, Tensor

_SHORT_ROW = 16  # up to which the 310P has a kernel for medians


@recipe("aclnnSearchSorted", "aclnnSearchSorteds")
def search_sorted(chip: Chip, sortedSequence: Tensor, *, out: Out) -> Replacements | None:
    if sortedSequence.is_empty:
        store(out, launch("ZerosLike", constant(0, spec_of(out).dtype), out=spec_of(out)))
        return None
    return as_lowered()


def _one_along(x: Value, axis: int, dtype: DType | None = None) -> TensorSpec:
    return TensorSpec(replaced(x.shape, axis, 1), dtype or x.dtype)


def _sorted(x: Value, axis: int) -> list[Value]:
    return [to_last(result, axis) for result in sorted_with(to_last(x, axis), dt.int32)]


def _picked(x: Value, axis: int, index: Value | None = None, op: str = "GatherV2") -> Value:
    index = constant(0, dt.int64) if index is None else index
    picked = _one_along(x, axis)
    return launch(op, x, index, out=picked, bytes_read=int(picked.nbytes), attrs={"axis": axis})


def _by_kth_value(chip: Chip, x: Value, axis: int) -> Sequence[Value]:
    if works_along(chip, x, axis):
        return launch("KthValue", x, out=[_one_along(x, axis), _one_along(x, axis, dt.int64)])
    x = to_last(x, axis)
    specs = [_one_along(x, x.ndim - 1, dtype) for dtype in (x.dtype, dt.int64)]
    return [to_last(result, axis) for result in launch("KthValue", x, out=specs)]


@recipe("aclnnKthvalue")
def kthvalue(chip: Chip, self: Tensor, k: int, dim: int, keepdim: bool, *outs: Out) -> None:
    x = with_an_axis(self.load())
    axis = dim % x.ndim
    if chip.is_950:
        return store_each(outs, _by_kth_value(chip, x, axis))
    return store_each(outs, [_picked(result, axis) for result in _sorted(x, axis)])


def _ends_in_nan(ordered: Value, axis: int) -> Value:
    last = _picked(ordered, axis)
    return NotEqual(last, last)


@recipe("aclnnMedian")
def median(chip: Chip, self: Tensor, out: Out) -> None:
    if self.is_empty:
        return fill(out)
    x = flattened(self.load())
    ordered = x if x.shape == (1,) else sorted_with(x, dt.int32)[0]
    middle = _picked(ordered, 0)
    return store(out, SelectV2(_ends_in_nan(ordered, 0), 0, middle) if x.dtype.is_float else middle)


@recipe("aclnnMedianDim")
def median_dim(chip: Chip, self: Tensor, dim: int, keepDim: bool, *outs: Out) -> None:
    x = with_an_axis(self.load())
    axis = dim % x.ndim
    if chip.is_950:
        return store_each(outs, _by_kth_value(chip, x, axis))
    if chip.is_310p and x.ndim > 1 and x.dtype is dt.float32 and x.shape[axis] <= _SHORT_ROW:
        why = "the kernel works along the first axis"
        x = swap_axes(x, axis, 0, why)
        results = launch("MedianDim", x, out=[_one_along(x, 0), _one_along(x, 0, dt.int32)])
        return store_each(outs, [swap_axes(y, axis, 0, why) for y in results])
    ordered, order = _sorted(x, axis)
    value, index = _picked(ordered, axis), _picked(order, axis)
    if x.dtype.is_float:
        nan_places = launch("MaskedFill", order, Equal(ordered, ordered))
        first_nan = launch("ReduceMin", nan_places, out=index, attrs={"axes": (axis,)})
        has_nan = _ends_in_nan(ordered, axis)
        value = SelectV2(has_nan, filled(0, x.dtype, value.shape), value)
        index = SelectV2(has_nan, first_nan, index)
    return store_each(outs, [value, index])


def _middle_of_numbers(x: Value, axis: int) -> Value:
    is_number = Equal(x, x).to(dt.int32)
    counted = _one_along(is_number, axis)
    last = launch("ReduceSumOp", is_number, out=counted, attrs={"axes": (axis,)}) - 1
    return launch("RightShift" if x.shape[axis] >= EXACT_IN_FLOAT32 else "Div", last, last.like(1))


@recipe("aclnnNanMedian")
def nan_median(chip: Chip, self: Tensor, out: Out) -> None:
    if self.is_empty:
        return fill(out)
    x = flattened(self.load())
    return store(out, _picked(sorted_with(x, dt.int32)[0], 0, _middle_of_numbers(x, 0)))


@recipe("aclnnNanMedianDim")
def nan_median_dim(chip: Chip, self: Tensor, dim: int, keepDim: bool, *outs: Out) -> None:
    x = self.load()
    if not x.ndim:
        return store_each(outs, [x, launch("ZerosLike", constant(0, dt.int64))])
    axis = dim % x.ndim
    middle = _middle_of_numbers(x, axis)
    return store_each(outs, [_picked(y, axis, middle, "GatherElements") for y in _sorted(x, axis)])
