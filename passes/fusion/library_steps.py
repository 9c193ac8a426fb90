"""Primitives that no loop nest computes. Each is a launch of its own, unless it is small."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.ir import Node, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.limits import MAX_RANK
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import positions, reduce
from opgraph.l0.core.arithmetic import Equal, NotEqual, SelectV2
from opgraph.l0.core.structural import Argsort
from opgraph.l0.decompose import expand
from opgraph.l0.families.ordering import Lexsort, OrderStatistic
from opgraph.l0.families.sort import PartialArgsort
from opgraph.l0.families.spectral import Fourier
from opgraph.l0.helpers.recurrence import STEPS

SHORT_ROW = 32  # up to this length, comparing every pair beats a sort
FEW_PAIRS = 2**16  # as it does for this many in all, which take less time than a step in Python
SPARSE_CHOICE = 16  # a row has this many elements for each that is wanted, or else is sorted whole
LONG_TRANSFORM = 256  # from this length, a fast Fourier transform beats the product


def is_library_step(node: Node) -> bool:
    return node.op in (Argsort, Lexsort, OrderStatistic, PartialArgsort, Fourier, *STEPS)


def in_loops(node: Node) -> Sequence[Value] | None:
    """One step toward what loop nests compute, or None if the node is better taken whole."""
    x, attrs = node.operands[0], node.attrs
    if x.dtype.is_half or any(operand.spec.is_empty for operand in node.operands):
        return expand(node)
    if node.op is Fourier:
        return expand(node) if int(x.shape[-2]) < LONG_TRANSFORM else None
    if "axis" in attrs and _has_few_pairs(x, attrs["axis"]):
        return [_order_by_counting(x, attrs["axis"])] if node.op is Argsort else expand(node)
    if node.op is PartialArgsort:
        length, k = x.shape[attrs["axis"]], attrs["k"]
        is_sparse = (
            isinstance(length, int) and isinstance(k, int) and 0 < k * SPARSE_CHOICE <= length
        )
        return None if is_sparse else expand(node)
    return None


def _has_few_pairs(x: Value, axis: int) -> bool:
    length, size = x.shape[axis], x.spec.size
    if not isinstance(length, int) or x.ndim == MAX_RANK:
        return False
    return length <= SHORT_ROW or (isinstance(size, int) and size * length <= FEW_PAIRS)


def _order_by_counting(x: Value, axis: int) -> Value:
    """Argsort. An element's rank is the number of others that go before it."""
    other, own = views.unsqueeze(x, [axis + 1]), views.unsqueeze(x, [axis])
    other_place, own_place = positions(other, axis), positions(own, axis + 1)
    other_place, own_place = other_place.to(dt.int32), own_place.to(dt.int32)
    is_below, is_not_above = other < own, other <= own
    if x.dtype.is_float:
        is_below = is_below | (NotEqual(own, own) & Equal(other, other))
        is_not_above = is_not_above | NotEqual(own, own)
    goes_before = is_below | (is_not_above & (other_place < own_place))
    ranks = reduce(goes_before.to(dt.int32), "sum", (axis,), keepdims=False)
    has_rank = Equal(views.unsqueeze(ranks, [axis + 1]), own_place)
    return reduce(SelectV2(has_rank, other_place, 0), "sum", (axis,), keepdims=False).to(dt.int64)
