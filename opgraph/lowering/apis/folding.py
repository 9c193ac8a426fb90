"""Windows as columns, and the gradients of windows and of padding."""

from __future__ import annotations

import math
from functools import partial

from opgraph.ir import dims
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.dims import format_shape
from opgraph.l0.families.folding import Col2im, Im2col, PadV3Grad, UnfoldGrad
from opgraph.l0.families.shape import padded_shape
from opgraph.l0.helpers.sliding import Sliding
from opgraph.lowering.checks import (
    has_empty_axis,
    require_at_least,
    require_length,
    require_rank,
    require_shape,
    same_dtype,
    unchecked,
    wrap_axis,
)
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.frames.spatial import per_axis, require_images, require_windows
from opgraph.lowering.library_rules import ExtraCheck, SkippedCheck
from opgraph.lowering.operands import Casts, Ints, Out, Tensor
from opgraph.lowering.registry import api

_PAD_GRADIENTS = [f"{x}Pad{n}dBackward" for x in ("Reflection", "Replication") for n in (1, 2, 3)]
_LOOSE_SHAPE = SkippedCheck(
    " ".join(["UnfoldGrad", *_PAD_GRADIENTS]),
    "does not compare every size of the two gradients",
    "aclnn_unfold_grad.cpp, *pad*d_backward*",
)
_NO_NEGATIVE_DIM = ExtraCheck("UnfoldGrad", "takes no negative dim", "aclnn_unfold_grad.cpp")
_SMALL_BFLOAT16_PADS = ExtraCheck(
    "ReflectionPad2dBackward ReplicationPad2dBackward",
    "takes bfloat16 only with pads of 0 to 7, or with none for the rows",
    "aclnn_pad2d_backward.cpp",
)

_columns_api = partial(
    api,
    defaults={"dilation": (1, 1), "padding": (0, 0), "stride": (1, 1)},
    family="shape",
)


def _pair(name: str, given: Ints, least: int = 1) -> Ints:
    require_length(name, given, 2)
    return per_axis(name, given, 2, least)


