"""APIs whose caller must size the output from data. opgraph does so by calls of its own."""

from __future__ import annotations

from typing import Any

from opgraph.ir import Dim, DType, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.calls import ALLOCATE
from opgraph.ir.conditions import falls_below
from opgraph.l0.core.sources import Iota, constant
from opgraph.l0.core.views import flattened
from opgraph.l0.families.counts import Bincount, RepeatInterleaveV2
from opgraph.l0.families.layout import filled
from opgraph.lowering.checks import require_at_least, require_rank, same_shape, unchecked, wrap_axis
from opgraph.lowering.errors import LOWERING_FAILED, AclnnError
from opgraph.lowering.frames.measuring import Traced, Tracer
from opgraph.lowering.library_rules import SkippedCheck
from opgraph.lowering.operands import Casts, Out, Tensor
from opgraph.lowering.registry import api

FROM_REPEATS = -1  # as outputSize

_EMPTY_REPEAT = SkippedCheck(
    "RepeatInterleave RepeatInterleaveTensor RepeatInterleaveWithDim",
    "does not check out's shape if the input or the result is empty",
    "aclnn_repeat_interleave.cpp",
)
_REPEATS = {"self": dt.COMMON_REAL - {dt.float64}, "repeats": dt.INDICES}
_REPEATING: dict[str, Any] = {"defaults": {"outputSize": FROM_REPEATS}, "family": "shape"}


def _sum_dtype(weights: DType | None) -> DType:
    return dt.int64 if weights is None else dt.float32 if weights is dt.float32 else dt.float64


def _with_bins(tracer: Tracer, x: Traced, weights: Traced | None, minlength: Dim, out: Any) -> Any:
    if out is not ALLOCATE or x.ndim != 1 or x.spec.dtype not in dt.COMMON_INTEGERS:
        return x, weights, minlength, out
    size: Dim = 0
    if not x.spec.is_empty:
        if dims.names_in(x.shape):  # aclnnMax refuses the empty tensor that x may be
            low = tracer.call_named("aclnnInplaceFillScalar", tracer.empty((1,), dt.int64), -1)
            values = tracer.call_named("aclnnCat", [x.astype(dt.int64), low], 0)
        else:
            values = x
        size = tracer.read_size(tracer.call_named("aclnnMax", values).astype(dt.int64) + 1)
    dtype = _sum_dtype(None if weights is None else weights.spec.dtype)
    least = dims.minimum(x.size, 1)  # an empty result would hide a negative value
    return x, weights, minlength, tracer.empty((dims.maximum(size, minlength, least),), dtype)


@api(
    "aclnnBincount",
    "bincount",
    {
        "self": dt.COMMON_INTEGERS,
        "weights": dt.COMMON_REAL - {dt.bfloat16},
        "out": dt.INDICES | {dt.float32, dt.float64},
    },
    defaults={"minlength": 0},
    family="reduce",
    example="int64[8] out=int64[16]",
    measures=_with_bins,
)
def bincount(self: Tensor, weights: Tensor | None, minlength: int, out: Out) -> None:
    """How often each of 0, 1, 2... occurs in self, or the sum of the weights where it does."""
    require_rank(self, 1)
    same_shape(self, weights or self)
    dtype = _sum_dtype(weights.dtype if weights else None)
    shape = out.given.shape if out.given else (dims.maximum(minlength, 0),)
    if self.is_empty:
        return out.store(filled(0, out.dtype_or(dtype), shape), Casts.NONE)
    if len(shape) != 1:
        out.meaningless(f"has rank {len(shape)}; expected 1")
    if any(isinstance(size, int) and size > dt.int32.max for size in (*shape, minlength)):
        out.refuse("has 2**31 bins or more")
    if falls_below(shape[0], minlength):
        out.refuse(f"has {shape[0]} bins; expected {minlength} or more", LOWERING_FAILED)
    x = self.load(dt.int64 if self.dtype is dt.int64 else dt.int32)
    each = weights.load().to(dtype) if weights else constant(1, dtype)
    return out.store(Bincount(x, each, size=shape[0]), Casts.ANY)


