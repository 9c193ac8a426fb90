"""Gradients of convolutions, and the convolution of (time, batch, channels) tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opgraph.ir import Shape, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import format_shape
from opgraph.l0.core.views import corner
from opgraph.l0.families.conv import Conv, ConvTranspose, kernel_of
from opgraph.l0.families.conv_grad import ConvBackpropFilter
from opgraph.l0.families.layout import BroadcastTo, Transpose, filled
from opgraph.l0.families.reduce import ReduceSumOp
from opgraph.l0.helpers.sliding import Sliding
from opgraph.lowering.apis.conv import geometry_of, output_channels, sliding_of
from opgraph.lowering.checks import (
    is_special_size,
    masked_outputs,
    require_at_least,
    require_length,
    require_rank,
    require_shape,
    same_dtype,
    unchecked,
)
from opgraph.lowering.errors import NULL_POINTER, AclnnError
from opgraph.lowering.frames.cube import (
    BACKWARD_CUBE_CHOICES,
    CUBE_CHOICES,
    CUBE_DEFAULTS,
    factor_dtype,
    product_dtype,
)
from opgraph.lowering.frames.spatial import require_windows
from opgraph.lowering.library_rules import SkippedCheck
from opgraph.lowering.operands import Bools, Int8, Int32, Ints, Out, Tensor
from opgraph.lowering.registry import api

_LOOSE_GRADIENT = SkippedCheck(
    "ConvolutionBackward",
    "checks gradOutput's batch nowhere, and its image only in three dimensions",
    "convolution_backward_checker.cpp",
)

# From (time, batch, channels) to (batch, channels, time), and back; and the weight, either way.
TO_BCT, TO_TBC, REVERSED = (1, 2, 0), (2, 0, 1), (2, 1, 0)


@api(
    "aclnnConvolutionBackward",
    "convolution_backward",
    dt.CORE_FLOATS,
    defaults={
        **{"stride": 1, "padding": 0, "dilation": 1, "transposed": False, "outputPadding": 0},
        **{"groups": 1, "outputMask": (True,) * 3, **CUBE_DEFAULTS},
    },
    choices=BACKWARD_CUBE_CHOICES,
    per_axis=("stride", "padding", "dilation", "outputPadding"),
    family="conv",
    example="float16[1,4,8,8] float16[1,3,8,8] float16[4,3,3,3] [4] [1,1] [1,1] [1,1] false [0,0]",
    layout_sensitive=True,
)
def convolution_backward(
    gradOutput: Tensor,
    input: Tensor,
    weight: Tensor,
    biasSizes: Ints | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    outputPadding: Ints,
    groups: Int32,
    outputMask: Bools,
    cubeMathType: Int8,
    gradInput: Out | None,
    gradWeight: Out | None,
    gradBias: Out | None,
) -> None:
    """The gradients of aclnnConvolution's input, weight and bias, as far as outputMask asks."""
    require_length("outputMask", outputMask, 3, NULL_POINTER)
    given = {"gradInput": gradInput, "gradWeight": gradWeight, "gradBias": gradBias}
    outputs = masked_outputs("outputMask", outputMask, NULL_POINTER, **given)
    require_rank(input, 3, 5)
    for tensor in gradOutput, weight:
        require_rank(tensor, input.ndim)
    if input.ndim == 3:
        require_length("padding", padding, 1)
    sliding = sliding_of(input, weight, stride, padding, dilation)
    _check_output_padding(outputPadding, sliding, transposed)
    channels = output_channels(input, weight, groups, transposed)
    for out, shape in zip(given.values(), (input.shape, weight.shape, (channels,)), strict=True):
        if out:
            out.require_shape(shape)
    if input.is_empty or weight.is_empty:
        if outputs[2] and biasSizes != (channels,):
            raise AclnnError("biasSizes", f"is {biasSizes}; expected [{channels}] for no elements")
        return _store_zeros(
            outputs, (input, weight, weight), (input.shape, weight.shape, (channels,))
        )
    if gradOutput.is_empty or gradOutput.shape[1] != channels:
        found = format_shape(gradOutput.shape)
        gradOutput.refuse(f"has shape {found}; expected {channels} channels, and no empty axis")
    sizes = _output_sizes(input, sliding, transposed, outputPadding)
    with unchecked(_LOOSE_GRADIENT, sliding.rank < 3 or gradOutput.shape[2:] == sizes):
        if not transposed:
            require_windows(input, sliding)
        require_shape(gradOutput, (input.shape[0], channels, *sizes))
    factors = factor_dtype(cubeMathType, gradOutput, input, weight)
    operands = [tensor.load(factors) for tensor in (gradOutput, input, weight)]
    grad_input, grad_weight, grad_bias = outputs
    if grad_input:
        dtype = product_dtype(factors, grad_input, input.dtype)
        result = _input_gradient(operands, sliding, transposed, groups=groups, dtype=dtype)
        grad_input.store(result, allocate=input.dtype)
    if grad_weight:
        dtype = product_dtype(factors, grad_weight, weight.dtype)
        result = _weight_gradient(operands, sliding, transposed, groups=groups, dtype=dtype)
        grad_weight.store(result, allocate=weight.dtype)
    if grad_bias:
        grad_bias.store(_sum_over(gradOutput, (0, *range(2, input.ndim))), allocate=weight.dtype)
    return None


