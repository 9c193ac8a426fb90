"""Running products, sums and extremes."""

from __future__ import annotations

from opgraph.ir import Kind, Value
from opgraph.l0.accumulate import Axes, Scan
from opgraph.l0.declare import compound


@compound(Kind.SCAN)
def Cumprod(x: Value, *, axes: Axes) -> Value:
    return Scan(x, combine="prod", axes=axes)
