"""Recipes for the gradients of pooling."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.conv import pack_weight
from opgraph.ascend.recipes.conv_grad import input_gradient_2d
from opgraph.ascend.recipes.cube import Product, batch_product
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.formats import TRANSDATA_SPECIAL, from_format
from opgraph.ascend.recipes.pool import cast_for_masks, channels_last, pack_images
from opgraph.ascend.recipes.steps import as_int32, cast, launch, spec_of, store
from opgraph.ir import Shape, TensorSpec, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.layout import filled
from opgraph.l0.families.matmul import swap_last_axes
from opgraph.l0.helpers.sliding import Sliding
from opgraph.lowering.apis.pool import fits_cube, pool_window
from opgraph.lowering.frames.cube import ALLOW_FP32_DOWN_PRECISION, USE_FP16
from opgraph.lowering.operands import Ints, Out, Tensor

_MAX_POOL_3D = "MaxPool3DGradWithArgmax"


@recipe("aclnnMaxPool2dWithMaskBackward")
def max_pool2d_with_mask_backward(
    chip: Chip, grad: Tensor, self: Tensor, mask: Tensor, kernelSize: Ints, *, gradInput: Out
) -> None:
    x, slopes = self.load(), grad.load()
    if chip.is_910b and max(kernelSize) > 1:
        return store(gradInput, launch(_MAX_POOL_3D, x, slopes, mask.load()))
    slopes, x = cast_for_masks(chip, slopes), cast_for_masks(chip, x)
    slopes, x = pack_images(slopes, TRANSDATA_SPECIAL), pack_images(x, TRANSDATA_SPECIAL)
    result = launch("MaxPoolGradWithArgmaxV1", x, slopes, mask.load())
    return store(gradInput, from_format(result, "NC1HWC0", self.shape, name=TRANSDATA_SPECIAL))


@recipe("aclnnAvgPool2dBackward")
def avg_pool2d_backward(
    chip: Chip,
    gradOutput: Tensor,
    self: Tensor,
    kernelSize: Ints,
    stride: Ints | None,
    padding: Ints,
    ceilMode: bool,
    countIncludePad: bool,
    divisor: int,
    mode: int,
    out: Out,
) -> None:
    """A division if one large window covers the image, a convolution, or the 3-D kernel."""
    sliding = pool_window(2, ceilMode, kernelSize=kernelSize, stride=stride or (), padding=padding)
    grad, x, spec = gradOutput.load(), self.load(), spec_of(out)
    channels, *image = map(int, self.shape[-3:])
    is_half = mode in (ALLOW_FP32_DOWN_PRECISION, USE_FP16) or x.dtype is dt.float16
    dtype = dt.float16 if is_half else dt.float32
    why = f"the kernel computes in {dtype}"
    is_global = sliding.kernel == tuple(image) and grad.shape[-2:] == (1, 1)
    if is_global and min(image) >= 10 and not divisor:
        divisors = launch("Memcpy", out=TensorSpec(image, dtype))  # from the host
        return store(out, launch("Div", cast(grad, dtype, why), divisors, out=spec.dense(dtype)))
    if chip.is_950:
        return store(out, launch("AvgPoolV2Grad", grad, out=spec, after=[x]))
    is_plain = countIncludePad and not ceilMode and fits_cube(sliding.kernel, divisor)
    if chip.is_910b and not (is_plain and max(image) < 2 * min(image) and channels < 65536):
        return store(out, _with_planes_last("AvgPool3DGrad", grad, spec.shape, 2))
    grad, x = cast(grad, dtype, why), cast(x, dtype, why)
    if not (countIncludePad or 0 < abs(divisor) < 255):
        grad = launch("Mul", grad, launch("Memcpy", out=grad))
    return store(out, _as_convolution(chip, grad, x, sliding))


def _as_convolution(chip: Chip, grad: Value, x: Value, sliding: Sliding) -> Value:
    """The input gradient of a depthwise convolution whose taps are all alike."""
    channels, slopes, images = int(x.shape[-3]), pack_images(grad), pack_images(x)
    taps = launch("Memcpy", out=TensorSpec((channels, 1, *sliding.kernel), x.dtype))
    weight = pack_weight(taps, "FRACTAL_Z", channels)
    flops = 2 * int(grad.spec.size * dims.product(sliding.kernel))
    result = input_gradient_2d(chip, slopes, images, weight, sliding, flops)
    return from_format(result, "NC1HWC0", x.shape)


def _with_planes_last(op: str, grad: Value, shape: Shape, rank: int) -> Value:
    """A 3-D kernel that takes the batch and the channels as one last axis."""
    first = (1, dims.product(shape[:-rank]), *[1] * (3 - rank))
    return channels_last(
        op, reshaped(grad, (*first, *grad.shape[-rank:])), (*first, *shape[-rank:])
    )


@recipe("aclnnAvgPool3dBackward")
def avg_pool3d_backward(
    chip: Chip, gradOutput: Tensor, self: Tensor, kernelSize: Ints, stride: Ints, *, output: Out
) -> None:
    sliding = pool_window(3, False, kernelSize=kernelSize, stride=stride, pad=(0,))
    only_depth = {*sliding.kernel[1:], *sliding.strides[1:]} == {1}
    if only_depth or 12 <= int(dims.product(self.shape[:-3])) < 256:
        return store(output, launch("AvgPool3DGrad", gradOutput.load(), out=spec_of(output)))
    return store(output, _with_planes_last("AvgPool3DGrad", gradOutput.load(), self.shape, 3))


def _declare(rank: int, indexed: str) -> None:
    @recipe(f"aclnn{indexed}Backward")
    def maximum(chip: Chip, grad: Tensor, self: Tensor, indices: Tensor, *, gradInput: Out) -> None:
        """The kernels take self, which they need only for its shape."""
        op = "MaxPoolGradWithArgmaxV3" if chip.is_950 and rank == 2 else _MAX_POOL_3D
        store(gradInput, launch(op, self.load(), grad.load(), indices.load()))

    @recipe(f"aclnnAdaptiveMaxPool{rank}dBackward")
    def adaptive_maximum(chip: Chip, grad: Tensor, self: Tensor, indices: Tensor, out: Out) -> None:
        """Windows of one size make it a plain maximum pool."""
        x, slopes = self.load(), grad.load()
        places = as_int32(indices.load())
        pairs = zip(self.shape[-rank:], grad.shape[-rank:], strict=True)
        is_plain = not (chip.is_950 or any(size % (count or 1) for size, count in pairs))
        store(out, launch(_MAX_POOL_3D if is_plain else "AdaptiveMaxPool3DGrad", x, slopes, places))

    @recipe(f"aclnnAdaptiveAvgPool{rank}dBackward")
    def adaptive_average(chip: Chip, gradOutput: Tensor, self: Tensor, out: Out) -> None:
        grad = gradOutput.load()
        if {*grad.shape[-rank:]} == {1}:
            return store(out, launch("Mul", filled(1, self.dtype, self.shape), grad))
        if chip.is_950:
            return store(out, launch(f"AdaptiveAvgPool{rank}dGrad", grad, out=self.spec))
        if chip.is_910b or rank == 3:
            return store(out, _with_planes_last("AdaptiveAvgPool3dGrad", grad, self.shape, rank))
        return store(out, _spreading_products(chip, grad, self.load()))


def _spreading_products(chip: Chip, grad: Value, x: Value) -> Value:
    """The older chips weigh the windows, and spread them over rows and columns by two products."""
    (rows, columns), (height, width) = grad.shape[-2:], x.shape[-2:]
    shapes = (rows, height), (columns, width), (rows, columns)
    matrices = [TensorSpec((1, *shape), dt.float32) for shape in shapes]
    *factors, weights = launch("AdaptiveAvgPool2dAssistMatrix", x, out=matrices)
    grad = launch("Mul", grad, weights.to(grad.dtype))
    for factor in factors:
        product = Product(chip, swap_last_axes(grad), factor.to(x.dtype), ALLOW_FP32_DOWN_PRECISION)
        grad = batch_product(product, x.dtype).to(x.dtype)
    return grad


_declare(2, "MaxPool2dWithIndices")
_declare(3, "MaxPool3dWithArgmax")
