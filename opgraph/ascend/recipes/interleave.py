"""Recipes for RepeatInterleave, by one count or by a tensor of them."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.steps import bool_as, broadcast_to_an_axis, cast, launch, spec_of, store
from opgraph.ir import Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.sources import constant
from opgraph.lowering.operands import Out, Tensor


def _repeated(chip: Chip, x: Value, counts: Value, out: Out, dim: int | None = None) -> Value:
    """Along a `dim`, the 910B has a second kernel for many slices."""
    spec = spec_of(out)
    slices = 0 if dim is None else int(dims.product(spec.shape[: dim % x.ndim + 1]))
    is_by_element = x.shape == counts.shape and x.dtype is not dt.int64
    has_v2 = chip.is_910b and x.dtype.itemsize > 1 and slices >= 256 and not is_by_element
    op, x = "RepeatInterleaveV2" if has_v2 else "RepeatInterleave", bool_as(dt.int8, x)
    return launch(op, x, counts, out=spec.dense(x.dtype))


@recipe("aclnnRepeatInterleaveIntWithDim")
def by_count_along(chip: Chip, self: Tensor, repeats: int, dim: int | None, *, out: Out) -> None:
    x, count = self.load(), constant(repeats, dt.int64)
    if repeats != 1:
        x = broadcast_to_an_axis(x)
        x = _repeated(chip, x, count if chip.is_950 else broadcast_to_an_axis(count), out, dim)
    store(out, x)


@recipe("aclnnRepeatInterleaveInt")
def by_count(chip: Chip, self: Tensor, repeats: int, *, out: Out) -> None:
    by_count_along(chip, self, repeats, None, out=out)


@recipe("aclnnRepeatInterleave")
def by_counts(chip: Chip, self: Tensor, repeats: Tensor, outputSize: int, out: Out) -> None:
    x = broadcast_to_an_axis(self.load())
    if outputSize != self.spec.size or repeats.spec.size != 1:
        x = _repeated(chip, x, broadcast_to_an_axis(repeats.load()), out)
    store(out, x)


@recipe("aclnnRepeatInterleaveWithDim")
def by_counts_along(chip: Chip, self: Tensor, repeats: Tensor, dim: int, *, out: Out) -> None:
    store(out, _repeated(chip, self.load(), broadcast_to_an_axis(repeats.load()), out, dim))


@recipe("aclnnRepeatInterleaveTensor")
def positions_by_counts(chip: Chip, repeats: Tensor, *, out: Out) -> None:
    positions = launch("Arange", constant(0, repeats.dtype), out=repeats.spec)
    counts = cast(repeats.load(), dt.int64, "the kernel takes int64 repeats")
    store(out, _repeated(chip, positions, counts, out))
