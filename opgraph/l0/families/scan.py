"""Running products, sums and extremes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opgraph.ir import DType, Kind, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import Axes, Scan, positions
from opgraph.l0.core.arithmetic import SelectV2
from opgraph.l0.core.sources import zeros
from opgraph.l0.core.structural import Concat
from opgraph.l0.declare import compound
from opgraph.l0.families.reduce import holds_extreme


@compound(Kind.SCAN)
def Cumprod(x: Value, *, axes: Axes) -> Value:
    return Scan(x, combine="prod", axes=axes)


def _cumsum_kind(attrs: Mapping[str, Any]) -> Kind:
    """An exclusive or reversed sum also moves elements, and so fuses with nothing."""
    return Kind.OPAQUE if attrs["exclusive"] or attrs["reverse"] else Kind.SCAN


@compound(_cumsum_kind)
def Cumsum(x: Value, *, axes: Axes, exclusive: bool, reverse: bool) -> Value:
    """The running sum: if exclusive, before each element; if reverse, from the end."""
    sums = Scan(views.flip(x, axes[0]) if reverse else x, combine="sum", axes=axes)
    if exclusive and not x.spec.is_empty:
        first = dims.minimum(x.shape[axes[0]], 1)
        start = zeros(views.replaced(x.shape, axes[0], first), x.dtype)
        earlier = views.narrow(sums, axes[0], 0, x.shape[axes[0]] - first)
        sums = Concat(start, earlier, axis=axes[0])
    return views.flip(sums, axes[0]) if reverse else sums


def _running_extreme(x: Value, combine: str, axes: Axes, index: DType) -> tuple[Value, Value]:
    """The values, and the latest index at which each was met."""
    values = Scan(x, combine=combine, axes=axes)
    met_at = SelectV2(holds_extreme(x, values), positions(x, axes[0]).to(index), 0)
    return values, Scan(met_at, combine="max", axes=axes)


@compound(Kind.SCAN)
def CummaxOutInt32(x: Value, *, axes: Axes) -> tuple[Value, Value]:
    """The running maximum, and its latest index as int32."""
    return _running_extreme(x, "max", axes, dt.int32)


@compound(Kind.SCAN)
def CummaxOutInt64(x: Value, *, axes: Axes) -> tuple[Value, Value]:
    """The running maximum, and its latest index as int64."""
    return _running_extreme(x, "max", axes, dt.int64)


@compound(Kind.SCAN)
def CumminOutInt32(x: Value, *, axes: Axes) -> tuple[Value, Value]:
    """The running minimum, and its latest index as int32."""
    return _running_extreme(x, "min", axes, dt.int32)


@compound(Kind.SCAN)
def CumminOutInt64(x: Value, *, axes: Axes) -> tuple[Value, Value]:
    """The running minimum, and its latest index as int64."""
    return _running_extreme(x, "min", axes, dt.int64)
