"""Recipes for selection, clamping and multiply-add."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.kernels.table import ai_core_dtypes
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.elementwise import pointwise
from opgraph.ascend.recipes.promotion import as_tensors
from opgraph.ascend.recipes.steps import spec_of, store
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import broadcast_shapes
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.sources import constant
from opgraph.l0.families.reinterpret import Reinterpret
from opgraph.lowering.checks import promote
from opgraph.lowering.frames.elementwise import expanded
from opgraph.lowering.operands import Argument, Out, Scalar, Tensor


@recipe("aclnnSWhere")
def s_where(chip: Chip, condition: Tensor, self: Tensor, other: Tensor, out: Out) -> None:
    """Two bool tensors are selected as int8, which keeps them on AI Core without a cast."""
    x, mask, y = self.load(), condition.load(), other.load()
    mask, dtype = Cast(mask, dtype=dt.bool_), as_tensors(self, other)
    if dtype is dt.bool_:
        x, y = (Reinterpret(value, dtype=dt.int8) for value in (x, y))
    else:
        x, y = Cast(x, dtype=dtype), Cast(y, dtype=dtype)
    selected = pointwise("SelectV2", mask, x, y, dtype=x.dtype)
    store(out, Reinterpret(selected, dtype=dtype))


@recipe("aclnnClamp", "aclnnClampTensor")
def clamp(chip: Chip, self: Tensor, low: Argument | None, high: Argument | None, out: Out) -> None:
    """Before the 950, scalar bounds clamp in the output's type. AI CPU broadcasts no tensor."""
    given = [bound for bound in (low, high) if bound]
    has_tensors = isinstance(given[0], Tensor)
    dtype = promote(self, *given) if has_tensors or chip.is_950 else spec_of(out).dtype
    bounds = [bound.load() if bound else constant(0, dtype) for bound in (low, high)]
    operands = [Cast(x, dtype=dtype) for x in (self.load(), *bounds)]
    if has_tensors and dtype not in ai_core_dtypes("ClipByValueV2", chip):
        operands = [expanded(x, spec_of(out).shape) for x in operands]
    store(out, pointwise("ClipByValueV2", *operands))


@recipe("aclnnClampMin", "aclnnClampMinTensor")
def clamp_min(chip: Chip, self: Tensor, low: Argument, out: Out) -> None:
    clamp(chip, self, low, None, out)


@recipe("aclnnClampMax", "aclnnClampMaxTensor")
def clamp_max(chip: Chip, self: Tensor, high: Argument, out: Out) -> None:
    clamp(chip, self, None, high, out)


@recipe("aclnnAddcmul")
def addcmul(
    chip: Chip, self: Tensor, tensor1: Tensor, tensor2: Tensor, value: Scalar
) -> Replacements:
    """With a value of 1, the 910B takes tensor2 as the alpha of an AxpyV2."""
    has_kernel = chip.is_910b and promote(self, tensor1, tensor2) in dt.CORE_FLOATS | {dt.int32}
    fits_self = broadcast_shapes(tensor2.shape, self.shape) == self.shape
    if has_kernel and value.value == 1 and fits_self:
        return as_lowered(Addcmul=lambda node: pointwise("AxpyV2", *node.operands[:3]))
    return as_lowered()
