"""Joining, splitting, slicing, repeating and reordering."""

from __future__ import annotations

from collections.abc import Mapping

from opgraph.ir import Dim, DType, Primitive, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.dims import format_shape
from opgraph.ir.limits import MAX_NODES
from opgraph.l0.core.views import flattened, replaced, reshaped
from opgraph.l0.families.layout import Expand, Transpose, UnsqueezeNd
from opgraph.l0.families.shape import (
    ConcatD,
    Flatten,
    Pack,
    RepeatInterleave,
    ReverseV2,
    Roll,
    SplitV,
    StridedSliceV3,
    Tile,
    Tril,
    Triu,
)
from opgraph.lowering.checks import (
    promote,
    require_at_least,
    require_broadcasts_to,
    require_length,
    require_rank,
    same_shape,
    unchecked,
    wrap_axes,
    wrap_axis,
)
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.indexing import slice_walk
from opgraph.lowering.library_rules import ExtraCheck, SkippedCheck
from opgraph.lowering.operands import Casts, Ints, Out, Outs, Tensor, Tensors, UInt64
from opgraph.lowering.registry import Twin, api

_EMPTY_AXIS = ExtraCheck(
    "SplitTensor", "wants a size of 0 if the axis is empty", "aclnn_split_tensor.cpp"
)
_EMPTY_SPLIT = SkippedCheck(
    "SplitTensor SplitWithSize",
    "does not compare the outputs with the pieces if self is empty",
    "aclnn_split_*.cpp",
)
_EMPTY_TRIU = SkippedCheck("Triu", "takes an empty self of any rank", "aclnn_triu.cpp")

_AI_CORE = dt.CORE_FLOATS | dt.BOOL | {dt.int8, dt.uint8, dt.int32, dt.int64}
_REPEATABLE = _AI_CORE | {dt.int16}
_JOINABLE = _REPEATABLE | {dt.float64, dt.complex64}
_TO_THE_END = int(dt.int64.max)


@api("aclnnCat", "cat", _JOINABLE, defaults={"dim": 0}, example="float16[2,3]+float16[4,3]")
def cat(tensors: Tensors, dim: int, out: Out) -> None:
    """The tensors joined along dim. As in PyTorch, one of shape [0] fits anywhere."""
    dtype = _common_dtype(tensors, _JOINABLE)
    first, *others = [part for part in tensors if part.shape != (0,)] or tensors
    require_rank(first, 1, 8)
    axis = wrap_axis("dim", dim, first.ndim)
    for part in others:
        if part.ndim != first.ndim or replaced(part.shape, axis, first.shape[axis]) != first.shape:
            found, wanted = format_shape(part.shape), format_shape(first.shape)
            part.refuse(f"has shape {found}; outside dim, expected {first.name}'s {wanted}")
    parts = [part.load().to(dtype) for part in (first, *others)]
    out.store(ConcatD(*parts, axis=axis) if others else parts[0])


@api("aclnnStack", "stack", dt.ALL, defaults={"dim": 0}, example="float16[2,3]+float16[2,3]")
def stack(tensors: Tensors, dim: int, out: Out) -> None:
    """The tensors joined along a new axis."""
    dtype = _common_dtype(tensors, dt.ALL)
    axis = wrap_axis("dim", dim, len(same_shape(*tensors)) + 1)
    out.store(Pack(*[part.load().to(dtype) for part in tensors], axis=axis))


def _common_dtype(tensors: Tensors, accepted: dt.DTypes) -> DType:
    if not tensors:
        raise AclnnError("tensors", "is an empty list; expected at least one tensor")
    return promote(*tensors, accepted=accepted)


@api("aclnnSplitTensor", "split", dt.ALL, defaults={"dim": 0}, example="float16[5,3] 2")
def split_tensor(self: Tensor, splitSections: UInt64, dim: int, out: Outs) -> None:
    """Pieces of the size splitSections along dim. The last may be smaller."""
    require_rank(self, 1, 8)
    size = self.shape[wrap_axis("dim", dim, self.ndim)]
    size = dims.fixed(size, "it sets the number of pieces")
    if splitSections and not size:
        self.library_refuses(_EMPTY_AXIS, f"is {splitSections}", "splitSections")
    if size > splitSections * MAX_NODES:
        reason = f"is {splitSections}, which cuts {size} elements into more than {MAX_NODES} pieces"
        raise AclnnError("splitSections", reason)
    sizes = [min(splitSections, size - start) for start in range(0, size, splitSections or 1)]
    _split(self, tuple(sizes or [0]), dim, out)


