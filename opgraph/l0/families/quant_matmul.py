"""Products of quantized matrices, and of groups of rows with a matrix each.

After the two factors come the operands that `names` lists, which are fields of `_Terms`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from opgraph.ir import DType, Kind, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.accumulate import running_sum
from opgraph.l0.core.arithmetic import IntDiv, Rint, SelectV2
from opgraph.l0.core.sources import Iota, constant, zeros
from opgraph.l0.core.structural import MatMul
from opgraph.l0.core.views import broadcast_to, narrow, reshaped, unsqueeze
from opgraph.l0.declare import compound
from opgraph.l0.families.index import take_slices
from opgraph.l0.families.matmul import swap_last_axes
from opgraph.l0.helpers.groups import checked_ends, group_of_each, grouped_product
from opgraph.l0.helpers.packed import unpack_int4, unpack_offset, unpack_scale

_EXACT_DEPTH = 2**24 // 128**2  # float32 holds any sum of so many int8 products


class _Terms(NamedTuple):
    """With groups of rows, all but `row_scale` have a first axis for the group."""

    weight_scale: Value | None = None  # by block of the weight's rows, and by column
    weight_offset: Value | None = None
    bias: Value | None = None  # this and the next two are by column
    scale: Value | None = None
    offset: Value | None = None
    row_scale: Value | None = None


def _factor(stored: Value, is_transposed: bool) -> Value:
    values = unpack_int4(stored) if stored.dtype is dt.int32 else stored
    values = values.to(dt.int8) if values.dtype is dt.int4 else values
    return swap_last_axes(values) if is_transposed else values


def _as_float(x: Value) -> Value:
    return unpack_scale(x) if x.dtype.bits == 64 else x.to(dt.float32)


def _dequantized(weight: Value, terms: _Terms, block: int) -> Value:
    """The weight in float32. Each `block` rows share their parameters; 0 means that all do."""
    *batch, depth, columns = weight.shape
    axis = weight.ndim - 2

    def by_row(parameter: Value) -> Value:
        parameter = _as_float(parameter)
        if not block:
            return parameter
        if depth == parameter.shape[-2] * block:
            blocks = (*batch, parameter.shape[-2], block, columns)
            return reshaped(broadcast_to(unsqueeze(parameter, [axis + 1]), blocks), weight.shape)
        return take_slices(parameter, IntDiv(Iota(size=depth), constant(block, dt.int64)), axis)

    values = weight.to(dt.float32)
    if terms.weight_offset is not None:
        values = values + by_row(terms.weight_offset)
    return values if terms.weight_scale is None else values * by_row(terms.weight_scale)


def _product(
    x: Value,
    weight: Value,
    terms: _Terms,
    block: int,
    dtype: DType,
    multiply: Callable[[Value, Value], Value] = MatMul,
    by_column: Callable[[Value], Value] = lambda parameter: parameter,
) -> Value:
    bias, scale, offset = terms.bias, terms.scale, terms.offset
    if x.dtype.is_float or terms.weight_scale is not None:
        # Beside int4 weights the chip takes 8 from each int8, for the bias to make up for.
        rows = x.to(dt.float32) if x.dtype.is_float else x.to(dt.float32) - 8
        sums = multiply(rows, _dequantized(weight, terms, block))
    else:
        depth = x.shape[-1]
        exact = dt.float32 if isinstance(depth, int) and depth <= _EXACT_DEPTH else dt.float64
        sums = multiply(x.to(exact), weight.to(exact)).to(dt.int64).to(dt.int32)
    if bias is not None and (sums.dtype.is_float or bias.dtype is dt.int32):
        sums, bias = sums + by_column(bias.to(sums.dtype)), None
    if dtype is dt.int32:
        return sums
    result = sums.to(dt.float32)
    if scale is not None:
        result = result * by_column(_as_float(scale))
        if offset is None and dtype is dt.int8:
            offset = unpack_offset(scale)
    if terms.row_scale is not None:
        result = result * terms.row_scale
    for addend in bias, offset:
        if addend is not None:
            result = result + by_column(addend.to(dt.float32))
    return (Rint(result) if dtype is dt.int8 else result).to(dtype)


@compound(Kind.CONTRACTION, widens=False)
def QuantBatchMatmulV3(
    x: Value,
    weight: Value,
    *operands: Value,
    names: tuple[str, ...],
    transposed: tuple[bool, bool],
    block: int,
    dtype: DType,
) -> Value:
    """x @ weight with scales, offsets and a bias. Integer products are exact; int32 holds int4."""
    terms = _Terms(**dict(zip(names, operands, strict=True)))
    return _product(_factor(x, transposed[0]), _factor(weight, transposed[1]), terms, block, dtype)


@compound(Kind.CONTRACTION, widens=False)
def GroupedMatmul(
    x: Value,
    weight: Value,
    groups: Value,
    *operands: Value,
    names: tuple[str, ...],
    transposed: tuple[bool, bool],
    block: int,
    dtype: DType,
    has_counts: bool,
) -> Value:
    """QuantBatchMatmulV3 with a weight for each group of rows. Rows beyond the last give 0.

    `groups` has the groups' ends, or with `has_counts` their sizes.
    """
    x, weight = _factor(x, transposed[0]), _factor(weight, transposed[1])
    rows, count = x.shape[0], groups.shape[0]
    if x.spec.is_empty or weight.shape[-1] == 0:
        return zeros((rows, weight.shape[-1]), dtype)
    ends = checked_ends(running_sum(groups) if has_counts else groups, rows)
    result = _product(
        x,
        weight,
        _Terms(**dict(zip(names, operands, strict=True))),
        block,
        dtype,
        multiply=partial(grouped_product, ends=ends),
        by_column=partial(take_slices, index=group_of_each(rows, ends), axis=0),
    )
    is_in_a_group = Iota(size=rows) < narrow(ends, 0, count - 1, 1)
    return SelectV2(unsqueeze(is_in_a_group, [1]), result, result.like(0))
