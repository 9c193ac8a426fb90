"""Convolutions, and their kin."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from opgraph.ir import Dim, dims
from opgraph.ir import dtypes as dt
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import import sizes
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.rules.products import matmul
from opgraph.onnx_import.rules.views import padded
from opgraph.onnx_import.rules.windows import AUTO_PADS, Geometry, halves, per_channel


@rule("Conv")
def convolution(op: Operation) -> Any:
    x, weight, bias = op.x, op.tensor("W"), op.optional("B")
    geometry, groups = Geometry.over(op, x.shape[2:], weight.shape[2:]), op["group"]
    x = sizes.resized(x, [x.shape[0], weight.shape[1] * groups])
    if x.spec.dtype not in dt.CORE_FLOATS or x.ndim > 5:
        return with_bias(as_product(op, x, weight, partial(matmul, op), 0), bias)
    pads = geometry.even_pads
    if pads is None:
        x, pads = padded(op, x, geometry.pads, 0), [0] * len(geometry.pads)
    steps = geometry.strides, pads, geometry.dilations
    return op.call("Convolution", x, weight, bias, *steps, False, [0] * len(pads), groups)


def as_product(
    op: Operation, x: Traced, weight: Traced, multiply: Callable[..., Traced], outside: Any
) -> Traced:
    """For the dtypes and ranks that aclnnConvolution lacks: each group's filters times windows."""
    batch, groups, rank = x.shape[0], op["group"], x.ndim - 2
    geometry = Geometry.over(op, x.shape[2:], weight.shape[2:])
    counts, depth = geometry.counts(x.shape[2:]), dims.product(weight.shape[1:])
    windows = geometry.windows(op, x, counts, outside)
    columns = windows.transpose(0, 1, *range(2 + rank, windows.ndim), *range(2, 2 + rank))
    columns = sizes.reshaped(columns, [batch, groups, depth, dims.product(counts)])
    product = multiply(weight.reshape(groups, -1, depth), columns)
    return product.reshape(batch, weight.shape[0], *counts)


def with_bias(x: Traced, bias: Traced | None) -> Traced:
    return x if bias is None else x + per_channel(bias, x.ndim)


@rule("ConvTranspose")
def transposed_convolution(op: Operation) -> Any:
    x, weight, bias = op.x, op.tensor("W"), op.optional("B")
    geometry, zeros = Geometry.declared(op, weight.shape[2:]), [0] * (x.ndim - 2)
    extra = op.numbers("output_padding") or zeros
    geometry = geometry._replace(pads=_transposed_pads(op, x, geometry, extra))

    def call(bias: Traced | None, pads: list[int], extra: list[int]) -> Any:
        steps = geometry.strides, pads, geometry.dilations
        return op.call("Convolution", x, weight, bias, *steps, True, extra, op["group"])

    if geometry.even_pads and all(a < b for a, b in zip(extra, geometry.strides, strict=True)):
        return call(bias, geometry.even_pads, extra)
    crops = [(-a, more - b) for (a, b), more in zip(geometry.pads, extra, strict=True)]
    return with_bias(padded(op, call(None, zeros, zeros), crops, 0), bias)


def _transposed_pads(
    op: Operation, x: Traced, geometry: Geometry, extra: list[int]
) -> list[tuple[Dim, Dim]]:
    image, more_before = x.shape[2:], op.choice("auto_pad", AUTO_PADS)
    wanted = op.numbers("output_shape")[-len(image) :]
    if not wanted and more_before is None:
        return geometry.pads
    wanted = wanted or [size * stride for size, stride in zip(image, geometry.strides, strict=True)]
    axes = zip(image, geometry.strides, geometry.spans, extra, wanted, strict=True)
    totals = [(size - 1) * stride + span + more - n for size, stride, span, more, n in axes]
    return [(0, x) if dims.is_negative(x) else halves(x, more_before is not False) for x in totals]


@rule("Col2Im")
def columns_to_image(op: Operation) -> Any:
    """Each element is added at the position that its window and tap would read."""
    x, image = op.x, tuple(op.sizes("image_shape"))
    geometry, size = Geometry.declared(op, op.sizes("block_shape")), dims.product(image)
    counts, taps = geometry.counts(image), dims.product(geometry.kernel)
    places = geometry.windows(op, op.positions(size).reshape(image), counts, size)
    shape = x.shape[0], x.shape[1] // taps, taps * dims.product(counts)
    index = places.reshape(-1, taps).T.reshape(-1).expand(shape)
    blank = op.filled(0, op.dtype, [*shape[:2], size + 1])  # the last place takes the padding
    sums = op.call("ScatterAdd", blank, 2, index, sizes.reshaped(x, shape))
    return sums.leading(2, size).reshape(*shape[:2], *image)