@api("aclnnSplitWithSize", "split_with_sizes", dt.ALL, defaults={"dim": 0}, example="int8[5] [2,3]")
def split_with_size(self: Tensor, splitSize: Ints, dim: int, out: Outs) -> None:
    """Pieces of the sizes splitSize along dim."""
    out.take(len(splitSize))  # even if self is empty
    _split(self, splitSize, dim, out)


def _split(self: Tensor, splitSize: Ints, dim: int, out: Outs) -> None:
    require_rank(self, 1, 8)
    axis = wrap_axis("dim", dim, self.ndim)
    _require_counts("splitSize", splitSize)
    if not splitSize or sum(splitSize) != self.shape[axis]:
        wanted = f"sizes that add up to {self.shape[axis]}"
        raise AclnnError("splitSize", f"is {format_shape(splitSize)}; expected {wanted}")
    pieces = SplitV.results(self.load(), sizes=splitSize, axis=axis)
    with unchecked(_EMPTY_SPLIT, self.is_empty):
        for target, piece in zip(out.take(len(pieces)), pieces, strict=True):
            target.store(piece)


@api(
    "aclnnSlice",
    "slice",
    _AI_CORE,
    defaults={"dim": 0, "start": 0, "end": _TO_THE_END, "step": 1},
    example="float16[6,4] 0 1 5 2",
)
def slice_(self: Tensor, dim: int, start: int, end: int, step: int, out: Out) -> None:
    """self[start:end:step] along dim."""
    require_rank(self, 1, 8)
    require_at_least("step", step, 1)
    axis = wrap_axis("dim", dim, self.ndim)
    out.store(_sliced(self, {axis: (start, end, step)}), Casts.NONE)


@api("aclnnSliceV2", "slice", _AI_CORE, example="float16[6,4] [1,0] [5,2] [0,1] [2,1]")
def slice_v2(self: Tensor, starts: Ints, ends: Ints, axes: Ints, steps: Ints, out: Out) -> None:
    """self[starts[i]:ends[i]:steps[i]] along each of axes."""
    require_rank(self, 1, 8)
    for name, given in ("starts", starts), ("ends", ends), ("steps", steps):
        require_length(name, given, len(axes))
    if min(steps, default=1) < 1:
        raise AclnnError("steps", f"is {format_shape(steps)}; expected each to be at least 1")
    bounds = zip(starts, ends, steps, strict=True)
    walks = dict(zip(_distinct_axes("axes", axes, self.ndim), bounds, strict=True))
    out.store(_sliced(self, walks), Casts.NONE)


def _sliced(tensor: Tensor, bounds: Mapping[int, tuple[Dim, Dim, int]]) -> Value:
    walks = []
    for axis, size in enumerate(tensor.shape):
        start, end, step = bounds.get(axis, (0, _TO_THE_END, 1))
        walks.append(slice_walk(slice(start, None if end == _TO_THE_END else end, step), size))
    starts, shape, steps = zip(*walks, strict=True)
    return StridedSliceV3(tensor.load(), starts=starts, shape=shape, steps=steps)


@api("aclnnExpand", "expand", _AI_CORE, example="float16[3,1] [2,3,4]")
def expand(self: Tensor, size: Ints, out: Out) -> None:
    """A copy of self broadcast to size, in which -1 keeps an axis as it is."""
    _require_one_an_axis("size", size, self)
    old = (-1,) * (len(size) - self.ndim) + self.shape
    shape = tuple([kept if new == -1 else new for kept, new in zip(old, size, strict=True)])
    _require_counts("size", shape)
    require_broadcasts_to(self, shape)
    out.store(Expand(self.load(), shape=shape), Casts.NONE)


@api("aclnnRepeat", "repeat", dt.ALL, example="float16[2,3] [2,2]")
def repeat(self: Tensor, repeats: Ints, out: Out) -> None:
    """self tiled repeats[i] times along axis i."""
    _require_one_an_axis("repeats", repeats, self)
    _require_counts("repeats", repeats)
    added = tuple(range(len(repeats) - self.ndim))
    x = UnsqueezeNd(self.load(), axes=added) if added else self.load()
    out.store(Tile(x, repeats=repeats), Casts.NONE)


@api(
    "aclnnRepeatInterleaveInt",
    "repeat_interleave",
    _REPEATABLE,
    defaults={"outputSize": 0},
    example="float16[2,3] 2",
)
def repeat_interleave_int(self: Tensor, repeats: int, outputSize: int, out: Out) -> None:
    """self flattened, with each element repeated. outputSize changes no value."""
    _require_counts("repeats", (repeats,))
    flat = flattened(self.load())
    out.store(RepeatInterleave(flat, repeats=repeats, axis=0), Casts.NONE)


