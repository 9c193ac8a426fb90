"""Recipes for convolutions."""

from __future__ import annotations

from typing import NamedTuple

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.cube import Product, batch_product, factor_dtype, matrix_product
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.formats import from_format, private_shape, to_format
from opgraph.ascend.recipes.steps import cast, launch, spec_of, store, transpose
from opgraph.ir import DType, Shape, TensorSpec, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import narrow, reshaped
from opgraph.l0.families.matmul import swap_last_axes
from opgraph.l0.helpers.sliding import Sliding
from opgraph.lowering.apis.conv import sliding_of
from opgraph.lowering.checks import promote
from opgraph.lowering.frames.cube import KEEP_DTYPE
from opgraph.lowering.operands import Ints, Out, Tensor

_L1_BYTES = 512 * 1024
SUFFIXES = {dt.float16: "Fp16", dt.bfloat16: "Bf16", dt.float32: "Fp32"}  # of the l0 ops' names
FORMATS = {2: ("NC1HWC0", "FRACTAL_Z"), 3: ("NDC1HWC0", "FRACTAL_Z_3D")}  # of images and weights
_MEMSET_SEEN = "CANN's source does not show the MemSet before it, but profiles of a 910B do"
_V1_OR_V2 = "for some shapes the older Conv3DTranspose runs"
_MAY_TRANSPOSE = "for some shapes the 950 transposes the weight or the input first"


def has_plain_windows(sliding: Sliding, groups: int, transposed: bool) -> bool:
    """Whether there are no groups, padding or dilation, so that each window is a plain slice."""
    is_dense = not any(map(any, sliding.pads)) and max(sliding.dilations) == 1
    return is_dense and groups == 1 and not transposed


class Convolution(NamedTuple):
    chip: Chip
    input: Tensor
    weight: Tensor
    bias: Tensor | None
    sliding: Sliding
    transposed: bool
    groups: int
    out: TensorSpec
    mode: int  # cubeMathType

    @property
    def dtype(self) -> DType:
        """That of the kernel's factors and result."""
        return factor_dtype(self.chip, self.mode, promote(self.input, self.weight))

    @property
    def is_plain_window(self) -> bool:
        return has_plain_windows(self.sliding, self.groups, self.transposed)

    @property
    def is_pointwise_3d(self) -> bool:
        """Whether the 910B's kernel takes it in the plain format."""
        is_pointwise = self.sliding.kernel == self.sliding.strides == (1, 1, 1)
        is_small = int(dims.product(self.input.shape[2:])) < 65536
        return self.chip.is_910b and self.is_plain_window and is_pointwise and is_small


@recipe("aclnnConvolution")
def convolution(
    chip: Chip,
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
    mode: int,
) -> None:
    """Two kinds run as products of matrices."""
    sliding = sliding_of(input, weight, stride, padding, dilation)
    conv = Convolution(
        chip, input, weight, bias, sliding, transposed, groups, spec_of(output), mode
    )
    has_one_window = input.ndim > 3 and input.shape[2:] == sliding.kernel
    cuts_frames = input.ndim == 3 and input.shape[1] == 1 and sliding.kernel == sliding.strides
    if conv.is_plain_window and has_one_window and chip.multiplies_float32:
        store(output, _one_window(conv))
    elif conv.is_plain_window and cuts_frames and sliding.strides[0] > 63:
        store(output, _frames(conv))
    else:
        store(output, convolve(conv))


@recipe("aclnnConvDepthwise2d")
def conv_depthwise2d(
    chip: Chip,
    self: Tensor,
    weight: Tensor,
    kernelSize: Ints,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    out: Out,
    mode: int,
) -> None:
    sliding, groups = sliding_of(self, weight, stride, padding, dilation), int(self.shape[1])
    conv = Convolution(chip, self, weight, bias, sliding, False, groups, spec_of(out), mode)
    store(out, convolve(conv))


def _load(conv: Convolution) -> list[Value]:
    return [tensor.load() for tensor in (conv.input, conv.weight, conv.bias) if tensor]


def _cast_bias(conv: Convolution, bias: Value) -> Value:
    chip, dtype = conv.chip, conv.dtype
    if conv.transposed and (chip.is_950 or (chip.is_910b and bias.dtype is not dtype)):
        dtype = dt.float32
    is_added_after = conv.transposed and conv.sliding.rank == 3
    if conv.is_pointwise_3d or (dtype is dt.bfloat16 and not (chip.is_950 or is_added_after)):
        dtype = dt.float32
    return cast(bias, dtype, f"the kernel takes a {dtype} bias")


def _one_window(conv: Convolution) -> Value:
    x, weight, *biases = _load(conv)
    x, weight = [reshaped(v.to(conv.dtype), (1, v.shape[0], _per_row(v))) for v in (x, weight)]
    bias = _cast_bias(conv, biases[0]) if biases else None
    product = Product(conv.chip, x, swap_last_axes(weight), conv.mode)
    return batch_product(product, conv.out.dtype, bias)


