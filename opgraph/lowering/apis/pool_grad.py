"""Gradients of pooling."""

from __future__ import annotations

from functools import partial

from opgraph.ir import dtypes as dt
from opgraph.ir.dims import format_shape
from opgraph.l0.families.layout import filled
from opgraph.l0.families.pool import mask_shape
from opgraph.l0.families.pool_grad import (
    AdaptiveAvgPoolGrad,
    AvgPoolV2Grad,
    MaxPoolGradWithArgmaxV1,
    MaxPoolGradWithArgmaxV3,
)
from opgraph.l0.helpers.sliding import Sliding
from opgraph.lowering.apis.pool import POOL_DEFAULTS, fitted_window, pool_window
from opgraph.lowering.checks import (
    has_empty_axis,
    require_rank,
    require_shape,
    same_dtype,
    same_shape,
    unchecked,
)
from opgraph.lowering.errors import NULL_POINTER, AclnnError
from opgraph.lowering.frames.cube import BACKWARD_CUBE_CHOICES, factor_dtype
from opgraph.lowering.frames.spatial import require_windows
from opgraph.lowering.library_rules import ExtraCheck, SkippedCheck
from opgraph.lowering.operands import Casts, Int8, Ints, Out, Tensor
from opgraph.lowering.registry import api

_FLOAT32_AND_INT32 = ExtraCheck(
    "MaxPool2dWithIndicesBackward",
    "takes only float32, with int32 indices",
    "aclnn_max_pool2d_with_indices_backward.cpp",
)
_NOT_EMPTY = ExtraCheck(
    "AdaptiveAvgPool3dBackward",
    "takes no empty tensor",
    "aclnn_adaptive_avg_pool3d_backward.cpp",
)
_LOOSE_GRADIENT = SkippedCheck(
    "AvgPool2dBackward AvgPool3dBackward AdaptiveAvgPool2dBackward AdaptiveMaxPool2dBackward"
    " AdaptiveMaxPool3dBackward MaxPool3dWithArgmaxBackward",
    "does not check that the gradients fit self",
    "aclnn_*pool*_backward.cpp",
)
_LOOSE_INDICES = SkippedCheck(
    "MaxPool2dWithIndicesBackward MaxPool2dWithMaskBackward",
    "does not check that indices fits gradOutput",
    "aclnn_max_pool2d_with_indices_backward.cpp",
)

_GRADIENTS = "gradOutput self gradInput"
_pool_api = partial(api, defaults=POOL_DEFAULTS, family="pool")


def _example(rank: int, indices: str = "") -> str:
    pooled, whole = [format_shape([1, 2, *[size] * rank]) for size in (3, 6)]
    return f"float32{pooled} float32{whole} {indices and indices + pooled}"


def _require_pooled(gradOutput: Tensor, self: Tensor, sliding: Sliding) -> None:
    require_windows(self, sliding)
    require_shape(gradOutput, (*self.shape[: -sliding.rank], *sliding.counts(self.shape)))


def _require_planes(gradOutput: Tensor, self: Tensor, rank: int) -> None:
    """Require self's batch and channels."""
    require_rank(gradOutput, self.ndim)
    require_shape(gradOutput, (*self.shape[:-rank], *gradOutput.shape[-rank:]))


def _check_maxima(gradOutput: Tensor, self: Tensor, indices: Tensor, out: Out, rank: int) -> None:
    out.require_dtype(same_dtype(self, gradOutput))
    for tensor in self, gradOutput, indices:
        require_rank(tensor, rank + 1, rank + 2)
    out.require_shape(self.shape)


def _store_at(gradOutput: Tensor, self: Tensor, indices: Tensor, out: Out, rank: int) -> None:
    result = MaxPoolGradWithArgmaxV3(gradOutput.load(), indices.load(), shape=self.shape, rank=rank)
    out.store(result, Casts.NONE)


