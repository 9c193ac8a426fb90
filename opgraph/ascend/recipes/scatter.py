"""Recipes for scatters and embedding tables, with deterministic computing off."""

from __future__ import annotations

from typing import Any

from opgraph.ascend.chips import Chip
from opgraph.ascend.reasons import Reason
from opgraph.ascend.recipes.declare import Replacements, as_lowered, launched_as, recipe
from opgraph.ascend.recipes.promotion import EXACT_IN_FLOAT32
from opgraph.ascend.recipes.steps import (
    as_int32,
    cast,
    launch,
    leave,
    spec_of,
    store,
    store_each,
    swap_axes,
)
from opgraph.ir import DType, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.sources import constant
from opgraph.l0.core.views import flattened, narrow, with_an_axis
from opgraph.l0.families.index import GatherV2
from opgraph.l0.families.layout import BroadcastTo, Empty
from opgraph.l0.families.reinterpret import Reinterpret
from opgraph.lowering.operands import InOut, Out, Scalar, Tensor

_REPLACE, _ADD = 0, 1  # values of `reduce`
_ON_AI_CORE = dt.CORE_FLOATS | {dt.int32, dt.int8, dt.uint8}


def write_into(op: str, x: Value, *operands: Value, **details: Any) -> Value:
    """A kernel that changes parts of `x` where it lies, moving about as much as `operands` hold."""
    sizes = [int(operand.spec.nbytes) for operand in operands]
    written: Value = launch(
        op, x, *operands, bytes_read=sum(sizes), bytes_written=max(sizes), **details
    )
    return written


def copy_of(x: Value) -> Value:
    cause = "is copied, since the kernel writes into its input"
    return launch("TensorMove", x, reason=Reason.FORMAT, cause=cause)


def sorted_indices(index: Value, keys: DType = dt.float32) -> tuple[Value, ...]:
    """Indices in rising order, and where each was. The 910B sorts int32's bits as float32."""
    if index.spec.size == 1:
        return index, constant(0, dt.int32)
    bits = Reinterpret(flattened(index), dtype=keys)
    return launch("Sort", bits, out=[bits, bits.spec.dense(dt.int32)], attrs={"axis": 0})


@recipe("aclnnScatter", "aclnnScatterValue", "aclnnScatterAdd", "aclnnScatterReduce")
def scatter(
    chip: Chip,
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Scalar,
    *,
    reduce: int = _ADD,
    includeSelf: bool = True,
    out: Out,
) -> None:
    """Before the 950 the axis is moved last, unless an expanded index names whole rows."""
    if index.is_empty:
        return store(out, self.load())
    x, axis = with_an_axis(self.load()), dim % max(self.ndim, 1)
    is_scalar = isinstance(src, Scalar)
    updates = BroadcastTo(src.load(self.dtype), shape=index.shape) if is_scalar else src.load()
    updates = with_an_axis(updates)
    is_on_core = self.dtype in _ON_AI_CORE and not chip.is_310p
    if is_on_core and includeSelf and _names_rows(index.spec, axis):
        if chip.is_910b:
            return store(out, _scatter_rows(x, index, updates, reduce))
        fits = index.shape == updates.shape and x.shape[1:] == updates.shape[1:]
        if chip.is_950 and x.ndim == 2 and fits and reduce in (_REPLACE, _ADD):
            op = "ScatterAdd" if reduce == _ADD else "ScatterUpdate"
            return store(out, write_into(op, x, _unexpanded(index), updates))
    last = x.ndim - 1 if is_on_core and not chip.is_950 else axis
    why, picks = "the kernel scatters along the last axis", with_an_axis(index.load())
    x, picks, updates = [swap_axes(item, axis, last, why) for item in (x, picks, updates)]
    if is_on_core and chip.is_910b:
        picks = launch("LinearIndex", picks, out=picks.spec.dense(dt.int32))
    if (chip.is_950 or (is_on_core and chip.is_910b)) and out.destination is not self.value:
        x = copy_of(x)
    made = write_into("ScatterElements", x, picks, updates)
    return store(out, swap_axes(made, axis, last, why))


def _names_rows(index: TensorSpec, axis: int) -> bool:
    """Whether the index is a vector or matrix, expanded along a last axis that is not scattered."""
    if index.ndim not in (2, 3) or axis == index.ndim - 1 or index.strides[-2:] != (1, 0):
        return False
    return index.strides[0] != 0 and int(index.size) // int(index.shape[-1]) < EXACT_IN_FLOAT32


def _unexpanded(index: Tensor) -> Value:
    return narrow(index.value, index.ndim - 1, 0, 1)


def _scatter_rows(x: Value, index: Tensor, updates: Value, reduce: int) -> Value:
    if x.dtype is dt.uint8:
        x, updates = [cast(item, dt.int32, "the kernel takes no uint8") for item in (x, updates)]
    rows = _unexpanded(index)
    rows = launch("Slice", rows) if index.ndim == 3 else rows
    rows = launch("LinearIndex", rows, out=TensorSpec((rows.spec.size,), dt.int32))
    order = [rows] if reduce == _ADD and not x.dtype.is_float else sorted_indices(rows)
    return write_into("ScatterAddWithSorted", x, updates, *order)


