"""Convolutions."""

from __future__ import annotations

from typing import Any

from opgraph.ir import Shape, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.dims import format_shape
from opgraph.l0.families.conv import Conv, ConvTranspose, kernel_of
from opgraph.l0.families.shape import Pads
from opgraph.l0.helpers.sliding import Sliding
from opgraph.lowering.checks import has_empty_axis, promote, require_rank, require_shape
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.frames.cube import CUBE_CHOICES, CUBE_DEFAULTS, factor_dtype, product_dtype
from opgraph.lowering.frames.spatial import per_axis, require_windows
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Int8, Ints, Out, Tensor
from opgraph.lowering.registry import api

_ONE_VALUE_PER_AXIS = ExtraCheck(
    "Convolution ConvDepthwise2d ConvolutionBackward",
    "wants a stride, padding and dilation for each axis",
    "aclnn_convolution.cpp",
)

_DEFAULTS = CUBE_DEFAULTS | {"stride": 1, "padding": 0, "dilation": 1}
_PER_AXIS = ("kernelSize", "stride", "padding", "dilation", "outputPadding")


@api(
    "aclnnConvolution",
    "convolution",
    dt.CORE_FLOATS,
    defaults=_DEFAULTS | {"transposed": False, "outputPadding": 0, "groups": 1},
    choices=CUBE_CHOICES,
    per_axis=_PER_AXIS,
    example="float16[1,3,8,8] float16[4,3,3,3] float16[4] [1,1] [1,1] [1,1]",
    layout_sensitive=True,
)
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    outputPadding: Ints,
    groups: int,
    output: Out,
    cubeMathType: Int8,
) -> None:
    """The grouped cross-correlation of input with weight in 1 to 3 dimensions, or its transpose."""
    require_rank(input, 3, 5)
    require_rank(weight, input.ndim)
    for tensor, sizes in (input, input.shape[1:]), (weight, weight.shape):
        if has_empty_axis(sizes):
            tensor.refuse(f"has shape {format_shape(tensor.shape)}; only a batch may be empty")
    channels = output_channels(input, weight, groups, transposed)
    if bias:
        require_shape(bias, (channels,))
    sliding = sliding_of(input, weight, stride, padding, dilation)
    allocated, factors = promote(input, weight), factor_dtype(cubeMathType, input, weight)
    operands = [input.load(factors), weight.load(factors), *([bias.load()] if bias else [])]
    attrs = geometry_of(sliding)
    dtype = product_dtype(factors, output, allocated)
    if transposed:
        output.require_dtype(allocated)
        extra = _one_an_axis("outputPadding", outputPadding, input, least=0)
        _check_transposed(input, sliding, extra)
        result = ConvTranspose(*operands, **attrs, output_padding=extra, groups=groups, dtype=dtype)
    else:
        require_windows(input, sliding)
        result = Conv(*operands, **attrs, groups=groups, dtype=dtype)
    output.store(result, allocate=allocated)


@api(
    "aclnnConvDepthwise2d",
    "_conv_depthwise2d",
    dt.CORE_FLOATS,
    defaults=_DEFAULTS,
    choices=CUBE_CHOICES,
    per_axis=_PER_AXIS,
    example="float16[1,3,8,8] float16[3,1,3,3] [3,3] float16[3] [1,1] [1,1] [1,1]",
    layout_sensitive=True,
)
def conv_depthwise2d(
    self: Tensor,
    weight: Tensor,
    kernelSize: Ints,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    out: Out,
    cubeMathType: Int8,
) -> None:
    """A 2-D convolution with one group for each channel of self."""
    require_rank(self, 4)
    require_rank(weight, 4)
    if per_axis("kernelSize", kernelSize, 2) != weight.shape[2:]:
        found, wanted = format_shape(kernelSize), format_shape(weight.shape[2:])
        raise AclnnError("kernelSize", f"is {found}; expected weight's {wanted}")
    groups = dims.fixed(self.shape[1], "it is the number of groups")
    if groups and weight.shape[0] % groups:
        weight.refuse(f"has {weight.shape[0]} filters; expected a multiple of {groups} channels")
    geometry = stride, padding, dilation
    convolution.body(self, weight, bias, *geometry, False, (), groups, out, cubeMathType)


def sliding_of(
    input: Tensor, weight: Tensor, stride: Ints, padding: Ints, dilation: Ints
) -> Sliding:
    return Sliding(
        kernel_of(weight),
        _one_an_axis("stride", stride, input),
        _pads(padding, input),
        _one_an_axis("dilation", dilation, input),
    )


def geometry_of(sliding: Sliding) -> dict[str, Any]:
    return {"strides": sliding.strides, "pads": sliding.pads, "dilations": sliding.dilations}


def output_channels(input: Tensor, weight: Tensor, groups: int, transposed: bool) -> dims.Dim:
    filters, width = weight.shape[:2]
    if groups < 1 or filters % groups:
        raise AclnnError(
            "groups", f"is {groups}; expected a divisor of weight's first size, {filters}"
        )
    taken, made = (filters, width * groups) if transposed else (width * groups, filters)
    if input.shape[1] != taken:
        input.refuse(f"has {input.shape[1]} channels; weight in {groups} groups expects {taken}")
    return made


def _one_an_axis(name: str, given: Ints, input: Tensor, least: int = 1) -> Ints:
    values = per_axis(name, given, input.ndim - 2, least)
    if len(given) < len(values):
        input.library_refuses(_ONE_VALUE_PER_AXIS, "has one value, as PyTorch allows", name)
    return values


def _pads(padding: Ints, input: Tensor) -> Pads:
    """(before, after) for each axis. In 1 and 2 dimensions `padding` may give both sides."""
    rank = input.ndim - 2
    if len(padding) == 2 * rank and rank < 3:
        sides = per_axis("padding", padding, 2 * rank, least=0)
        return tuple(zip(sides[::2], sides[1::2], strict=True))
    return tuple([(size, size) for size in _one_an_axis("padding", padding, input, least=0)])


def _check_transposed(input: Tensor, sliding: Sliding, extra: Shape) -> None:
    for axis, size in enumerate(input.shape[2:]):
        stride = sliding.strides[axis]
        if extra[axis] >= max(stride, sliding.dilations[axis]):
            reason = f"is {format_shape(extra)}; expected each below its stride or its dilation"
            raise AclnnError("outputPadding", reason)
        length = (size - 1) * stride + sliding.span(axis) + extra[axis]
        if falls_below(length - sum(sliding.pads[axis]), 1):
            raise AclnnError("padding", f"leaves nothing of an output axis of size {length}")
