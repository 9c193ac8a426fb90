"""Recipes for joining, splitting, repeating and reordering."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from opgraph.ascend.chips import Chip
from opgraph.ascend.kernels.shape import has_concat_v2, has_split_v2
from opgraph.ascend.kernels.table import ai_core_dtypes
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.steps import (
    bool_as,
    broadcast_to_an_axis,
    launch,
    spec_of,
    store,
    store_each,
    swap_axes,
)
from opgraph.ir import TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import replaced
from opgraph.l0.families.shape import ConcatD, Pack, SplitV
from opgraph.lowering.checks import promote
from opgraph.lowering.operands import Ints, Out, Outs, Tensor, Tensors

_Item = TypeVar("_Item")

_MAX_OPERANDS = 32  # of one kernel, in general


@recipe("aclnnCat")
def cat(chip: Chip, tensors: Tensors, dim: int, out: Out) -> None:
    """Empty tensors are left out, and many are joined in rounds."""
    parts = [part for part in tensors if not part.is_empty]
    dtype, axis = promote(*[part for part in tensors if part.shape != (0,)]), dim % parts[0].ndim
    if len(parts) == 1:
        return store(out, parts[0].load())
    specs = [part.spec for part in parts]
    reads_views = chip.is_950 and axis and len(parts) <= _MAX_OPERANDS
    if reads_views and all(x.dtype is dtype and _has_gaps_only_before(x, axis) for x in specs):
        joined = spec_of(out).dense(dtype)
        return store(out, launch("ConcatD", *[part.value for part in parts], out=joined))
    limit = 1536 if chip.is_950 or has_concat_v2(chip, specs, axis) else _MAX_OPERANDS

    def join(values: Sequence[Value]) -> Value:
        return ConcatD(*values, axis=axis) if len(values) > 1 else values[0]

    groups = [join([x.load(dtype) for x in group]) for group in _chunks(parts, limit)]
    return store(out, _in_rounds(join, groups, limit))


@recipe("aclnnStack")
def stack(chip: Chip, tensors: Tensors, dim: int, out: Out) -> None:
    dtype, axis = promote(*tensors), dim % (tensors[0].ndim + 1)
    chunks = _chunks(tensors, _MAX_OPERANDS)
    groups = [Pack(*[x.load(dtype) for x in group], axis=axis) for group in chunks]

    def join(values: Sequence[Value]) -> Value:
        return ConcatD(*values, axis=axis)

    store(out, _in_rounds(join, groups, _MAX_OPERANDS))


def _chunks(items: Sequence[_Item], size: int) -> list[Sequence[_Item]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _in_rounds(join: Callable[[Sequence[Value]], Value], values: list[Value], limit: int) -> Value:
    while len(values) > 1:
        values = [join(group) for group in _chunks(values, limit)]
    return values[0]


def _has_gaps_only_before(spec: TensorSpec, axis: int) -> bool:
    """Whether only the stride of the axis before `axis` departs from a contiguous layout."""
    expected = [*[size * stride for size, stride in zip(spec.shape, spec.strides, strict=True)], 1]
    return all(spec.strides[i] == expected[i + 1] for i in range(spec.ndim) if i != axis - 1)


@recipe("aclnnSplitTensor")
def split_tensor(chip: Chip, self: Tensor, size: int, dim: int, out: Outs) -> None:
    _split(chip, self, dim % self.ndim, out.members, size == self.shape[dim], takes_v2=False)


@recipe("aclnnSplitWithSize")
def split_with_size(chip: Chip, self: Tensor, sizes: Ints, dim: int, out: Outs) -> None:
    axis = dim % self.ndim
    takes_v2 = len(sizes) <= 64 and has_split_v2(chip, self.spec, axis, len(sizes))
    _split(chip, self, axis, out.members, len(sizes) == 1, takes_v2)


def _split(
    chip: Chip, self: Tensor, axis: int, outs: Sequence[Out], is_copy: bool, takes_v2: bool
) -> None:
    """Too many pieces for one kernel are cut from slices of self."""
    x = self.load()
    if is_copy:
        return store(outs[0], x)
    limit = 512 if chip.is_950 else _MAX_OPERANDS
    is_on_core = self.dtype in ai_core_dtypes("SplitV", chip)
    is_whole = takes_v2 or len(outs) <= (limit if is_on_core else 512)
    start = 0
    for group in [outs] if is_whole else _chunks(outs, limit):
        sizes = tuple([int(spec_of(target).shape[axis]) for target in group])
        part = TensorSpec(replaced(x.shape, axis, sum(sizes)), x.dtype)
        details = {"attrs": {"last_start": start if axis == x.ndim - 1 else 0}}
        source = x if is_whole else launch("Slice", x, out=part, bytes_read=part.nbytes, **details)
        store_each(group, SplitV.results(source, sizes=sizes, axis=axis))
        start += sum(sizes)
    return None


@recipe("aclnnExpand")
def expand(chip: Chip, *, size: Ints) -> Replacements:
    return as_lowered() if size else as_lowered(Expand=lambda node: node.operands)


@recipe("aclnnRepeat")
def repeat(chip: Chip, self: Tensor, repeats: Ints, out: Out) -> None:
    x = self.load()
    store(out, launch("Tile", broadcast_to_an_axis(x), out=spec_of(out)) if repeats else x)


@recipe("aclnnFlatten")
def flatten(chip: Chip, self: Tensor, *, out: Out) -> None:
    x = self.load()
    store(out, x if chip.is_950 else launch("Flatten", x, out=spec_of(out)))


@recipe("aclnnFlip")
def flip(chip: Chip, self: Tensor, *, out: Out) -> None:
    """The kernel runs even for no axes."""
    store(out, launch("ReverseV2", self.load()))


@recipe("aclnnRoll")
def roll(chip: Chip, self: Tensor, shifts: Ints, rolled: Ints, out: Out) -> None:
    """Before the 950, the kernel rolls only the first axis."""
    if not self.ndim:
        return store(out, self.load())
    x, axes = bool_as(dt.int8, self.load()), [dim % self.ndim for dim in rolled]
    if chip.is_950 or not axes or (self.shape[:-1] == (1,) and 1 in axes):
        return store(out, launch("Roll", x))
    why = "the kernel rolls the first axis"
    for axis in axes:
        x = swap_axes(launch("Roll", swap_axes(x, 0, axis, why)), 0, axis, why)
    return store(out, x)
