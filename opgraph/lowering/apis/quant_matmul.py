"""Products of int8 and int4 matrices, and of half matrices with such weights."""

from __future__ import annotations

from functools import partial

from opgraph.ir import DType, Shape, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.spec import ND
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.matmul import swap_last_axes
from opgraph.lowering.checks import (
    broadcast_batches,
    has_empty_axis,
    require_rank,
    require_shape,
    same_dtype,
    same_shape,
)
from opgraph.lowering.errors import NULL_POINTER, AclnnError, NotModelled
from opgraph.lowering.frames.quantized import (
    FACTORS,
    PACKED_SCALES,
    Factor,
    load_factor,
    product_of,
    require_depth,
    require_multiple,
    require_null,
    require_nz,
    require_one_of,
)
from opgraph.lowering.operands import Casts, Int32, Out, Tensor
from opgraph.lowering.registry import api

_FLOAT32, _INT32 = frozenset({dt.float32}), frozenset({dt.int32})
_FLOAT_SCALES = frozenset({dt.float32, dt.bfloat16})
_LONGEST_AXIS = 65535
_A8W4_BLOCK, _A8W4_DEEPEST = 256, 29576

_quant_api = partial(
    api,
    torch="npu_quant_matmul",
    dtypes={
        "x1 x2": FACTORS,
        "x1Scale yOffset": _FLOAT32,
        "x2Scale": PACKED_SCALES | _FLOAT_SCALES,
        "x2Offset": frozenset({dt.float32, dt.float16}),
        "bias": dt.CORE_FLOATS | _INT32,
        "out": dt.HALVES | {dt.int8, dt.int32},
    },
    defaults={"transposeX1": False, "transposeX2": False, "groupSize": 0},
    family="quant",
    private_formats=("x2",),
    layout_sensitive=True,
)


def _load(tensor: Tensor | None, shape: Shape | None = None) -> Value | None:
    if tensor is None:
        return None
    return reshaped(tensor.load(), tensor.shape if shape is None else shape)


def _load_factors(x: Tensor, weight: Tensor, *transposes: bool) -> tuple[Factor, Factor]:
    left, right = map(load_factor, (x, weight), transposes)
    require_depth(left, right, weight)
    for tensor, factor in (x, left), (weight, right):
        if has_empty_axis(tensor.shape):
            tensor.refuse("is empty; expected at least one element")
        length = factor.shape[-2 if factor.is_transposed else -1]
        if falls_below(_LONGEST_AXIS, length):
            tensor.refuse(f"has rows of {length} in memory; expected at most {_LONGEST_AXIS}")
    return left, right


@_quant_api("aclnnQuantMatmulV5", example="int8[4,32] int8[32,16] float32[4] float32[16]")
def quant_matmul(
    x1: Tensor,
    x2: Tensor,
    x1Scale: Tensor | None,
    x2Scale: Tensor,
    yScale: Tensor | None,
    x1Offset: Tensor | None,
    x2Offset: Tensor | None,
    yOffset: Tensor | None,
    bias: Tensor | None,
    transposeX1: bool,
    transposeX2: bool,
    groupSize: int,
    out: Out,
) -> None:
    """(x1 @ x2 + an int32 bias) * x2Scale * x1Scale + a float bias or x2Offset."""
    is_a8w4 = (x1.dtype, x2.dtype) == (dt.int8, dt.int32)
    for unused in yScale, x1Offset, x2Offset if is_a8w4 else yOffset:
        if unused and not unused.is_empty:
            unused.refuse("is given; expected null for these factors", NULL_POINTER)
    for factor in x1, x2:
        require_rank(factor, 2, 6 if x1.dtype is x2.dtype is dt.int8 else 2)
    x, weight = _load_factors(x1, x2, transposeX1, transposeX2)
    if weight.dtype is dt.int4 and x.is_transposed:
        x1.refuse("is transposed, which int4 products do not take")
    if is_a8w4:
        require_null("for int8 times int4", bias)
        return _int8_by_int4(x1, x, weight, x1Scale, x2Scale, yOffset, groupSize, out)
    if x.dtype is not weight.dtype:
        x2.refuse(f"is {x2.dtype}; expected x1's {x1.dtype}")
    if groupSize:
        raise NotModelled("a groupSize is not modelled for these dtypes")
    batch = broadcast_batches(x1, x2)
    rows, columns = x.shape[-2], weight.shape[-1]
    for parameter in filter(None, (x2Scale, x2Offset)):
        require_one_of(parameter, (columns,), (1,))
    if x1Scale:
        require_shape(x1Scale, (rows,))
    if bias:
        by_matrix = [(*batch, 1, columns)] if len(batch) == 1 else []
        require_one_of(bias, (columns,), *by_matrix)
    dtype = _result_dtype(x.dtype, x1Scale, x2Scale, x2Offset, bias, out)
    terms = {"scale": _load(x2Scale), "offset": _load(x2Offset), "bias": _load(bias)}
    terms["row_scale"] = _load(x1Scale, (rows, 1))
    return out.store(product_of(x, weight, terms, dtype), Casts.NONE)


