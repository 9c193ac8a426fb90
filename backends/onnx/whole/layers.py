"""Matrix products, convolution, batch normalization and pooling."""

from __future__ import annotations

import math
from typing import Any

from opgraph import l0
from opgraph.ir import Dim, DType, Node, Shape, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.families.shape import Pads
from opgraph.l0.helpers.sliding import Sliding

from .. import shapes
from ..accumulate import LONGEST_RUN, at_most, is_short_sum, magnitudes
from ..arithmetic import where
from ..builder import OnnxValue
from ..casts import cast
from ..rules import Site, in_float32, rule
from ..translate import define
from .layout import flat_pads


@rule(l0.MatMulV3Nd, when=in_float32)
def gemm(
    site: Site, *operands: OnnxValue, transposed: tuple[bool, bool], dtype: DType
) -> OnnxValue:
    wide = [x.to(dt.float32) for x in operands]
    flags: dict[str, Any] = dict(zip(("transA", "transB"), map(int, transposed), strict=True))
    return cast(site.builder.apply("Gemm", *wide, sized=site.shape, **flags), dtype=dtype)


def _is_plain_convolution(node: Node, opset: int) -> bool:
    """onnxruntime refuses an output padding that is below the dilation but not the stride."""
    pairs = zip(node.attrs.get("output_padding", ()), node.attrs["strides"], strict=False)
    return in_float32(node, opset) and all(extra < stride for extra, stride in pairs)


@rule(l0.Conv, l0.ConvTranspose, when=_is_plain_convolution)
def convolution(
    site: Site, *operands: OnnxValue, pads: Pads, groups: int, dtype: DType, **attrs: Any
) -> OnnxValue:
    wide = [x.to(dt.float32) for x in operands]
    attrs |= {"pads": flat_pads(pads), "group": groups}
    return cast(
        site.builder.apply(site.node.op.name, *wide, sized=site.shape, **attrs), dtype=dtype
    )


def _is_by_channel(node: Node, opset: int) -> bool:
    x, *factors = node.operands
    if not in_float32(node, opset) or x.ndim < 2:
        return False
    by_channel = (1, x.shape[1], *[1] * (x.ndim - 2))
    return all((1,) * (x.ndim - z.ndim) + z.shape == by_channel for z in factors)


@rule(l0.BNInfer, when=_is_by_channel)
def batch_norm(site: Site, x: OnnxValue, *factors: OnnxValue, eps: float) -> OnnxValue:
    channels = site.shape[1:2]
    flat = [shapes.expand(shapes.reshape(z, (dims.product(z.shape),)), channels) for z in factors]
    x = shapes.expand(x, site.shape)
    return x.apply("BatchNormalization", *flat, epsilon=float(eps), sized=site.shape)


def _sliding(node: Node) -> Sliding:
    return Sliding(**{name: node.attrs[name] for name in Sliding._fields if name in node.attrs})


def _pads(node: Node) -> list[Dim]:
    """The padding, with more at the ends in place of ceil mode, which ONNX defines differently."""
    sliding = _sliding(node)
    return flat_pads(sliding.needed_pads(node.operands[0].shape))


def _is_plain_pool(node: Node, opset: int) -> bool:
    sliding, x = _sliding(node), node.operands[0]
    sides = zip(_pads(node), sliding.kernel * 2, strict=True)
    return (
        in_float32(node, opset)
        and x.ndim - sliding.rank in (1, 2)
        and set(sliding.dilations) == {1}
        and all(isinstance(pad, int) and pad < kernel for pad, kernel in sides)
    )


def _pool(site: Site, operator: str, x: OnnxValue, **attrs: Any) -> OnnxValue:
    sliding = _sliding(site.node)
    batched = shapes.with_rank(x, sliding.rank + 2)
    attrs |= {"kernel_shape": sliding.kernel, "strides": sliding.strides, "pads": _pads(site.node)}
    sized = (*batched.shape[:2], *site.shape[2 - batched.ndim :])
    return shapes.reshape(batched.apply(operator, sized=sized, **attrs), site.shape)


@rule(l0.MaxPoolV3, l0.MaxPoolWithArgmaxV1, l0.MaxPoolWithArgmaxV3, when=_is_plain_pool)
def max_pool(site: Site, x: OnnxValue, **geometry: Any) -> list[OnnxValue]:
    """onnxruntime's MaxPool never gives NaN or -inf, so two more pools find those windows."""
    top = _pool(site, "MaxPool", x)
    if not x.source("Relu"):
        top = where(_pool(site, "MaxPool", x * 0.5) < dt.float32.min * 0.75, -math.inf, top)
    top = where(_pool(site, "AveragePool", magnitudes(x)).is_nan(), math.nan, top)
    return [top, *define(site, x)[1:]] if len(site.node.results) > 1 else [top]


def _is_plain_average(node: Node, opset: int) -> bool:
    sliding = _sliding(node)
    if node.attrs["divisor"] or (node.attrs["count_include_pad"] and sliding.ceil_mode):
        return False
    return _is_plain_pool(node, opset) and at_most(dims.product(sliding.kernel), LONGEST_RUN)


@rule(l0.AvgPoolV2, when=_is_plain_average)
def average_pool(site: Site, x: OnnxValue, *, count_include_pad: bool, **_: Any) -> OnnxValue:
    return _pool(site, "AveragePool", x, count_include_pad=int(count_include_pad))


@rule(l0.AdaptiveAvgPool, when=in_float32)
def adaptive_average_pool(site: Site, x: OnnxValue, *, counts: Shape) -> OnnxValue:
    if counts == (1,) * (x.ndim - 2) and is_short_sum(x, tuple(range(2, x.ndim))):
        return x.apply("GlobalAveragePool", sized=site.shape)
    return define(site, x)[0]
