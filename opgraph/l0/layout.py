"""CANN's layout primitives. They decide what an NPU copies, and change no value."""

from __future__ import annotations

from typing import Any

from opgraph.ir import DType, GraphError, Kind, Primitive, Shape, TensorSpec, Value
from opgraph.l0 import views
from opgraph.l0.declare import check_axes, compound
from opgraph.l0.sources import constant
from opgraph.l0.views import Reshape


def _view_copy_rule(x: TensorSpec, *, out: TensorSpec) -> TensorSpec:
    if x.dtype is not out.dtype or (x.shape != out.shape and not x.size == out.size == 1):
        raise GraphError(f"cannot copy {x} into {out}")
    return out


def _view_copy(x: Value, *, out: TensorSpec) -> Value:
    return views.reshaped(x, out.shape)


def _broadcast_rule(x: TensorSpec, *, shape: Shape) -> TensorSpec:
    views.check_broadcast(x.shape, shape)
    return TensorSpec(shape, x.dtype)


def _unsqueezed(x: Any, axes: tuple[int, ...]) -> Shape:
    check_axes(axes, x.ndim + len(axes))
    sizes = iter(x.shape)
    return tuple([1 if axis in axes else next(sizes) for axis in range(x.ndim + len(axes))])


def _squeezed(x: Any, axes: tuple[int, ...]) -> Shape:
    check_axes(axes, x.ndim)
    return tuple([size for axis, size in enumerate(x.shape) if axis not in axes])


Contiguous = Primitive(
    "Contiguous",
    Kind.POINTWISE,
    lambda x: x if x.is_contiguous else x.dense(),
    define=lambda x: x,
    exact=True,
)
# The operand as it lies in the caller's tensor, whose spec is `out`.
ViewCopy = Primitive("ViewCopy", Kind.POINTWISE, _view_copy_rule, define=_view_copy, exact=True)
UnsqueezeNd = Primitive(
    "UnsqueezeNd",
    Kind.VIEW,
    lambda x, *, axes: Reshape.infer(x, shape=_unsqueezed(x, axes)),
    define=lambda x, *, axes: views.unsqueeze(x, axes),
    exact=True,
)
SqueezeNd = Primitive(
    "SqueezeNd",
    Kind.VIEW,
    lambda x, *, axes: Reshape.infer(x, shape=_squeezed(x, axes)),
    define=lambda x, *, axes: views.squeeze(x, axes),
    exact=True,
)
BroadcastTo = Primitive(
    "BroadcastTo", Kind.VIEW, _broadcast_rule, define=views.broadcast_to, exact=True
)
Expand = Primitive("Expand", Kind.VIEW, _broadcast_rule, define=views.broadcast_to, exact=True)
Fill = Primitive("Fill", Kind.VIEW, _broadcast_rule, define=views.broadcast_to, exact=True)


@compound(Kind.VIEW, widens=False, exact=True)
def Transpose(x: Value, *, order: tuple[int, ...]) -> Value:
    check_axes(sorted(order), x.ndim)
    return views.permute(x, order)


@compound(Kind.SOURCE, widens=False)
def Empty(*, shape: Shape, dtype: DType) -> Value:
    """A tensor that the program allocates. Nothing may rely on its contents."""
    return views.broadcast_to(constant(0, dtype), shape)
