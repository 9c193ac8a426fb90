"""The fused APIs' references are their documented formulas, in float64 where they multiply."""

import numpy as np
import torch

from opgraph.ir import dtypes as dt
from tests.apis.harness import record
from tests.apis.records.matmul import SLACK, batches, matrices


def packed(values):
    """int4 values, eight to an int32."""
    nibbles = np.ascontiguousarray(values).astype(np.uint8) & 15
    return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).view(np.int32)


def unpacked(x):
    """A factor's values, in float64. A transposed view is packed as it lies."""
    if x.dtype is not torch.int32:
        return x.double()
    if not x.is_contiguous() and x.mT.is_contiguous():
        return unpacked(x.mT).mT
    pairs = x.contiguous().view(torch.int8)
    return torch.stack([pairs << 4 >> 4, pairs >> 4], -1).flatten(-2).double()


def packed_scale(scale):
    return scale.astype(np.float32).view(np.uint32).astype(np.uint64) | np.uint64(1 << 46)


def scale_of(x):
    return (x.int().view(torch.float32) if x.dtype is torch.int64 else x).double()


def as_dtype(x, dtype):
    x = x.round().clamp(dtype.min, dtype.max) if dtype.is_integer else x
    return x.numpy().astype(dtype.numpy)


def quantized(x, scales, zero_points=None, dtype="int8", axis=-1):
    shape = [-1 if n == axis % x.ndim else 1 for n in range(x.ndim)]
    zero = 0 if zero_points is None else zero_points.view(shape)
    return as_dtype((x / scales.view(shape) + zero).double(), dt.as_dtype(dtype))


def to_quantize(make):
    def scales(count):
        return make(count, low=0.01, high=0.1)

    zero_dtype = "bfloat16" if make.dtype is dt.bfloat16 else "int32"
    yield make(5, 37), scales(37), make(37, dtype=zero_dtype)
    yield make(3, 4, 5, layout="transposed"), scales(4), make(4, dtype=zero_dtype), "uint8", 1
    yield make(7, layout="stepped"), scales(1), None, "int32", 5
    yield make(0, 3), scales(3)


def multiplied(x, scale, offset=None, twice=False, rounding="round", code=2, axis=-1):
    shape = [-1 if n == axis % x.ndim else 1 for n in range(x.ndim)]
    steps = x * scale.view(shape) * (scale.view(shape) if twice else 1)
    whole = getattr(torch, rounding)(steps if offset is None else steps + offset.view(shape))
    return as_dtype(whole, dt.int8) if code == 2 else packed(as_dtype(whole.clamp(-8, 7), dt.int8))


def to_multiply(make):
    yield make(5, 37), make(37, low=1, high=60), make(37)
    yield make(3, 4, 5, layout="transposed"), make(4), make(4), True, "floor", 2, -2
    yield make(2, 16, layout="stepped"), make(1, 16), None, False, "ceil", 3
    yield make(7), make(1), None, False, "trunc"
    yield make(0, 3), make(3)


def dynamic(x, smooth=None, ends=None, code=2, symmetric=False):
    if ends is not None:
        smooth = smooth.repeat_interleave(ends.diff(prepend=ends[:1] * 0), 0)
    x, (low, high) = x if smooth is None else x * smooth, (-128, 127) if code == 2 else (-8, 7)
    if symmetric:
        scale = x.abs().amax(-1, keepdim=True) / torch.tensor([float(high)])
        return as_dtype((x / scale).nan_to_num(), dt.int8), scale[..., 0].numpy()
    scale = (x.amax(-1, keepdim=True) - x.amin(-1, keepdim=True)) / torch.tensor([high - low])
    offset = high - x.amax(-1, keepdim=True) / scale
    y = as_dtype(x / scale + offset, dt.int8)
    return y if code == 2 else packed(y), scale[..., 0].numpy(), offset[..., 0].numpy()


def rows(make):
    yield (make(5, 40),)
    yield make(2, 3, 16, layout="stepped"), make(16)
    yield (make(0, 8),)


