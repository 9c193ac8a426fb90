"""The recipe for aclnnTopk."""

from __future__ import annotations

from opgraph.ascend.chips import Chip, Core
from opgraph.ascend.kernels.sort import takes_radix_top_k
from opgraph.ascend.kernels.table import Request, choose
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.sort import sorted_with, to_last, works_along
from opgraph.ascend.recipes.steps import cast, fill, launch, spec_of, store
from opgraph.ir import DType, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.sources import constant
from opgraph.l0.core.views import replaced, with_an_axis
from opgraph.l0.families.layout import BroadcastTo
from opgraph.l0.families.shape import SplitV
from opgraph.lowering.operands import Out, Tensor

_LARGE_K = 2000
# By the bytes of an integer: the longest rows that the 950 sorts whole for any k.
_SORTED_WHOLE = {1: 128, 2: 192, 4: 1024, 8: 1024}


@recipe("aclnnTopk")
def topk(
    chip: Chip, self: Tensor, k: int, dim: int, *, sorted: bool, valuesOut: Out, indicesOut: Out
) -> None:
    x = with_an_axis(self.load())
    axis = dim % x.ndim
    if chip.is_950 and k == x.shape[axis] == 1:
        store(valuesOut, x)
        return fill(indicesOut)
    if chip.is_950 and k == x.shape[axis] and not sorted:
        _move(x, valuesOut)
        return _move(_positions(x, axis), indicesOut)
    if chip.is_910 and x.dtype is dt.float32 and (k >= 8 or int(x.spec.size) <= 32768):
        x = cast(x, dt.float16, "the 910's Topk takes only float16")
    if works_along(chip, x, axis):
        values, indices = _best_on_950(chip, x, k, sorted, axis)
    else:
        rows = to_last(x, axis)
        if chip.is_950:
            results = _rows_on_950(chip, rows, k, sorted)
        else:
            results = _rows_before_950(chip, rows, k, is_transposed=rows is not x)
        values, indices = (to_last(result, axis) for result in results)
    store(valuesOut, values)
    return store(indicesOut, indices)


def _specs(x: Value, k: int, axis: int, index: DType) -> tuple[TensorSpec, ...]:
    shape = replaced(x.shape, axis % x.ndim, k)
    return TensorSpec(shape, x.dtype), TensorSpec(shape, index)


def _best(x: Value, k: int) -> tuple[Value, ...]:
    return launch("Topk", x, out=_specs(x, k, -1, dt.int32))


def _rows_before_950(chip: Chip, x: Value, k: int, is_transposed: bool) -> tuple[Value, ...]:
    """Fewer than 8 are picked from the best 32."""
    if k < 8 and not is_transposed:
        candidates, positions = _best(x, min(32, int(x.shape[-1])))
        values, picked = _best(candidates, k)
        return values, launch("GatherElements", positions, picked, out=picked)
    if takes_radix_top_k(chip, x.spec, k):  # whose results are in no order
        candidates, positions = _best(x, k)
        values, picked = sorted_with(candidates, dt.int32)
        return values, launch("GatherElementsV2", positions, picked, out=picked)
    return _best(x, k)


def _rows_on_950(chip: Chip, x: Value, k: int, is_sorted: bool) -> tuple[Value, ...]:
    """Sort, and SplitV to cut the rows short, where that is expected to beat Topk."""
    length = int(x.shape[-1])
    is_tiny_int64 = x.dtype is dt.int64 and length < 4 and int(x.spec.size) < 180_000
    if x.dtype is not dt.float64 and k == length and not is_tiny_int64:
        return sorted_with(x, dt.int64)
    if x.dtype is not dt.float64 and is_sorted and _sorts_first(x.dtype, length, k):
        whole = sorted_with(x, dt.int64)
        return tuple([SplitV.results(y, sizes=(k, length - k), axis=x.ndim - 1)[0] for y in whole])
    return _best_on_950(chip, x, k, is_sorted, -1)


def _sorts_first(dtype: DType, length: int, k: int) -> bool:
    if k > _LARGE_K and k >= 0.5 * length:
        return True
    if dtype.is_integer:
        return length <= _SORTED_WHOLE[dtype.itemsize]
    if dtype.is_half:
        return k >= 0.3 * length and 8900 < length <= 10_000
    return k >= 0.3 * length and k >= 10_000 and length <= 100_000


def _best_on_950(chip: Chip, x: Value, k: int, is_sorted: bool, axis: int) -> tuple[Value, ...]:
    """Its indices are int64, except from AI CPU and for a large sorted k."""
    narrow = _specs(x, k, axis, dt.int32)
    if choose("Topk", Request(chip, (x.spec,), narrow, {}))[1] is Core.AI_CPU:
        values, indices = launch("Topk", x, out=narrow)
        return values, indices.to(dt.int64)
    is_narrow = is_sorted and k > _LARGE_K and int(x.shape[-1]) <= 10_000_000
    return launch("Topk", x, out=narrow if is_narrow else _specs(x, k, axis, dt.int64))


def _positions(x: Value, axis: int) -> Value:
    """Each element's index along `axis`. Along the last, it is a remainder of the flat index."""
    if axis < x.ndim - 1:
        steps = TensorSpec(replaced((1,) * x.ndim, axis, x.shape[axis]), dt.int64)
        return BroadcastTo(launch("Arange", out=steps), shape=x.shape)
    in_pieces = "more than 2^31 - 1 elements are numbered in pieces, which ConcatD joins"
    undecided = in_pieces if int(x.spec.size) > dt.int32.max else ""
    flat = launch("Arange", out=x.spec.dense(dt.int64), undecided=undecided).to(dt.int32)
    return launch("Mod", flat, constant(int(x.shape[axis]), dt.int32)).to(dt.int64)


def _move(x: Value, out: Out) -> None:
    store(out, launch("TensorMoveAiCore", x) if spec_of(out).is_contiguous else x)
