"""Operators that rearrange, cut, join or pad."""

from __future__ import annotations

import itertools
import math
from contextlib import suppress
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from opgraph.ir import Dim, Expr, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import Window, replaced
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import import sizes
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.reading import InvalidModel
from opgraph.onnx_import.values import Known


def narrow(x: Traced, axis: int, start: Dim, length: Dim, step: int = 1) -> Traced:
    whole = Window.whole(x.shape)
    window = Window(
        replaced(whole.shape, axis, length),
        whole.axes,
        replaced(whole.starts, axis, 0 if length == 0 else start),
        replaced(whole.steps, axis, 1 if length in (0, 1) else step),
    )
    return x if window == whole else x.window(window)


def picked(x: Traced, axis: int, index: Dim) -> Traced:
    """A view of one position, without the axis."""
    return x[(*[slice(None)] * axis, index, ...)]


def flipped(x: Traced, axis: int) -> Traced:
    return narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


@rule("Identity")
def identity(op: Operation) -> Any:
    return op.inputs[0]


@rule("Reshape")
def reshape(op: Operation) -> Any:
    x, given = op.x, op.elements("shape")
    for axis, size in enumerate(x.shape[: 0 if op.get("allowzero") else len(given)]):
        given[axis] = _replacing(op, given[axis], 0, size)
    from_data = [size for size in given if isinstance(size, Traced)]
    if from_data:
        known = dims.product([size for size in given if not isinstance(size, Traced)])
        missing = op.filled(x.size, dt.int64) // -math.prod(from_data, start=known)
        given = [_replacing(op, n, -1, missing) if isinstance(n, Traced) else n for n in given]
    shape = list(map(op.recorder.size, given))
    if -1 in shape:
        shape[shape.index(-1)] = x.size // -dims.product(shape)
    return sizes.reshaped(x, shape)


def _replacing(op: Operation, size: Dim | Traced, marker: int, meaning: Dim | Traced) -> Any:
    if isinstance(size, Traced):
        return op.where(size != marker, size, meaning)
    return meaning if size == marker else size


@rule("Flatten")
def flatten(op: Operation) -> Any:
    x, axis = op.x, op["axis"]
    return x.reshape(dims.product(x.shape[:axis]), dims.product(x.shape[axis:]))


@rule("Squeeze")
def squeeze(op: Operation) -> Any:
    x, axes = op.x, op.numbers("axes")
    if not axes:
        for size in x.shape:
            if isinstance(size, Expr):
                x.tracer.conditions.append(f"{size} != 1")
        return x.squeeze()
    dropped = normalize_axis_tuple(axes, x.ndim)
    return sizes.resized(x, [1 if i in dropped else n for i, n in enumerate(x.shape)]).squeeze(axes)


@rule("Unsqueeze")
def unsqueeze(op: Operation) -> Any:
    return op.x.unsqueeze(op.numbers("axes"))


@rule("Transpose")
def transpose(op: Operation) -> Any:
    return op.x.transpose(op.get("perm"))


@rule("Expand")
def expand(op: Operation) -> Any:
    x, wanted = op.x, tuple(op.sizes("shape"))
    own = [*[1] * len(wanted), *x.shape][-len(wanted) :] if wanted else []
    targets = []
    for size, target in zip(own, wanted, strict=True):
        if isinstance(target, Expr) and size not in (1, target):
            x.tracer.conditions.append(f"{target} == {size} or {target} == 1")
            target = size
        targets.append(target)
    shape = sizes.broadcast_shape(x.shape, tuple(targets))
    x = sizes.fitted(x, shape)
    return x if x.shape == shape else x.expand(shape)


@rule("Tile")
def tile(op: Operation) -> Any:
    x, repeats = op.x, op.sizes("repeats")
    if len(repeats) != x.ndim:
        raise InvalidModel(f"it has {len(repeats)} repeats for {x.ndim} axes")
    return op.call("Repeat", x, repeats) if repeats else x