def _check_output_padding(extra: Ints, sliding: Sliding, transposed: bool) -> None:
    rank, found = sliding.rank, format_shape(extra)
    if (rank, len(extra)) != (2, 4):  # an image may have one for each side
        require_length("outputPadding", extra, rank)
    if min(extra) < 0 or (any(extra) and not transposed):
        raise AclnnError("outputPadding", f"is {found}; expected 0, or more if transposed")
    if rank == 3 and any(x >= stride for x, stride in zip(extra, sliding.strides, strict=True)):
        raise AclnnError("outputPadding", f"is {found}; expected each below its stride")


def _reach(sizes: Shape, sliding: Sliding) -> Shape:
    """The least sizes that hold so many windows."""
    return tuple(
        (size - 1) * sliding.strides[axis] + sliding.span(axis) - sum(sliding.pads[axis])
        for axis, size in enumerate(sizes)
    )


def _output_sizes(input: Tensor, sliding: Sliding, transposed: bool, extra: Ints) -> Shape:
    if not transposed:
        return sliding.counts(input.shape)
    added = extra if len(extra) == sliding.rank else (extra[0] + extra[1], extra[2] + extra[3])
    least = _reach(input.shape[2:], sliding)
    return tuple([size + more for size, more in zip(least, added, strict=True)])


def _input_gradient(
    operands: Sequence[Value], sliding: Sliding, transposed: bool, **attrs: Any
) -> Value:
    grad, x, weight = operands
    if transposed:  # a dilated kernel may fit more windows into the output's padding
        return corner(Conv(grad, weight, **geometry_of(sliding), **attrs), x.shape)
    pairs = zip(x.shape[2:], _reach(grad.shape[2:], sliding), strict=True)
    unreached = tuple([size - reached for size, reached in pairs])
    return ConvTranspose(grad, weight, **geometry_of(sliding), output_padding=unreached, **attrs)


def _weight_gradient(
    operands: Sequence[Value], sliding: Sliding, transposed: bool, **attrs: Any
) -> Value:
    grad, x, _ = operands
    factors = (grad, x) if transposed else (x, grad)
    return ConvBackpropFilter(*factors, kernel=sliding.kernel, **geometry_of(sliding), **attrs)


def _sum_over(grad: Tensor, axes: tuple[int, ...]) -> Value:
    return ReduceSumOp(grad.load(dt.float32), axes=axes, keepdims=False)


def _store_zeros(
    outputs: Sequence[Out | None], likes: Sequence[Tensor], shapes: Sequence[Shape]
) -> None:
    for out, like, shape in zip(outputs, likes, shapes, strict=True):
        if out:
            out.store(filled(0, like.dtype, shape))


