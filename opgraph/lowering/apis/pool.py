"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from opgraph.ir import DType, Shape, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.dims import format_shape
from opgraph.l0.families.pool import (
    AdaptiveAvgPool,
    AdaptiveMaxPool,
    AvgPoolV2,
    MaxPoolV3,
    MaxPoolWithArgmaxV1,
    MaxPoolWithArgmaxV3,
)
from opgraph.l0.families.reduce import ReduceMax, ReduceMean
from opgraph.l0.helpers.sliding import Sliding
from opgraph.lowering.checks import has_empty_axis, require_length, require_rank
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.frames.cube import CUBE_CHOICES, CUBE_DEFAULTS, factor_dtype
from opgraph.lowering.frames.spatial import per_axis, require_images, require_windows
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, Int8, Ints, Out, Tensor
from opgraph.lowering.registry import api

_NO_DILATION = ExtraCheck(
    "MaxPool MaxPool2dWithIndices MaxPool2dWithMask MaxPool3dWithArgmax"
    " MaxPool2dWithIndicesBackward MaxPool2dWithMaskBackward",
    "takes only a dilation of 1",
    "aclnn_max_pool*.cpp",
)
_NO_HF32 = ExtraCheck(
    "AvgPool2d",
    "takes float32 only with a cubeMathType of 0 or 2, unless its 3-D kernel runs",
    "aclnn_avgpool2d.cpp",
)
_RANK_FROM_4 = ExtraCheck(
    "GlobalAveragePool GlobalMaxPool", "takes ranks 4 to 8", "aclnn_global_*_pool.cpp"
)

POOL_DEFAULTS = {
    **dict.fromkeys(("stride", "strides"), ()),
    **dict.fromkeys(("padding", "paddings", "pads"), (0,)),
    **dict.fromkeys(("dilation", "dilations"), (1,)),
    **{"ceilMode": False, "countIncludePad": True, "divisorOverride": 0, "autoPad": 0},
    **CUBE_DEFAULTS,
}


def _example(rank: int) -> str:
    return f"float16{format_shape([1, 2, *[6] * rank])} {format_shape([2] * rank)}"


_layout_sensitive_api = partial(api, layout_sensitive=True)
_pool_api = partial(_layout_sensitive_api, defaults=POOL_DEFAULTS, example=_example(2))


def pool_window(rank: int, ceil_mode: bool, dilation: Ints = (1,), **arrays: Ints) -> Sliding:
    """`arrays` are the kernel size, stride and padding, by their C names."""
    (kernel_name, kernel), (stride_name, stride), (padding_name, padding) = arrays.items()
    kernel = per_axis(kernel_name, kernel, rank)
    padding = per_axis(padding_name, padding, rank, least=0)
    strides = per_axis(stride_name, stride or kernel, rank)
    pads = tuple(zip(padding, padding, strict=True))
    sliding = Sliding(kernel, strides, pads, per_axis("dilation", dilation, rank), ceil_mode)
    _check_padding(sliding, padding_name)
    return sliding


def fitted_window(
    self: Tensor, rank: int, ceil_mode: bool, dilation: Ints = (1,), **arrays: Ints
) -> Sliding:
    """A `pool_window` that is checked against `self`."""
    require_images(self, rank)
    sliding = pool_window(rank, ceil_mode, dilation, **arrays)
    _check_fit(self, sliding, "dilation")
    return sliding


def _check_padding(sliding: Sliding, padding_name: str) -> None:
    for size, pair in zip(sliding.kernel, sliding.pads, strict=True):
        if sum(pair) > size:
            reason = f"adds {sum(pair)} elements to an axis; expected at most the kernel's {size}"
            raise AclnnError(padding_name, reason)


def _check_fit(self: Tensor, sliding: Sliding, dilation_name: str) -> None:
    require_windows(self, sliding)
    if max(sliding.dilations) > 1:
        self.library_refuses(_NO_DILATION, f"is {format_shape(sliding.dilations)}", dilation_name)


def _store_maxima(results: Sequence[Value], out: Out, indices: Out, allocated: DType) -> None:
    out.store(results[0], Casts.NONE)
    indices.store(results[1].to(indices.dtype_or(allocated)), Casts.NONE)