@rule("Slice")
def slice_(op: Operation) -> Any:
    x, starts, ends = op.x, op.elements("starts"), op.elements("ends")
    axes = normalize_axis_tuple(op.numbers("axes", range(len(starts))), x.ndim)
    steps = op.numbers("steps", [1] * len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis]
        if step > 0:
            first, stop = (_bound(op, bound, size, 0, size) for bound in (start, end))
        else:
            first, stop = _bound(op, start, size, 0, size - 1), _bound(op, end, size, -1, size - 1)
        length = -((first - stop) // step)
        x = narrow(x, axis, first, sizes.at_least(length, 0, op.recorder.input_names), step)
    return x


def _bound(op: Operation, bound: Dim | Traced, size: Dim, low: int, high: Dim) -> Dim:
    if isinstance(bound, Traced):
        inside = op.call("Clamp", op.where(bound < 0, bound + size, bound), low, high)
        return op.recorder.size(inside - low) + low
    if isinstance(bound, int) and abs(bound) >= dt.int32.max:  # how exporters say "to the end"
        if abs(bound) < dt.int64.max // 2:
            sizes.require_nonnegative(abs(bound) - size)
        return high if bound > 0 else low
    position = bound + size if sizes.is_negative(bound) else bound
    names = op.recorder.input_names
    return sizes.at_most(sizes.at_least(position, low, names), high, names)


@rule("Split")
def split(op: Operation) -> Any:
    x, axis, count = op.x, op.axis(), len(op.outputs)
    size = x.shape[axis]
    each = -(-size // count)
    return tuple(
        pieces(x, axis, op.sizes("split") or [*[each] * (count - 1), size - each * (count - 1)])
    )


def pieces(x: Traced, axis: int, lengths: list[Dim]) -> list[Traced]:
    sizes.require_equal(sum(lengths), x.shape[axis])
    starts = itertools.accumulate(lengths, initial=0)
    return [narrow(x, axis, *piece) for piece in zip(starts, lengths, strict=False)]


@rule("Concat")
def concat(op: Operation) -> Any:
    result = joined(op, op.tensors, op.axis())
    if result.ndim == 1 and result.spec.dtype is dt.int64:
        op.recorder.pieces[result.handle] = op.inputs
    return result


def joined(op: Operation, tensors: list[Traced], axis: int) -> Traced:
    columns = enumerate(zip(*[x.shape for x in tensors], strict=True))
    shape = tuple([0 if i == axis else sizes.common_size(column) for i, column in columns])
    fitted = [sizes.resized(x, replaced(shape, axis, x.shape[axis])) for x in tensors]
    result: Traced = op.call("Cat", fitted, axis)
    return result


@rule("Pad")
def pad(op: Operation) -> Any:
    x, amounts = op.x, op.sizes("pads")
    axes = normalize_axis_tuple(op.numbers("axes", range(x.ndim)), x.ndim)
    given = dict(
        zip(axes, zip(amounts[: len(axes)], amounts[len(axes) :], strict=True), strict=True)
    )
    pairs = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    source_of = op.choice("mode", {"constant": None, **_SOURCES})
    if source_of:
        if op["mode"] in _PADDING_APIS and x.ndim in (3, 4, 5) and pairs[:2] == [(0, 0)] * 2:
            amounts = [amount for pair in reversed(pairs[2:]) for amount in pair]
            with suppress(AclnnError):
                if all(map(dims.is_nonnegative, amounts)):
                    return op.call(f"{_PADDING_APIS[op['mode']]}Pad{x.ndim - 2}d", x, amounts)
        for axis, (before, after) in enumerate(pairs):
            x = _padded_from_itself(op, x, axis, before, after, source_of)
        return x
    value = op.get("constant_value", op.get("value", 0))
    if isinstance(value, Known):
        value = op.recorder.tensor(value) if value.is_named else value.array.item()
    return padded(op, x, pairs, value)


def padded(op: Operation, x: Traced, pairs: list[tuple[Dim, Dim]], value: Any) -> Traced:
    """With a number or a tensor's one element. `pairs` are for the last axes; negatives crop."""
    amounts = [amount for pair in reversed(pairs) for amount in pair]
    if isinstance(value, Traced) and any(amount != 0 for amount in amounts):
        inside = padded(op, op.filled(True, dt.bool_, x.shape[-len(pairs) :]), pairs, False)
        return op.where(inside, padded(op, x, pairs, 0), value.reshape(()))
    added = [dims.maximum(amount, 0) for amount in amounts]
    removed = [amount - more for amount, more in zip(amounts, added, strict=True)]
    for step in added, removed:  # in this order, as one side may crop what the other adds
        if any(amount != 0 for amount in step):
            x = op.call("ConstantPadNd", x, step, value)
    return x


def _reflected(op: Operation, at: Traced, size: Dim) -> Any:
    period = dims.maximum(2 * size - 2, 1)
    return op.call("Minimum", at % period, -at % period)


_PADDING_APIS = {"edge": "Replication", "reflect": "Reflection"}
# For each mode, where a position outside an axis takes its element from.
_SOURCES = {
    "edge": lambda op, at, size: op.call("Clamp", at, 0, size - 1),
    "wrap": lambda op, at, size: at % size,
    "reflect": _reflected,
}


def _padded_from_itself(
    op: Operation, x: Traced, axis: int, before: Dim, after: Dim, source_of: Any
) -> Traced:
    """Unlike CANN's padding APIs, this takes any axis, and amounts that exceed its size."""
    crops = [dims.maximum(-amount, 0) for amount in (before, after)]
    x = narrow(x, axis, crops[0], x.shape[axis] - sum(crops))
    before, after, size = before + crops[0], after + crops[1], x.shape[axis]
    if before == after == 0:
        return x
    at = op.call("Arange", -before, size + after, 1)
    result: Traced = op.call("GatherV2", x, axis, source_of(op, at, size))
    return result


@rule("Trilu")
def triangle(op: Operation) -> Any:
    x, diagonal = op.x, op.get("k")
    if diagonal is None or (isinstance(diagonal, Known) and not diagonal.is_named):
        return op.call("Triu" if op["upper"] else "Tril", x, *op.numbers("k"))
    offsets = op.positions(x.shape[-1]) - op.positions(x.shape[-2], 1)
    limit = op.tensor("k").reshape(())
    return op.where(offsets >= limit if op["upper"] else offsets <= limit, x, 0)
