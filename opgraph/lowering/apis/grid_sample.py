"""Sampling images and volumes at a grid's points, and the grid of an affine map."""

from __future__ import annotations

from functools import partial
from typing import Any

from opgraph.ir import Shape
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.dims import format_shape
from opgraph.l0.families.grid_sample import AffineGrid, GridSample, GridSampleGrad
from opgraph.lowering.checks import (
    has_empty_axis,
    require_length,
    require_rank,
    require_shape,
    same_dtype,
    unchecked,
)
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.library_rules import ExtraCheck, SkippedCheck
from opgraph.lowering.operands import Bools, Casts, Ints, Out, Tensor
from opgraph.lowering.registry import api

_NO_DOUBLE_BICUBIC = ExtraCheck(
    "GridSampler2D", "has no bicubic mode for float64", "aclnn_grid_sampler2d.cpp"
)
_NO_EMPTY_THETA = ExtraCheck("AffineGrid", "takes no empty batch", "aclnn_affine_grid.cpp")
_TAKES_EMPTY_VOLUMES = SkippedCheck(
    "GridSampler3D GridSampler3DBackward",
    "takes an input without depth, and in the backward pass without height or width",
    "aclnn_grid_sampler3d*.cpp",
)

_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")

_resample_api = partial(api, family="resample", layout_sensitive=True)


def _sampled_shape(input: Tensor, grid: Tensor, rank: int) -> Shape:
    same_dtype(input, grid)
    require_rank(input, rank + 2)
    require_rank(grid, rank + 2)
    require_shape(grid, (input.shape[0], *grid.shape[1:-1], rank))
    return (*input.shape[:2], *grid.shape[1:-1])


def _require_elements(input: Tensor, sizes: Shape, is_checked: bool) -> None:
    with unchecked(_TAKES_EMPTY_VOLUMES, not is_checked):
        if has_empty_axis(sizes):
            found = format_shape(input.shape)
            input.refuse(f"has shape {found}; only the first two axes may be empty")


def _declare(rank: int, modes: tuple[str, ...]) -> None:
    images, points = format_shape([1, 2, *[4] * rank]), format_shape([1, *[4] * rank, rank])
    declare = partial(
        _resample_api,
        torch="grid_sample",
        dtypes=dt.FLOATS,
        choices={"interpolationMode": modes, "paddingMode": _PADDINGS},
        defaults={"interpolationMode": 0, "paddingMode": 0, "alignCorners": False}
        | {"outputMask": (True, True)},
    )

    def attributes(mode: int, padding: int, align_corners: bool) -> dict[str, Any]:
        return {"mode": modes[mode], "padding": _PADDINGS[padding], "align_corners": align_corners}

    @declare(f"aclnnGridSampler{rank}D", example=f"float32{images} float32{points}")
    def forward(
        input: Tensor,
        grid: Tensor,
        interpolationMode: int,
        paddingMode: int,
        alignCorners: bool,
        out: Out,
    ) -> None:
        """input at the grid's points, whose coordinates run from -1 to 1, last axis first."""
        options = attributes(interpolationMode, paddingMode, alignCorners)
        out.require_dtype(input.dtype)
        out.require_shape(_sampled_shape(input, grid, rank))
        _require_elements(input, input.shape[-2:], is_checked=True)
        _require_elements(input, input.shape[2:-2], is_checked=False)
        is_double_bicubic = input.dtype is dt.float64 and options["mode"] == "bicubic"
        if is_double_bicubic and not (input.is_empty or grid.is_empty):
            input.library_refuses(_NO_DOUBLE_BICUBIC, "is float64")
        out.store(GridSample(input.load(), grid.load(), **options), Casts.NONE)

    @declare(
        f"aclnnGridSampler{rank}DBackward",
        example=f"float32{images} float32{images} float32{points}",
        omits_zeros_if_empty=True,
    )
    def backward(
        gradOutput: Tensor,
        input: Tensor,
        grid: Tensor,
        interpolationMode: int,
        paddingMode: int,
        alignCorners: bool,
        outputMask: Bools,
        inputGrad: Out,
        gridGrad: Out,
    ) -> None:
        """The gradients of grid sampling that outputMask asks for."""
        options = attributes(interpolationMode, paddingMode, alignCorners)
        same_dtype(input, gradOutput)
        require_shape(gradOutput, _sampled_shape(input, grid, rank))
        for out, primal in (inputGrad, input), (gridGrad, grid):
            out.require_dtype(primal.dtype)
            out.require_shape(primal.shape)
        require_length("outputMask", outputMask, 2)
        _require_elements(input, input.shape[2:], is_checked=rank == 2)
        results = GridSampleGrad.results(gradOutput.load(), input.load(), grid.load(), **options)
        for out, result, is_wanted in zip((inputGrad, gridGrad), results, outputMask, strict=True):
            if is_wanted:
                out.store(result, Casts.NONE)


_declare(2, _MODES)
_declare(3, _MODES[:2])


@_resample_api(
    "aclnnAffineGrid",
    "affine_grid",
    dt.CORE_FLOATS,
    defaults={"alignCorners": False},
    example="float32[1,2,3] [1,2,4,4]",
)
def affine_grid(theta: Tensor, size: Ints, alignCorners: bool, out: Out) -> None:
    """The sampling grid that each matrix of theta makes for images or volumes of shape size."""
    if len(size) not in (4, 5) or any(falls_below(length, 0) for length in size[2:]):
        raise AclnnError("size", f"is {format_shape(size)}; expected a shape of rank 4 or 5")
    require_shape(theta, (size[0], len(size) - 2, len(size) - 1))
    if theta.is_empty:
        theta.library_refuses(_NO_EMPTY_THETA, "is empty")
    out.store(AffineGrid(theta.load(), sizes=size[2:], align_corners=alignCorners), Casts.NONE)
