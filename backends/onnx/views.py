"""Core ops that make, pick or place elements, and the matrix product."""

from __future__ import annotations

from typing import Any

from opgraph.ir import Dim, DType, Number, Shape, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.spec import row_major
from opgraph.l0.core.sources import Constant, DimSize, Iota
from opgraph.l0.core.structural import Argsort, Concat, MatMul, Take
from opgraph.l0.core.views import Reshape, Update, View, Window, replaced

from . import shapes
from .arithmetic import where
from .builder import OnnxValue
from .rules import Site, rule


@rule(Constant)
def constant(site: Site, *, value: Number, dtype: DType) -> OnnxValue:
    return site.builder.constant(value, dtype)


@rule(DimSize)
def dim_size(site: Site, *, size: Dim) -> OnnxValue:
    return site.builder.sizes.scalar(size)


@rule(Iota)
def iota(site: Site, *, size: Dim) -> OnnxValue:
    return shapes.iota(site.builder, size)


@rule(Reshape, broadcasts=True)
def reshape(site: Site, x: OnnxValue, *, shape: Shape) -> OnnxValue:
    if dims.product(x.shape) == 1:
        return shapes.reshape(x, ())
    return shapes.reshape(shapes.expand(x, site.node.operands[0].shape), shape)


@rule(View, broadcasts=True)
def view(site: Site, x: OnnxValue, **attrs: Any) -> OnnxValue:
    """Slice each axis, then transpose. Broadcast axes keep size 1 until a reader expands them."""
    window = Window(**attrs)
    if dims.product(x.shape) == 1:
        return shapes.reshape(x, ())
    held = (1,) * (len(window.starts) - x.ndim) + x.shape
    skipped = len(held) - x.ndim
    walked: list[int | None] = []  # for each axis of x, the result axis that it becomes
    for axis in reversed(range(skipped, len(held))):
        walks = [
            k
            for k, source in enumerate(window.axes)
            if source == axis and window.shape[k] != 1 and window.steps[k] != 0
        ]
        if held[axis] == 1:
            walks = []
        else:
            x = _walk(x, axis - skipped, window.starts[axis], window, walks)
        walked[:0] = [*walks] if walks else [None]
    moved = iter(sorted((k, axis) for axis, k in enumerate(walked) if k is not None))
    x = shapes.transpose(x, [i if k is None else next(moved)[1] for i, k in enumerate(walked)])
    shape = tuple([size if k in walked else 1 for k, size in enumerate(window.shape)])
    return x if (1,) * (len(shape) - x.ndim) + x.shape == shape else shapes.reshape(x, shape)


def _walk(x: OnnxValue, axis: int, start: Dim, window: Window, walks: list[int]) -> OnnxValue:
    """`x` with `axis` replaced by the window's axes `walks`, or by one of size 1 if none."""
    lengths, steps = tuple([window.shape[k] for k in walks]), [window.steps[k] for k in walks]
    if not walks:
        return shapes.narrow(x, axis, start, 1)
    if len(walks) == 1 and isinstance(steps[0], int):
        return shapes.narrow(x, axis, start, lengths[0], steps[0])
    if tuple(steps) == row_major(lengths):
        run = shapes.narrow(x, axis, start, dims.product(lengths))
        return shapes.reshape(run, (*x.shape[:axis], *lengths, *x.shape[axis + 1 :]))
    return shapes.gather(x, shapes.positions(x.builder, start, lengths, steps), axis)