@api(
    "aclnnRepeatInterleaveIntWithDim",
    "repeat_interleave",
    _REPEATABLE,
    defaults={"outputSize": 0},
    example="float16[2,3] 2 1",
)
def repeat_interleave_int_with_dim(
    self: Tensor, repeats: int, dim: int, outputSize: int, out: Out
) -> None:
    """self with each slice along dim repeated. opgraph works out an outputSize of 0."""
    require_rank(self, 1, 8)
    _require_counts("repeats", (repeats,))
    axis = wrap_axis("dim", dim, self.ndim)
    out.store(RepeatInterleave(self.load(), repeats=repeats, axis=axis), Casts.NONE)


def _require_counts(name: str, counts: Shape) -> None:
    for count in counts:
        if falls_below(count, 0):
            raise AclnnError(name, f"holds {count}; expected no negative value")


def _require_one_an_axis(name: str, given: Shape, tensor: Tensor) -> None:
    if not tensor.ndim <= len(given) <= 8:
        raise AclnnError(name, f"has {len(given)} values; expected {tensor.ndim} to 8")


@api(
    "aclnnFlatten",
    "flatten",
    dt.REAL - {dt.float64},
    defaults={"axis": 1},
    example="float16[2,3,4] 1",
)
def flatten(self: Tensor, axis: int, out: Out) -> None:
    """self as a matrix, whose rows are the axes before axis. This is ONNX's Flatten."""
    out.store(Flatten(self.load(), axis=wrap_axis("axis", axis, self.ndim)), Casts.NONE)


@api("aclnnPermute", "permute", dt.ALL, rename={"order": "dims"}, example="float16[2,3,4] [2,0,1]")
def permute(self: Tensor, order: Ints, out: Out) -> None:
    """A copy of self whose axis i is self's axis dims[i]."""
    require_length("dims", order, self.ndim)
    out.store(Transpose(self.load(), order=_distinct_axes("dims", order, self.ndim)), Casts.NONE)


@api(
    "aclnnFlip",
    "flip",
    dt.COMMON,
    rename={"flipped": "dims"},
    example="float16[2,3] [1]",
)
def flip(self: Tensor, flipped: Ints, out: Out) -> None:
    """self reversed along dims."""
    axes = wrap_axes("dims", flipped, self.ndim) if flipped else ()
    out.store(ReverseV2(self.load(), axes=axes) if axes else self.load(), Casts.NONE)


def _distinct_axes(name: str, given: Ints, ndim: int) -> tuple[int, ...]:
    wrap_axes(name, given, ndim)  # refuses repeats
    return tuple([wrap_axis(name, dim, ndim) for dim in given])


@api(
    "aclnnRoll",
    "roll",
    _REPEATABLE | {dt.uint32},
    defaults={"dims": ()},
    rename={"rolled": "dims"},
    example="float16[4,3] [1] [0]",
)
def roll(x: Tensor, shifts: Ints, rolled: Ints, out: Out) -> None:
    """x rotated by shifts along dims, or with no dims as if it were flat."""
    require_length("shifts", shifts, max(len(rolled), 1))
    if rolled and not x.ndim:
        raise AclnnError("dims", f"is {format_shape(rolled)}; expected none for a 0-d x")
    result = x.load() if rolled else flattened(x.load())
    for shift, dim in zip(shifts, rolled or (0,), strict=True):
        result = Roll(result, shift=shift, axis=wrap_axis("dims", dim, result.ndim))
    out.store(reshaped(result, x.shape), Casts.NONE)


def _triangle(primitive: Primitive, side: str) -> None:
    @api(
        f"aclnn{primitive.name}",
        primitive.name.lower(),
        dt.REAL,
        defaults={"diagonal": 0},
        inplace=Twin(),
        summary=f"Each matrix of self on and {side} the diagonal, with zeros elsewhere.",
        example="float16[3,4] 0",
    )
    def lower(self: Tensor, diagonal: int, out: Out) -> None:
        out.require_dtype(self.dtype)
        out.require_shape(self.shape)
        with unchecked(_EMPTY_TRIU, primitive is Triu and self.is_empty):
            require_rank(self, 2, 8)
        out.store(primitive(self.load(), diagonal=diagonal), Casts.NONE)


_triangle(Tril, "below")
_triangle(Triu, "above")