def _output_size(
    tracer: Tracer, repeats: Traced, length: Dim, given: Dim, out: Any, axis: int
) -> Dim:
    """`length` is that of the axis that is repeated."""
    if given != FROM_REPEATS or repeats.spec.dtype not in dt.INDICES:
        return given
    if out is not ALLOCATE:
        return out.shape[axis] if -out.ndim <= axis < out.ndim else 0
    if repeats.spec.is_empty:
        return 0
    magnitudes = abs(repeats)  # an empty result would hide a negative count
    total = tracer.read_size(tracer.call_named("aclnnReduceSum", magnitudes, [], False, dt.int64))
    return total * length if repeats.size == 1 else total


def _sized_flat(tracer: Tracer, x: Traced, repeats: Traced, size: Dim, out: Any) -> Any:
    return x, repeats, _output_size(tracer, repeats, x.size, size, out, 0), out


def _sized_along(tracer: Tracer, x: Traced, repeats: Traced, dim: int, size: Dim, out: Any) -> Any:
    length = x.shape[dim] if -x.ndim <= dim < x.ndim else 0  # the lowering refuses a wrong dim
    return x, repeats, dim, _output_size(tracer, repeats, length, size, out, dim), out


def _sized_positions(tracer: Tracer, repeats: Traced, size: Dim, out: Any) -> Any:
    return repeats, _output_size(tracer, repeats, 1, size, out, 0), out


def _store_repeated(
    x: Value, repeats: Tensor, axis: int, size: Dim, out: Out, is_empty: bool
) -> None:
    """The library returns early if `is_empty`."""
    out.require_dtype(x.dtype)
    if repeats.spec.size not in (1, x.shape[axis]):
        repeats.refuse(f"has {repeats.spec.size} elements; expected 1 or {x.shape[axis]}")
    with unchecked(_EMPTY_REPEAT, is_empty or x.spec.is_empty):
        require_at_least("outputSize", size)
        if falls_below(x.shape[axis], dims.minimum(size, 1)):
            raise AclnnError("outputSize", f"is {size}; expected 0, as nothing is repeated")
        counts = flattened(repeats.load())
        out.store(RepeatInterleaveV2(x, counts, size=size, axis=axis), Casts.NONE)


@api(
    "aclnnRepeatInterleave",
    "repeat_interleave",
    _REPEATS,
    example="float16[2,3] int64[6] 12",
    measures=_sized_flat,
    **_REPEATING,
)
def repeat_interleave(self: Tensor, repeats: Tensor, outputSize: int, out: Out) -> None:
    """self flattened, with each element repeated. opgraph works out an outputSize of -1."""
    require_rank(repeats, 0, 1)
    flat = flattened(self.load())
    _store_repeated(flat, repeats, 0, outputSize, out, out.is_given_empty)


@api(
    "aclnnRepeatInterleaveWithDim",
    "repeat_interleave",
    _REPEATS,
    example="float16[2,3] int64[3] 1 6",
    measures=_sized_along,
    **_REPEATING,
)
def repeat_interleave_with_dim(
    self: Tensor, repeats: Tensor, dim: int, outputSize: int, out: Out
) -> None:
    """self with each slice along dim repeated. opgraph works out an outputSize of -1."""
    require_rank(repeats, 0, 1)
    require_rank(self, 1, 8)
    axis = wrap_axis("dim", dim, self.ndim)
    _store_repeated(self.load(), repeats, axis, outputSize, out, outputSize == 0)


@api(
    "aclnnRepeatInterleaveTensor",
    "repeat_interleave",
    _REPEATS,
    example="int64[3] 6",
    measures=_sized_positions,
    **_REPEATING,
)
def repeat_interleave_tensor(repeats: Tensor, outputSize: int, out: Out) -> None:
    """0, 1, 2..., each as often as repeats says. opgraph works out an outputSize of -1."""
    if not repeats.is_empty:
        require_rank(repeats, 1)
    positions = Iota(size=repeats.spec.size).to(repeats.dtype)
    _store_repeated(positions, repeats, 0, outputSize, out, out.is_given_empty)