launched_as("aclnnTake", IndexAiCore="GatherV2")
launched_as("aclnnMaxUnpool2d", "aclnnMaxUnpool3d", Fill=lambda node: _zeros_like(node.result.spec))


def _zeros_like(spec: TensorSpec) -> Value:
    return launch("ZerosLike", Empty(shape=spec.shape, dtype=spec.dtype), bytes_read=0)


@recipe("aclnnInplacePut")
def put(chip: Chip, *, accumulate: bool) -> Replacements:
    op = "ScatterNdAdd" if accumulate else "ScatterNdUpdate"
    return as_lowered(IndexPut=lambda node: write_into(op, *node.operands))


@recipe("aclnnHistc")
def histc(chip: Chip, self: Tensor, *, min: Scalar, max: Scalar, out: Out) -> None:
    """The 910B and the 950 find an open range by two reductions."""
    if self.is_empty:
        return store(out, _zeros_like(spec_of(out)))
    x, bounds = self.load(), []
    if min.value == max.value and self.ndim and (chip.is_910b or chip.is_950):
        one = TensorSpec((), x.dtype)
        bounds = [launch(op, x, out=one) for op in ("ReduceMin", "ReduceMax")]
    counts = spec_of(out).dense(dt.float32 if chip.is_910 else dt.int32)
    return store(out, launch("Histogram", x, *bounds, out=counts))


@recipe("aclnnEmbeddingDenseBackward")
def embedding_dense_backward(
    chip: Chip, grad: Tensor, indices: Tensor, rows: int, *, scaleGradByFreq: bool, out: Out
) -> None:
    """V2 sums by sorted indices, but for short rows on the 910B. Only huge tables stay half."""
    if grad.is_empty:
        return store(out, _zeros_like(spec_of(out)))
    count, width, terms = int(indices.spec.size), int(grad.shape[-1]), grad.load()
    is_huge = 2 * (count + rows) * width >= 100 * 2**20 and count >= 512 and not scaleGradByFreq
    if not (chip.is_950 or (chip.is_910b and is_huge)):
        terms = cast(terms, dt.float32, "the kernel sums in float32")
    picks, table = indices.load(), spec_of(out).dense(terms.dtype)
    if chip.is_910b or picks.dtype not in dt.INDICES:
        picks = as_int32(picks)
    is_long = count >= max(width, 512 if terms.dtype is dt.float32 else 1024)
    is_wide = width > 2048 and (rows > 5 * width or (scaleGradByFreq and width < 2 * rows))
    if not (chip.is_910b or (chip.is_950 and (is_long or is_wide))):
        return store(out, launch("EmbeddingDenseGrad", terms, picks, out=table))
    if chip.is_910b and width <= 512 and rows <= EXACT_IN_FLOAT32:
        return store(out, launch("EmbeddingDenseGradV2", terms, picks, out=table, memset=True))
    order = sorted_indices(picks, picks.dtype if chip.is_950 else dt.float32)
    return store(out, write_into("EmbeddingDenseGradV2", _zeros_like(table), terms, *order))


@recipe("aclnnEmbeddingRenorm")
def embedding_renorm(chip: Chip, selfRef: InOut, indices: Tensor) -> None:
    """The rows' factors pass through a gather that changes nothing."""
    if indices.is_empty:
        return leave(selfRef)
    picks, table = flattened(indices.load()), selfRef.load()
    rows = GatherV2(table, picks, axis=0)
    if chip.is_950:
        rows = cast(rows, dt.float32, "the norms are taken in float32")
    factors = launch("Renorm", rows, out=TensorSpec((rows.shape[0], 1), rows.dtype))
    turns = launch("Arange", constant(0, dt.int32), out=picks.spec.dense(dt.int32))
    scaled = (rows * GatherV2(factors, turns, axis=0)).to(table.dtype)
    return store(selfRef, write_into("ScatterUpdate", table, picks, scaled))


@recipe("aclnnEmbeddingBag")
def embedding_bag(
    chip: Chip,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    *others: Any,
    perSampleWeights: Tensor | None,
) -> None:
    """Before the 950, the kernel takes and gives int32."""
    outs = [operand for operand in others if isinstance(operand, Out)]
    table, *numbers = [item.load() for item in (weight, indices, offsets)]
    numbers = [x if chip.is_950 and x.dtype in dt.INDICES else as_int32(x) for x in numbers]
    dtype = dt.int64 if any(x.dtype is dt.int64 for x in numbers) else dt.int32
    specs = [spec_of(outs[0]), *[spec_of(out).dense(dtype) for out in outs[1:]]]
    read = int(indices.spec.size) * int(weight.shape[1]) * weight.dtype.itemsize
    operands = table, *numbers, *([perSampleWeights.load()] if perSampleWeights else [])
    store_each(outs, launch("EmbeddingBag", *operands, out=specs, bytes_read=read))
