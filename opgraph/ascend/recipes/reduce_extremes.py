"""Recipes for maxima, minima and their indices."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.reduce import reduced
from opgraph.ascend.recipes.steps import bool_as, cast, fill, launch, spec_of, store, store_together
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import with_an_axis
from opgraph.lowering.operands import Out, Tensor


def _declare(stem: str, *like_amax: str) -> None:
    """The recipes of aclnnAmax, aclnnMax and aclnnMaxDim, or of the same three for Min."""

    @recipe(f"aclnn{stem}")
    def over_all(chip: Chip, self: Tensor, out: Out) -> None:
        store(out, reduced(f"Reduce{stem}", bool_as(dt.float32, self.load()), out))

    @recipe(f"aclnnA{stem.lower()}", *like_amax)
    def over_axes(chip: Chip, self: Tensor, *, out: Out) -> None:
        """Unlike `over_all`, it copies a 0-d input."""
        if self.ndim:
            over_all(chip, self, out)
        else:
            store(out, self.load())

    @recipe(f"aclnn{stem}Dim")
    def with_index(chip: Chip, self: Tensor, dim: int, keep: bool, out: Out, indices: Out) -> None:
        x = bool_as(dt.float32, self.load())
        if chip.is_310p and x.dtype is dt.int64:
            x = cast(x, dt.float32, "the 310P's kernel takes no int64")
        index = spec_of(indices).dtype if chip.is_950 else dt.int32
        specs = [spec_of(indices).dense(index), spec_of(out).dense(x.dtype)]
        positions, values = launch(f"Arg{stem}WithValue", x, out=specs)
        store_together((indices, positions), (out, values))


_declare("Max", "aclnnMaxV2")
_declare("Min")


@recipe("aclnnAminmax", "aclnnAminmaxDim", "aclnnAminmaxAll")
def aminmax(chip: Chip, self: Tensor, *, minOut: Out, maxOut: Out) -> None:
    if self.ndim == 0:
        return store_together((minOut, self.load()), (maxOut, self.load()))
    x = bool_as(dt.uint8, self.load())
    low, high = reduced("ReduceMin", x, minOut), reduced("ReduceMax", x, maxOut)
    return store_together((minOut, low), (maxOut, high))


@recipe("aclnnArgMax")
def arg_max(chip: Chip, self: Tensor, *, out: Out) -> None:
    index = spec_of(out).dtype if chip.is_950 else dt.int32
    store(out, reduced("ArgMaxV2", with_an_axis(self.load()), out, index))


@recipe("aclnnArgMin")
def arg_min(chip: Chip, self: Tensor, *, out: Out) -> None:
    """Unlike ArgMaxV2, its kernel can write int64 indices, and wants integers as int64."""
    if self.ndim == 0:
        return fill(out)
    x = self.load(dt.int64 if self.dtype.is_integer else None)
    return store(out, reduced("ArgMin", x, out, dt.int32 if chip.is_310p else spec_of(out).dtype))
