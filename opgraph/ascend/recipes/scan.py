"""Recipes for running sums and extremes."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.kernels.table import ai_core_dtypes
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.steps import bool_as, cast, launch, spec_of, store_each, swap_axes
from opgraph.ir import DType, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import with_an_axis
from opgraph.lowering.operands import Out, Tensor

_CUBE_MIN_ROWS, _CUBE_MIN_LENGTH, _CUBE_MAX_SIZE = 12_800, 512, 50_000_000
_FIRST_AXIS = "Cummin works along the first axis"


@recipe("aclnnCumsum")
def cumsum(chip: Chip, self: Tensor, dim: int, *, out: Out) -> Replacements:
    """The 910B sums many long rows of floats on its cube unit."""
    *rows, length = [int(size) for size in self.shape] or [1]
    is_large = int(dims.product(rows)) >= _CUBE_MIN_ROWS and length >= _CUBE_MIN_LENGTH
    fits = is_large and dim in (-1, len(rows)) and max(*rows, length) <= _CUBE_MAX_SIZE
    has_cube = chip.is_910b and spec_of(out).dtype in dt.CORE_FLOATS
    return as_lowered(Cumsum="CumsumCube") if has_cube and fits else as_lowered()


def _running(op: str, x: Value, index: DType) -> tuple[Value, ...]:
    return launch(f"{op}Out{index.name.title()}", x, out=[x, x.spec.dense(index)])


@recipe("aclnnCummax")
def cummax(chip: Chip, self: Tensor, *, valuesOut: Out, indicesOut: Out) -> None:
    results = _running("Cummax", bool_as(dt.uint8, self.load()), spec_of(indicesOut).dtype)
    store_each((valuesOut, indicesOut), results)


@recipe("aclnnCummin")
def cummin(chip: Chip, self: Tensor, dim: int, valuesOut: Out, indicesOut: Out) -> None:
    """Before the 950, AI Core works along axis 0 and writes int32 indices."""
    x, index = with_an_axis(bool_as(dt.uint8, self.load())), spec_of(indicesOut).dtype
    if chip.is_950 and x.dtype.itemsize == 1:
        x = cast(x, dt.float16, "the 950's Cummin takes no 8-bit type")
    if chip.is_950 or x.dtype not in ai_core_dtypes("CumminOutInt32", chip):
        results = _running("Cummin", x, index)
    elif dim == 0:
        results = _running("Cummin", x, dt.int32)
    else:  # even for the negative dim that means axis 0
        results = _running("Cummin", swap_axes(x, 0, dim, _FIRST_AXIS, always=True), dt.int32)
        results = tuple([swap_axes(y, 0, dim, _FIRST_AXIS, always=True) for y in results])
    store_each((valuesOut, indicesOut), results)