def rows_with_zeros(make):
    yield from rows(make)
    yield (np.zeros_like(make(2, 8)),)


def rows_in_groups(make):
    yield from rows(make)
    yield make(6, 16), make(3, 16), np.int32([2, 2, 6]), 3


def fake_per_tensor(x, scale, zero_point, enabled, low, high):
    if enabled < 1:
        return x, torch.ones_like(x, dtype=torch.bool)
    aten = torch.ops.aten.fake_quantize_per_tensor_affine_cachemask
    return aten(x, scale.item(), zero_point.item(), low, high)


def near_ties(make):
    """Where a quotient by the scale and a product with its reciprocal round apart."""
    scales = np.float32([0.1, 0.7])
    x = (np.arange(-40, 40, dtype=np.float32) + 0.5) * scales[:, None]
    return x.astype(make.dtype.numpy), scales


def one_scale(make):
    for x, enabled in (make(5, 37), 1), (make(3, 4, layout="transposed"), 0), (make(0, 2), 1):
        yield x, np.float32([0.03125]), np.int32([3]), enabled, -100, 100
    x, scales = near_ties(make)
    yield x, scales[1:], np.int32([3]), 1, -100, 100


def scale_by_channel(make):
    for x, axis in (make(5, 37), 0), (make(3, 4, 5, layout="reversed"), 1), (make(0, 2), 1):
        count = x.shape[axis]
        scale = np.exp2(make.fitting([count], low=-6, high=-2, dtype="int32")).astype(np.float32)
        yield x, scale, make.fitting([count], dtype="int32"), axis, -100, 100
    yield *near_ties(make), np.int32([1, -2]), 0, -100, 100


def quant_product(
    x, w, row_scale, scale, _=None, __=None, offset=None, y_offset=None, bias=None, *flags
):
    transpose_x, transpose_w, block = flags or (False, False, 0)
    x, w = unpacked(x), unpacked(w)
    x, w = x.mT if transpose_x else x, w.mT if transpose_w else w
    by_row = 1 if row_scale is None else row_scale.reshape(-1, 1)
    if y_offset is not None:
        by_depth = scale_of(scale).repeat_interleave(block, 0) if block else scale_of(scale)
        return as_dtype(x @ (w * by_depth) * by_row, dt.float16)
    early = bias if bias is not None and bias.dtype is torch.int32 else 0
    late = [term for term in (bias, offset) if term is not None and term.is_floating_point()]
    result = (x @ w + early) * scale_of(scale) * by_row + sum(late)
    is_half = scale.dtype is torch.int64 or row_scale is not None
    return as_dtype(
        result, dt.int8 if offset is not None else dt.float16 if is_half else dt.bfloat16
    )


def levels(make, *shape, bits=8, layout="dense"):
    limit = 2 ** (bits - 1)
    return make(*shape, low=-limit, high=limit - 1, dtype="int8", layout=layout)


def steps(make, *shape):
    """Multiples of 2^-12, so that sums of scaled int4 products are exact in any order."""
    return make(*shape, low=1, high=8, dtype="int32").astype(np.float32) / 4096


