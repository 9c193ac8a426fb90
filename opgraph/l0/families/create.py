"""Tensors whose elements depend on their position, or on nothing."""

from __future__ import annotations

from opgraph.ir import Dim, DType, Kind, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.spec import row_major
from opgraph.l0.core.arithmetic import Equal, Maximum, SelectV2
from opgraph.l0.core.sources import Iota, size_of, zeros
from opgraph.l0.core.views import (
    Update,
    Window,
    along,
    broadcast_to,
    flattened,
    reshaped,
    unsqueeze,
)
from opgraph.l0.declare import compound


@compound(Kind.POINTWISE, widens=False, exact=True)
def ZerosLike(x: Value) -> Value:
    """Zeros with x's shape and dtype."""
    return zeros(x.shape, x.dtype)


@compound(Kind.POINTWISE, widens=False, exact=True)
def OnesLike(x: Value) -> Value:
    return broadcast_to(x.like(1), x.shape)


@compound(Kind.OPAQUE, widens=False)
def Arange(start: Value, step: Value, *, size: Dim, dtype: DType) -> Value:
    """start + i * step for i below size, computed in the operands' type and rounded once."""
    return (start + Iota(size=size).to(step.dtype) * step).to(dtype)


@compound(Kind.OPAQUE, widens=False)
def Linspace(start: Value, end: Value, *, size: Dim, dtype: DType) -> Value:
    """size even steps from start to end. Each half counts from its end, so both are exact."""
    index, count = Iota(size=size), size_of(size, dt.int64)
    step = (end - start) / Maximum(count - 1, 1).to(start.dtype)
    near_start = index < Maximum(count >> 1, 1)
    offset = SelectV2(near_start, index, index - (count - 1)).to(start.dtype)
    return (SelectV2(near_start, start, end) + offset * step).to(dtype)


@compound(Kind.SOURCE, widens=False)
def Eye(*, rows: Dim, columns: Dim, dtype: DType) -> Value:
    """1 on the diagonal, and 0 elsewhere."""
    return Equal(unsqueeze(Iota(size=rows), [1]), Iota(size=columns)).to(dtype)


@compound(Kind.OPAQUE, widens=False)
def OneHot(index: Value, on: Value, off: Value, *, depth: Dim, axis: int) -> Value:
    """A new axis of size depth, which holds on at index and off elsewhere."""
    classes = along(Iota(size=depth), axis, index.ndim + 1)
    return SelectV2(Equal(unsqueeze(index, [axis]).to(dt.int64), classes), on, off)


@compound(Kind.OPAQUE, widens=False)
def FillDiagonal(x: Value, value: Value, *, wrap: bool) -> Value:
    """x with value on its diagonal, which with wrap restarts in a tall matrix after a gap."""
    rows, columns = x.shape[:2]
    wraps = wrap and rows != columns
    length = (rows + 1) * columns // (columns + 1) if wraps else dims.minimum(rows, columns)
    if length == 0:
        return x
    window = Window((length,), (0,), (0,), (sum(row_major(x.shape)),))
    flat = flattened(x)
    return reshaped(Update(flat, broadcast_to(value, (length,)), **window._asdict()), x.shape)
