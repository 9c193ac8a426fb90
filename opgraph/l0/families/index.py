"""Picking elements by index tensors. An index outside its axis is an error."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.ir import Dim, Kind, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import Axes
from opgraph.l0.core.arithmetic import SelectV2
from opgraph.l0.core.sources import Iota, size_of
from opgraph.l0.core.structural import Take
from opgraph.l0.declare import compound


def take_slices(x: Value, index: Value, axis: int) -> Value:
    """NumPy's take: the index's shape replaces `axis`."""
    if not index.ndim:
        return views.squeeze(take_slices(x, views.unsqueeze(index, [0]), axis), [axis])
    end, rank = axis + index.ndim, x.ndim + index.ndim - 1
    spread = views.unsqueeze(index, [*range(axis), *range(end, rank)])
    return Take(views.unsqueeze(x, range(axis + 1, end)), spread, axis=axis)


@compound(Kind.OPAQUE, widens=False, exact=True)
def GatherV2(x: Value, index: Value, *, axis: int) -> Value:
    """NumPy's take: the slices of x along axis that index names."""
    return take_slices(x, index, axis)


@compound(Kind.OPAQUE, widens=False, exact=True)
def GatherElements(x: Value, index: Value, *, axis: int) -> Value:
    """PyTorch's gather: along the other axes the index may be shorter than `x`."""
    reached = views.replaced(index.shape, axis, x.shape[axis])
    return Take(views.corner(x, reached), index, axis=axis)


def index_position(axes: Axes) -> int:
    """Where NumPy puts the indices' shape: in place of adjacent axes, or else first."""
    return axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


def from_the_front(index: Value, size: Dim) -> Value:
    """`index` with negative values wrapped. One below -size stays, for the error to quote."""
    index = index.to(dt.int64)
    wrapped = index + size_of(size, dt.int64)
    return SelectV2((index < 0) & (wrapped >= 0), wrapped, index)


def flat_index(indices: Sequence[Value], sizes: Sequence[Dim]) -> Value:
    """The row-major position that an index for each of these axes gives."""
    if len(indices) == 1:
        return indices[0]
    # Picking from 0, 1, 2... checks each index against its own axis, before they are merged.
    flat, *inner = [take_slices(Iota(size=n), i, 0) for i, n in zip(indices, sizes, strict=True)]
    for index, size in zip(inner, sizes[1:], strict=True):
        flat = flat * size_of(size, dt.int64) + index
    return flat


@compound(Kind.OPAQUE, widens=False, exact=True)
def IndexAiCore(x: Value, *indices: Value, axes: Axes) -> Value:
    """NumPy's advanced indexing of `axes`. Negative indices count from the end."""
    sizes = [x.shape[axis] for axis in axes]
    wrapped = [from_the_front(index, size) for index, size in zip(indices, sizes, strict=True)]
    if len(axes) == 1:
        return take_slices(x, wrapped[0], axes[0])
    flat = flat_index(wrapped, sizes)
    position = index_position(axes)
    others = [axis for axis in range(x.ndim) if axis not in axes]
    x = views.permute(x, [*others[:position], *axes, *others[position:]])
    merged = (*x.shape[:position], dims.product(sizes), *x.shape[position + len(axes) :])
    return take_slices(views.reshaped(x, merged), flat, position)
