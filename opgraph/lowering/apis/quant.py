"""Quantization of floats to integers."""

from __future__ import annotations

from opgraph.ir import DType, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import replaced, reshaped
from opgraph.l0.families import quant
from opgraph.l0.families.layout import filled
from opgraph.l0.helpers.packed import INT4_IN_INT32
from opgraph.lowering.checks import (
    has_empty_axis,
    require_rank,
    require_shape,
    require_size,
    same_dtype,
    same_shape,
    wrap_axis,
)
from opgraph.lowering.errors import INVALID_PARAMETER, AclnnError
from opgraph.lowering.frames.quantized import require_multiple, require_one_of
from opgraph.lowering.operands import Casts, Float32, Int32, Keyword, Out, Tensor
from opgraph.lowering.registry import api

_LEVELS = frozenset({dt.int8, dt.uint8, dt.int32})
_FAKE_FLOATS = frozenset({dt.float32, dt.float16})
_BY_ACL_CODE = {2: dt.int8, 3: dt.int32, 29: dt.int4}
_DYNAMIC = {
    "x smoothScalesOptional": dt.HALVES,
    "groupIndexOptional": dt.INDICES,
    "yOut": frozenset(_BY_ACL_CODE.values()),
    "scaleOut offsetOut": frozenset({dt.float32}),
}


def _along(parameter: Value, axis: int, rank: int) -> Value:
    return reshaped(parameter, tuple(parameter.spec.size if n == axis else 1 for n in range(rank)))


@api(
    "aclnnQuantize",
    "quantize_per_channel",
    {"x scales": dt.CORE_FLOATS, "zeroPoints": _LEVELS | {dt.bfloat16}, "dtype out": _LEVELS},
    defaults={"dtype": "int8", "axis": -1},
    example="float16[4,3] float32[3] int32[3]",
)
def quantize(
    x: Tensor, scales: Tensor, zeroPoints: Tensor | None, dtype: DType, axis: Int32, out: Out
) -> None:
    """round(x / scales + zeroPoints), saturated, with one scale or one for each place on axis."""
    given = [scales, zeroPoints] if zeroPoints else [scales]
    require_rank(scales, 1)
    same_shape(*given)
    if any(parameter.dtype is dt.bfloat16 for parameter in given):
        for tensor in x, *given:
            tensor.require(frozenset({dt.bfloat16}))
    if scales.shape != (1,):
        require_rank(x, 1, 8)
        axis = wrap_axis("axis", axis, x.ndim)
        require_shape(scales, (x.shape[axis],))
    values = x.load()
    loaded = [scales.load(dt.float32 if scales.dtype is dt.float16 else None)]
    loaded += [zeroPoints.load()] if zeroPoints else []
    parameters = [_along(parameter, axis, x.ndim) for parameter in loaded]
    out.store(quant.Quantize(values, *parameters, dtype=dtype), Casts.NONE)


def _level_dtype(x: Tensor, code: int, out: Out) -> DType:
    """That of `out` if it is given, or else the one with this number in aclDataType."""
    if not out.given and code not in _BY_ACL_CODE:
        raise AclnnError("dstType", f"is {code}; expected 2 (int8), 3 (int32) or 29 (int4)")
    dtype = out.given.dtype if out.given else _BY_ACL_CODE[code]
    if dtype is not dt.int8:
        require_multiple(x, x.shape[-1], INT4_IN_INT32 if dtype is dt.int32 else 2)
    return dtype


@api(
    "aclnnAscendQuantV3",
    "npu_quantize",
    {"x scale offset": dt.CORE_FLOATS, "y": frozenset(_BY_ACL_CODE.values())},
    defaults={"sqrtMode": False, "roundMode": "round", "dstType": 2, "axis": -1},
    example="float16[4,8] float16[8] float16[8]",
    null_statuses={"roundMode": INVALID_PARAMETER},
)
def ascend_quant(
    x: Tensor,
    scale: Tensor,
    offset: Tensor | None,
    sqrtMode: bool,
    roundMode: Keyword,
    dstType: Int32,
    axis: Int32,
    y: Out,
) -> None:
    """round(x * scale + offset), saturated. With sqrtMode, x is scaled twice."""
    require_rank(x, 1, 8)
    given = [scale, offset] if offset else [scale]
    same_dtype(x if x.dtype.is_half else scale, *given)
    same_shape(*given)
    dtype = _level_dtype(x, dstType, y)
    if _BY_ACL_CODE.get(dstType) is not dtype:
        raise AclnnError("dstType", f"is {dstType}, which is not the number of y's {dtype}")
    along = wrap_axis("axis", axis, x.ndim)
    if along < x.ndim - 2:
        raise AclnnError("axis", f"is {axis}; expected one of the last two")
    lengths = x.shape[along], 1
    spread = [replaced((1,) * x.ndim, along, length) for length in lengths]
    require_one_of(scale, *[(length,) for length in lengths], *spread)
    if roundMode not in quant.ROUNDINGS:
        raise AclnnError("roundMode", f"is {roundMode!r}; expected {', '.join(quant.ROUNDINGS)}")
    values = x.load()
    parameters = [_along(parameter.load(x.dtype), along, x.ndim) for parameter in given]
    attrs = {"twice": sqrtMode, "rounding": roundMode, "dtype": dtype}
    y.store(quant.AscendQuantV2(values, *parameters, **attrs), Casts.NONE)


