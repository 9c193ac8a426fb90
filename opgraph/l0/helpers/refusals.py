"""Refusals of a tensor's values, which come only when a graph runs."""

from __future__ import annotations

from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.accumulate import reduce
from opgraph.l0.core.arithmetic import Equal, SelectV2
from opgraph.l0.core.sources import Iota, constant
from opgraph.l0.core.structural import BadData, Take
from opgraph.l0.core.views import reshaped


def refused_if(is_bad: Value, reason: BadData, x: Value) -> Value:
    """`x`, by way of a look-up that is out of range if any of `is_bad` is true."""
    index = SelectV2(reshaped(reduce(is_bad, "max"), (1,)), constant(reason.index, dt.int64), 0)
    found = reshaped(Take(Iota(size=1), index, axis=0), ())
    return SelectV2(Equal(found, 0), x, x.like(0))