def _declare_max_pool2d(suffix: str, index_dtypes: dt.DTypes, example: str, what: str) -> None:
    is_mask = suffix == "Mask"

    @_pool_api(
        f"aclnnMaxPool2dWith{suffix}Backward",
        "max_pool2d_with_indices_backward",
        {_GRADIENTS: dt.CORE_FLOATS, "indices": index_dtypes},
        summary=f"Each 2-D window's gradient, added where {what} puts its maximum.",
        example=f"{example} [2,2]",
    )
    def lower(
        gradOutput: Tensor,
        self: Tensor,
        indices: Tensor,
        kernelSize: Ints,
        stride: Ints,
        padding: Ints,
        dilation: Ints,
        ceilMode: bool,
        gradInput: Out,
    ) -> None:
        if is_mask and len(kernelSize) not in (1, 2):
            reason = f"has {len(kernelSize)} values; expected 1 or 2"
            raise AclnnError("kernelSize", reason, NULL_POINTER)
        for tensor, taken in (self, {dt.float32}), (indices, {dt.int8, dt.int32}):
            if not (is_mask or tensor.dtype in taken):
                tensor.library_refuses(_FLOAT32_AND_INT32, f"is {tensor.dtype}")
        _check_maxima(gradOutput, self, indices, gradInput, 2)
        arrays = {"kernelSize": kernelSize, "stride": stride, "padding": padding}
        sliding = fitted_window(self, 2, ceilMode, dilation, **arrays)
        _require_pooled(gradOutput, self, sliding)
        with unchecked(_LOOSE_INDICES, True):
            require_shape(indices, mask_shape(self.shape, sliding) if is_mask else gradOutput.shape)
            indices.require(index_dtypes if is_mask else dt.INDICES)
        if not is_mask:
            return _store_at(gradOutput, self, indices, gradInput, 2)
        operands = gradOutput.load(), indices.load()
        result = MaxPoolGradWithArgmaxV1(*operands, shape=self.shape, **sliding._asdict())
        return gradInput.store(result, Casts.NONE)


_declare_max_pool2d("Indices", dt.INDICES | {dt.int8}, _example(2, "int32"), "its flat index")
_declare_max_pool2d("Mask", frozenset({dt.int8}), f"{_example(2)} int8[1,2,4,64]", "the mask")


@_pool_api(
    "aclnnMaxPool3dWithArgmaxBackward",
    "max_pool3d_with_indices_backward",
    {_GRADIENTS: dt.CORE_FLOATS, "indices": frozenset({dt.int32})},
    example=f"{_example(3, 'int32')} [2,2,2]",
)
def max_pool3d_with_argmax_backward(
    gradOutput: Tensor,
    self: Tensor,
    indices: Tensor,
    kernelSize: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    ceilMode: bool,
    gradInput: Out,
) -> None:
    """Each 3-D window's gradient, added where its flat index puts its maximum."""
    _check_maxima(gradOutput, self, indices, gradInput, 3)
    pool_window(3, ceilMode, dilation, kernelSize=kernelSize, stride=stride, padding=padding)
    same_shape(gradOutput, indices)
    with unchecked(_LOOSE_GRADIENT, True):
        _require_planes(gradOutput, self, 3)
    _store_at(gradOutput, self, indices, gradInput, 3)


def _store_averages(
    gradOutput: Tensor, self: Tensor, sliding: Sliding, out: Out, mode: int, **divisors: int
) -> None:
    grad = gradOutput.load().to(factor_dtype(mode, gradOutput)).to(gradOutput.dtype)
    out.store(AvgPoolV2Grad(grad, shape=self.shape, **sliding._asdict(), **divisors), Casts.NONE)


@_pool_api(
    "aclnnAvgPool2dBackward",
    "avg_pool2d_backward",
    dt.CORE_FLOATS,
    choices=BACKWARD_CUBE_CHOICES,
    example=f"{_example(2)} [2,2]",
)
def avg_pool2d_backward(
    gradOutput: Tensor,
    self: Tensor,
    kernelSize: Ints,
    stride: Ints | None,
    padding: Ints,
    ceilMode: bool,
    countIncludePad: bool,
    divisorOverride: int,
    cubeMathType: Int8,
    gradInput: Out,
) -> None:
    """Each 2-D window's gradient, shared out evenly among its elements."""
    gradInput.require_dtype(gradOutput.dtype)
    require_rank(gradOutput, 3, 4)
    require_rank(self, gradOutput.ndim)
    sliding = pool_window(2, ceilMode, kernelSize=kernelSize, stride=stride or (), padding=padding)
    gradInput.require_shape(self.shape)
    with unchecked(_LOOSE_GRADIENT, True):
        _require_pooled(gradOutput, self, sliding)
    divisors = {"count_include_pad": countIncludePad, "divisor": divisorOverride}
    _store_averages(gradOutput, self, sliding, gradInput, cubeMathType, **divisors)


