"""The gradient of a convolution's weight. That of its input is the transposed convolution."""

from __future__ import annotations

from opgraph.ir import DType, Kind, Value
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import reduce
from opgraph.l0.core.views import Window, reshaped
from opgraph.l0.declare import compound, widen
from opgraph.l0.families.conv import Sizes
from opgraph.l0.families.matmul import Contract
from opgraph.l0.families.shape import Pads
from opgraph.l0.helpers.sliding import Sliding


@compound(Kind.CONTRACTION, widens=False)
def ConvBackpropFilter(
    x: Value,
    grad: Value,
    *,
    kernel: Sizes,
    strides: Sizes,
    pads: Pads,
    dilations: Sizes,
    groups: int,
    dtype: DType,
) -> Value:
    """The gradient of Conv's weight: each tap of x's windows times grad, summed over them all."""
    x, grad = widen([x, grad])
    (batch, filters, *counts), rank = grad.shape, len(kernel)
    width = x.shape[1] // groups
    windows = Sliding(kernel, strides, pads, dilations).windows(x, 0)
    windows = Window.whole((*x.shape[:2], *kernel, *counts))(windows)  # grad may have fewer
    summed = (0, *range(2 + rank, windows.ndim))
    if width == 1 and filters == groups > 1:  # depthwise, with no matrices in it
        terms = windows * views.unsqueeze(grad, range(2, 2 + rank))
        return reshaped(reduce(terms, "sum", summed), (filters, 1, *kernel)).to(dtype)
    rows = reshaped(grad, (batch, groups, filters // groups, *counts))
    rows = views.permute(rows, [1, 2, 0, *range(3, rows.ndim)])
    columns = reshaped(windows, (batch, groups, width, *kernel, *counts))
    columns = views.permute(columns, [1, 0, *range(3 + rank, columns.ndim), *range(2, 3 + rank)])
    total = Contract(rows, columns, depth=1 + rank, columns=1 + rank)
    return reshaped(total, (filters, width, *kernel)).to(dtype)
