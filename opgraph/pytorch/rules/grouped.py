"""`grouped_mm`: a product for each group of rows, columns or terms, as experts use it.

torch_npu has no kernel for it, so PyTorch's own runs. That reads the groups' ends on the host,
and calls `mm` for each group. The calls that keep values leave the ends in a tensor, so that a
graph takes any routing of its tokens.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from opgraph.ir import Dim, dims
from opgraph.ir import dtypes as dt
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.operation import Operation, Rule, cast
from opgraph.pytorch.rules.torch_npu import wait_for

Multiply = Callable[[Operation, Traced, Traced, Traced], Traced]  # of two factors and the ends
_ENDS_READ = "grouped_mm copies its groups' ends to the host"


def _on_device(op: Operation, a: Traced, b: Traced, ends: Traced) -> Traced:
    ends = cast(ends, dt.int64)
    if b.ndim == 3:
        return _by_rows(op, a, b, ends)
    return _by_rows(op, b.T, a.mT, ends).T if a.ndim == 3 else _by_depth(op, a, b, ends)


def _by_rows(op: Operation, rows: Traced, weights: Traced, ends: Traced) -> Traced:
    if rows.spec.is_empty or weights.spec.is_empty:
        return op.zeros((rows.shape[0], weights.shape[-1]), rows.spec.dtype)
    no_bias_or_scales = [None] * 6
    inputs = [rows.contiguous()], [weights], *no_bias_or_scales, ends
    product: Traced = op.call("GroupedMatmulV5", *inputs)[0][0]
    return product


def _by_depth(op: Operation, a: Traced, b: Traced, ends: Traced) -> Traced:
    """Each group's terms are cut into tiles as long as the mean group, and padded with zeros.

    However the terms are shared out, that makes at most two tiles a group.
    """
    (groups,), depth = ends.shape, b.shape[0]
    total = op.zeros((groups, a.shape[0], b.shape[1]), dt.float32)
    if total.spec.is_empty or b.spec.is_empty:
        return cast(total, a.spec.dtype)
    length = (depth + groups - 1) // groups
    starts = op.call("ConstantPadNd", ends[:-1], [1, 0], 0)
    counts = (ends - starts + (length - 1)) // length
    tile_ends, tiles = op.call("Cumsum", counts, 0, dt.int64), _count(op, 2 * groups)
    owners = op.call("ReduceSum", tiles[:, None] >= tile_ends[:-1], [1], False, dt.int64)

    def of_owner(x: Traced) -> Any:
        return op.call("IndexSelect", x, 0, owners)[:, None]

    terms = of_owner(starts - (tile_ends - counts) * length) + tiles[:, None] * length
    terms = terms + _count(op, length)
    terms = op.call("InplaceMaskedFillScalar", terms, terms >= of_owner(ends), depth)
    padded = [op.call("ConstantPadNd", cast(x, dt.float32), [0, 0, 0, 1], 0) for x in (a.T, b)]
    left, right = (op.call("Embedding", x, terms) for x in padded)
    op.call("IndexAdd", total, 0, owners, op.call("BatchMatMul", left.mT, right), 1, out=total)
    return cast(total, a.spec.dtype)


def _count(op: Operation, end: Dim) -> Any:
    return op.call("Arange", 0, end, 1, out=op.tracer.empty((end,), dt.int64))


def _one_by_one(op: Operation, a: Traced, b: Traced, ends: Traced) -> Traced:
    """A recording knows the groups' ends if its tensors have values."""
    groups = dims.fixed(ends.shape[0], "each group has its own call")
    known, total = op.saved.get("offs"), a.shape[0] if b.ndim == 3 else b.shape[a.ndim - 2]
    wait_for(ends, _ENDS_READ if known else f"{_ENDS_READ} (groups taken to be of one size)")
    bounds = [0, *known] if known else [total * i // groups for i in range(groups + 1)]
    *outer, columns = *[groups] * (a.ndim == b.ndim), a.shape[-2], b.shape[-1]
    unit = 16 // a.dtype.itemsize  # PyTorch starts each row at a multiple of 16 bytes
    padded = op.tracer.empty((*outer, (columns + unit - 1) // unit * unit), a.spec.dtype)
    out = padded if padded.shape[-1] == columns else padded.leading(len(outer), columns)
    for group, (start, end) in enumerate(pairwise(bounds)):
        if b.ndim == 3:
            op.call("Mm", a[start:end], b[group], out=out[start:end])
        elif a.ndim == 3:
            op.call("Mm", a[group], b[:, start:end], out=out[:, start:end])
        else:
            op.call("Mm", a[:, start:end], b[start:end], out=out[group])
    return out


def _multiply(op: Operation) -> Multiply:
    return _on_device if op.keeps_values else _one_by_one


def _grouped_mm(op: Operation) -> Any:
    a, b, ends = op.values[:3]
    return op.call("BatchMatMul", a, b) if ends is None else _multiply(op)(op, a, b, ends)


def _gradients(op: Operation) -> Any:
    rows, weights, ends, gradient = op.values
    multiply = _multiply(op)
    return multiply(op, gradient, weights.mT, ends), multiply(op, rows.T, gradient, ends)


RULES: dict[str, Rule] = {
    "_grouped_mm": _grouped_mm,
    # What transformers calls in its place while a model is exported or compiled.
    "transformers::grouped_mm_fallback": _grouped_mm,
    "transformers::grouped_mm_fallback_backward": _gradients,
}
