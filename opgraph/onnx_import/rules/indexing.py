"""Gathers, scatters, and selections whose size depends on the data."""

from __future__ import annotations

from typing import Any

from opgraph.ir import Dim, dims
from opgraph.ir import dtypes as dt
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import import sizes
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.rules.views import narrow, picked
from opgraph.onnx_import.values import Known, Tensor

_REDUCTIONS = {name: name for name in ("none", "add", "mul", "max", "min", "mean")}


def from_front(op: Operation, given: Tensor, size: Dim) -> Traced:
    """Indices without the negative ones, which count from the end and which CANN refuses."""
    index = op.recorder.tensor(given)
    if isinstance(given, Known) and not given.is_named and not (given.array < 0).any():
        return index
    index = index.to(dt.int64)
    return op.where(index < 0, index + size, index)


@rule("Gather")
def gather(op: Operation) -> Any:
    x, axis, given = op.x, op.axis(), op["indices"]
    size = x.shape[axis]
    if isinstance(given, Known) and not given.shape:
        (index,) = op.sizes("indices")
        return picked(x, axis, index + size if sizes.is_negative(index) else index)
    return op.call("GatherV2", x, axis, from_front(op, given, size))


@rule("GatherElements")
def gather_elements(op: Operation) -> Any:
    x, axis = op.x, op.axis()
    return op.call("Gather", x, axis, from_front(op, op["indices"], x.shape[axis]))


def _row_numbers(
    op: Operation, x: Traced, indices: Traced, batch: int = 0
) -> tuple[Traced, Traced]:
    """`x` with the indexed axes as one, and the place on it that each row of `indices` names."""
    depth = batch + dims.fixed(indices.shape[-1], "it is the number of axes that are indexed")
    place = op.filled(0, dt.int64, indices.shape[:-1])
    is_inside = op.filled(True, dt.bool_)
    for axis, size in enumerate(x.shape[:depth]):
        if axis < batch:
            index = op.positions(indices.shape[axis], indices.ndim - 2 - axis)
        else:
            index = from_front(op, indices[..., axis - batch], size)
        place, is_inside = place * size + index, is_inside & (index >= 0) & (index < size)
    rows = dims.product(x.shape[:depth])
    return x.reshape(rows, *x.shape[depth:]), op.where(is_inside, place, -1)


@rule("GatherND")
def gather_nd(op: Operation) -> Any:
    rows, place = _row_numbers(op, op.x, op.tensor("indices"), op.get("batch_dims", 0))
    return op.call("GatherV2", rows, 0, place)


@rule("Scatter ScatterElements")
def scatter_elements(op: Operation) -> Any:
    x, axis, updates = op.x, op.axis(), op.tensor("updates")
    index = from_front(op, op["indices"], x.shape[axis])
    return scattered(op, x, axis, index, sizes.resized(updates, index.shape))


@rule("ScatterND")
def scatter_nd(op: Operation) -> Any:
    x = op.x
    rows, place = _row_numbers(op, x, op.tensor("indices"))
    shape = place.size, dims.product(rows.shape[1:])
    updates = sizes.reshaped(op.tensor("updates"), shape)
    index = place.reshape(place.size, 1).expand(shape)
    return scattered(op, rows.reshape(rows.shape[0], shape[1]), 0, index, updates).reshape(x.shape)


def scattered(op: Operation, x: Traced, axis: int, index: Traced, updates: Traced) -> Any:
    reduction = op.choice("reduction", _REDUCTIONS, "none")
    if x.spec.dtype in dt.WIDE_UNSIGNED and (x.spec.dtype is not dt.uint64 or reduction == "none"):
        x, updates = x.to(dt.int64), updates.to(dt.int64)
    return op.call("Scatter", x, axis, index, updates, reduction)


@rule("TensorScatter")
def tensor_scatter(op: Operation) -> Any:
    cache, update, axis = op.x, op.tensor("update"), op.axis()
    index = op.positions(update.shape[axis], cache.ndim - 1 - axis)
    if (starts := op.optional("write_indices")) is not None:
        index = index + sizes.reshaped(starts, [update.shape[0], *[1] * (cache.ndim - 1)])
    if op.choice("mode", {"linear": False, "circular": True}):
        index = index % cache.shape[axis]
    return scattered(op, cache, axis, index.expand(update.shape), update)


@rule("OneHot")
def one_hot(op: Operation) -> Any:
    (depth,), values = op.sizes("depth"), op.tensor("values")
    axis, index = op.axis(op.x.ndim + 1), op.x.to(dt.int64)
    index = from_front(op, index, depth) if op.version >= 11 else index
    is_hot = index.unsqueeze(axis) == op.positions(depth, index.ndim - axis)
    return op.where(is_hot, picked(values, 0, 1), picked(values, 0, 0))


@rule("ReverseSequence")
def reverse_sequence(op: Operation) -> Any:
    x, time, batch = op.x, op["time_axis"], op["batch_axis"]
    steps = op.positions(x.shape[time], x.ndim - 1 - time)
    shape = [x.shape[batch], *[1] * (x.ndim - 1 - batch)]
    lengths = sizes.reshaped(op.tensor("sequence_lens"), shape)
    index = op.where(steps < lengths, lengths - 1 - steps, steps)
    return op.call("Gather", x, time, index.expand(x.shape))


@rule("NonZero")
def nonzero(op: Operation) -> Any:
    x = op.x
    found = op.call("NonzeroV2", x if x.ndim else x.reshape(1))
    return narrow(found, 0, 0, x.ndim)


@rule("Compress")
def compress(op: Operation) -> Any:
    x, axis = _along_axis(op)
    return op.call("GatherV2", x, axis, op.call("NonzeroV2", op.tensor("condition"))[0])


def _along_axis(op: Operation) -> tuple[Traced, int]:
    """Without an axis, the operator works on the flattened input."""
    return (op.x.reshape(-1), 0) if op.get("axis") is None else (op.x, op.axis())


@rule("Unique")
def unique(op: Operation) -> Any:
    x, axis = _along_axis(op)
    values, inverse, counts = op.call("UniqueDim", x, True, True, axis)
    size = x.shape[axis]
    first = op.filled(size, dt.int64, counts.shape)
    first = op.call("Scatter", first, 0, inverse, op.positions(size), "min")
    if op["sorted"]:
        return values, first, inverse, counts
    first, order = op.call("Sort", first, True, 0)
    inverse = op.call("GatherV2", op.call("Sort", order, True, 0)[1], 0, inverse)
    return (
        op.call("GatherV2", values, axis, order),
        first,
        inverse,
        op.call("GatherV2", counts, 0, order),
    )
