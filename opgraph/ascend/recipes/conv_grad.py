"""Recipes for the gradients of convolutions, and for (time, batch, channels) convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.conv import (
    FORMATS,
    SUFFIXES,
    Convolution,
    convolve,
    has_plain_windows,
    pack_weight,
    with_rank,
)
from opgraph.ascend.recipes.cube import Product, batch_product, factor_dtype
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.formats import from_format, to_format
from opgraph.ascend.recipes.steps import fill, launch, spec_of, store, store_each, transpose
from opgraph.ir import DType, TensorSpec, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.matmul import swap_last_axes
from opgraph.l0.families.reduce import ReduceSumOp
from opgraph.l0.helpers.sliding import Sliding
from opgraph.lowering.apis.conv import sliding_of
from opgraph.lowering.apis.conv_grad import REVERSED, TO_BCT, TO_TBC
from opgraph.lowering.checks import promote
from opgraph.lowering.frames.cube import KEEP_DTYPE, USE_HF32
from opgraph.lowering.operands import Ints, Out, Tensor

_V1_OR_V2 = "by shape the older kernel may run, and the 950 may transpose an operand first"
_TIME_LAST = "the kernel wants the time last"


class _Backward(NamedTuple):
    chip: Chip
    grad: Value
    x: Value
    weight: Value
    sliding: Sliding
    transposed: bool
    groups: int
    mode: int  # cubeMathType
    dtype: DType  # of the kernels' factors

    @property
    def flops(self) -> int:
        """Of either gradient."""
        filtered = self.x if self.transposed else self.grad
        return 2 * int(filtered.spec.size * dims.product(self.weight.shape[1:]))


@recipe("aclnnConvolutionBackward")
def convolution_backward(
    chip: Chip,
    gradOutput: Tensor,
    input: Tensor,
    weight: Tensor,
    biasSizes: object,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    outputPadding: Ints,
    groups: int,
    outputMask: object,
    mode: int,
    gradInput: Out | None,
    gradWeight: Out | None,
    gradBias: Out | None,
) -> None:
    if input.is_empty or weight.is_empty:
        return fill(*filter(None, (gradInput, gradWeight, gradBias)))
    grad, x, filters = gradOutput.load(), input.load(), weight.load()
    sliding = sliding_of(input, weight, stride, padding, dilation)
    dtype = factor_dtype(chip, mode, promote(gradOutput, input, weight))
    sums = _bias_gradient(grad)
    backward = _Backward(chip, grad, x, filters, sliding, transposed, groups, mode, dtype)
    results = _gradients(backward, only_input=gradWeight is None)
    store_each((gradInput, gradWeight, gradBias), (*results, sums))
    return None


def _bias_gradient(grad: Value) -> Value:
    planes = reshaped(grad, (*grad.shape[:2], dims.product(grad.shape[2:])))
    return ReduceSumOp(planes, axes=(0, 2), keepdims=False)


def _gradients(backward: _Backward, only_input: bool) -> Sequence[Value]:
    """Those of the input and the weight. Windows that tile the image make plain products."""
    chip, grad, x, sliding = backward.chip, backward.grad, backward.x, backward.sliding
    is_plain = has_plain_windows(sliding, backward.groups, backward.transposed)
    if not (is_plain and chip.multiplies_float32):
        return _by_kernels(backward)
    if x.shape[2:] == sliding.kernel:
        return _one_window(backward)
    covered = tuple([n * taps for n, taps in zip(grad.shape[2:], sliding.kernel, strict=True)])
    tiles = sliding.kernel == sliding.strides and covered == x.shape[2:]
    if chip.is_950:
        is_worthwhile = max(sliding.kernel) > 2 or len({*sliding.kernel[-2:]}) > 1
    else:
        is_worthwhile = max(sliding.kernel) > 1 and (only_input or sliding.rank == 3)
    if tiles and is_worthwhile:
        return _tiled_input_gradient(backward), _by_kernels(backward)[1]
    return _by_kernels(backward)


def _product(backward: _Backward, x: Value, y: Value, dtype: DType) -> Value:
    return batch_product(Product(backward.chip, x, y, backward.mode), dtype)


def _as_matrix(x: Value) -> Value:
    return reshaped(x, (1, x.shape[0], dims.product(x.shape[1:])))


def _one_window(backward: _Backward) -> Sequence[Value]:
    grad, x, weight = map(_as_matrix, (backward.grad, backward.x, backward.weight))
    grad_input = _product(backward, grad, weight, x.dtype)
    return grad_input, _product(backward, swap_last_axes(grad), x, weight.dtype)


def _tiled_input_gradient(backward: _Backward) -> Value:
    (batch, filters, *counts), rank = backward.grad.shape, backward.sliding.rank
    rows = swap_last_axes(reshaped(backward.grad, (batch, filters, dims.product(counts))))
    tiles = _product(backward, rows, _as_matrix(backward.weight), backward.x.dtype)
    tiles = reshaped(tiles, (batch, *counts, *backward.weight.shape[1:]))
    pairs = [axis for first in range(1, rank + 1) for axis in (first, first + rank + 1)]
    return transpose(tiles, (0, rank + 1, *pairs), "the product gives a row for each window")


def _by_kernels(backward: _Backward) -> Sequence[Value]:
    """All three tensors are converted for the cube unit, even one that gives only a shape."""
    chip, sliding, dtype = backward.chip, backward.sliding, backward.dtype
    rank = 3 if chip.is_950 else max(sliding.rank, 2)
    image_format, weight_format = FORMATS[rank]

    def packed(value: Value, format: str) -> Value:
        plain = reshaped(value.to(dtype), with_rank(value.shape, rank))
        if chip.is_950:
            return plain
        is_weight = format == weight_format
        return (
            pack_weight(plain, format, backward.groups) if is_weight else to_format(plain, format)
        )

    def unpacked(result: Value, format: str, like: Value) -> Value:
        result = result if chip.is_950 else from_format(result, format, like.shape)
        return reshaped(result, like.shape)

    grad, x = packed(backward.grad, image_format), packed(backward.x, image_format)
    weight = packed(backward.weight, weight_format)
    flops, note = backward.flops, _V1_OR_V2 if rank == 3 else ""
    if backward.transposed:
        op = ("Conv2d5Hd" if rank == 2 else "Conv3d6Hd") + SUFFIXES[dtype]
        grad_input = launch(op, grad, weight, out=x, flops=flops, after=[x])
    elif rank == 2:
        grad_input = input_gradient_2d(chip, grad, x, weight, sliding, flops, backward.mode)
    else:
        op = "Conv3DBackpropInput" + _suffix(dtype, dtype, backward.mode)
        grad_input = launch(op, weight, grad, out=x, flops=flops, undecided=note, after=[x])
    grad_input = unpacked(grad_input, image_format, backward.x)
    op = f"Conv{rank}DBackpropFilter" + _suffix(dtype, dt.float32, backward.mode)
    sums = weight.spec.dense(dt.float32)
    grad_weight = launch(op, x, grad, out=sums, flops=flops, undecided=note, after=[weight])
    if backward.groups > 1 and dtype.is_half and not chip.is_950:
        grad_weight = launch("CastOnlyForConvBackward", grad_weight, out=weight)
    return grad_input, unpacked(grad_weight, weight_format, backward.weight)


def _suffix(factors: DType, result: DType, mode: int) -> str:
    """Of an l0 op's name."""
    is_hf32 = factors is dt.float32 and mode == USE_HF32
    return "Hf32" if is_hf32 else f"{SUFFIXES[factors]}2{SUFFIXES[result]}"


