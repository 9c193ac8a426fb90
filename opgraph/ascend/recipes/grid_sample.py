"""Recipes for grid sampling, whose AI Core kernels mostly want the channels last."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opgraph.ascend.chips import Chip
from opgraph.ascend.reasons import Reason
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.steps import cast, launch, transpose
from opgraph.ir import Node, Value
from opgraph.ir import dtypes as dt

_WHY_TRANSPOSED = "the kernel takes the channels last"
_WHY_CAST = "the kernel does not compute in half types"
_MOST_CHANNELS = 2048  # that the backward kernels take on AI Core
# The 3-D kernel reads these shapes as they lie, if it samples as many points linearly.
_READ_IN_PLACE = ((22, 4, 16, 64, 64), (88, 4, 16, 64, 64))


def _channels_last(x: Value) -> Value:
    return transpose(x, [0, *range(2, x.ndim), 1], _WHY_TRANSPOSED)


def _widened(*values: Value) -> list[Value]:
    return [cast(x, x.dtype.widened, _WHY_CAST) for x in values]


def _sample_images(chip: Chip, node: Node) -> Value:
    (x, grid), out = node.operands, node.result
    is_linear = node.attrs["mode"] == "bilinear"
    if chip.is_310p and is_linear and node.attrs["padding"] == "zeros" and x.dtype != dt.float64:
        is_small = math.prod(map(int, x.shape[1:])) < 20480
        if is_small or (x.dtype is dt.float32 and x.shape[1] == 32):
            x, grid = _widened(x, grid)
            made = launch("GridSample", _channels_last(x), grid, out=out.spec.dense(x.dtype))
            return cast(made, out.dtype, _WHY_CAST, Reason.OUTPUT_DTYPE)
    if x.dtype is dt.float64 or chip.is_310p or chip.is_910:
        return launch("GridSampler2D", x, grid, out=out)
    x = x if chip.is_950 and is_linear else _channels_last(x)
    return launch("GridSample", x, grid, out=out)


def _sample_volumes(chip: Chip, node: Node) -> Value:
    x, grid = node.operands
    if x.dtype is dt.float64 or chip.is_310p or chip.is_910:
        return launch("GridSampler3D", x, grid, out=node.result)
    is_special = x.shape in _READ_IN_PLACE and node.result.shape == x.shape
    stays = chip.is_950 or (is_special and x.dtype is not dt.bfloat16)
    x = x if stays and node.attrs["mode"] == "bilinear" else _channels_last(x)
    return launch("GridSample3D", x, grid, out=node.result)


@recipe("aclnnGridSampler2D", "aclnnGridSampler3D")
def grid_sampler(chip: Chip) -> Replacements:
    def kernels(node: Node) -> Value:
        return (_sample_images if node.result.ndim == 4 else _sample_volumes)(chip, node)

    return as_lowered(GridSample=kernels)


def _gradients(chip: Chip, node: Node) -> Sequence[Value]:
    grad, x, grid = node.operands
    dtype, channels, is_2d = x.dtype, int(x.shape[1]), x.ndim == 4
    moves = dtype is not dt.float64 and channels <= _MOST_CHANNELS and not chip.is_910
    if chip.is_950 and is_2d:
        least = {"border": 32, "reflection": 128}.get(node.attrs["padding"], math.inf)
        moves = moves and dtype is dt.float32 and channels >= least
    elif chip.is_950:
        moves = moves and channels >= 128
    if is_2d:
        on_ai_core = moves or (chip.is_950 and dtype is not dt.float64)
        op = "GridSamplerGrad" if on_ai_core else "GridSampler2DGrad"
        widens = not on_ai_core and (chip.is_910 or dtype is dt.bfloat16)
    else:
        op, widens = "GridSampler3DGrad", moves or not chip.is_950 or channels >= _MOST_CHANNELS
    if moves:
        grad, x = _channels_last(grad), _channels_last(x)
    if widens:
        grad, x, grid = _widened(grad, x, grid)
    attrs = {"exceeds_limits": channels > _MOST_CHANNELS}
    made = launch(op, grad, x, grid, out=[x, grid], attrs=attrs)
    for_x, for_grid = (cast(each, dtype, _WHY_CAST, Reason.OUTPUT_DTYPE) for each in made)
    back = [0, x.ndim - 1, *range(1, x.ndim - 1)]
    return [transpose(for_x, back, _WHY_TRANSPOSED) if moves else for_x, for_grid]


@recipe("aclnnGridSampler2DBackward", "aclnnGridSampler3DBackward")
def grid_sampler_backward(chip: Chip) -> Replacements:
    return as_lowered(GridSampleGrad=lambda node: _gradients(chip, node))
