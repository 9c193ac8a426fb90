"""Sorting."""

from __future__ import annotations

from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.limits import MAX_RANK
from opgraph.l0.core.views import with_an_axis
from opgraph.l0.families.sort import Sort, Topk
from opgraph.lowering.checks import unchecked, wrap_axis
from opgraph.lowering.errors import LOWERING_FAILED, AclnnError
from opgraph.lowering.library_rules import ExtraCheck, SkippedCheck
from opgraph.lowering.operands import Casts, Out, Tensor
from opgraph.lowering.registry import api

_EMPTY_TOPK = SkippedCheck(
    "Topk", "does not check the outputs' shapes if self or an output is empty", "aclnn_topk.cpp"
)

_COPIES_ONE = ExtraCheck(
    "Sort", "wants valuesOut in self's type if dim has size 1", "aclnn_sort.cpp", LOWERING_FAILED
)
_ONE_BFLOAT16 = ExtraCheck(
    "Argsort", "sorts no bfloat16 along a dim of size 1", "sort.cpp", LOWERING_FAILED
)
_SORTABLE = dt.CORE_FLOATS | dt.COMMON_INTEGERS
_INT64 = frozenset({dt.int64})
_DEFAULTS = {"stable": False, "dim": -1, "descending": False, "largest": True, "sorted": True}


def _has_one_along(self: Tensor, axis: int) -> bool:
    return self.ndim > 0 and self.shape[axis] == 1 and not self.is_empty


@api(
    "aclnnSort",
    "sort",
    {"self": _SORTABLE | dt.BOOL, "valuesOut": dt.COMMON_REAL, "indicesOut": _INT64},
    defaults=_DEFAULTS,
    max_rank=MAX_RANK,
)
def sort(
    self: Tensor, stable: bool, dim: int, descending: bool, valuesOut: Out, indicesOut: Out
) -> None:
    """self sorted along dim, and where each value came from. Equal values keep their order."""
    axis = wrap_axis("dim", dim, self.ndim)
    if _has_one_along(self, axis):
        valuesOut.library_requires_dtype(_COPIES_ONE, self.dtype)
    values, indices = Sort.results(with_an_axis(self.load()), axis=axis, descending=descending)
    valuesOut.store(values, Casts.ANY, shape=self.shape)
    indicesOut.store(indices, shape=self.shape)


@api("aclnnArgsort", "argsort", {"self": _SORTABLE, "out": _INT64}, defaults=_DEFAULTS)
def argsort(self: Tensor, dim: int, descending: bool, out: Out) -> None:
    """The positions that sort self along dim. Equal values keep their order."""
    axis = wrap_axis("dim", dim, self.ndim)
    if self.dtype is dt.bfloat16 and _has_one_along(self, axis):
        self.library_refuses(_ONE_BFLOAT16, "is bfloat16")
    _, order = Sort.results(with_an_axis(self.load()), axis=axis, descending=descending)
    out.store(order, shape=self.shape)


@api(
    "aclnnTopk",
    "topk",
    {"self valuesOut": _SORTABLE | {dt.float64}, "indicesOut": _INT64},
    defaults=_DEFAULTS,
    example="float16[2,8] 3",
)
def topk(
    self: Tensor, k: int, dim: int, largest: bool, sorted: bool, valuesOut: Out, indicesOut: Out
) -> None:
    """The k largest or smallest values along dim and their positions, always sorted."""
    axis = wrap_axis("dim", dim, self.ndim)
    x = with_an_axis(self.load())
    if falls_below(k, 0) or falls_below(x.shape[axis], k):
        raise AclnnError("k", f"is {k}; expected 0 to {x.shape[axis]}, the size along dim")
    results = Topk.results(x, k=k, axis=axis, largest=largest)
    targets = valuesOut, indicesOut
    for target, result in zip(targets, results, strict=True):
        target.require_dtype(result.dtype)
    is_empty = self.is_empty or any(target.is_given_empty for target in targets)
    for target, result in zip(targets, results, strict=True):
        stays_0d = not self.ndim and k == 1 and not (target.given and target.given.ndim)
        with unchecked(_EMPTY_TOPK, is_empty):
            target.store(result, Casts.SAME, shape=() if stays_0d else result.shape)