def int4_correction(w, scale):
    return 8 * (w * scale.repeat(w.shape[-2] // scale.shape[-2], -2)).sum(-2).astype(np.float32)


def quantized_factors(make):
    none, by_row, scale = [None] * 4, make(5, dtype="float32"), steps(make, 16)
    x, w = levels(make, 5, 24), levels(make, 24, 16)
    if make.dtype is dt.int32:
        x, w = packed(x >> 4), w >> 4
        yield x, packed(w), by_row, scale
        yield x, packed(w.T), None, packed_scale(scale), *none, None, False, True, 0
        return
    yield x, w, by_row, scale, *none, make(16, dtype="float32")
    yield x, w.T.copy().T, None, packed_scale(scale), *none, levels(make, 16).astype(np.int32)
    yield levels(make, 2, 24, 5), w, None, scale[:1], *none, None, True, False, 0
    yield x, w, None, packed_scale(scale), None, None, make(16, dtype="float32")
    w, scale = levels(make, 512, 8, bits=4), steps(make, 2, 8)
    scaling = by_row[:, None], packed_scale(scale), *none[:3], int4_correction(w, scale)
    yield levels(make, 5, 512), packed(w), *scaling, None, False, False, 256


def dequantized(w, scale, offset, block=0):
    w = unpacked(w)
    if block:
        scale, offset = [p.repeat_interleave(block, -2)[: w.shape[-2]] for p in (scale, offset)]
    return (w + (0 if offset is None else offset)) * scale


def weight_quant_product(x, w, scale, offset=None, quant=None, _=None, bias=None, block=0):
    result = x.double() @ dequantized(w, scale, offset, block) + (0 if bias is None else bias)
    return result.float() if quant is None else as_dtype(result * scale_of(quant), dt.int8)


def bias_for(make, *shape):
    return make(*shape, dtype="float16" if make.dtype is dt.float16 else "float32")


def quantized_weights(make):
    def scales(*shape):
        return steps(make, *shape).astype(make.dtype.numpy)

    x, w = make(5, 72), levels(make, 72, 16)
    yield x, w, scales(16), make(16), None, None, bias_for(make, 16)
    yield x, packed(w.T >> 4).T, scales(16, 3).T, make(16, 3).T, None, None, None, 32
    yield x[:, :64], packed(w[:64] >> 4), scales(2, 16), make(2, 16), None, None, None, 32
    yield (
        np.round(x.astype(np.float32)).astype(x.dtype),
        w,
        scales(1),
        None,
        packed_scale(np.ones(16)),
    )


def grouped(xs, ws, biases, scales, _, anti_scales, anti_offsets, by_row, ends, is_joined):
    def members(tensors):
        return [None] * count if not tensors else list(tensors[0]) if is_stacked else tensors

    def product(x, w, bias, scale, anti_scale, anti_offset):
        x, bias = x.double(), 0 if bias is None else bias
        if anti_scale is not None:
            block = w.shape[0] // anti_scale.shape[0] if anti_scale.ndim == 2 else 0
            return x @ dequantized(w, anti_scale, anti_offset, block) + bias
        if w.dtype is torch.int32:
            return x @ (unpacked(w) * scale_of(scale).repeat_interleave(len(w) // len(scale), 0))
        return (x @ w.double() + bias) * (1 if scale is None else scale_of(scale))

    is_stacked = ws[0].ndim == 3
    count = len(ws[0]) if is_stacked else len(ws)
    parts = xs if ends is None else xs[0].tensor_split(ends)[:-1]
    lists = map(members, (ws, biases, scales, anti_scales, anti_offsets))
    results = list(map(product, parts, *lists))
    if is_joined:
        joined = torch.cat(results)
        beyond = sum(map(len, xs)) - len(joined)
        results = [torch.nn.functional.pad(joined, (0, 0, 0, beyond))]
    if xs[0].is_floating_point():
        return [result.float() for result in results]
    scaled = [result * by_row[0][:, None] if by_row else result for result in results]
    return [as_dtype(result, dt.float16 if scales else dt.int32) for result in scaled]


def grouped_v1(*args):
    return grouped(*args[:7], None, args[7], args[8] >= 2)


def grouped_v4(*args):
    groups, (split_item, _, list_type) = args[8], args[12:15]
    ends = None if groups is None else (groups.cumsum(0) if list_type else groups).tolist()
    return grouped(*args[:8], ends, split_item >= 2)


def lists_of_weights(make):
    ws, none = [make(8, 4), make(8, 4), make(8, 4)], [None] * 4
    biases = [make(4, dtype="int32") if make.dtype is dt.int8 else bias_for(make, 4) for _ in ws]
    yield [make(7, 8)], ws, biases, *none, [2, 2, 7], 3
    yield [make(2, 3, 8), make(5, 6)], [make(8, 4), make(6, 3)], None, *none, None, 0


def experts(make):
    def call(x, w, groups, list_type, bias=None, scale=None, anti=(None, None), by_row=None):
        lists = [x, w, bias, scale, None, *anti, by_row]
        lists = [[item] if isinstance(item, np.ndarray) else item for item in lists]
        return *lists, np.int64(groups), None, None, None, 3, 0, list_type

    x, int4 = make(11, 16), levels(make, 4, 16, 8, bits=4)
    if make.dtype is dt.int8:
        x, w, by_row = levels(make, 11, 16), levels(make, 4, 16, 8), make(11, dtype="float32")
        yield call(
            x, w, [1, 0, 7, 3], 1, make(4, 8, dtype="int32"), steps(make, 4, 8), by_row=by_row
        )
        yield call(x, list(w), [0, 0, 0, 11], 0)
        scale = steps(make, 4, 2, 8)
        scaling = int4_correction(int4, scale), packed_scale(scale)
        yield call(x, packed(int4), [4, 4, 2, 1], 1, *scaling, by_row=by_row)
        return
    yield call(x, make(4, 16, 8), [1, 1, 8, 11], 0, bias_for(make, 4, 8))
    yield call(x[:3], make(5, 8, 16).swapaxes(1, 2), [0, 1, 0, 0, 1], 1)
    yield call(x[:0], make(2, 16, 8), [0, 0], 1)
    yield [x, make(2, 3, 6)], [make(16, 4), make(6, 3)], *[None] * 10, 0, -1, 0
    if make.dtype.is_half:
        yield call(x, packed(int4), [3, 3, 3, 2], 1, anti=(make(4, 2, 8), make(4, 2, 8)))


def nz_experts(make):
    """Floats take no quantized weight in this format."""
    return (call for call in experts(make) if call[5] is None)


def with_addend(make):
    for x, weight in matrices(make):
        yield make.fitting(weight.shape[1:]), x, weight


def to_convert(make):
    yield (make(19, 37),)
    yield (make(2, 3, 5, layout="transposed"),)
    yield (make(0, 4),)


record("aclnnQuantize", quantized, to_quantize, slack=0)
record("aclnnAscendQuantV3", multiplied, to_multiply, slack=0)
record("aclnnDynamicQuant", lambda *args: dynamic(*args, symmetric=True), rows_with_zeros, slack=0)
record("aclnnDynamicQuantV2", dynamic, rows_in_groups, slack=0)
record("aclnnFakeQuantPerTensorAffineCachemask", fake_per_tensor, one_scale)
record(
    "aclnnFakeQuantPerChannelAffineCachemask",
    torch.ops.aten.fake_quantize_per_channel_affine_cachemask,
    scale_by_channel,
)
for name in "aclnnQuantMatmulV5", "aclnnQuantMatmulWeightNz":
    record(name, quant_product, quantized_factors, dtypes=frozenset({dt.int8, dt.int32}))
for name in "aclnnWeightQuantBatchMatmulV2", "aclnnWeightQuantBatchMatmulV3":
    record(name, weight_quant_product, quantized_weights)
record("aclnnGroupedMatmul", grouped_v1, lists_of_weights)
for name in "aclnnGroupedMatmulV4", "aclnnGroupedMatmulV5":
    record(name, grouped_v4, experts, dtypes=dt.CORE_FLOATS | {dt.int8}, slack=SLACK)
record(
    "aclnnGroupedMatmulWeightNz", grouped_v4, nz_experts, dtypes=dt.HALVES | {dt.int8}, slack=SLACK
)
record("aclnnNpuFormatCast", torch.clone, to_convert, slack=0)
record("aclnnMatmulWeightNz", torch.mm, matrices, slack=SLACK)
record("aclnnBatchMatMulWeightNz", torch.matmul, batches, slack=SLACK)
record("aclnnAddmmWeightNz", torch.addmm, with_addend, dtypes=dt.HALVES, slack=SLACK)
