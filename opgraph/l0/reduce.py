"""Reductions."""

from __future__ import annotations

from opgraph.ir import Kind, Value
from opgraph.l0.accumulate import Axes, reduce
from opgraph.l0.declare import compound


@compound(Kind.REDUCE)
def ReduceSumOp(x: Value, *, axes: Axes, keepdims: bool) -> Value:
    return reduce(x, "sum", axes, keepdims)