@api("aclnnDynamicQuant", "npu_dynamic_quant", _DYNAMIC, example="float16[4,16]")
def dynamic_quant(x: Tensor, smoothScalesOptional: Tensor | None, yOut: Out, scaleOut: Out) -> None:
    """Each row scaled to fill int8, or int4 if yOut is int4 or int32, and its scale."""
    dynamic_quant_v2.body(x, smoothScalesOptional, None, 2, yOut, scaleOut, None)


@api(
    "aclnnDynamicQuantV2",
    "npu_dynamic_quant_asymmetric",
    _DYNAMIC,
    defaults={"dstType": 2},
    example="float16[4,16]",
)
def dynamic_quant_v2(
    x: Tensor,
    smoothScalesOptional: Tensor | None,
    groupIndexOptional: Tensor | None,
    dstType: int,
    yOut: Out,
    scaleOut: Out,
    offsetOut: Out | None,
) -> None:
    """As aclnnDynamicQuant, with an offset unless offsetOut is null. dstType is 2, 3 or 29."""
    require_rank(x, 2, 8)
    dtype = _level_dtype(x, dstType, yOut)
    operands = [x.load()]
    if smooth := smoothScalesOptional:
        same_dtype(x, smooth)
        groups = [groupIndexOptional] if groupIndexOptional else []
        for ends in groups:
            require_rank(ends, 1)
            if has_empty_axis(ends.shape):
                ends.refuse("is empty; expected at least one group")
        require_shape(smooth, (*[ends.shape[0] for ends in groups], x.shape[-1]))
        operands += [tensor.load() for tensor in (smooth, *groups)]
    op = quant.DynamicQuantV2 if offsetOut else quant.DynamicQuant
    outs = filter(None, (yOut, scaleOut, offsetOut))
    for out, result in zip(outs, op.results(*operands, dtype=dtype), strict=True):
        out.store(result, Casts.NONE)
    if has_empty_axis(x.shape[-1:]) and 0 not in x.shape[:-1]:
        x.meaningless("has rows of no elements, which have no scale")
    if groupIndexOptional and not smoothScalesOptional:
        groupIndexOptional.meaningless("is given without smoothScalesOptional, which it indexes")


def _fake_quantize(
    tensors: tuple[Tensor, Tensor, Tensor], axis: int, low: int, high: int, out: Out, mask: Out
) -> None:
    if low > high:
        raise AclnnError("quantMin", f"is {low}; expected at most quantMax, {high}")
    x, *parameters = [tensor.load() for tensor in tensors]
    parameters = [_along(parameter, axis, x.ndim) for parameter in parameters]
    values, inside = quant.FakeQuantAffineCachemask.results(x, *parameters, low=low, high=high)
    out.store(values, Casts.ANY)
    mask.store(inside, Casts.NONE)


@api(
    "aclnnFakeQuantPerTensorAffineCachemask",
    "fake_quantize_per_tensor_affine",
    {"self scale": _FAKE_FLOATS, "zeroPoint": frozenset({dt.int32}), "out": dt.REAL},
    example="float16[4,3] float32[1] int32[1] 1 -128 127",
)
def fake_quant_per_tensor(
    self: Tensor,
    scale: Tensor,
    zeroPoint: Tensor,
    fakeQuantEnabled: Float32,
    quantMin: int,
    quantMax: int,
    out: Out,
    mask: Out,
) -> None:
    """self quantized and brought back, and a mask of what was in range. Off, it copies self."""
    for parameter in scale, zeroPoint:
        require_size(parameter, 1)
    _fake_quantize((self, scale, zeroPoint), 0, quantMin, quantMax, out, mask)
    if fakeQuantEnabled < 1:  # the checks above still hold, but these replace their results
        out.store(self.load(), Casts.ANY)
        mask.store(filled(True, dt.bool_, self.shape), Casts.NONE)


@api(
    "aclnnFakeQuantPerChannelAffineCachemask",
    "fake_quantize_per_channel_affine",
    {"self scale": _FAKE_FLOATS, "zeroPoint": _FAKE_FLOATS | {dt.int32}, "out": dt.REAL},
    example="float16[4,3] float32[3] int32[3] 1 -128 127",
)
def fake_quant_per_channel(
    self: Tensor,
    scale: Tensor,
    zeroPoint: Tensor,
    axis: int,
    quantMin: int,
    quantMax: int,
    out: Out,
    mask: Out,
) -> None:
    """self quantized and brought back by a scale for each place on axis, and what was in range."""
    require_rank(self, 1, 8)
    axis = wrap_axis("axis", axis, self.ndim)
    for parameter in scale, zeroPoint:
        require_shape(parameter, (self.shape[axis],))
    _fake_quantize((self, scale, zeroPoint), axis, quantMin, quantMax, out, mask)
