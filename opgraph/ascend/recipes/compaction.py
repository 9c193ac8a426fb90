"""Recipes for the APIs whose results' sizes depend on data."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.ascend.chips import Chip
from opgraph.ascend.kernels.table import ai_core_dtypes
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.sort import sorted_with
from opgraph.ascend.recipes.steps import (
    broadcast_all,
    cast,
    fill,
    launch,
    launch_as,
    spec_of,
    store,
)
from opgraph.ir import Node, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.layout import Empty, filled
from opgraph.lowering.apis.compaction import ALL_ELEMENTS
from opgraph.lowering.operands import Out, Tensor

_UNIQUE_ON_AI_CORE = dt.CORE_FLOATS | dt.INTEGERS  # of the 950


@recipe("aclnnNonzero", "aclnnNonzeroV2")
def nonzero(chip: Chip, self: Tensor) -> Replacements:
    is_on_core = self.ndim > 0 and self.dtype in ai_core_dtypes("Nonzero", chip)
    memset = chip.is_910b and is_on_core
    return as_lowered(Nonzero=lambda node: launch_as("Nonzero", node, memset=memset))


@recipe("aclnnMaskedSelect")
def masked_select(chip: Chip) -> Replacements:
    def broadcast_first(node: Node) -> Sequence[Value]:
        return launch("MaskedSelectV3", *broadcast_all(*node.operands), out=node.results)

    has_v3 = chip.is_910b or chip.is_950
    return as_lowered(MaskedSelectV3=broadcast_first if has_v3 else "MaskedSelect")


@recipe("aclnnUnique", "aclnnUnique2")
def unique(chip: Chip, self: Tensor, *, returnInverse: bool) -> Replacements:
    def by_sorting(node: Node) -> Sequence[Value]:
        ordered, order = sorted_with(reshaped(node.operands[0], (self.spec.size,)), dt.int64)
        values, inverse, counts, count = launch(
            "UniqueConsecutive", ordered, out=node.results, attrs={"fits_ai_core": True}
        )
        if returnInverse:
            runs = launch("Cumsum", launch("AdjacentDifference", ordered, out=order))
            blank = Empty(shape=runs.shape, dtype=runs.dtype)
            inverse = reshaped(launch("ScatterElements", blank, order, runs), self.shape)
        return values, inverse, counts, count

    sorts = chip.is_950 and self.dtype in _UNIQUE_ON_AI_CORE
    return as_lowered(UniqueWithCountsAndSorting=by_sorting) if sorts else as_lowered()


@recipe("aclnnUniqueConsecutive")
def unique_consecutive(chip: Chip, self: Tensor, returnInverse: bool, *, dim: int) -> Replacements:
    fits = self.dtype in _UNIQUE_ON_AI_CORE and dim == ALL_ELEMENTS and not returnInverse

    def kernel(node: Node) -> Sequence[Value]:
        attrs = {"fits_ai_core": fits}
        return launch("UniqueConsecutive", *node.operands, out=node.results, attrs=attrs)

    return as_lowered(UniqueConsecutive=kernel)


@recipe("aclnnBincount")
def bincount(chip: Chip, self: Tensor, weights: Tensor | None, *, out: Out) -> None:
    if self.is_empty:
        return fill(out)
    x = self.load(dt.int32)
    if weights is None:
        each = Empty(shape=(0,), dtype=dt.float32) if chip.is_950 else filled(1, dt.int64, x.shape)
    elif weights.dtype is dt.float32:
        each = weights.load()
    else:
        each = cast(weights.load(), dt.float64, "Bincount adds only float32 and float64 weights")
    return store(out, launch("Bincount", x, each, out=spec_of(out).dense(each.dtype)))