@_pool_api(
    "aclnnAvgPool3dBackward",
    "avg_pool3d_backward",
    dt.CORE_FLOATS,
    example=f"{_example(3)} [2,2,2]",
)
def avg_pool3d_backward(
    gradOutput: Tensor,
    self: Tensor,
    kernelSize: Ints,
    stride: Ints,
    padding: Ints,
    ceilMode: bool,
    countIncludePad: bool,
    divisorOverride: int,
    output: Out,
) -> None:
    """Each 3-D window's gradient, shared out evenly among its elements."""
    require_rank(gradOutput, 4, 5)
    require_rank(self, gradOutput.ndim)
    output.require_shape(self.shape)
    sliding = pool_window(3, ceilMode, kernelSize=kernelSize, stride=stride, padding=padding)
    with unchecked(_LOOSE_GRADIENT, gradOutput.is_empty):
        _require_pooled(gradOutput, self, sliding)
    divisors = {"count_include_pad": countIncludePad, "divisor": divisorOverride}
    _store_averages(gradOutput, self, sliding, output, 0, **divisors)


def _declare_adaptive(rank: int, average_dtypes: dt.DTypes, index_dtypes: dt.DTypes) -> None:
    @_pool_api(
        f"aclnnAdaptiveAvgPool{rank}dBackward",
        f"_adaptive_avg_pool{rank}d_backward",
        average_dtypes,
        summary=f"Each adaptive {rank}-D window's gradient, shared out evenly among its elements.",
        example=_example(rank),
        omits_zeros_if_empty=rank == 2,
    )
    def average(gradOutput: Tensor, self: Tensor, out: Out) -> None:
        require_rank(self, rank + 1, rank + 2)
        _require_planes(gradOutput, self, rank)
        dtype = same_dtype(self, gradOutput)
        is_global = {*gradOutput.shape[-rank:]} == {1}
        if not is_global:
            self.require(dt.CORE_FLOATS)
        for tensor in (self, gradOutput) if rank == 3 else ():
            if has_empty_axis(tensor.shape[-rank:]):
                tensor.refuse(f"has shape {format_shape(tensor.shape)}, with an empty image")
            if tensor.is_empty:
                tensor.library_refuses(_NOT_EMPTY, "is empty")
        given = out.given.shape if out.given else self.shape
        has_planes = len(given) == self.ndim and given[:-rank] == self.shape[:-rank]
        with unchecked(_LOOSE_GRADIENT, rank == 2 and has_planes):
            out.require_shape(self.shape)
            if not (rank == 2 and is_global):
                out.require_dtype(dtype)
        if self.is_empty or gradOutput.is_empty:
            return out.store(filled(0, dtype, self.shape))
        return out.store(AdaptiveAvgPoolGrad(gradOutput.load(), shape=self.shape, rank=rank))

    @_pool_api(
        f"aclnnAdaptiveMaxPool{rank}dBackward",
        f"adaptive_max_pool{rank}d_backward",
        {_GRADIENTS: dt.CORE_FLOATS, "indices": index_dtypes},
        summary=f"Each adaptive {rank}-D window's gradient, added at its maximum's flat index.",
        example=_example(rank, "int32"),
        omits_zeros_if_empty=True,
    )
    def maximum(gradOutput: Tensor, self: Tensor, indices: Tensor, gradInput: Out) -> None:
        _check_maxima(gradOutput, self, indices, gradInput, rank)
        require_rank(gradOutput, self.ndim)
        same_shape(gradOutput, indices)
        with unchecked(_LOOSE_GRADIENT, True):
            _require_planes(gradOutput, self, rank)
        _store_at(gradOutput, self, indices, gradInput, rank)


_declare_adaptive(2, dt.CORE_FLOATS, dt.INDICES)
_declare_adaptive(3, dt.FLOATS, frozenset({dt.int32}))
