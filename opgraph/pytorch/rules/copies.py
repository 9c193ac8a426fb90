"""Casts, copies, fills and new tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from opgraph.ir import dtypes as dt
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.layouts import axis_order, copy_in_order
from opgraph.pytorch.operation import NoApi, Operation, Rule, cast
from opgraph.pytorch.rules import views

KEEPS_ORDER = (None, torch.preserve_format)
LISTED_ORDER = (torch.channels_last, torch.channels_last_3d)


def _converted(op: Operation) -> Traced:
    """PyTorch rounds to float8 by way of float32, and saturates where it has no infinity."""
    if op.dtype not in dt.FLOAT8 or op.dtype is op.x.spec.dtype:
        return cast(op.x, op.dtype)
    x = cast(op.x, dt.float32)
    if op.dtype is dt.float8_e4m3fn:
        x = op.call("Clamp", x, op.dtype.min, op.dtype.max)
    return cast(x, op.dtype)


def _clone(op: Operation) -> Traced:
    x = _converted(op)
    if op.get("memory_format") in LISTED_ORDER:
        return copy_in_order(x, axis_order(op.fake_result))
    return x.copy() if x is op.x else x


def _contiguous(op: Operation) -> Traced:
    if op["memory_format"] not in LISTED_ORDER:
        return op.x.contiguous()
    return op.x if has_wanted_order(op) else _clone(op)


def has_wanted_order(op: Operation) -> bool:
    return op.x.permute(axis_order(op.fake_result)).spec.is_contiguous


def _to(op: Operation) -> Traced:
    return _clone(op) if to_copies(op) else op.x


def to_copies(op: Operation) -> bool:
    """Whether `.to` makes a new tensor."""
    if op.dtype is not op.x.spec.dtype or op.get("copy"):
        return True
    wanted = op.get("memory_format")
    return wanted not in KEEPS_ORDER and op.fakes["self"].stride() != op.fake_result.stride()


def _dropout(op: Operation) -> Traced:
    if op["train"] and op["p"]:
        raise NoApi("in training it is made of a draw and a product")
    return op.x


def _target_or_new(op: Operation) -> Traced:
    return op.empty() if op.target is None else op.target


def _copy(op: Operation) -> Any:
    return op.call("InplaceCopy", _target_or_new(op), op.tensor(op["src"], _source_dtype(op)))


def _source_dtype(op: Operation) -> dt.DType:
    return op["src"].spec.dtype if isinstance(op["src"], Traced) else op.dtype


def _zeros(op: Operation) -> Any:
    return op.call("InplaceZero", _target_or_new(op))


def _ones(op: Operation) -> Any:
    if op.dtype.is_complex:
        return op.call("InplaceFillScalar", op.empty(), 1)
    return op.ones(op.shape, op.dtype)


def _fill(name: str, op: Operation) -> Any:
    form = "Tensor" if isinstance(op[name], Traced) else "Scalar"
    return op.call(f"InplaceFill{form}", _target_or_new(op), op[name])


def writeable_copy(op: Operation) -> Traced:
    if op.target is not None:
        return op.target
    copy: Traced = op.call("InplaceCopy", op.empty(), op.x)
    return copy


def _masked_fill(op: Operation) -> Any:
    form = "Tensor" if isinstance(op["value"], Traced) else "Scalar"
    return op.call(f"InplaceMaskedFill{form}", writeable_copy(op), op["mask"], op["value"])


def _fill_diagonal(op: Operation) -> Any:
    return op.call("InplaceFillDiagonal", writeable_copy(op), op["fill_value"], op["wrap"])


def _scatter_into(view: str, op: Operation) -> Traced:
    """A copy of the tensor, with `src` written to a view of it."""
    return _write_to_view(view, op, writeable_copy(op), "src")


def _view_backward(view: str, op: Operation) -> Traced:
    return _write_to_view(view, op, op.zeros(op.shape, op.dtype), "grad_output")


def _write_to_view(view: str, op: Operation, whole: Traced, source: str) -> Traced:
    arguments = dict(zip(op.arguments, [whole, *op.values[1:]], strict=True))
    place = views.RULES[view](
        Operation(op.tracer, arguments, op.fakes, op.fakes[source], op.conditions)
    )
    op.call("InplaceCopy", place, op[source])
    return whole


def _arange(op: Operation) -> Any:
    dtype = op.dtype if op.dtype in dt.FLOATS | dt.INDICES else dt.int64
    bounds = op.get("start", 0), op["end"], op.get("step", 1)
    if dtype.is_integer and any(isinstance(x, float) and x % 1 for x in bounds):
        raise NoApi("it has fractional bounds and an integer dtype")
    if dtype is dt.int64 and not any(isinstance(bound, float) for bound in bounds):
        return op.call("Arange", *bounds)
    return op.call("Arange", *bounds, out=op.tracer.empty(op.shape, dtype))


def _spaced(api: str, op: Operation) -> Any:
    ends, rest = op.values[:2], op.values[2 : 3 + ("base" in op.arguments)]
    if op.dtype.is_integer and api == "LogSpace" and op["steps"] == 1:
        return op.call("InplaceFillScalar", op.empty(), int(op["base"] ** op["start"]))
    if op.dtype.is_integer:  # PyTorch truncates the ends first, but for that case
        ends = [int(end) if isinstance(end, float) else end for end in ends]
    return op.call(api, *ends, *rest, out=op.empty())


def _eye(op: Operation) -> Any:
    dtype = dt.float32 if op.dtype in dt.COMPLEX | {dt.float64} else op.dtype
    return op.call("Eye", *op.shape, out=op.tracer.empty(op.shape, dtype))


def _one_hot(op: Operation) -> Any:
    on, off = op.tensor(1, op.dtype), op.tensor(0, op.dtype)
    x, classes = op.x, op.shape[-1]
    if op.keeps_values:  # aclnnOneHot gives zeros for a class out of range, but a gather refuses it
        x = op.call("GatherV2", op.call("Arange", 0, classes, 1), 0, x)
    return op.call("OneHot", x, classes, on, off)


DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
MAY_ALIAS: dict[str, Rule] = {
    **dict.fromkeys(("to", "type_as"), _to),
    **dict.fromkeys(DROPOUTS, _dropout),
    "contiguous": _contiguous,
}

_EMPTY = ("empty", "empty_like", "new_empty")
RULES: dict[str, Rule] = {
    **dict.fromkeys(("clone", "_to_copy", "lift_fresh_copy"), _clone),
    **dict.fromkeys((*_EMPTY, "empty_strided", "new_empty_strided"), Operation.empty),
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), _zeros),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), _ones),
    **dict.fromkeys(("full", "full_like", "new_full"), partial(_fill, "fill_value")),
    "fill": partial(_fill, "value"),
    "scalar_tensor": partial(_fill, "s"),
    "copy": _copy,
    "masked_fill": _masked_fill,
    "fill_diagonal": _fill_diagonal,
    "slice_scatter": partial(_scatter_into, "slice.Tensor"),
    "select_scatter": partial(_scatter_into, "select"),
    "slice_backward": partial(_view_backward, "slice.Tensor"),
    "select_backward": partial(_view_backward, "select"),
    "arange": _arange,
    "linspace.default": partial(_spaced, "Linspace"),
    "logspace.default": partial(_spaced, "LogSpace"),
    "eye": _eye,
    "one_hot": _one_hot,
}
