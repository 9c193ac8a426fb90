"""Recipes for sums, products, means and norms."""

from __future__ import annotations

import itertools

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.promotion import EXACT_IN_FLOAT32
from opgraph.ascend.recipes.steps import fill, launch, spec_of, store
from opgraph.ir import DType, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.accumulate import count
from opgraph.l0.core.sources import constant
from opgraph.l0.families.layout import Empty
from opgraph.lowering.frames.reduction import Reduction
from opgraph.lowering.operands import Ints, Out, Tensor


def reduced(op: str, x: Value, out: Out, dtype: DType | None = None) -> Value:
    """A kernel whose result has the output's shape, and by default the dtype of `x`."""
    return launch(op, x, out=spec_of(out).dense(dtype or x.dtype))


def _reads_in_place(chip: Chip, over: Reduction) -> bool:
    """Whether a reduction reads its input through the strides, as the 950's do for some slices."""
    x = over.source.spec
    if not (chip.is_950 and x.dtype is dt.float32 and 1 <= x.ndim <= 4):
        return False
    axes = zip(map(int, x.shape), map(int, x.strides), strict=True)
    is_ordered = all(
        outer >= inner and outer > (size - 1) * inner
        for (_, outer), (size, inner) in itertools.pairwise(axes)
    )
    return is_ordered and int(x.strides[-1]) > 0 and any(x.shape[axis] != 1 for axis in over.axes)


def _load(chip: Chip, over: Reduction, dtype: DType) -> Value:
    is_direct = dtype is over.source.dtype and _reads_in_place(chip, over)
    return over.source.value if is_direct else over.source.load(dtype)


def _sum(x: Value, out: Out) -> Value:
    return reduced("ReduceAny" if x.dtype is dt.bool_ else "ReduceSumOp", x, out)


@recipe("aclnnReduceSum")
def reduce_sum(
    chip: Chip, self: Tensor, dims: Ints, keepDims: bool, dtype: DType | None, out: Out
) -> None:
    """Bools are counted in float32 while that is exact."""
    over, dtype = Reduction(self, dims, keepDims), spec_of(out).dtype
    if self.is_empty:
        return fill(out)
    if self.ndim == 0:
        return store(out, self.load(dtype))
    is_count = (self.dtype, dtype) == (dt.bool_, dt.int64)
    if is_count and int(count(self.value, over.axes)) < EXACT_IN_FLOAT32:
        dtype = dt.float32
    return store(out, _sum(_load(chip, over, dtype), out))


@recipe("aclnnReduceNansum")
def reduce_nansum(chip: Chip, self: Tensor, *, out: Out) -> None:
    """The input's own type decides whether NaN is looked for."""
    if self.is_empty:
        return fill(out)
    x = self.load(spec_of(out).dtype)
    if x.dtype is dt.bool_ or not self.dtype.is_float:
        return store(out, _sum(x, out))
    return store(out, reduced("ReduceNansum", x, out) if x.ndim else x)


@recipe("aclnnProd", "aclnnProdDim")
def prod(chip: Chip, self: Tensor, *, out: Out) -> None:
    """float16 is multiplied in float32, and so are bools before the 950."""
    if self.is_empty:
        return fill(out)
    wanted = dtype = spec_of(out).dtype
    if self.dtype is wanted is dt.float16 or (wanted is dt.bool_ and not chip.is_950):
        dtype = dt.float32
    elif chip.is_950 and self.dtype.is_half and wanted is dt.float32:
        dtype = self.dtype
    x = self.load(dtype)
    return store(out, reduced("ReduceProd", x, out) if x.ndim else x)


@recipe("aclnnMean")
def mean(chip: Chip, self: Tensor, dim: Ints, keepDim: bool, dtype: DType | None, out: Out) -> None:
    if self.is_empty:
        return fill(out)
    x = _load(chip, Reduction(self, dim, keepDim), dtype or spec_of(out).dtype)
    return store(out, reduced("ReduceMean", x, out) if x.ndim else x)


@recipe("aclnnMeanV2")
def mean_v2(
    chip: Chip, self: Tensor, dim: Ints, keepDim: bool, noopWithEmptyAxes: bool, out: Out
) -> None:
    if noopWithEmptyAxes and not dim:
        return store(out, self.load())
    return mean(chip, self, dim, keepDim, self.dtype, out)


def _truth(op: str, chip: Chip, self: Tensor, takes_floats: bool, out: Out) -> None:
    """Given floats, the 910B's kernels answer in floats."""
    if self.is_empty:
        return fill(out)
    x = self.load(None if takes_floats and self.dtype in dt.CORE_FLOATS else dt.bool_)
    own = dt.float32 if x.dtype is dt.bfloat16 else x.dtype
    return store(out, reduced(op, x, out, own if chip.is_910b else dt.bool_))


@recipe("aclnnAll")
def all_(chip: Chip, self: Tensor, *, out: Out) -> None:
    _truth("ReduceAll", chip, self, chip.is_910b or chip.is_950, out)


@recipe("aclnnAny")
def any_(chip: Chip, self: Tensor, dim: Ints, keepdim: bool, out: Out) -> None:
    if not self.is_empty and _reads_in_place(chip, Reduction(self, dim, keepdim)):
        return store(out, reduced("ReduceAny", self.value, out, dt.bool_))
    return _truth("ReduceAny", chip, self, chip.is_910b, out)


@recipe("aclnnLogSumExp")
def log_sum_exp(chip: Chip, self: Tensor) -> Replacements:
    return as_lowered() if self.ndim else as_lowered(ReduceLogSumExp=lambda node: node.operands)


@recipe("aclnnTrace")
def trace(chip: Chip, self: Tensor, out: Out) -> None:
    """Half types are summed in float32. Integers need no cast."""
    dtype = spec_of(out).dtype
    if self.is_empty:
        return store(out, constant(0, dtype))
    x = self.load(self.dtype.widened)
    return store(out, launch("Trace", x, out=TensorSpec((1,), dtype.widened)))


def _norm(chip: Chip, self: Tensor, out: Out) -> None:
    """LpNormV2 can widen its result to float32. Older chips take the root in a second kernel."""
    x, wanted = self.load(), spec_of(out).dtype
    is_lossless = x.dtype in dt.CORE_FLOATS and wanted in (x.dtype, dt.float32)
    if chip.is_950 or (chip.is_910b and is_lossless):
        return store(out, reduced("LpNormV2", x, out, wanted))
    x = x.to(dt.float32)
    if chip.is_910b:
        return store(out, reduced("LpNormV2", x, out))
    return store(out, launch("LpNormUpdateV2", reduced("LpNormReduceV2", x, out)))


@recipe("aclnnNorm")
def norm(chip: Chip, self: Tensor, *, out: Out) -> None:
    return fill(out) if self.is_empty else _norm(chip, self, out)


@recipe("aclnnLinalgVectorNorm")
def linalg_vector_norm(chip: Chip, self: Tensor, *, out: Out) -> None:
    if not self.is_empty:
        return _norm(chip, self, out)
    return store(
        out, launch("ZerosLike", Empty(shape=spec_of(out).shape, dtype=spec_of(out).dtype))
    )
