"""APIs that learn their results' sizes as they run, and so take outputs that hold any result."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.ir import Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import flattened, reshaped
from opgraph.l0.families import compaction as l0
from opgraph.l0.families.layout import Empty
from opgraph.lowering.checks import broadcast, wrap_axis
from opgraph.lowering.operands import Casts, Out, Tensor
from opgraph.lowering.registry import api

ALL_ELEMENTS = 1000  # as aclnnUniqueConsecutive's dim

_INT64 = frozenset({dt.int64})
_FLAGS = {"sorted": True, "returnInverse": False, "returnCounts": False}
_UNIQUE_DTYPES = {"self": dt.REAL, "inverseOut countsOut": _INT64}


def _store_nonzero(self: Tensor, out: Out, transpose: bool) -> None:
    if any(isinstance(size, int) and size > dt.int32.max for size in self.shape):
        self.refuse(f"has shape {dims.format_shape(self.shape)}; expected sizes below 2**31")
    coordinates, count = l0.Nonzero.results(self.load(), transpose=transpose)
    out.store_counted(coordinates, count, axis=int(transpose))


@api("aclnnNonzero", "nonzero", {"self": dt.COMMON_REAL, "out": _INT64}, family="index")
def nonzero(self: Tensor, out: Out) -> None:
    """The coordinates of self's nonzero elements, a row for each."""
    _store_nonzero(self, out, transpose=False)


@api("aclnnNonzeroV2", "nonzero", {"self": dt.REAL, "out": _INT64}, family="index")
def nonzero_v2(self: Tensor, out: Out) -> None:
    """The coordinates of self's nonzero elements, a column for each."""
    _store_nonzero(self, out, transpose=True)


@api(
    "aclnnMaskedSelect",
    "masked_select",
    {"self out": dt.COMMON_REAL, "mask": dt.BOOL | {dt.uint8}},
    family="index",
    example="float16[2,3] bool[2,3]",
)
def masked_select(self: Tensor, mask: Tensor, out: Out) -> None:
    """The elements of self where mask holds, as a vector. The two broadcast."""
    out.require_shape((dims.product(broadcast(self, mask)),))
    keep = mask.load(dt.bool_)
    values, count = l0.MaskedSelectV3.results(self.load(out.dtype_or(self.dtype)), keep)
    out.store_counted(values, count)


def _store_unique(
    results: Sequence[Value], axis: int, outs: Sequence[Out], wanted: Sequence[bool]
) -> None:
    """The values, then the inverse and the counts if wanted. The library takes no nulls."""
    values, inverse, counts, count = results
    outs[0].store_counted(values, count, axis)
    for out, result, is_wanted in zip(outs[1:], (inverse, counts), wanted, strict=False):
        if not is_wanted:
            out.stored = None if out.given else Empty(shape=(0,), dtype=dt.int64)
        elif result is counts:
            out.store_counted(counts, count)
        elif out.given and out.given.shape != inverse.shape:
            found, shape = dims.format_shape(out.given.shape), dims.format_shape(inverse.shape)
            out.meaningless(f"has shape {found}; expected {shape}")
        else:
            out.store(inverse, Casts.NONE)


def _store_sorted_unique(self: Tensor, outs: Sequence[Out], wanted: Sequence[bool]) -> None:
    if wanted[0]:
        outs[1].require_shape(self.shape)
    if (given := outs[0].dtype_or(self.dtype)) is not self.dtype:
        outs[0].meaningless(f"is {given}; expected self's {self.dtype}")
    _store_unique(l0.UniqueWithCountsAndSorting.results(self.load()), 0, outs, wanted)


@api("aclnnUnique", "_unique", _UNIQUE_DTYPES, defaults=_FLAGS, family="sort")
def unique(self: Tensor, sorted: bool, returnInverse: bool, valueOut: Out, inverseOut: Out) -> None:
    """The distinct values, always sorted, and each element's place among them."""
    _store_sorted_unique(self, [valueOut, inverseOut], [returnInverse])


@api("aclnnUnique2", "_unique2", _UNIQUE_DTYPES, defaults=_FLAGS, family="sort")
def unique2(
    self: Tensor,
    sorted: bool,
    returnInverse: bool,
    returnCounts: bool,
    valueOut: Out,
    inverseOut: Out,
    countsOut: Out,
) -> None:
    """aclnnUnique, and how often each value occurs. Asking for the counts gives the inverse too."""
    if returnCounts and valueOut.given:
        countsOut.require_shape(valueOut.given.shape)
    wanted = returnInverse or returnCounts, returnCounts
    _store_sorted_unique(self, [valueOut, inverseOut, countsOut], wanted)


def _slices(self: Tensor, dim: int) -> tuple[Value, int]:
    axis = wrap_axis("dim", dim, self.ndim)
    if not self.ndim:
        self.meaningless("is 0-d, and so has no slices along dim")
    if 0 in self.shape[:axis] + self.shape[axis + 1 :]:
        self.meaningless(f"has shape {dims.format_shape(self.shape)}, so its slices are empty")
    return self.load(), axis


@api(
    "aclnnUniqueConsecutive",
    "unique_consecutive",
    {**_UNIQUE_DTYPES, "self": dt.REAL | dt.COMPLEX},
    defaults={**_FLAGS, "dim": ALL_ELEMENTS},
    family="sort",
)
def unique_consecutive(
    self: Tensor,
    returnInverse: bool,
    returnCounts: bool,
    dim: int,
    valueOut: Out,
    inverseOut: Out,
    countsOut: Out,
) -> None:
    """The first of each run of equal slices along dim, or of equal elements if dim is 1000."""
    valueOut.require_dtype(self.dtype)
    is_flat = dim == ALL_ELEMENTS
    x, axis = (flattened(self.load()), 0) if is_flat else _slices(self, dim)
    values, runs, lengths, count = l0.UniqueConsecutive.results(x, axis=axis)
    results = values, reshaped(runs, self.shape) if is_flat else runs, lengths, count
    _store_unique(results, axis, [valueOut, inverseOut, countsOut], [returnInverse, returnCounts])


@api("aclnnUniqueDim", "unique_dim", _UNIQUE_DTYPES, defaults={**_FLAGS, "dim": 0}, family="sort")
def unique_dim(
    self: Tensor,
    sorted: bool,
    returnInverse: bool,
    dim: int,
    valueOut: Out,
    inverseOut: Out,
    countsOut: Out,
) -> None:
    """The distinct slices along dim, always sorted, each slice's place among them, and counts."""
    valueOut.require_dtype(self.dtype)
    x, axis = _slices(self, dim)
    results = l0.UniqueWithCountsExt2.results(x, axis=axis)
    _store_unique(results, axis, [valueOut, inverseOut, countsOut], [True, True])
