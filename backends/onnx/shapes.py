"""ONNX's operators on shapes, each left out where it would do nothing."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.ir import Dim, Expr, Shape, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import replaced

from .builder import Builder, OnnxValue


def reshape(x: OnnxValue, shape: Shape) -> OnnxValue:
    while x.shape != shape and (
        source := x.source("Reshape") or x.source("Squeeze") or x.source("Unsqueeze")
    ):
        if source.shape == x.shape:  # an input, which must wait for the checks on sizes
            break
        x = source
    if x.shape == shape:
        return x
    named = [axis for axis, size in enumerate(shape) if isinstance(size, Expr)]
    if x.value is not None and not named:
        return x.builder.constant(x.value.reshape(list(map(int, shape))), x.dtype)
    if len(named) <= 1:
        listed = replaced(shape, named[0], -1) if named else shape
        return x.apply("Reshape", shape=listed, sized=shape)
    if _without_ones(x.shape) == _without_ones(shape):
        return _moved_ones(x, shape)
    if x.builder.opset >= 14:
        return x.apply("Reshape", shape=shape, sized=shape, allowzero=1)
    # Below opset 14, a 0 in Reshape's argument keeps the operand's size, so that must be 0 too.
    if any(x.shape[axis : axis + 1] != (shape[axis],) for axis in named):
        leading = tuple([dims.minimum(size, 1) for size in shape[:-1]])
        flat = reshape(x, (dims.product(x.shape),))
        x = flat.apply("Expand", shape=(*leading, 1), sized=(*leading, *flat.shape))
    return x.apply("Reshape", shape=shape, sized=shape)


def _without_ones(shape: Shape) -> Shape:
    return tuple([size for size in shape if size != 1])


def _moved_ones(x: OnnxValue, shape: Shape) -> OnnxValue:
    if old := [axis for axis, size in enumerate(x.shape) if size == 1]:
        x = x.apply("Squeeze", axes=old, sized=_without_ones(shape))
    if new := [axis for axis, size in enumerate(shape) if size == 1]:
        x = x.apply("Unsqueeze", axes=new, sized=shape)
    return x


def with_rank(x: OnnxValue, rank: int) -> OnnxValue:
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def expand(x: OnnxValue, shape: Shape) -> OnnxValue:
    padded = (1,) * (len(shape) - x.ndim) + x.shape
    if padded == shape:
        return reshape(x, shape)
    grown = [1 if held == size else size for held, size in zip(padded, shape, strict=True)]
    return x.apply("Expand", shape=grown, sized=shape)


def transpose(x: OnnxValue, order: Sequence[int]) -> OnnxValue:
    if x.step and (source := x.source("Transpose")):
        return transpose(source, [x.step.attrs["perm"][axis] for axis in order])
    shape = tuple([x.shape[axis] for axis in order])
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(x, shape)
    return x.apply("Transpose", perm=list(order), sized=shape)


def move_axis(x: OnnxValue, source: int, destination: int) -> OnnxValue:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def narrow(x: OnnxValue, axis: int, start: Dim, length: Dim, step: int = 1) -> OnnxValue:
    size = x.shape[axis]
    if (start, length, step) == (0, size, 1):
        return x
    if step < 0 and isinstance(length, Expr) and (start, length, step) != (size - 1, size, -1):
        # An empty walk may start at -1, which Slice would take for the last element.
        rising = narrow(x, axis, start + (length - 1) * step, length, -step)
        return narrow(rising, axis, length - 1, length, -1)
    # Bounds that count from the end need no size at run time.
    end = start + length * step
    past = end - size
    if step < 0:
        end = int(dt.int64.min) if end == -1 else past
    elif isinstance(size, Expr) and isinstance(past, int):
        end = past if past < 0 else int(dt.int64.max)
    before = start - size
    if isinstance(size, Expr) and isinstance(before, int) and before < 0:
        start = before
    steps = {} if step == 1 else {"steps": [step]}
    sized = replaced(x.shape, axis, length)
    return x.apply("Slice", starts=[start], ends=[end], axes=[axis], sized=sized, **steps)


def concat(parts: Sequence[OnnxValue], axis: int) -> OnnxValue:
    first, *others = [part for part in parts if part.shape[axis] != 0]
    length = sum((part.shape[axis] for part in others), first.shape[axis])
    sized = replaced(first.shape, axis, length)
    return first.apply("Concat", *others, axis=axis, sized=sized) if others else first


def gather(x: OnnxValue, index: OnnxValue, axis: int) -> OnnxValue:
    sized = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    return x.apply("Gather", indices=index, axis=axis, sized=sized)


def iota(builder: Builder, size: Dim) -> OnnxValue:
    return builder.apply("Range", 0, builder.sizes.scalar(size), 1, sized=(size,))


def positions(builder: Builder, start: Dim, shape: Shape, steps: Sequence[Dim]) -> OnnxValue:
    """For each index into `shape`, `start` plus the sum of its parts times `steps`."""
    total = builder.sizes.scalar(start)
    for axis, (size, step) in enumerate(zip(shape, steps, strict=True)):
        walk = iota(builder, size)
        walk = walk if step == 1 else walk * builder.sizes.scalar(step)
        walk = reshape(walk, (size,) + (1,) * (len(shape) - axis - 1))
        total = walk if total.number == 0 else total + walk
    return total