def _frames(conv: Convolution) -> Value:
    """A signal cut into frames that do not overlap. CANN's source drops the bias here."""
    (batch, filters, frames), (width,) = conv.out.shape, conv.sliding.kernel
    x, weight = [value.to(conv.dtype) for value in _load(conv)[:2]]
    why = "the convolution runs as a product of matrices"
    columns = transpose(reshaped(weight, (filters, width)), (1, 0), why)
    signal = reshaped(x, (x.spec.size,))
    rows = reshaped(narrow(signal, 0, 0, batch * frames * width), (batch * frames, width))
    result = matrix_product(Product(conv.chip, rows, columns, KEEP_DTYPE), conv.dtype)
    return transpose(reshaped(result.to(conv.dtype), (batch, frames, filters)), (0, 2, 1), why)


def _per_row(x: Value) -> dims.Dim:
    return dims.product(x.shape[1:])


def convolve(conv: Convolution) -> Value:
    chip, dtype, rank = conv.chip, conv.dtype, _kernel_rank(conv)
    image_format, weight_format = FORMATS[rank]
    is_plain = chip.is_950 or conv.is_pointwise_3d
    x, weight, *biases = _load(conv)
    x = reshaped(x.to(dtype), with_rank(x.shape, rank))
    x = x if is_plain else to_format(x, image_format)
    weight = reshaped(weight.to(dtype), with_rank(weight.shape, rank))
    weight = weight if is_plain else pack_weight(weight, weight_format, conv.groups)
    biases = [_cast_bias(conv, bias) for bias in biases]
    added_after = biases if conv.transposed and rank == 3 and not chip.is_950 else []

    out = TensorSpec(with_rank(conv.out.shape, rank), dtype)
    made = out if is_plain else TensorSpec(private_shape(out, image_format), dtype)
    filtered = conv.input.spec if conv.transposed else out
    flops = 2 * int(filtered.size * _per_row(conv.weight.value))
    op, note = _kernel(conv, rank)
    operands = x, weight, *([] if added_after else biases)
    result = launch(op, *operands, out=made, flops=flops, undecided=note)
    result = result if is_plain else from_format(result, image_format, out.shape)
    for bias in added_after:
        result = launch("Add", result, bias, out=out.dense(bias.dtype))
    return result


def _kernel(conv: Convolution, rank: int) -> tuple[str, str]:
    """The l0 op, and what is open about it."""
    suffix = SUFFIXES[conv.dtype]
    if not conv.transposed:
        in_3d = "Conv3d6Hd" if conv.dtype is dt.float16 else "Conv3dv26Hd"
        return ("Conv2d5Hd" if rank == 2 else in_3d) + suffix, ""
    if rank == 2:
        return f"ConvTranspose2d5Hd{suffix}", ""
    is_v2 = conv.groups > 1 or conv.dtype is dt.float32
    note = _MAY_TRANSPOSE if conv.chip.is_950 else "" if is_v2 else _V1_OR_V2
    return f"ConvTranspose3d6Hd{suffix}", note


def _kernel_rank(conv: Convolution) -> int:
    """How many spatial axes the kernel has."""
    chip, sliding = conv.chip, conv.sliding
    if conv.transposed:
        return 3 if chip.is_950 else max(sliding.rank, 2)
    if sliding.rank == 3:
        is_flat = conv.input.shape[2] == sliding.kernel[0] == 1 and sliding.pads[0] == (0, 0)
        return 2 if chip.is_310p and is_flat else 3
    return 3 if chip.is_910b and sliding.rank == 2 and _is_too_wide(conv) else 2


def _is_too_wide(conv: Convolution) -> bool:
    """Whether whole rows of the image overflow the L1 buffer. Only the 3-D kernel can cut them."""
    sliding, (_, channels, height, width) = conv.sliding, map(int, conv.input.shape)
    is_padded, is_bfloat16 = any(map(any, sliding.pads)), conv.dtype is dt.bfloat16
    if conv.groups > 1 or any(before != after for before, after in sliding.pads):
        return False
    if sliding.strides[0] >= 2 * sliding.kernel[0] or max(sliding.strides) > 63:
        return False
    is_pointwise = sliding.kernel == sliding.strides == (1, 1) and not is_padded
    is_1d = height == sliding.kernel[0] == 1 and sliding.pads[0] == (0, 0)
    if is_1d or (is_pointwise and is_bfloat16):
        return False
    rows = min((16 // int(conv.out.shape[3]) + 1) * sliding.strides[0] + sliding.span(0), height)
    pixel_bytes = 8 if is_bfloat16 and channels <= 4 else 32
    return rows * width * pixel_bytes + (64 if conv.bias else 0) > _L1_BYTES


def with_rank(shape: Shape, rank: int) -> Shape:
    """With spatial axes of size 1 added in front, or dropped there."""
    return (*shape[:2], *(1, 1, *shape[2:])[-rank:])


def pack_weight(weight: Value, format: str, groups: int) -> Value:
    """Groups take a second conversion, which lays their filters along a diagonal."""
    if groups == 1:
        return to_format(weight, format, memset=True, undecided=_MEMSET_SEEN)
    shape = private_shape(weight.spec, format)
    for function in "TransDataToFzWithoutGroup", "TransDataFzToDst":
        name = f"{function}_TransData"
        weight = to_format(weight, format, shape, memset=True, undecided=_MEMSET_SEEN, name=name)
    return weight
