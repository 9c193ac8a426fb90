"""Steps that the elementwise APIs of two or three arguments share."""

from __future__ import annotations

from opgraph.ir import DType, Shape, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.casts import Cast
from opgraph.l0.declare import MixedPairs
from opgraph.l0.layout import BroadcastTo
from opgraph.lowering.checks import broadcast
from opgraph.lowering.operands import Argument, Casts, Out, Scalar
from opgraph.lowering.promotion import can_cast

# What most of these APIs accept: everything but uint16, uint32 and uint64.
COMMON = dt.ALL - dt.WIDE_UNSIGNED
COMMON_REAL = COMMON - dt.COMPLEX


def load(dtype: DType, *arguments: Argument, cast_scalars: bool = False) -> list[Value]:
    """Arguments that broadcast together, as `dtype`. Some diagrams show a Cast on scalars too."""
    broadcast(*arguments)
    values = []
    for argument in arguments:
        value = argument.load(dtype)
        shows_cast = cast_scalars and isinstance(argument, Scalar)
        values.append(Cast(value, dtype=dtype) if shows_cast else value)
    return values


def load_mixed(dtype: DType, x: Argument, y: Argument, mixed: MixedPairs) -> list[Value]:
    """As `load`, but with no Cast for two tensors whose types the kernel takes together."""
    if isinstance(x, Scalar) or isinstance(y, Scalar) or {x.dtype, y.dtype} not in mixed:
        return load(dtype, x, y)
    broadcast(x, y)
    return [x.load(), y.load()]


def expanded(value: Value, shape: Shape) -> Value:
    return value if value.shape == shape else BroadcastTo(value, shape=shape)


def inexact(dtype: DType) -> DType:
    """The type in which a function that has fractions for results computes."""
    return dtype if dtype in dt.INEXACT else dt.float32


def store_as_promoted(out: Out, result: Value, promoted: DType) -> None:
    """For APIs that check `out` against the promoted type, though they compute in another."""
    if out.given and not can_cast(promoted, out.given.dtype):
        out.refuse(f"is {out.given.dtype}, which the promoted {promoted} cannot be cast to")
    out.store(result, Casts.ANY)
