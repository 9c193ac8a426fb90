"""Writing whole slices by index or by mask, and key-value caches."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from opgraph.ir import Dim, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.dims import format_shape
from opgraph.l0.core.views import flattened, replaced, with_an_axis
from opgraph.l0.families.index import index_position
from opgraph.l0.families.scatter import (
    IndexFill,
    IndexFillD,
    IndexPut,
    IndexPutMasks,
    InplaceIndexAdd,
    MaskedScatter,
    ScatterNdUpdate,
    ScatterPaKvCache,
    ScatterUpdate,
    indexed_shape,
)
from opgraph.lowering.checks import (
    broadcast,
    require_broadcasts_to,
    require_places,
    require_rank,
    require_shape,
    same_dtype,
    unchecked,
    wrap_axis,
)
from opgraph.lowering.errors import AclnnError, NotModelled
from opgraph.lowering.library_rules import ExtraCheck, SkippedCheck
from opgraph.lowering.operands import Casts, InOut, Ints, Keyword, Out, Scalar, Tensor, Tensors
from opgraph.lowering.registry import Twin, api

_FILLED = dt.CORE_FLOATS | dt.INDICES | dt.BOOL

_UNCHECKED_SHAPES = SkippedCheck(
    "IndexPutImpl ScatterNdUpdate",
    "does not check that the indices and the new values fit each other",
    "aclnn_index_put_impl.cpp, aclnn_scatter_nd_update.cpp",
)
_INDICES_LIKE_MASKS = ExtraCheck(
    "IndexPutImpl",
    "wants an index beside a mask to have the shape of its own axis",
    "aclnn_index_put_impl.cpp",
)
_EMPTY_FILL = SkippedCheck(
    "IndexFill IndexFillTensor",
    "does not check dim, index or out's shape if self is empty",
    "aclnn_index_fill.cpp, aclnn_index_fill_tensor.cpp",
)

_index_api = partial(api, family="index")


def _slices(self: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[int, list[Value]]:
    """The axis, and the three operands with at least one axis each."""
    same_dtype(self, source)
    require_rank(index, 0, 1)
    axis = wrap_axis("dim", dim, self.ndim)
    x, picks, slices = operands = [with_an_axis(item.load()) for item in (self, index, source)]
    if slices.shape != (wanted := replaced(x.shape, axis, picks.shape[0])):
        source.refuse(f"has shape {format_shape(source.shape)}; expected {format_shape(wanted)}")
    require_places(index, x.shape[axis])
    return axis, operands


@_index_api(
    "aclnnIndexCopy",
    "index_copy",
    {"selfRef outRef": dt.COMMON, "index": dt.INDICES},
    inplace=Twin(),
    example="float16[5,4] 0 int64[2] float16[2,4]",
)
def index_copy(selfRef: Tensor, dim: int, index: Tensor, source: Tensor, outRef: Out) -> None:
    """selfRef with the slices of source in the places along dim that index names."""
    axis, operands = _slices(selfRef, dim, index, source)
    outRef.store(ScatterUpdate(*operands, axis=axis), Casts.NONE, shape=selfRef.shape)


@_index_api(
    "aclnnIndexAdd",
    "index_add",
    {"self out": dt.COMMON_REAL, "index": dt.INDICES},
    defaults={"alpha": 1},
    example="float32[5,4] 0 int64[2] float32[2,4] 1",
)
def index_add(
    self: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Scalar, out: Out
) -> None:
    """self with alpha times the slices of source added in the places along dim that index names."""
    axis, operands = _slices(self, dim, index, source)
    factors = [] if alpha.value == 1 else [alpha.load(self.dtype.widened)]
    out.store(InplaceIndexAdd(*operands, *factors, axis=axis), Casts.NONE, shape=self.shape)


def _filled_axis(self: Tensor, dim: int, out: Out) -> int:
    out.require_dtype(self.dtype)
    with unchecked(_EMPTY_FILL, self.is_empty):
        out.require_shape(self.shape)
        return wrap_axis("dim", dim, self.ndim)


_fill_api = partial(_index_api, dtypes={"self out": _FILLED, "index": dt.INDICES}, inplace=Twin())


@_fill_api("aclnnIndexFill", "index_fill", example="float16[5,4] 0 int64[2] 1")
def index_fill(self: Tensor, dim: int, index: Tensor, value: Scalar, out: Out) -> None:
    """self with value in the slices along dim that index names."""
    axis = _filled_axis(self, dim, out)
    x, picks = with_an_axis(self.load()), flattened(index.load())
    require_places(index, x.shape[axis])
    made = IndexFill(x, picks, value.load(self.dtype), axis=axis)
    out.store(made, Casts.NONE, shape=self.shape)


@_index_api(
    "aclnnIndexFillTensor", "index_fill", _FILLED, inplace=Twin(), example="float16[5,4] 0 [0,2] 1"
)
def index_fill_tensor(self: Tensor, dim: int, index: Ints, value: Scalar, out: Out) -> None:
    """self with value in the slices along dim that the integers in index name."""
    value.require(dt.REAL)
    axis, made = _filled_axis(self, dim, out), with_an_axis(self.load())
    with unchecked(_EMPTY_FILL, self.is_empty):
        runs = _runs(index, made.shape[axis])
    if runs:
        made = IndexFillD(made, value.load(self.dtype), axis=axis, runs=runs)
    out.store(made, Casts.NONE, shape=self.shape)


def _runs(index: Ints, size: Dim) -> tuple[Shape, ...]:
    """The first and last of each run of consecutive places."""
    runs: list[Shape] = []
    for given in sorted(set(index)):
        if falls_below(size, max(given + 1, -given)):
            raise AclnnError("index", f"holds {given}, which is outside an axis of size {size}")
        place = size + given if given < 0 else given
        first = runs.pop()[0] if runs and runs[-1][1] + 1 == place else place
        runs.append((first, place))
    return tuple(runs)


@_index_api(
    "aclnnIndexPutImpl",
    "index_put_",
    {"selfRef": dt.COMMON_REAL},
    defaults={"accumulate": False, "unsafe": False},
    example="float16[5,4] int64[3]+int64[3] float16[3] false false",
)
def index_put(
    selfRef: InOut, indices: Tensors, values: Tensor, accumulate: bool, unsafe: bool
) -> None:
    """selfRef[indices[0], indices[1], ...] = values, or +=. An empty index stands for `:`."""
    same_dtype(selfRef, values)
    if len(indices) > selfRef.ndim:
        raise AclnnError(
            "indices", f"holds {len(indices)} tensors; expected at most {selfRef.ndim}"
        )
    used, axes = [item for item in indices if not item.is_empty], _indexed_axes(selfRef, indices)
    made = selfRef.load()
    if used and not values.is_empty:
        require_places(used[0], dims.product([selfRef.shape[axis] for axis in axes]))
    if used and not selfRef.is_empty and not values.is_empty:
        with unchecked(_UNCHECKED_SHAPES, True):
            made = _put(made, used, axes, values, accumulate)
    selfRef.store(made, Casts.SAME)


def _indexed_axes(self: Tensor, indices: Tensors) -> tuple[int, ...]:
    """A mask takes as many axes as it has, and must have their shape."""
    has_mask = any(item.dtype is dt.bool_ and not item.is_empty for item in indices)
    axes: list[int] = []
    axis = 0
    for item in indices:
        taken = item.ndim if item.dtype is dt.bool_ and not item.is_empty else 1
        if not item.is_empty:
            item.require(dt.INDICES | dt.BOOL)
            if axis + taken > self.ndim:
                item.refuse(f"reaches past the {self.ndim} axes of {self.name}")
            if item.dtype is dt.bool_:
                require_shape(item, self.shape[axis : axis + taken])
            elif has_mask and item.shape != self.shape[axis : axis + item.ndim]:
                item.library_refuses(_INDICES_LIKE_MASKS, f"has shape {format_shape(item.shape)}")
            axes += range(axis, axis + taken)
        axis += taken
    return tuple(axes)


def _put(
    x: Value, indices: Sequence[Tensor], axes: tuple[int, ...], values: Tensor, accumulate: bool
) -> Value:
    numbers = [item for item in indices if item.dtype is not dt.bool_]
    shape = broadcast(*numbers) if numbers else ()
    operands = x, values.load(), *[item.load() for item in indices]
    if len(numbers) == len(indices):
        require_broadcasts_to(values, indexed_shape(x.shape, shape, axes))
        return IndexPut(*operands, axes=axes, accumulate=accumulate)
    if not all(item.ndim for item in indices if item.dtype is dt.bool_):
        raise NotModelled("a 0-d mask is not modelled; give it an axis")
    count = _true_count(shape, values.shape, x.ndim - len(axes) - index_position(axes))
    if count == 1 and len(indices) > 1:
        raise NotModelled(
            "a mask beside other indices is modelled only where they, or the values, have one"
            " member for each true element"
        )
    require_broadcasts_to(values, indexed_shape(x.shape, (*shape[:-1], count), axes))
    return IndexPutMasks(*operands, axes=axes, accumulate=accumulate, count=count)


def _true_count(index: Shape, values: Shape, later_axes: int) -> Dim:
    """How many true elements the masks must have, by the other shapes; 1 where any will do."""
    lengths = (*index[-1:], *values[: max(0, len(values) - later_axes)][-1:])
    return next((length for length in lengths if length != 1), 1)


@_index_api(
    "aclnnInplaceMaskedScatter",
    "masked_scatter_",
    {"selfRef": dt.COMMON_REAL, "mask": dt.BOOL | {dt.uint8}},
    example="float16[3,4] bool[3,4] float16[12]",
)
def masked_scatter(selfRef: InOut, mask: Tensor, source: Tensor) -> None:
    """Puts the elements of source, in order, where mask is true."""
    same_dtype(selfRef, source)
    shape = broadcast(selfRef, mask)
    if shape[: selfRef.ndim] == selfRef.shape != shape:
        mask.meaningless(f"has rank {mask.ndim}; expected at most {selfRef.ndim}")
    require_broadcasts_to(mask, selfRef.shape)
    made = selfRef.load()
    if not selfRef.is_empty:
        made = MaskedScatter(made, mask.load(dt.bool_), source.load())
    selfRef.store(made, Casts.NONE)


@_index_api(
    "aclnnScatterNdUpdate",
    "index_put_",
    {"varRef updates": dt.CORE_FLOATS | dt.SIGNED | dt.BOOL, "indices": dt.INDICES},
    example="float16[5,4] int64[2,1] float16[2,4]",
)
def scatter_nd_update(varRef: InOut, indices: Tensor, updates: Tensor) -> None:
    """Puts the slices of updates at the coordinates that lie along the last axis of indices."""
    same_dtype(varRef, updates)
    made = varRef.load()
    if not indices.is_empty:
        with unchecked(_UNCHECKED_SHAPES, True):
            require_rank(indices, 1, 8)
            depth = dims.fixed(indices.shape[-1], "the last axis of indices")
            if depth > varRef.ndim:
                indices.refuse(f"has {depth} coordinates; expected at most {varRef.ndim}")
            require_shape(updates, (*indices.shape[:-1], *varRef.shape[depth:]))
        require_places(indices, dims.product(varRef.shape[:depth]))
        made = ScatterNdUpdate(made, indices.load(), updates.load())
    varRef.store(made, Casts.NONE)


@api(
    "aclnnScatterPaKvCache",
    "index_put_",
    {
        "key keyCacheRef value valueCacheRef": frozenset({dt.float16, dt.bfloat16, dt.int8}),
        "slotMapping compressLensOptional compressSeqOffsetOptional seqLensOptional": dt.INDICES,
    },
    family="attention",
    example="float16[3,2,16] float16[4,8,2,16] int32[3] float16[3,2,16] float16[4,8,2,16]",
)
def scatter_pa_kv_cache(
    key: Tensor,
    keyCacheRef: InOut,
    slotMapping: Tensor,
    value: Tensor,
    valueCacheRef: InOut,
    compressLensOptional: Tensor | None,
    compressSeqOffsetOptional: Tensor | None,
    seqLensOptional: Tensor | None,
    cacheModeOptional: Keyword | None,
    scatterModeOptional: Keyword | None,
    stridesOptional: Ints | None,
    offsetsOptional: Ints | None,
) -> None:
    """Puts each token's key and value in its slot of two paged caches."""
    same_dtype(key, keyCacheRef, value, valueCacheRef)
    compresses = compressLensOptional or compressSeqOffsetOptional or seqLensOptional
    if compresses or scatterModeOptional not in (None, "", "None"):
        raise NotModelled("only scatterMode None is modelled, with no compression")
    if any(stride != 1 for stride in stridesOptional or ()) or any(offsetsOptional or ()):
        raise NotModelled("only strides of 1 and offsets of 0 are modelled; pass views instead")
    if cacheModeOptional not in (None, "", "Norm", "PA_NZ"):
        raise AclnnError("cacheModeOptional", f"is {cacheModeOptional!r}; expected Norm or PA_NZ")
    is_nz = cacheModeOptional == "PA_NZ"
    for tokens, cache in (key, keyCacheRef), (value, valueCacheRef):
        require_rank(tokens, 3)
        require_rank(cache, 4, 4 + is_nz)
        require_shape(slotMapping, tokens.shape[:1])
        _require_room(cache, tokens, is_nz)
    if _slot_layout(keyCacheRef, is_nz) != _slot_layout(valueCacheRef, is_nz):
        valueCacheRef.refuse("has other blocks than keyCacheRef; expected the same number and size")
    require_places(slotMapping, dims.product(_slot_layout(keyCacheRef, is_nz)))
    operands = [item.load() for item in (key, keyCacheRef, slotMapping, value, valueCacheRef)]
    keys, values = ScatterPaKvCache.results(*operands, is_nz=is_nz)
    keyCacheRef.store(keys, Casts.NONE)
    valueCacheRef.store(values, Casts.NONE)


def _slot_layout(cache: Tensor, is_nz: bool) -> Shape:
    return cache.shape[0], cache.shape[-2 if is_nz else 1]


def _require_room(cache: Tensor, tokens: Tensor, is_nz: bool) -> None:
    if not is_nz:
        require_shape(cache, (*cache.shape[:2], *tokens.shape[1:]))
    elif dims.product(replaced(cache.shape, cache.ndim - 2, 1)[1:]) != dims.product(
        tokens.shape[1:]
    ):
        found = format_shape(cache.shape)
        cache.refuse(f"has shape {found}, whose slots do not hold one token of {tokens.name} each")