@_pool_api("aclnnMaxPool", "max_pool2d", frozenset({dt.float32, dt.float16}))
def max_pool(
    self: Tensor,
    kernelShape: Ints,
    strides: Ints,
    autoPad: int,
    pads: Ints,
    dilations: Ints,
    ceilMode: int,
    out: Out,
) -> None:
    """Each 2-D window's maximum. No strides means 1; four pads are top, left, bottom, right."""
    require_images(self, 2)
    if autoPad:
        raise AclnnError("autoPad", f"is {autoPad}; expected 0")
    sides = per_axis("pads", (pads * 2 if len(pads) == 2 else pads) or (0,), 4, least=0)
    sliding = Sliding(
        per_axis("kernelShape", kernelShape, 2),
        per_axis("strides", strides or (1,), 2),
        tuple(zip(sides[:2], sides[2:], strict=True)),
        per_axis("dilations", (1,) if dilations in ((), (1,) * 4) else dilations, 2),
        bool(ceilMode),
    )
    _check_padding(sliding, "pads")
    _check_fit(self, sliding, "dilations")
    out.store(MaxPoolV3(self.load(), **sliding._asdict()), Casts.NONE)


def _declare_max_pool(name: str, rank: int, indices_dtypes: dt.DTypes, what: str) -> None:
    allocated = dt.in_order(indices_dtypes)[-1]
    primitive = MaxPoolWithArgmaxV1 if allocated is dt.int8 else MaxPoolWithArgmaxV3

    @_pool_api(
        name,
        f"max_pool{rank}d_with_indices",
        {"self out": dt.CORE_FLOATS, "indices": indices_dtypes},
        summary=f"Each {rank}-D window's maximum, and {what}.",
        example=_example(rank),
    )
    def lower(
        self: Tensor,
        kernelSize: Ints,
        stride: Ints,
        padding: Ints,
        dilation: Ints,
        ceilMode: bool,
        out: Out,
        indices: Out,
    ) -> None:
        arrays = {"kernelSize": kernelSize, "stride": stride, "padding": padding}
        sliding = fitted_window(self, rank, ceilMode, dilation, **arrays)
        _store_maxima(primitive.results(self.load(), **sliding._asdict()), out, indices, allocated)


_declare_max_pool("aclnnMaxPool2dWithIndices", 2, dt.INDICES, "its flat position in the image")
_declare_max_pool("aclnnMaxPool3dWithArgmax", 3, frozenset({dt.int32}), "its flat position")
_declare_max_pool("aclnnMaxPool2dWithMask", 2, frozenset({dt.int8}), "a mask of where it lies")


@_pool_api("aclnnAvgPool2d", "avg_pool2d", dt.CORE_FLOATS, choices=CUBE_CHOICES)
def avg_pool2d(
    self: Tensor,
    kernelSize: Ints,
    strides: Ints,
    paddings: Ints,
    ceilMode: bool,
    countIncludePad: bool,
    divisorOverride: int,
    cubeMathType: Int8,
    out: Out,
) -> None:
    """Each 2-D window's mean, or its sum over divisorOverride if that is not 0."""
    sliding = fitted_window(
        self, 2, ceilMode, kernelSize=kernelSize, strides=strides, paddings=paddings
    )
    asks_for_hf32 = self.dtype is dt.float32 and cubeMathType not in (0, 2)
    geometry = self.shape, sliding.kernel, paddings, ceilMode, divisorOverride
    if asks_for_hf32 and not (self.is_empty or self.spec.names or averages_in_3d(*geometry)):
        self.library_refuses(_NO_HF32, f"is {cubeMathType}", "cubeMathType")
    x = self.load().to(factor_dtype(cubeMathType, self)).to(self.dtype)
    out.store(_averages(x, sliding, countIncludePad, divisorOverride), Casts.NONE)


@_pool_api("aclnnAvgPool3d", "avg_pool3d", dt.CORE_FLOATS, example=_example(3))
def avg_pool3d(
    self: Tensor,
    kernelSize: Ints,
    stride: Ints,
    padding: Ints,
    ceilMode: bool,
    countIncludePad: bool,
    divisorOverride: int,
    out: Out,
) -> None:
    """Each 3-D window's mean, or its sum over divisorOverride if that is not 0."""
    sliding = fitted_window(
        self, 3, ceilMode, kernelSize=kernelSize, stride=stride, padding=padding
    )
    sizes = self.shape[-3:]
    if any(falls_below(size, taps) for size, taps in zip(sizes, sliding.kernel, strict=True)):
        found, wanted = format_shape(kernelSize), format_shape(sizes)
        raise AclnnError("kernelSize", f"is {found}; expected at most self's {wanted}")
    out.store(_averages(self.load(), sliding, countIncludePad, divisorOverride), Casts.NONE)


