"""Core ops without operands."""

from __future__ import annotations

import numpy as np

from opgraph.ir import (
    Dim,
    DType,
    Expr,
    GraphError,
    Kind,
    Number,
    Primitive,
    Shape,
    TensorSpec,
    Value,
)
from opgraph.ir.dtypes import int64
from opgraph.l0.core.views import broadcast_to


def _constant_rule(*, value: Number, dtype: DType) -> TensorSpec:
    held = dtype.convert(value)
    if type(held) is not type(value) or (held != value and value == value):
        raise GraphError(f"{value!r} is not a {dtype} value; the nearest is {held!r}")
    return TensorSpec((), dtype)


def _size_rule(*, size: Dim) -> TensorSpec:
    if not isinstance(size, int | Expr):
        raise GraphError(f"{size!r} is not a dimension")
    return TensorSpec((), int64)


Constant = Primitive(
    "Constant",
    Kind.SOURCE,
    _constant_rule,
    lambda *, value, dtype: np.array(value, dtype.numpy),
    exact=True,
    doc="value, as a 0-d tensor.",
)
DimSize = Primitive(
    "DimSize",
    Kind.SOURCE,
    _size_rule,
    lambda *, size: np.array(size, np.int64),
    doc="A dimension, which may be named, as a 0-d int64.",
)
Iota = Primitive(
    "Iota",
    Kind.SOURCE,
    lambda *, size: TensorSpec((size,), int64),
    lambda *, size: np.arange(size, dtype=np.int64),
    doc="0, 1, ... size - 1, as int64.",
)


def constant(number: Number, dtype: DType) -> Value:
    return Constant(value=dtype.convert(number), dtype=dtype)


def size_of(size: Dim, dtype: DType) -> Value:
    return DimSize(size=size).to(dtype)


def zeros(shape: Shape, dtype: DType) -> Value:
    return broadcast_to(constant(0, dtype), shape)