@rule(Update)
def update(site: Site, x: OnnxValue, part: OnnxValue, **attrs: Any) -> OnnxValue:
    window = Window(**attrs)
    if 0 in part.shape:
        return x
    walks = [k for k, size in enumerate(window.shape) if size != 1]
    lengths = {window.axes[k]: window.shape[k] for k in walks if window.steps[k] == 1}
    if [window.axes[k] for k in walks] == [axis for axis in range(x.ndim) if axis in lengths]:
        block = tuple([lengths.get(axis, 1) for axis in range(x.ndim)])
        return _put_block(x, shapes.reshape(part, block), window.starts)
    strides, offset = window.layout(row_major(x.shape))
    places = shapes.positions(site.builder, offset, window.shape, strides)
    flat, places, part = (shapes.reshape(z, (dims.product(z.shape),)) for z in (x, places, part))
    updated = flat.apply("ScatterElements", part, indices=places, sized=flat.shape)
    return shapes.reshape(updated, x.shape)


def _put_block(x: OnnxValue, block: OnnxValue, starts: Shape, axis: int = 0) -> OnnxValue:
    if x.shape == block.shape:
        return block
    start, length = starts[axis], block.shape[axis]
    middle = _put_block(shapes.narrow(x, axis, start, length), block, starts, axis + 1)
    before = shapes.narrow(x, axis, 0, start)
    after = shapes.narrow(x, axis, start + length, x.shape[axis] - start - length)
    return shapes.concat([before, middle, after], axis)


@rule(Concat)
def concat(site: Site, *parts: OnnxValue, axis: int) -> OnnxValue:
    return shapes.concat(parts, axis)


def checked_index(index: OnnxValue) -> OnnxValue:
    """Put a negative index out of range, since ONNX would count it from the end."""
    step = index.step
    if step and step.operator == "TopK" and index is step.outputs[1]:  # always in range
        return index
    return where(index < 0, index.dtype.max, index)


@rule(Take, broadcasts=True)
def take(site: Site, x: OnnxValue, index: OnnxValue, *, axis: int) -> OnnxValue:
    size = site.node.operands[0].shape[axis]
    x, index = (shapes.with_rank(z, len(site.shape)) for z in (x, index))
    x = shapes.expand(x, replaced(x.shape, axis, size))
    end = 1 + max([axis, *(k for k, length in enumerate(index.shape) if length != 1)])
    if dims.product((*index.shape[:axis], *x.shape[axis + 1 : end])) == 1:  # a plain Gather
        x = shapes.reshape(x, (*x.shape[: axis + 1], *x.shape[end:]))
        return shapes.gather(x, checked_index(shapes.reshape(index, index.shape[axis:end])), axis)
    shape = dims.broadcast_shapes(replaced(x.shape, axis, 1), index.shape)
    x = shapes.expand(x, replaced(shape, axis, size))
    index = shapes.expand(checked_index(index), shape)
    return x.apply("GatherElements", indices=index, axis=axis, sized=shape)


def top(x: OnnxValue, count: Dim, axis: int, largest: bool) -> list[OnnxValue]:
    """Values and positions. TopK is stable, and onnxruntime's takes NaN to be the largest."""
    shape = replaced(x.shape, axis, count)
    attrs: dict[str, Any] = {"K": [count], "axis": axis, "largest": int(largest)}
    return x.builder.results("TopK", x, sized=shape, more=[(dt.int64, shape)], **attrs)


@rule(Argsort)
def argsort(site: Site, x: OnnxValue, *, axis: int) -> OnnxValue:
    return top(x, x.shape[axis], axis, largest=False)[1]


@rule(MatMul, broadcasts=True)
def matmul(site: Site, x: OnnxValue, y: OnnxValue) -> OnnxValue:
    x, y = (
        shapes.expand(tensor, (*tensor.shape[:-2], *operand.shape[-2:]))
        for tensor, operand in zip((x, y), site.node.operands, strict=True)
    )
    if x.shape[-1] == 0:
        return x.like(0)
    # onnxruntime crashes as it fuses a Transpose of batch axes into operands of unequal ranks.
    rank = max(x.ndim, y.ndim)
    x, y = (shapes.with_rank(z, rank) if z.ndim > 2 else z for z in (x, y))
    batch = dims.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return x.apply("MatMul", y, sized=(*batch, *site.shape[-2:]))
