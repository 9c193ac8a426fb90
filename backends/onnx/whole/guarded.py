"""For a quick form that keeps the rules on values only for some data or sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from opgraph.ir import Dim, dims

from .. import shapes
from ..arithmetic import where
from ..builder import OnnxValue
from ..rules import Site
from ..translate import define


def within(x: OnnxValue, most: float, size: Dim, longest: int) -> OnnxValue:
    """`x <= most and size <= longest`, of which layers can share all but one comparison."""
    if dims.is_nonnegative(longest - size):
        return x <= most
    return x <= where(x.builder.sizes.scalar(size) <= longest, x.like(most), math.nan)


def defined(site: Site, operands: Sequence[OnnxValue]) -> list[OnnxValue]:
    """The node's results by its definition, in their whole shapes, as a branch must give them."""
    pairs = zip(define(site, *operands), site.node.results, strict=True)
    return [shapes.expand(tensor, value.shape) for tensor, value in pairs]


def quick_if(
    condition: OnnxValue, quick: Callable[[], OnnxValue], site: Site, operands: Sequence[OnnxValue]
) -> OnnxValue:
    """The node's first result: `quick` where the condition holds, or else by the definition."""
    return site.builder.choose(condition, lambda: [quick()], lambda: defined(site, operands)[:1])[0]
