"""Recipes for pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.cube import Product, batch_product
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.formats import TRANSDATA_SPECIAL, from_format, private_shape, to_format
from opgraph.ascend.recipes.steps import cast, launch, spec_of, store, store_together, transpose
from opgraph.ir import DType, Node, Shape, TensorSpec, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.matmul import swap_last_axes
from opgraph.lowering.apis.pool import averages_in_3d, fits_cube
from opgraph.lowering.frames.cube import ALLOW_FP32_DOWN_PRECISION, USE_FP16
from opgraph.lowering.frames.spatial import per_axis
from opgraph.lowering.operands import Ints, Out, Tensor

_MAX_POOL_3D = "MaxPool3DWithArgmaxV2Ncdhw"


@recipe("aclnnMaxPool")
def max_pool(chip: Chip) -> Replacements:
    def kernels(node: Node) -> Value:
        (x,), out = node.operands, node.result.spec
        is_symmetric = all(before == after for before, after in node.attrs["pads"])
        if chip.is_910b and is_symmetric and max(node.attrs["kernel"]) > 1000:
            return launch(_MAX_POOL_3D, x, out=[out, out.dense(dt.int32)])[0]
        pooled = launch("MaxPoolV3", pack_images(x, TRANSDATA_SPECIAL), out=packed_images(out))
        return from_format(pooled, "NC1HWC0", out.shape, name=TRANSDATA_SPECIAL)

    return as_lowered() if chip.is_950 else as_lowered(MaxPoolV3=kernels)


@recipe("aclnnMaxPool2dWithIndices")
def max_pool2d_with_indices(chip: Chip, self: Tensor, *, out: Out, indices: Out) -> None:
    if chip.is_950:
        return _store_maxima("MaxPoolWithArgmaxV3", self, out, indices, spec_of(indices).dtype)
    return _store_maxima(_MAX_POOL_3D, self, out, indices, dt.int32)


@recipe("aclnnMaxPool3dWithArgmax")
def max_pool3d_with_argmax(chip: Chip, self: Tensor, *, out: Out, indices: Out) -> None:
    _store_maxima(_MAX_POOL_3D, self, out, indices, spec_of(indices).dtype)


def cast_for_masks(chip: Chip, x: Value) -> Value:
    """In a type that MaxPoolWithArgmaxV1 and its gradient take."""
    wide = dt.float32 if x.dtype is dt.bfloat16 else x.dtype
    return cast(x, dt.float16 if chip.is_910 else wide, f"the kernel takes no {x.dtype}")


@recipe("aclnnMaxPool2dWithMask")
def max_pool2d_with_mask(
    chip: Chip, self: Tensor, kernelSize: Ints, *, out: Out, indices: Out
) -> None:
    """Here `indices` is a mask of bits."""
    if chip.is_910b and max(kernelSize) > 1:
        return _store_maxima(_MAX_POOL_3D, self, out, indices, dt.int8)
    x = pack_images(cast_for_masks(chip, self.load()), TRANSDATA_SPECIAL)
    made = [packed_images(spec_of(out).dense(x.dtype)), spec_of(indices)]
    maxima, bits = launch("MaxPoolWithArgmaxV1", x, out=made)
    store(out, from_format(maxima, "NC1HWC0", spec_of(out).shape, name=TRANSDATA_SPECIAL))
    return store(indices, bits)


@recipe("aclnnAdaptiveMaxPool2d", "aclnnAdaptiveMaxPool3d")
def adaptive_max_pool(chip: Chip, self: Tensor, counts: Ints, out: Out, indices: Out) -> None:
    """Windows of one size make it a plain maximum pool."""
    is_2d, sizes = len(counts) == 2, self.shape[-len(counts) :]
    if is_2d and (self.dtype is dt.float64 or not (chip.is_910b or chip.is_950)):
        return _store_maxima("AdaptiveMaxPool2d", self, out, indices, dt.int64)
    if not any(size % count for size, count in zip(sizes, counts, strict=True)):
        return _store_maxima(_MAX_POOL_3D, self, out, indices, dt.int32)
    op = "AdaptiveMaxPool2d" if is_2d and chip.is_950 else "AdaptiveMaxPool3d"
    return _store_maxima(op, self, out, indices, dt.int32)


def _store_maxima(op: str, self: Tensor, out: Out, indices: Out, index_dtype: DType) -> None:
    made = [spec_of(out), spec_of(indices).dense(index_dtype)]
    maxima, positions = launch(op, self.load(), out=made)
    store_together((out, maxima), (indices, positions))


@recipe("aclnnAvgPool2d")
def avg_pool2d(
    chip: Chip,
    self: Tensor,
    kernelSize: Ints,
    strides: Ints,
    paddings: Ints,
    ceilMode: bool,
    countIncludePad: bool,
    divisor: int,
    mode: int,
    out: Out,
) -> None:
    """A mean if one window covers the image, the cube unit for small windows, or the 3-D kernel."""
    x, spec, kernel = self.load(), spec_of(out), per_axis("kernelSize", kernelSize, 2)
    if chip.is_950:
        return store(out, launch("AvgPoolV2", x, out=spec))
    height, width = self.shape[-2:]
    if chip.is_910b and averages_in_3d(self.shape, kernel, paddings, ceilMode, divisor):
        planes = dims.product(self.shape[:-2])
        x, shape = reshaped(x, (1, planes, 1, height, width)), (1, planes, 1, *spec.shape[-2:])
        if _has_huge_windows(kernel, shape):
            return store(out, launch("AvgPool3D", x, out=spec))
        return store(out, channels_last("AvgPool3D", x, shape))

    is_half = (
        not chip.is_910b or self.dtype is dt.float16 or (self.dtype, mode) == (dt.float32, USE_FP16)
    )
    dtype = dt.float16 if is_half else dt.float32
    x, spec = cast(x, dtype, f"the kernel computes in {dtype}"), spec.dense(dtype)
    if kernel == (height, width) and not any(paddings):
        mean = launch("ReduceMean", x, out=spec)
        return store(out, launch("Muls", mean) if divisor else mean)
    is_column = spec.shape[-1] == 1 and spec.shape[-2] != 1
    if not fits_cube(kernel, divisor, allows_large=not is_column):
        return store(out, launch("AvgPoolNchw", x, out=spec))
    x = pack_images(x)
    weight = launch("Memcpy", out=TensorSpec((16, 16), dtype))  # from the host
    sums = launch("Pooling5Hd", x, weight, out=packed_images(spec))
    if not (countIncludePad or divisor):
        sums = launch("AvgPoolUpdate5Hd", sums, x)
    return store(out, from_format(sums, "NC1HWC0", spec.shape))


@recipe("aclnnAvgPool3d")
def avg_pool3d(chip: Chip) -> Replacements:
    def kernels(node: Node) -> Value:
        (x,), out, attrs = node.operands, node.result.spec, node.attrs
        x, shape = reshaped(x, _batched(x.shape, 3)), _batched(out.shape, 3)
        depth, height, width = kernel = attrs["kernel"]
        is_padded = any(map(any, attrs["pads"]))
        only_depth = (height, width, *attrs["strides"][1:]) == (1, 1, 1, 1)
        is_small = depth * height * math.ceil(width / 8) <= 16 and width <= 16
        counts_alike = (attrs["count_include_pad"] or not is_padded) and not attrs["ceil_mode"]
        has_planes = 256 < int(dims.product(x.shape[:2])) < 960
        is_direct = is_small and has_planes and bool(attrs["divisor"] or counts_alike)
        is_huge = _has_huge_windows(kernel, shape) and (is_padded or kernel != x.shape[2:])
        if chip.is_950 or (not chip.is_310p and (only_depth or is_direct or is_huge)):
            return launch("AvgPool3D", x, out=out)
        return reshaped(channels_last("AvgPool3D", x, shape), out.shape)

    return as_lowered(AvgPoolV2=kernels)


@recipe("aclnnAdaptiveAvgPool2d", "aclnnAdaptiveAvgPool3d")
def adaptive_avg_pool(chip: Chip, self: Tensor, counts: Ints) -> Replacements:
    rank = len(counts)

    def kernels(node: Node) -> Value:
        (x,), spec = node.operands, node.result.spec
        if chip.is_950:
            return launch(f"AdaptiveAvgPool{rank}d", x, out=spec)
        if chip.is_910 and rank == 2:
            return _averaging_products(chip, x, spec)
        before, after = [_batched(shape, rank) for shape in (x.shape, spec.shape)]
        before, after = [(*s[:2], *[1] * (3 - rank), *s[2:]) for s in (before, after)]
        return reshaped(channels_last("AdaptiveAvgPool3d", reshaped(x, before), after), spec.shape)

    return as_lowered(AdaptiveAvgPool=kernels)


def _averaging_products(chip: Chip, x: Value, out: TensorSpec) -> Value:
    """The 910 sums rows and columns by two products, and multiplies by the windows' weights."""
    (height, width), (rows, columns) = x.shape[-2:], out.shape[-2:]
    shapes = (rows, height), (width, columns), (rows, columns)
    matrices = [TensorSpec((1, *shape), dt.float32) for shape in shapes]
    left, right, weights = launch("AdaptiveAvgPool2dAssistMatrix", x, out=matrices)
    left, right = left.to(x.dtype), right.to(x.dtype)
    for y in swap_last_axes(left), right:
        product = Product(chip, swap_last_axes(x), y, ALLOW_FP32_DOWN_PRECISION)
        x = batch_product(product, out.dtype).to(out.dtype)
    return launch("Mul", x, weights.to(x.dtype), out=out)


def _has_huge_windows(kernel: Sequence[int], out: Shape) -> bool:
    taps = math.prod(kernel)
    is_long = max(kernel) > 1024 and taps > 10240
    return is_long and taps * int(dims.product(out[2:])) > 1e10 and int(out[1]) < 64


def channels_last(op: str, x: Value, shape: Shape) -> Value:
    """A 3-D kernel between two Transposes. `shape` is the result's, with the channels first."""
    why = "the kernel wants the channels last"
    out = TensorSpec((shape[0], *shape[2:], shape[1]), x.dtype)
    return transpose(launch(op, transpose(x, (0, 2, 3, 4, 1), why), out=out), (0, 4, 1, 2, 3), why)


def _batched(shape: Shape, rank: int) -> Shape:
    return (1, *shape)[-rank - 2 :]


def pack_images(images: Value, name: str = "") -> Value:
    return to_format(images, "NC1HWC0", packed_images(images.spec).shape, name=name)


def packed_images(images: TensorSpec) -> TensorSpec:
    batched = TensorSpec(_batched(images.shape, 2), images.dtype)
    return TensorSpec(private_shape(batched, "NC1HWC0"), images.dtype)