def _result_dtype(
    factors: DType,
    row_scale: Tensor | None,
    scale: Tensor,
    offset: Tensor | None,
    bias: Tensor | None,
    out: Out,
) -> DType:
    """The output's dtype, checked against the combinations that the kernel has."""
    if scale.dtype in PACKED_SCALES:
        require_null(f"beside a {scale.dtype} {scale.name}", row_scale)
        results = [dt.int8] if offset else [dt.float16, dt.int8]
    elif row_scale:
        has_bfloat16 = any(x.dtype is dt.bfloat16 for x in filter(None, (scale, bias)))
        results = [dt.bfloat16] if has_bfloat16 else [dt.float16, dt.bfloat16]
    else:
        results = [dt.bfloat16, dt.int32]
    dtype = out.dtype_or(results[0])
    if dtype not in results:
        out.refuse(f"is {dtype}; expected {dt.describe(frozenset(results))} for these scales")
    if factors is dt.int4 and not row_scale:
        scale.require(PACKED_SCALES)
        out.require_dtype(dt.float16, "for int4 factors")
    if dtype is not dt.int8 or factors is dt.int4:
        require_null("unless out is int8", offset)
    if offset:
        offset.require(_FLOAT32)
    if bias:
        is_float = dtype.is_float and scale.dtype.is_float
        bias.require(_INT32 | {dtype, dt.float32} if is_float else _INT32)
    return dtype