def input_gradient_2d(
    chip: Chip,
    grad: Value,
    x: Value,
    weight: Value,
    sliding: Sliding,
    flops: int,
    mode: int = KEEP_DTYPE,
) -> Value:
    """In NC1HWC0. The 910B leaves long strides to a kernel that inserts zeros, before or after."""
    op = "Conv2DBackpropInput" + _suffix(x.dtype, x.dtype, mode)
    may_dilate, is_pointwise = chip.is_910b and x.dtype is not dt.bfloat16, max(sliding.kernel) == 1
    if may_dilate and is_pointwise and max(sliding.strides) > 1:
        compact = TensorSpec((*x.shape[:2], *grad.shape[2:]), x.dtype)
        result = launch(op, weight, grad, out=compact, flops=flops, after=[x])
        return launch("Dilation", result, out=x)
    if may_dilate and max(sliding.strides) > 2:
        ones = sliding._replace(strides=(1,) * sliding.rank)
        image = (1, *ones.counts(x.shape[2:4]))[-2:]
        dilated = TensorSpec((*grad.shape[:2], *image, grad.shape[4]), x.dtype)
        grad = launch("Dilation", grad, out=dilated)
    return launch(op, weight, grad, out=x, flops=flops, after=[x])


def _time_last(tensor: Tensor, order: Sequence[int]) -> Tensor:
    return Tensor(tensor.name, [], transpose(tensor.load(), order, _TIME_LAST))


def _tbc_sliding(weight: Tensor, pad: int) -> Sliding:
    return Sliding((int(weight.shape[0]),), (1,), ((pad, pad),), (1,))


@recipe("aclnnConvTbc")
def conv_tbc(
    chip: Chip, self: Tensor, weight: Tensor, bias: Tensor, pad: int, output: Out, mode: int
) -> Replacements | None:
    if self.is_empty or weight.is_empty:
        return as_lowered()
    x, filters, spec = _time_last(self, TO_BCT), _time_last(weight, REVERSED), spec_of(output)
    out = TensorSpec([spec.shape[axis] for axis in TO_BCT], spec.dtype)
    conv = Convolution(chip, x, filters, bias, _tbc_sliding(weight, pad), False, 1, out, mode)
    result = reshaped(convolve(conv).to(out.dtype), out.shape)
    store(output, transpose(result, TO_TBC, _TIME_LAST))
    return None


@recipe("aclnnConvTbcBackward")
def conv_tbc_backward(
    chip: Chip,
    self: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    pad: int,
    mode: int,
    *outputs: Out,
) -> None:
    """The 950's kernels take these layouts as they are."""
    if input.is_empty:
        return fill(*outputs)
    orders = (TO_BCT, TO_BCT, REVERSED, TO_TBC, REVERSED)
    moved = [range(3) if chip.is_950 else order for order in orders]
    tensors = self, input, weight
    grad, x, filters = [_time_last(*pair).value for pair in zip(tensors, moved, strict=False)]
    sums = ReduceSumOp(grad, axes=(0, 1), keepdims=False) if chip.is_950 else _bias_gradient(grad)
    sliding, dtype = _tbc_sliding(weight, pad), factor_dtype(chip, mode, promote(*tensors))
    backward = _Backward(chip, grad, x, filters, sliding, False, 1, mode, dtype)
    for out, result, order in zip(outputs, _by_kernels(backward), moved[3:], strict=False):
        store(out, transpose(result.to(spec_of(out).dtype), order, _TIME_LAST))
    return store(outputs[2], sums)
