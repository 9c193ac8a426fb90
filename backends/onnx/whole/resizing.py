"""Nearest and linear resizing. onnxruntime's cubic Resize is slower than the definition."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from opgraph import l0
from opgraph.ir import Dim, Node, Shape, dims
from opgraph.ir import dtypes as dt

from ..accumulate import total
from ..builder import OnnxValue
from ..rules import Site, in_float32, rule
from ..translate import define
from .guarded import quick_if, within

# Resize divides a coordinate where the definition multiplies, so only these factors round alike.
_EXACT_FACTORS = [Fraction(2) ** power for power in range(-5, 6)]
# With other factors, coordinates up to this differ by at most two roundings, which is 3e-5.
LONGEST_SIDE = 256


def _axes(node: Node) -> list[tuple[Dim, Dim, float]]:
    """The source's size, the target's size and the scale of each resized axis."""
    sources = node.operands[0].shape[2:]
    return list(zip(sources, node.attrs["sizes"], node.attrs["scales"], strict=True))


def _exact_factor(source: Dim, target: Dim, scale: float) -> float | None:
    for factor in _EXACT_FACTORS:
        stretched, divisor = source * factor.numerator, factor.denominator
        if scale == factor and target == stretched // divisor:
            return scale
        if not scale and target * divisor == stretched:
            return float(factor)
    return None


def _exact_factors(node: Node) -> list[float]:
    """One for each resized axis, or none at all."""
    factors = [factor for axis in _axes(node) if (factor := _exact_factor(*axis))]
    return factors if len(factors) == len(_axes(node)) and not node.attrs["align_corners"] else []


def _by_factors(site: Site, x: OnnxValue, **attrs: Any) -> OnnxValue:
    scales = site.builder.constant([1, 1, *_exact_factors(site.node)], dt.float32)
    return x.apply("Resize", scales=scales, sized=site.shape, **attrs)


def _picks_alike(node: Node, opset: int) -> bool:
    """As an axis grows by a whole factor, both nearest modes repeat each element."""
    factors = _exact_factors(node)
    is_kind = bool(factors) and (node.attrs["mode"] == "nearest" or min(factors) >= 1)
    return is_kind and in_float32(node, opset)


@rule(l0.UpsampleNearest, when=_picks_alike)
def nearest(site: Site, x: OnnxValue, **_: Any) -> OnnxValue:
    attrs = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _by_factors(site, x, mode="nearest", **attrs)


def _is_linear(node: Node, opset: int) -> bool:
    """In a tensor of three axes, onnxruntime would interpolate along them all."""
    return in_float32(node, opset) and node.attrs["mode"] == "linear" and len(_axes(node)) > 1


@rule(l0.Upsample, when=_is_linear)
def linear(site: Site, x: OnnxValue, *, sizes: Shape, align_corners: bool, **_: Any) -> OnnxValue:
    mode = "align_corners" if align_corners else "half_pixel"
    attrs: dict[str, Any] = {"mode": "linear", "coordinate_transformation_mode": mode}
    factors, sides = _exact_factors(site.node), x.shape[2:]
    if factors and 1 not in factors and 1 not in sides:
        return _by_factors(site, x, **attrs)
    sizes_give_scales = align_corners or all(
        not scale or target * Fraction(scale).denominator == source * Fraction(scale).numerator
        for source, target, scale in _axes(site.node)
    )
    if not sizes_give_scales or any(dims.is_negative(LONGEST_SIDE - side) for side in sides):
        return define(site, x)[0]
    # Resize gives a weight of 0 to other neighbours, which matters only if they are not finite.
    is_right = within(abs(total(x)), dt.float32.max, dims.maximum(*sides), LONGEST_SIDE)
    return quick_if(
        is_right, lambda: x.apply("Resize", sizes=site.shape, sized=site.shape, **attrs), site, [x]
    )