def _int8_by_int4(
    x1: Tensor,
    x: Factor,
    weight: Factor,
    row_scale: Tensor | None,
    scale: Tensor,
    correction: Tensor | None,
    group_size: int,
    out: Out,
) -> None:
    if not (row_scale and correction):
        raise AclnnError("x1Scale or yOffset", "is null; int8 times int4 needs both")
    (rows, depth), columns = x.shape, weight.shape[-1]
    scale.require(PACKED_SCALES)
    block = _A8W4_BLOCK if scale.ndim == 2 else 0
    if group_size != block:
        raise AclnnError("groupSize", f"is {group_size}; expected {block} for this x2Scale")
    require_multiple(x1, depth, block or 2)
    if falls_below(_A8W4_DEEPEST, depth):
        x1.refuse(f"has rows of {depth}; expected at most {_A8W4_DEEPEST}")
    require_shape(scale, (depth // block, columns) if block else (columns,))
    require_shape(row_scale, (rows, 1) if block else (rows,))
    require_shape(correction, (columns,))
    terms = {"weight_scale": _load(scale), "bias": _load(correction)}
    terms["row_scale"] = _load(row_scale, (rows, 1))
    dtype = dt.bfloat16 if out.dtype_or(dt.float16) is dt.bfloat16 else dt.float16
    out.store(product_of(x, weight, terms, dtype, block), Casts.NONE)


@_quant_api(
    "aclnnQuantMatmulWeightNz",
    example="int8[4,32] int8[32,32]{format=FRACTAL_NZ} float32[4] float32[32]",
)
def quant_matmul_weight_nz(
    x1: Tensor,
    x2: Tensor,
    x1Scale: Tensor | None,
    x2Scale: Tensor,
    yScale: Tensor | None,
    x1Offset: Tensor | None,
    x2Offset: Tensor | None,
    yOffset: Tensor | None,
    bias: Tensor | None,
    transposeX1: bool,
    transposeX2: bool,
    groupSize: int,
    out: Out,
) -> None:
    """aclnnQuantMatmulV5 for an x2 in FRACTAL_NZ."""
    require_nz(x2)
    scaling = x1Scale, x2Scale, yScale, x1Offset, x2Offset, yOffset
    quant_matmul.body(x1, x2, *scaling, bias, transposeX1, transposeX2, groupSize, out)


_weight_quant_api = partial(
    api,
    torch="npu_weight_quant_batchmatmul",
    dtypes={
        "x": dt.HALVES,
        "weight": FACTORS,
        "antiquantScale": dt.HALVES | PACKED_SCALES,
        "antiquantOffsetOptional": dt.HALVES | _INT32,
        "quantScaleOptional": frozenset({dt.uint64}),
        "quantOffsetOptional": _FLOAT32,
        "biasOptional": dt.CORE_FLOATS,
        "y": dt.HALVES | {dt.int8},
    },
    defaults={"antiquantGroupSize": 0, "innerPrecise": 0},
    family="quant",
    example="float16[4,32] int8[32,16] float16[16]",
    private_formats=("weight",),
    layout_sensitive=True,
)


def _load_in_place(parameter: Tensor | None) -> Value | None:
    """The kernel reads a transposed parameter where it lies."""
    if parameter is None or parameter.ndim < 2:
        return _load(parameter)
    stored, is_transposed = load_factor(parameter)[:2]
    return swap_last_axes(stored) if is_transposed else stored


def _require_nz_int4(named: Tensor, x: Factor, weight: Factor, scale: Tensor, block: int) -> None:
    if not block:
        if scale.spec.size == 1 or not weight.is_transposed:
            named.refuse("is int4 in FRACTAL_NZ; expected it transposed, with a scale by column")
        return
    if block not in (64, 128) or x.is_transposed or weight.is_transposed:
        named.refuse("is int4 in FRACTAL_NZ; expected groups of 64 or 128, and nothing transposed")
    require_multiple(named, weight.shape[0], block)
    require_multiple(named, weight.shape[1], 64)


@_weight_quant_api("aclnnWeightQuantBatchMatmulV2")
def weight_quant_matmul(
    x: Tensor,
    weight: Tensor,
    antiquantScale: Tensor,
    antiquantOffsetOptional: Tensor | None,
    quantScaleOptional: Tensor | None,
    quantOffsetOptional: Tensor | None,
    biasOptional: Tensor | None,
    antiquantGroupSize: Int32,
    y: Out,
) -> None:
    """x @ ((weight + antiquantOffset) * antiquantScale) + bias, as int8 if given a quantScale."""
    scale, offset, block = antiquantScale, antiquantOffsetOptional, antiquantGroupSize
    for factor in x, weight:
        require_rank(factor, 2)
    left, right = _load_factors(x, weight, False, False)
    depth, columns = right.shape
    by_column = (columns,), (1, columns)
    if block and (block < 0 or block % 32 or falls_below(depth - 1, block)):
        reason = f"is {block}; expected 0, or a multiple of 32 below {depth}"
        raise AclnnError("antiquantGroupSize", reason)
    if block:
        require_shape(scale, ((depth + block - 1) // block, columns))
    else:
        require_one_of(scale, *by_column, (1,), (1, 1))
    if weight.spec.format != ND and right.dtype is dt.int4:
        _require_nz_int4(weight, left, right, scale, block)
    if scale.dtype in PACKED_SCALES:
        raise NotModelled("a 64-bit antiquantScale is not modelled")
    parameters = [scale, offset] if offset else [scale]
    same_dtype(x, *parameters)
    same_shape(*parameters)
    if biasOptional:
        biasOptional.require(_FLOAT32 if x.dtype is dt.bfloat16 else frozenset({dt.float16}))
        require_one_of(biasOptional, *by_column)
    if quantScaleOptional:
        require_one_of(quantScaleOptional, *by_column, (1,), (1, 1))
        same_shape(*filter(None, (quantScaleOptional, quantOffsetOptional)))
    else:
        require_null("without a quantScale", quantOffsetOptional)
    terms = {
        "weight_scale": _load_in_place(scale),
        "weight_offset": _load_in_place(offset),
        "bias": _load(biasOptional),
        "scale": _load(quantScaleOptional),
        "offset": _load(quantOffsetOptional),
    }
    dtype = dt.int8 if quantScaleOptional else x.dtype
    y.store(product_of(left, right, terms, dtype, block), Casts.NONE)


@_weight_quant_api("aclnnWeightQuantBatchMatmulV3")
def weight_quant_matmul_v3(
    x: Tensor,
    weight: Tensor,
    antiquantScale: Tensor,
    antiquantOffsetOptional: Tensor | None,
    quantScaleOptional: Tensor | None,
    quantOffsetOptional: Tensor | None,
    biasOptional: Tensor | None,
    antiquantGroupSize: Int32,
    innerPrecise: Int32,
    y: Out,
) -> None:
    """aclnnWeightQuantBatchMatmulV2, where innerPrecise 1 lets the chip round more coarsely."""
    if innerPrecise not in (0, 1):
        raise AclnnError("innerPrecise", f"is {innerPrecise}; expected 0 or 1")
    scaling = antiquantScale, antiquantOffsetOptional, quantScaleOptional, quantOffsetOptional
    weight_quant_matmul.body(x, weight, *scaling, biasOptional, antiquantGroupSize, y)
