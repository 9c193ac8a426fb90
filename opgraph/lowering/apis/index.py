"""Embedding, gathering and advanced indexing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.ir.calls import ALLOCATE, make_slots
from opgraph.ir.dims import format_shape
from opgraph.l0.families.index import GatherElements, GatherV2, IndexAiCore
from opgraph.l0.families.layout import Empty, UnsqueezeNd
from opgraph.lowering.checks import (
    broadcast,
    require_no_larger,
    require_rank,
    require_size,
    unchecked,
    wrap_axis,
)
from opgraph.lowering.errors import LOWERING_FAILED, AclnnError
from opgraph.lowering.frames.measuring import Traced, Tracer
from opgraph.lowering.library_rules import SkippedCheck
from opgraph.lowering.operands import Casts, Out, Tensor, Tensors
from opgraph.lowering.program import effects
from opgraph.lowering.registry import api

_EMPTY_INDEX = SkippedCheck(
    "Index", "does not check out's shape if self or out is empty", "aclnn_index.cpp"
)


@api(
    "aclnnEmbedding",
    "embedding",
    {"weight out": dt.COMMON, "indices": dt.INDICES},
    example="float16[10,4] int64[2,3]",
)
def embedding(weight: Tensor, indices: Tensor, out: Out) -> None:
    """The rows of weight that indices name."""
    require_rank(weight, 2)
    out.store(GatherV2(weight.load(), indices.load(), axis=0), Casts.NONE)


@api(
    "aclnnGatherV2",
    "index_select",
    {"self out": dt.COMMON, "index": dt.INDICES},
    example="float16[10,4] 0 int64[2,3]",
)
def gather_v2(self: Tensor, dim: int, index: Tensor, out: Out) -> None:
    """The slices of self along dim that index names. Its shape replaces that axis."""
    axis = wrap_axis("dim", dim, self.ndim)
    out.store(GatherV2(_at_least_1d(self), index.load(), axis=axis), Casts.NONE)


@api(
    "aclnnIndexSelect",
    "index_select",
    {"index": dt.INDICES},
    example="float16[10,4] 0 int64[3]",
)
def index_select(self: Tensor, dim: int, index: Tensor, out: Out) -> None:
    """The slices of self along dim that the vector index names."""
    axis = wrap_axis("dim", dim, self.ndim)
    require_rank(index, 0, 1)
    if not self.ndim:
        require_size(index, 1, "as self is 0-d")
    picked = GatherV2(_at_least_1d(self), _at_least_1d(index), axis=axis)
    out.store(picked, Casts.NONE, shape=picked.shape if self.ndim else ())


@api(
    "aclnnGather",
    "gather",
    {"self out": dt.REAL, "index": dt.INDICES},
    example="float16[3,4] 1 int64[3,2]",
)
def gather(self: Tensor, dim: int, index: Tensor, out: Out) -> None:
    """For each element of index, that of self whose coordinate along dim it gives."""
    axis = wrap_axis("dim", dim, self.ndim)
    x, positions = _at_least_1d(self), _at_least_1d(index)
    if positions.ndim != x.ndim:
        index.refuse(f"has rank {index.ndim}; expected self's {self.ndim}")
    require_no_larger(index, self, but_for=axis)
    out.store(GatherElements(x, positions, axis=axis), Casts.NONE, shape=index.shape)


def _with_masks_expanded(tracer: Tracer, x: Traced, indices: Sequence[Traced], out: Any) -> Any:
    if out is not ALLOCATE:
        return x, indices, out
    indices = _masks_as_positions(tracer, x, indices)
    used = [item for item in indices if item.shape != (0,)]
    if len(used) > 1 and any(item.ndim == 1 and item.spec.names for item in used):
        # At size 0 such an index would read as `:`, so only out's shape can say what is meant.
        slots, operands = make_slots((x, indices, out), type(x))
        ((_, _, spec),) = effects("aclnnIndex", slots, tuple([item.spec for item in operands]))
        out = tracer.empty(spec.shape, spec.dtype)
    return x, indices, out


def _masks_as_positions(tracer: Tracer, x: Traced, indices: Sequence[Traced]) -> tuple[Traced, ...]:
    """Each mask gives way to an index for each of its axes, as in torch_npu."""
    expanded: list[Traced] = []
    lengths = [item.shape[-1] for item in indices if item.spec.dtype in dt.INDICES and item.ndim]
    length = next((size for size in lengths if size not in (0, 1)), None)
    for item in indices:
        if item.spec.dtype is not dt.bool_:
            expanded.append(item)
            continue
        covered = x.shape[len(expanded) :][: max(item.ndim, 1)]
        if item.shape != covered:
            found = f"holds a mask of shape {format_shape(item.shape)}"
            raise AclnnError(
                "indices", f"{found}; expected {format_shape(covered)}", api="aclnnIndex"
            )
        rows = tracer.call_named("aclnnNonzeroV2", item)
        length = rows.shape[1] if length is None else length
        expanded.extend(tracer.resized(rows, 1, length))
    return tuple(expanded)


@api(
    "aclnnIndex",
    "index",
    {"self out": dt.COMMON_REAL, "indices": dt.INDICES | dt.BOOL},
    example="float16[5,4] int64[3]+int64[3]",
    measures=_with_masks_expanded,
)
def index(self: Tensor, indices: Tensors, out: Out) -> None:
    """self[indices[0], indices[1], ...]. An index of shape [0] before another stands for `:`."""
    out.require_dtype(self.dtype)
    if not 1 <= len(indices) <= self.ndim:
        raise AclnnError("indices", f"holds {len(indices)} tensors; expected 1 to {self.ndim}")
    used = {axis: item for axis, item in enumerate(indices) if item.shape != (0,)}
    used = used or {len(indices) - 1: indices[-1]}
    for item in used.values():
        if item.dtype is dt.bool_:
            item.meaningless("is a mask, so the result's shape depends on data; leave out unset")
    if out.given and out.given.is_empty and any(item.shape == (0,) for item in indices):
        return out.store(Empty(shape=out.given.shape, dtype=self.dtype), Casts.NONE)
    broadcast(*used.values())
    picked = IndexAiCore(self.load(), *[item.load() for item in used.values()], axes=tuple(used))
    with unchecked(_EMPTY_INDEX, self.is_empty or out.is_given_empty):
        out.require_shape(picked.shape, LOWERING_FAILED)
    return out.store(picked, Casts.NONE)


def _at_least_1d(tensor: Tensor) -> Value:
    return tensor.load() if tensor.ndim else UnsqueezeNd(tensor.load(), axes=(0,))
