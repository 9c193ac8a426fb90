"""Losses."""

from __future__ import annotations

import math

from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.l0.arithmetic import Abs, Sub
from opgraph.l0.layout import BroadcastTo, Fill
from opgraph.l0.loss import LpLoss
from opgraph.l0.reduce import ReduceSumOp
from opgraph.l0.sources import constant
from opgraph.lowering.checks import REDUCTIONS, broadcast, promote
from opgraph.lowering.operands import Casts, Out, Tensor
from opgraph.lowering.promotion import can_cast
from opgraph.lowering.registry import api


@api(
    "aclnnL1Loss",
    "l1_loss",
    defaults={"reduction": "mean"},
    choices={"reduction": REDUCTIONS},
)
def l1_loss(self: Tensor, target: Tensor, reduction: int, out: Out) -> None:
    """|self - target|, its mean or its sum."""
    mode = REDUCTIONS[reduction]
    if mode == "none" and target.dtype.is_float and not self.dtype.is_float:
        self.refuse(f"is {self.dtype}; with no reduction and a float target, expected a float type")
    if mode == "mean" and not (self.dtype.is_float or target.dtype.is_float):
        self.refuse(f"is {self.dtype} and target {target.dtype}; a mean needs a float type")
    dtype = promote(self, target, accepted=dt.CORE_FLOATS | {dt.int64})
    if not can_cast(dtype, out.dtype_or(dtype)):
        out.refuse(f"is {out.dtype_or(dtype)}, which the {dtype} result cannot be cast to")
    shape = broadcast(self, target)
    reduced_shape = (1,) if out.given and out.given.shape == (1,) else ()
    if mode != "none" and reduced_shape:
        out.library_refuses("has shape [1], which the header allows; the library wants 0-d")
    if mode != "none" and 0 in shape:
        filler = constant(math.nan if mode == "mean" else 0, out.dtype_or(dtype))
        out.store(Fill(filler, shape=reduced_shape), Casts.NONE)
        return
    x, y = self.load(dtype), target.load(dtype)
    if x.shape != y.shape:
        x, y = BroadcastTo(x, shape=shape), BroadcastTo(y, shape=shape)
    out.store(_l1(x, y, mode), shape=shape if mode == "none" else reduced_shape)


def _l1(x: Value, y: Value, mode: str) -> Value:
    if x.dtype.is_float:
        return LpLoss(x, y, p=1, reduction=mode)
    distance = Abs(Sub(x, y))
    if mode == "none":
        return distance
    return ReduceSumOp(distance, axes=tuple(range(x.ndim)), keepdims=True)
