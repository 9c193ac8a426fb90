"""Searches of sorted values, the kth value and medians."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from opgraph.ir import Shape, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.dims import format_shape
from opgraph.l0.core.views import flattened, reshaped, with_an_axis
from opgraph.l0.families.layout import filled
from opgraph.l0.families.selection import KthValue, Median, SearchSorted
from opgraph.lowering.checks import (
    has_empty_axis,
    is_special_size,
    promote,
    require_rank,
    same_shape,
    unchecked,
    wrap_axis,
)
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.library_rules import ExtraCheck, SkippedCheck
from opgraph.lowering.operands import Casts, Out, Scalar, Tensor
from opgraph.lowering.registry import api

_ONE_BFLOAT16 = ExtraCheck(
    "Median MedianDim NanMedian NanMedianDim",
    "takes no bfloat16 whose dim, or else last axis, has size 1",
    "aclnn_median.cpp",
)
_EMPTY_SELECTION = SkippedCheck(
    "Kthvalue Median MedianDim NanMedian NanMedianDim",
    "does not check the outputs' shapes if self is empty, or for a median if an output is",
    "aclnn_kthvalue.cpp, aclnn_median.cpp",
)

_INT64 = frozenset({dt.int64})
_SEARCHABLE = dt.COMMON_REAL - {dt.bfloat16, dt.bool_}
_RANKED = {"self": dt.CORE_FLOATS | dt.COMMON_INTEGERS, "indicesOut": _INT64}
_SEARCH: dict[str, Any] = {"defaults": {"outInt32": False, "right": False}, "family": "sort"}
_ALONG: dict[str, Any] = {
    "defaults": {"dim": -1, "keepdim": False, "keepDim": False},
    "family": "sort",
}


def _searched(
    sequence: Tensor, x: Tensor | Scalar, int32: bool, right: bool, sorter: Tensor | None
) -> Value:
    same_shape(sequence, sorter or sequence)
    dtype = promote(sequence, x)
    operands = sequence.load(dtype), x.load(dtype), *([sorter.load()] if sorter else [])
    return SearchSorted(*operands, right=right, dtype=dt.int32 if int32 else dt.int64)


@api(
    "aclnnSearchSorted",
    "searchsorted",
    {"sortedSequence self": _SEARCHABLE, "sorter": _INT64},
    example="float32[8] float32[2,3]",
    **_SEARCH,
)
def search_sorted(
    sortedSequence: Tensor,
    self: Tensor,
    outInt32: bool,
    right: bool,
    sorter: Tensor | None,
    out: Out,
) -> None:
    """Where each value of self goes in the last axis: before equal ones, or with right after."""
    out.require_dtype(dt.int32 if outInt32 else dt.int64)
    out.require_shape(self.shape)
    shape = sortedSequence.shape
    if len(shape) != 1 and (len(shape) != self.ndim or shape[:-1] != self.shape[:-1]):
        found, wanted = format_shape(shape), format_shape(self.shape)
        sortedSequence.refuse(f"has shape {found}; expected a vector, or {wanted} but for the last")
    if not shape:
        sortedSequence.meaningless("is 0-d; expected an axis to search")
    out.store(_searched(sortedSequence, self, outInt32, right, sorter), Casts.NONE)


@api(
    "aclnnSearchSorteds",
    "searchsorted",
    {"sortedSequence": _SEARCHABLE, "self": dt.REAL, "sorter": _INT64},
    example="float32[8] 0.5",
    **_SEARCH,
)
def search_sorteds(
    sortedSequence: Tensor,
    self: Scalar,
    outInt32: bool,
    right: bool,
    sorter: Tensor | None,
    out: Out,
) -> None:
    """Where the number self goes in a sorted vector."""
    require_rank(sortedSequence, 1)
    found = _searched(sortedSequence, self, outInt32, right, sorter)
    out.require_dtype(found.dtype)
    if out.given and not out.given.is_empty and out.given.size != 1:
        out.meaningless(f"has {out.given.size} elements; expected 1")
    out.store(found, Casts.NONE, shape=out.shape_or_single(()))


def _store_selected(
    results: Sequence[Value], outs: Sequence[Out], shape: Shape, skips: bool
) -> None:
    with unchecked(_EMPTY_SELECTION, skips):
        for out, result in zip(outs, results, strict=False):
            out.store(reshaped(result, shape), Casts.NONE, shape=out.shape_or_single(shape))


def _reduced(self: Tensor, axis: int, keepdim: bool) -> Shape:
    return (*self.shape[:axis], *[1] * (keepdim and self.ndim > 0), *self.shape[axis + 1 :])


@api("aclnnKthvalue", "kthvalue", _RANKED, example="float16[2,8] 3", **_ALONG)
def kthvalue(
    self: Tensor, k: int, dim: int, keepdim: bool, valuesOut: Out, indicesOut: Out
) -> None:
    """The kth smallest value along dim, counting from 1, and its position."""
    axis, x = wrap_axis("dim", dim, self.ndim), with_an_axis(self.load())
    if falls_below(k, 1) or falls_below(x.shape[axis], k):
        raise AclnnError("k", f"is {k}; expected 1 to {x.shape[axis]}, the size along dim")
    valuesOut.require_dtype(self.dtype)
    results, shape = KthValue.results(x, k=k, axis=axis), _reduced(self, axis, keepdim)
    _store_selected(results, [valuesOut, indicesOut], shape, self.is_empty)


def _check_median(self: Tensor, axis: int, values: Out) -> None:
    values.require_dtype(self.dtype)
    if self.dtype is dt.bfloat16 and self.ndim and self.shape[axis] == 1:
        self.library_refuses(_ONE_BFLOAT16, f"is bfloat16{format_shape(self.shape)}")


def _store_median(self: Tensor, out: Out, skips_nan: bool) -> None:
    _check_median(self, -1, out)
    if any(is_special_size(size, 1) for size in self.shape):
        lowest = self.dtype.min if self.dtype in dt.INDICES else 0
        value = filled(math.nan if self.dtype.is_float else lowest, self.dtype, ())
    else:
        value = Median(flattened(self.load()), axis=0, skips_nan=skips_nan)
    _store_selected([value], [out], (), self.is_empty or (out.is_given_empty and not skips_nan))


@api("aclnnMedian", "median", _RANKED, family="sort")
def median(self: Tensor, valuesOut: Out) -> None:
    """The lower median of all elements, or NaN if there is one."""
    _store_median(self, valuesOut, skips_nan=False)


@api("aclnnNanMedian", "nanmedian", _RANKED, family="sort")
def nan_median(self: Tensor, out: Out) -> None:
    """The lower median of the elements that are not NaN."""
    _store_median(self, out, skips_nan=True)


def _store_medians(self: Tensor, dim: int, keepdim: bool, outs: list[Out], skips_nan: bool) -> None:
    axis = wrap_axis("dim", dim, self.ndim)
    _check_median(self, axis, outs[0])
    shape, x = _reduced(self, axis, keepdim), with_an_axis(self.load())
    for out in outs:
        if out.given and out.given.ndim != len(shape):
            out.refuse(f"has rank {out.given.ndim}; expected {len(shape)}")
    if has_empty_axis([x.shape[axis]]):
        (self.refuse if skips_nan else self.meaningless)("is empty along dim, so it has no median")
    skips = self.is_empty or (not skips_nan and any(out.is_given_empty for out in outs))
    _store_selected(Median.results(x, axis=axis, skips_nan=skips_nan), outs, shape, skips)


@api("aclnnMedianDim", "median", _RANKED, **_ALONG)
def median_dim(self: Tensor, dim: int, keepDim: bool, valuesOut: Out, indicesOut: Out) -> None:
    """The lower median along dim, or the first NaN, and its position."""
    _store_medians(self, dim, keepDim, [valuesOut, indicesOut], skips_nan=False)


@api("aclnnNanMedianDim", "nanmedian", _RANKED, **_ALONG)
def nan_median_dim(self: Tensor, dim: int, keepDim: bool, valuesOut: Out, indicesOut: Out) -> None:
    """The lower median along dim of the values that are not NaN, and its position."""
    _store_medians(self, dim, keepDim, [valuesOut, indicesOut], skips_nan=True)
