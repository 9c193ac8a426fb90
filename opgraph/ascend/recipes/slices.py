"""The recipe for Renorm."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.steps import cast, launch, store
from opgraph.ir import TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.l0.core.arithmetic import Mul
from opgraph.l0.families.layout import BroadcastTo
from opgraph.lowering.operands import Out, Tensor


@recipe("aclnnRenorm")
def renorm(chip: Chip, self: Tensor, *, dim: int, out: Out) -> None:
    x = self.load()
    if chip.is_950:
        x = cast(x, dt.float32, "the 950 renormalizes in float32")
    shape = [size if axis == dim % x.ndim else 1 for axis, size in enumerate(x.shape)]
    factors = launch("Renorm", x, out=TensorSpec(shape, x.dtype))
    store(out, Mul(x, BroadcastTo(factors, shape=x.shape)))