def fits_cube(kernel: Sequence[int], divisor: int, allows_large: bool = False) -> bool:
    """Whether the cube unit can average such windows."""
    is_small = math.prod(kernel) <= 255 or max(kernel) <= 20
    return max(*kernel, abs(divisor)) <= 255 and (is_small or allows_large)


def averages_in_3d(
    shape: Shape, kernel: Sequence[int], paddings: Sequence[int], ceil_mode: bool, divisor: int
) -> bool:
    """Whether the 910B runs a 2-D average pool on the 3-D kernel."""
    channels, height, width = map(int, shape[-3:])
    if tuple(kernel) == (height, width) and not any(paddings):
        return False
    is_strip = max(height, width) >= 2 * min(height, width)
    return is_strip or ceil_mode or channels >= 65536 or not fits_cube(kernel, divisor)


def _averages(x: Value, sliding: Sliding, count_include_pad: bool, divisor: int) -> Value:
    return AvgPoolV2(x, **sliding._asdict(), count_include_pad=count_include_pad, divisor=divisor)


def _adaptive_counts(self: Tensor, output_size: Ints, rank: int) -> Ints:
    require_images(self, rank)
    require_length("outputSize", output_size, rank)
    if any(falls_below(count, 1) for count in output_size):
        found = format_shape(output_size)
        raise AclnnError("outputSize", f"is {found}; expected values of at least 1")
    return output_size


def _declare_adaptive(rank: int, maximum_dtypes: dt.DTypes, index_dtype: DType) -> None:
    windows = f"each of outputSize windows that share out the last {rank} axes"

    @_layout_sensitive_api(
        f"aclnnAdaptiveAvgPool{rank}d",
        f"adaptive_avg_pool{rank}d",
        dt.CORE_FLOATS,
        summary=f"The mean of {windows}.",
        example=_example(rank),
    )
    def average(self: Tensor, outputSize: Ints, out: Out) -> None:
        counts = _adaptive_counts(self, outputSize, rank)
        if {*counts} == {1}:
            axes = tuple(range(self.ndim - rank, self.ndim))
            out.store(ReduceMean(self.load(), axes=axes, keepdims=True), Casts.NONE)
        else:
            out.store(AdaptiveAvgPool(self.load(), counts=counts), Casts.NONE)

    @_layout_sensitive_api(
        f"aclnnAdaptiveMaxPool{rank}d",
        f"adaptive_max_pool{rank}d",
        {"self outputOut": maximum_dtypes, "indicesOut": frozenset({index_dtype})},
        summary=f"The maximum of {windows}, and its flat position.",
        example=_example(rank),
    )
    def maximum(self: Tensor, outputSize: Ints, outputOut: Out, indicesOut: Out) -> None:
        counts = _adaptive_counts(self, outputSize, rank)
        results = AdaptiveMaxPool.results(self.load(), counts=counts)
        _store_maxima(results, outputOut, indicesOut, index_dtype)


_declare_adaptive(2, dt.FLOATS, dt.int64)
_declare_adaptive(3, dt.CORE_FLOATS, dt.int32)


@_layout_sensitive_api("aclnnGlobalAveragePool", "mean", dt.FLOATS, example="float16[1,2,6,6]")
def global_average_pool(self: Tensor, out: Out) -> None:
    """The mean over all axes after the first two, which are kept with size 1."""
    out.store(ReduceMean(self.load(), axes=_spatial_axes(self), keepdims=True), Casts.NONE)


@_layout_sensitive_api(
    "aclnnGlobalMaxPool", "amax", dt.FLOATS - {dt.bfloat16}, example="float16[1,2,6,6]"
)
def global_max_pool(self: Tensor, out: Out) -> None:
    """The maximum over all axes after the first two, which are kept with size 1."""
    if has_empty_axis(self.shape[2:]):
        self.meaningless(f"has shape {format_shape(self.shape)}, so there is no maximum")
    out.store(ReduceMax(self.load(), axes=_spatial_axes(self), keepdims=True), Casts.NONE)


def _spatial_axes(self: Tensor) -> tuple[int, ...]:
    require_rank(self, 3, 8)
    if self.ndim == 3:
        self.library_refuses(_RANK_FROM_4, "has rank 3")
    return tuple(range(2, self.ndim))