def _sliding(kernelSize: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Sliding:
    pads = tuple([(pad, pad) for pad in _pair("padding", padding, least=0)])
    kernel, strides = _pair("kernelSize", kernelSize), _pair("stride", stride)
    return Sliding(kernel, strides, pads, _pair("dilation", dilation))


@_columns_api("aclnnIm2col", "im2col", {"self": dt.CORE_FLOATS}, example="float16[1,2,6,6] [3,3]")
def im2col(
    self: Tensor, kernelSize: Ints, dilation: Ints, padding: Ints, stride: Ints, out: Out
) -> None:
    """A column of channels * taps elements for each 2-D window, as torch.nn.Unfold gives."""
    require_images(self, 2)
    sliding = _sliding(kernelSize, dilation, padding, stride)
    require_windows(self, sliding)
    out.store(Im2col(self.load(), **sliding._asdict()), Casts.ANY)


@_columns_api(
    "aclnnIm2colBackward", "col2im", dt.CORE_FLOATS, example="float16[1,18,16] [6,6] [3,3]"
)
def im2col_backward(
    gradOutput: Tensor,
    inputSize: Ints,
    kernelSize: Ints,
    dilation: Ints,
    padding: Ints,
    stride: Ints,
    out: Out,
) -> None:
    """Images of inputSize in which each column is added to its window, as torch.nn.Fold gives."""
    require_rank(gradOutput, 2, 3)
    sizes = _pair("inputSize", inputSize, least=0)
    sliding = _sliding(kernelSize, dilation, padding, stride)
    counts, taps = sliding.counts(sizes), math.prod(sliding.kernel)
    if any(falls_below(count, 1) for count in counts):
        raise AclnnError("inputSize", f"is {format_shape(sizes)}, in which no window fits")
    *batch, rows, _ = gradOutput.shape
    if dims.divide_exactly(rows, taps) is None:
        gradOutput.refuse(f"has columns of {rows} elements; expected a multiple of {taps}")
    require_shape(gradOutput, (*batch, rows, dims.product(counts)))
    out.store(Col2im(gradOutput.load(), sizes=sizes, **sliding._asdict()))


@api(
    "aclnnUnfoldGrad",
    "unfold_backward",
    dt.CORE_FLOATS,
    family="shape",
    example="float16[2,3,4] [2,8] 1 4 2",
    omits_zeros_if_empty=True,
)
def unfold_grad(
    gradOut: Tensor, inputSizes: Ints, dim: int, size: int, step: int, gradIn: Out
) -> None:
    """The gradient of Tensor.unfold: the sum of windows of size, which start every step."""
    require_rank(gradOut, 2, 8)
    if len(inputSizes) != gradOut.ndim - 1 or any(falls_below(n, 0) for n in inputSizes):
        reason = f"is {format_shape(inputSizes)}; expected {gradOut.ndim - 1} sizes"
        raise AclnnError("inputSizes", reason)
    gradIn.require_shape(inputSizes)
    axis = wrap_axis("dim", dim, len(inputSizes))
    if dim < 0:
        gradOut.library_refuses(_NO_NEGATIVE_DIM, f"is {dim}", "dim")
    require_at_least("size", size, 1)
    require_at_least("step", step, 1)
    with unchecked(_LOOSE_SHAPE, True):
        if falls_below(inputSizes[axis], size):
            raise AclnnError("size", f"is {size}; expected at most the axis's {inputSizes[axis]}")
        count = (inputSizes[axis] - size) // step + 1
        require_shape(gradOut, (*inputSizes[:axis], count, *inputSizes[axis + 1 :], size))
    result = UnfoldGrad(gradOut.load(), axis=axis, length=inputSizes[axis], step=step)
    gradIn.store(result, Casts.SAME)


def suits_ai_core_2d(padding: Ints) -> bool:
    """Whether the 910B's AI Core kernels for the gradients of 2-D padding take these pads."""
    return min(padding) >= 0 and (max(padding) <= 7 or not any(padding[2:]))


def _declare_pad_gradient(kind: str, mode: str, rank: int) -> None:
    grad, whole = [format_shape([3, *[size] * rank]) for size in (6, 3)]

    @api(
        f"aclnn{kind}Pad{rank}dBackward",
        f"{kind.lower()}_pad{rank}d_backward",
        dt.INEXACT,
        family="shape",
        summary=f"The gradient of aclnn{kind}Pad{rank}d: the padding is added to what it copied.",
        example=f"float16{grad} float16{whole} {format_shape([1, 2] * rank)}",
        omits_zeros_if_empty=True,
    )
    def lower(gradOutput: Tensor, self: Tensor, padding: Ints, gradInput: Out) -> None:
        gradInput.require_dtype(same_dtype(self, gradOutput))
        gradInput.require_shape(self.shape)
        require_rank(self, rank + 1, rank + 2)
        require_rank(gradOutput, self.ndim)
        require_length("padding", padding, 2 * rank)
        pads, sizes = tuple(zip(padding[::2], padding[1::2], strict=True))[::-1], self.shape[-rank:]
        for size, pair in zip(sizes, pads, strict=True) if mode == "reflect" else ():
            if any(falls_below(size - 1, amount) for amount in pair):
                raise AclnnError("padding", f"holds {format_shape(pair)}; expected below {size}")
        require_shape(gradOutput, (*gradOutput.shape[:-rank], *padded_shape(sizes, pads)))
        may_lack_channels = self.ndim == rank + 1 and mode == "reflect" and rank < 3
        if has_empty_axis(sizes if may_lack_channels else self.shape[-rank - 1 :]):
            self.refuse(f"has shape {format_shape(self.shape)}; only a batch axis may be empty")
        if rank == 2 and self.dtype is dt.bfloat16 and not suits_ai_core_2d(padding):
            self.library_refuses(_SMALL_BFLOAT16_PADS, f"is {format_shape(padding)}", "padding")
        with unchecked(_LOOSE_SHAPE, True):
            require_shape(gradOutput, (*self.shape[:-rank], *gradOutput.shape[-rank:]))
        gradInput.store(PadV3Grad(gradOutput.load(), pads=pads, mode=mode), Casts.NONE)


for _rank in 1, 2, 3:
    _declare_pad_gradient("Reflection", "reflect", _rank)
    _declare_pad_gradient("Replication", "edge", _rank)
