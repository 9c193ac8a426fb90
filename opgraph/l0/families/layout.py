"""CANN's layout primitives. They decide what an NPU copies, and change no value."""

from __future__ import annotations

from functools import partial
from typing import Any

from opgraph.ir import DType, GraphError, Kind, Number, Primitive, Shape, TensorSpec, Value
from opgraph.l0.core import views
from opgraph.l0.core.sources import constant, zeros
from opgraph.l0.core.views import Reshape
from opgraph.l0.declare import check_axes, compound


def _view_copy_rule(x: TensorSpec, *, out: TensorSpec) -> TensorSpec:
    if x.dtype is not out.dtype or (x.shape != out.shape and not x.size == out.size == 1):
        raise GraphError(f"cannot copy {x} into {out}")
    return out


def _view_copy(x: Value, *, out: TensorSpec) -> Value:
    return views.reshaped(x, out.shape)


def _broadcast_rule(x: TensorSpec, *, shape: Shape) -> TensorSpec:
    views.check_broadcast(x.shape, shape)
    return TensorSpec(shape, x.dtype)


def _unsqueeze_rule(x: TensorSpec, *, axes: tuple[int, ...]) -> Any:
    rank, sizes = x.ndim + len(axes), iter(x.shape)
    check_axes(axes, rank)
    return Reshape.infer(x, shape=tuple([1 if i in axes else next(sizes) for i in range(rank)]))


def _squeeze_rule(x: TensorSpec, *, axes: tuple[int, ...]) -> Any:
    check_axes(axes, x.ndim)
    return Reshape.infer(x, shape=tuple([n for i, n in enumerate(x.shape) if i not in axes]))


_layout = partial(Primitive, exact=True)
_broadcast = partial(_layout, kind=Kind.VIEW, infer=_broadcast_rule, define=views.broadcast_to)

Contiguous = _layout(
    "Contiguous",
    Kind.POINTWISE,
    lambda x: x if x.is_contiguous else x.dense(),
    define=lambda x: x,
    doc="x in row-major order.",
)
ViewCopy = _layout(
    "ViewCopy",
    Kind.POINTWISE,
    _view_copy_rule,
    define=_view_copy,
    doc="x as it lies in the caller's tensor, whose spec is out.",
)
UnsqueezeNd = _layout(
    "UnsqueezeNd", Kind.VIEW, _unsqueeze_rule, define=views.unsqueeze, doc="x with new axes."
)
SqueezeNd = _layout(
    "SqueezeNd",
    Kind.VIEW,
    _squeeze_rule,
    define=views.squeeze,
    doc="x without these axes of size 1.",
)
BroadcastTo = _broadcast("BroadcastTo", doc="x broadcast to shape.")
Expand = _broadcast("Expand", doc="BroadcastTo, by another of CANN's kernels.")
Fill = _broadcast("Fill", doc="The one element of x, in every place of shape.")


def filled(number: Number, dtype: DType, shape: Shape) -> Value:
    return Fill(constant(number, dtype), shape=shape)


@compound(Kind.VIEW, widens=False, exact=True)
def Transpose(x: Value, *, order: tuple[int, ...]) -> Value:
    """x with its axes in this order."""
    check_axes(sorted(order), x.ndim)
    return views.permute(x, order)


@compound(Kind.SOURCE, widens=False)
def Empty(*, shape: Shape, dtype: DType) -> Value:
    """A tensor that the program allocates. Nothing may rely on its contents."""
    return zeros(shape, dtype)