def _tbc_window(x: Tensor, weight: Tensor, bias: Tensor, pad: int) -> tuple[Sliding, Shape]:
    """The checked window, and the shape of the convolution's result."""
    require_rank(x, 3)
    require_rank(weight, 3)
    taps, _, filters = weight.shape
    require_shape(weight, (taps, x.shape[2], filters))
    require_shape(bias, (filters,))
    require_at_least("pad", pad)
    kernel = kernel_of(Transpose(weight.value, order=REVERSED))
    sliding = Sliding(kernel, (1,), ((pad, pad),), (1,))
    (steps,) = sliding.counts(x.shape[:1])
    has_no_steps = is_special_size(steps, 1)  # which only an empty input may give
    if (has_no_steps and not (x.is_empty and steps == 0)) or not kernel[0]:
        weight.refuse(f"has {taps} taps; expected 1 to the padded {x.shape[0] + 2 * pad} steps")
    return sliding, (steps, x.shape[1], filters)


@api(
    "aclnnConvTbc",
    "conv_tbc",
    dt.CORE_FLOATS,
    defaults=CUBE_DEFAULTS | {"pad": 0},
    choices=CUBE_CHOICES,
    family="conv",
    example="float16[8,2,3] float16[3,3,4] float16[4] 1",
    layout_sensitive=True,
)
def conv_tbc(
    self: Tensor, weight: Tensor, bias: Tensor, pad: int, output: Out, cubeMathType: Int8
) -> None:
    """A 1-D convolution of (time, batch, channels), with a weight of (taps, channels, filters)."""
    output.require_dtype(same_dtype(self, weight))
    sliding, shape = _tbc_window(self, weight, bias, pad)
    if self.is_empty or weight.is_empty:
        return output.store(BroadcastTo(bias.load(), shape=shape), allocate=self.dtype)
    factors = factor_dtype(cubeMathType, self, weight)
    x = Transpose(self.load(factors), order=TO_BCT)
    filters = Transpose(weight.load(factors), order=REVERSED)
    result = Conv(x, filters, bias.load(), **geometry_of(sliding), groups=1, dtype=self.dtype)
    return output.store(Transpose(result, order=TO_TBC))


@api(
    "aclnnConvTbcBackward",
    "conv_tbc_backward",
    dt.CORE_FLOATS,
    defaults=CUBE_DEFAULTS | {"pad": 0},
    choices=BACKWARD_CUBE_CHOICES,
    family="conv",
    example="float16[8,2,4] float16[8,2,3] float16[3,3,4] float16[4] 1",
    layout_sensitive=True,
)
def conv_tbc_backward(
    self: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    pad: int,
    cubeMathType: Int8,
    gradInput: Out,
    gradWeight: Out,
    gradBias: Out,
) -> None:
    """The gradients of aclnnConvTbc's input, weight and bias. self is that of its output."""
    sliding, shape = _tbc_window(input, weight, bias, pad)
    require_shape(self, shape)
    if self.is_empty:
        self.refuse(f"has shape {format_shape(shape)}; expected no empty axis")
    if input.is_empty:
        _store_zeros((gradInput, gradWeight), (input, weight), (input.shape, weight.shape))
    else:
        factors = factor_dtype(cubeMathType, self, input, weight)
        orders = {self: TO_BCT, input: TO_BCT, weight: REVERSED}
        operands = [Transpose(x.load(factors), order=order) for x, order in orders.items()]
        result = _input_gradient(operands, sliding, False, groups=1, dtype=input.dtype)
        gradInput.store(Transpose(result, order=TO_TBC))
        result = _weight_gradient(operands, sliding, False, groups=1, dtype=weight.dtype)
        gradWeight.store(Transpose(result, order=REVERSED))
    gradBias.store(_sum_over(self, (0, 1)), allocate=bias.dtype)
