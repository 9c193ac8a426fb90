"""Comparisons."""

from __future__ import annotations

from opgraph.ir import dtypes as dt
from opgraph.l0.arithmetic import Greater
from opgraph.lowering.checks import broadcast, promote
from opgraph.lowering.operands import Out, Tensor
from opgraph.lowering.registry import Twin, api


@api("aclnnGtTensor", "gt", {"self other": dt.REAL}, inplace=Twin())
def gt_tensor(self: Tensor, other: Tensor, out: Out) -> None:
    """self > other, as 1 or 0."""
    dtype = promote(self, other)
    dtype = dt.int8 if dtype is dt.bool_ else dtype
    broadcast(self, other)
    out.store(Greater(self.load(dtype), other.load(dtype)))
