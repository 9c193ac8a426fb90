"""Writing single elements by index: scatters, put and take, unpooling and histograms."""

from __future__ import annotations

import math
from functools import partial

from opgraph.ir import Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import format_shape
from opgraph.l0.core.views import flattened, reshaped, with_an_axis
from opgraph.l0.families.counts import Histogram, binning_dtype
from opgraph.l0.families.index import IndexAiCore
from opgraph.l0.families.layout import BroadcastTo, filled
from opgraph.l0.families.scatter import IndexPut, ScatterElements
from opgraph.lowering.checks import (
    has_empty_axis,
    require_at_least,
    require_length,
    require_no_larger,
    require_places,
    require_rank,
    require_size,
    same_dtype,
    same_shape,
    unchecked,
    wrap_axis,
)
from opgraph.lowering.errors import LOWERING_FAILED
from opgraph.lowering.library_rules import ExtraCheck, SkippedCheck
from opgraph.lowering.operands import Casts, InOut, Ints, Out, Scalar, Tensor
from opgraph.lowering.promotion import can_cast
from opgraph.lowering.registry import Twin, api

# By the value of `reduce`: CANN's name, and ScatterElements's.
COMBINES = {"none": "set", "add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "mean"}
_UNPOOLED = dt.COMMON_REAL - {dt.bool_, dt.bfloat16}
_COUNTED = _UNPOOLED - {dt.float64}

_ONLY_FLOAT32_SUMS = ExtraCheck(
    "ScatterReduce", "takes only sums of float32 that include self", "aclnn_scatter.cpp"
)
_NO_BFLOAT16_SUMS = ExtraCheck("InplacePut", "accumulates no bfloat16", "aclnn_put.cpp")
_NO_SHRINKING = ExtraCheck(
    "MaxUnpool2d MaxUnpool3d",
    "wants an outputSize with at least as many elements as a plane of self",
    "aclnn_max_unpool2d.cpp, level2_base.h",
)
_EMPTY_BATCH = SkippedCheck(
    "MaxUnpool2d", "does not check out's shape if self is empty", "aclnn_max_unpool2d.cpp"
)
_DENSE_OUTPUT = ExtraCheck("MaxUnpool3d", "wants a contiguous outRef", "aclnn_max_unpool3d.cpp")

_scatter_api = partial(api, dtypes={"self out": dt.COMMON}, family="index")
_reducing_api = partial(_scatter_api, choices={"reduce": tuple(COMBINES)}, inplace=Twin())
_OPERANDS = "float32[3,4] 1 int64[3,2]"


def _scatter(
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Scalar,
    reduce: int,
    out: Out,
    include_self: bool = True,
) -> None:
    out.require_dtype(self.dtype)
    if isinstance(src, Tensor):
        same_dtype(self, src)
    elif src.dtype.is_complex and not self.dtype.is_complex:
        src.refuse(f"is complex; expected a real number for a {self.dtype} self")
    if index.is_empty:
        out.require_shape(out.shape_or_single(self.shape), LOWERING_FAILED)
        return out.store(self.load(), Casts.NONE, shape=out.shape_or_single(self.shape))
    index.require(dt.INDICES)
    require_rank(index, self.ndim)
    axis = wrap_axis("dim", dim, self.ndim)
    require_no_larger(index, self, axis)
    if isinstance(src, Tensor):
        require_rank(src, self.ndim)
        require_no_larger(index, src)
        updates = src.load()
    else:
        updates = BroadcastTo(src.load(self.dtype), shape=index.shape)
    require_places(index, self.spec.size)
    combine = list(COMBINES.values())[reduce]
    has_no_order = self.dtype.is_complex and combine in ("max", "min")
    if has_no_order or (self.dtype is dt.bool_ and combine == "mean"):
        self.meaningless(f"is {self.dtype}, which has no {combine}")
    operands = map(with_an_axis, (self.load(), index.load(), updates))
    made = ScatterElements(*operands, axis=axis, combine=combine, include_self=include_self)
    shape = out.shape_or_single(self.shape) if out.given and not out.given.ndim else self.shape
    return out.store(made, Casts.SAME, shape=shape)


@_reducing_api(
    "aclnnScatter", "scatter", defaults={"reduce": 0}, example=f"{_OPERANDS} float32[3,2] 0"
)
def scatter(self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: int, out: Out) -> None:
    """self with each element of src set, or combined, at the coordinate along dim in index."""
    _scatter(self, dim, index, src, reduce, out)


@_reducing_api("aclnnScatterValue", "scatter", defaults={"reduce": 0}, example=f"{_OPERANDS} 1 0")
def scatter_value(
    self: Tensor, dim: int, index: Tensor, value: Scalar, reduce: int, out: Out
) -> None:
    """self with value set, or combined, at each coordinate along dim in index."""
    _scatter(self, dim, index, value, reduce, out)


@_scatter_api("aclnnScatterAdd", "scatter_add", example=f"{_OPERANDS} float32[3,2]")
def scatter_add(self: Tensor, dim: int, index: Tensor, src: Tensor, out: Out) -> None:
    """self with each element of src added at the coordinate along dim in index."""
    _scatter(self, dim, index, src, 1, out)


@_reducing_api(
    "aclnnScatterReduce",
    "scatter_reduce",
    defaults={"includeSelf": True},
    example=f"{_OPERANDS} float32[3,2] 1 true",
)
def scatter_reduce(
    self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: int, includeSelf: bool, out: Out
) -> None:
    """aclnnScatter, where the elements of self that are reached may be left out."""
    if (self.dtype, reduce, includeSelf) != (dt.float32, 1, True):
        found = f"is {self.dtype}, with reduce {reduce} and includeSelf {includeSelf}"
        self.library_refuses(_ONLY_FLOAT32_SUMS, found)
    _scatter(self, dim, index, src, reduce, out, includeSelf)


def _require_elements(self: Tensor, index: Tensor) -> None:
    if self.is_empty and not index.is_empty:
        self.refuse("is empty; expected an element for index to name")


@api(
    "aclnnInplacePut",
    "put_",
    {"selfRef": dt.COMMON, "index": dt.INDICES},
    family="index",
    defaults={"accumulate": False},
    example="float16[3,4] int64[2] float16[2] false",
)
def put(selfRef: InOut, index: Tensor, source: Tensor, accumulate: bool) -> None:
    """Sets or adds source at the row-major positions in index."""
    if accumulate and selfRef.dtype is dt.bfloat16:
        selfRef.library_refuses(_NO_BFLOAT16_SUMS, "is bfloat16")
    same_dtype(selfRef, source)
    require_size(source, index.spec.size, "one an index")
    _require_elements(selfRef, index)
    made = selfRef.load()
    if not index.is_empty:
        operands = map(flattened, (made, source.load(), index.load()))
        made = reshaped(IndexPut(*operands, axes=(0,), accumulate=accumulate), selfRef.shape)
    selfRef.store(made, Casts.NONE)


@api("aclnnTake", "take", {"index": dt.INDICES}, family="index", example="float16[3,4] int64[5]")
def take(self: Tensor, index: Tensor, out: Out) -> None:
    """The elements of self at the row-major positions in index."""
    _require_elements(self, index)
    out.store(IndexAiCore(flattened(self.load()), index.load(), axes=(0,)), Casts.NONE)


def _unpooled(self: Tensor, indices: Tensor, size: Ints, rank: int) -> Value:
    require_rank(self, rank + 1, rank + 2)
    same_shape(self, indices)
    if has_empty_axis(self.shape[1:]):
        self.refuse(f"has shape {format_shape(self.shape)}; only its first axis may be empty")
    _require_positive("outputSize", size, rank)
    planes, before, after = self.shape[:-rank], dims.product(self.shape[-rank:]), dims.product(size)
    if isinstance(spare := after - before, int) and spare < 0:
        self.library_refuses(_NO_SHRINKING, f"is {list(size)}", "outputSize")
    index, x = [reshaped(tensor.load(), (*planes, before)) for tensor in (indices, self)]
    blank = filled(0, self.dtype, (*planes, after))
    made = ScatterElements(blank, index, x, axis=len(planes), combine="set", include_self=True)
    return reshaped(made, (*planes, *size))


def _require_positive(name: str, sizes: Shape, count: int) -> None:
    require_length(name, sizes, count)
    for size in sizes:
        require_at_least(name, size, 1)


_unpool_api = partial(api, dtypes={"self": _UNPOOLED, "indices": dt.INDICES}, family="pool")


@_unpool_api("aclnnMaxUnpool2d", "max_unpool2d", example="float16[3,2,2] int64[3,2,2] [4,4]")
def max_unpool2d(self: Tensor, indices: Tensor, outputSize: Ints, out: Out) -> None:
    """Planes of zeros, with the elements of self at the row-major positions in indices."""
    out.require_dtype(self.dtype)
    made = _unpooled(self, indices, outputSize, 2)
    if out.given and out.given.size == made.spec.size:
        made = reshaped(made, out.given.shape)
    with unchecked(_EMPTY_BATCH, self.is_empty):
        out.require_shape(made.shape, LOWERING_FAILED)
    out.store(made, Casts.NONE)


@_unpool_api(
    "aclnnMaxUnpool3d",
    "max_unpool3d",
    example="float16[3,2,2,2] int64[3,2,2,2] [4,4,4] [2,2,2] [0,0,0]",
)
def max_unpool3d(
    self: Tensor, indices: Tensor, outputSize: Ints, stride: Ints, padding: Ints, outRef: Out
) -> None:
    """Volumes of zeros, with the elements of self at the row-major positions in indices."""
    if outRef.given and not outRef.given.is_contiguous:
        outRef.library_refuses(_DENSE_OUTPUT, "is not contiguous")
    _require_positive("stride", stride, 3)
    require_length("padding", padding, 3)
    outRef.store(_unpooled(self, indices, outputSize, 3), Casts.NONE)


@api(
    "aclnnHistc",
    "histc",
    _COUNTED,
    family="reduce",
    defaults={"bins": 100, "min": 0, "max": 0},
    example="float32[100] 10 0 1",
)
def histc(self: Tensor, bins: int, min: Scalar, max: Scalar, out: Out) -> None:
    """How many elements lie in each equal bin from min to max; if those are equal, of all self."""
    for bound in min, max:
        bound.require(dt.REAL)
    low, high = min.value, max.value
    if low != high and not (-math.inf < low < high < math.inf):
        min.refuse(f"is {low} and max is {high}; expected a finite, rising range")
    require_at_least("bins", bins, 1)
    dtype = out.dtype_or(self.dtype)
    if not can_cast(dtype, self.dtype):
        out.refuse(f"is {dtype}, which cannot be cast to self's {self.dtype}")
    bounds = [bound.load(binning_dtype(self.dtype)) for bound in (min, max) if low != high]
    counts = Histogram(self.load(), *bounds, bins=dims.fixed(bins, "bins"))
    out.store(counts, Casts.ANY, allocate=dtype)
