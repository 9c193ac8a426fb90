"""What the recipes of upsampling are written with: kernels, and the conversions around them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from opgraph.ascend.chips import Chip
from opgraph.ascend.reasons import Reason
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.formats import TRANSDATA_SPECIAL, from_format, private_shape, to_format
from opgraph.ascend.recipes.steps import cast, launch, transpose
from opgraph.ir import DType, Node, Shape, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.layout import Empty
from opgraph.l0.families.upsample import UpsampleGrad
from opgraph.lowering.frames.resizing import Resizing

# Launches the kernels from an input to a result. It gets the output tensor as well, since the
# library converts that too where a kernel is handed it.
Route: TypeAlias = Callable[[Value, Value], Value]
Chooser: TypeAlias = Callable[[Chip, Resizing], Route]


def routes(*apis: str) -> Callable[[Chooser], Chooser]:
    """Declare the function that picks the route of these APIs, named without `aclnnUpsample`."""

    def declare(choose: Chooser) -> Chooser:
        @recipe(*[f"aclnnUpsample{name}" for name in apis])
        def replace(chip: Chip) -> Replacements:
            def kernels(node: Node) -> Value:
                (x,), out = node.operands, node.result
                source, target = (out, x) if node.op is UpsampleGrad else (x, out)
                shapes = tuple(map(int, source.shape)), tuple(map(int, target.shape[2:]))
                call = Resizing(x.dtype, *shapes, node.attrs["scales"], node.attrs["align_corners"])
                return choose(chip, call)(x, Empty(shape=out.shape, dtype=out.dtype))

            return as_lowered(Upsample=kernels, UpsampleNearest=kernels, UpsampleGrad=kernels)

        return choose

    return declare


def unchanged(x: Value, out: Value) -> Value:
    return x


def kernel(op: str, reads_out: bool = False, **details: Any) -> Route:
    def route(x: Value, out: Value) -> Value:
        after = [out] if reads_out else []
        return launch(op, x, out=out.spec.dense(x.dtype), after=after, **details)

    return route


def with_sizes(op: str) -> Route:
    """A kernel that reads the output's sizes from a tensor, which is first cast to int32."""

    def route(x: Value, out: Value) -> Value:
        sizes = cast(Empty(shape=(2,), dtype=dt.int64), dt.int32, "the kernel takes int32 sizes")
        return launch(op, x, sizes, out=out.spec.dense(x.dtype), after=[out])

    return route


def in_float32(inner: Route, only: DType | None = None, casts_out: bool = False) -> Route:
    """For half types, or `only` one of them."""

    def route(x: Value, out: Value) -> Value:
        if not x.dtype.is_half or only not in (None, x.dtype):
            return inner(x, out)
        why = f"the kernel does not compute in {x.dtype}"
        wide = cast(x, dt.float32, why)
        made = inner(wide, cast(out, dt.float32, why) if casts_out else out)
        return cast(made, x.dtype, why, Reason.OUTPUT_DTYPE)

    return route


def permuted(inner: Route, order: Sequence[int], moves_out: bool = False) -> Route:
    def route(x: Value, out: Value) -> Value:
        why = "the kernel needs another order of axes"
        moved = transpose(x, order, why)
        shape = tuple([out.shape[axis] for axis in order])
        target = transpose(out, order, why) if moves_out else Empty(shape=shape, dtype=out.dtype)
        return transpose(inner(moved, target), list(map(order.index, range(x.ndim))), why)

    return route


def channels_last(inner: Route, rank: int, moves_out: bool = False) -> Route:
    return permuted(inner, [0, *range(2, rank + 2), 1], moves_out)


def packed(inner: Route, packs_out: bool = False) -> Route:
    """In the format NC1HWC0. One axis counts as an image of one row."""

    def route(x: Value, out: Value) -> Value:
        images = _pack(x)
        target = _pack(out) if packs_out else Empty(shape=_packed_shape(out), dtype=out.dtype)
        return from_format(inner(images, target), "NC1HWC0", out.shape)

    return route


def _as_images(shape: Shape) -> Shape:
    return shape if len(shape) == 4 else (*shape[:2], 1, shape[2])


def _packed_shape(x: Value) -> Shape:
    """Blocks have 16 channels, whatever the dtype."""
    return private_shape(TensorSpec(_as_images(x.shape), dt.float16), "NC1HWC0")


def _pack(x: Value) -> Value:
    return to_format(
        reshaped(x, _as_images(x.shape)), "NC1HWC0", _packed_shape(x), name=TRANSDATA_SPECIAL
    )
