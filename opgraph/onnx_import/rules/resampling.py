"""Resizing, and sampling at a grid."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_tuple

from opgraph.ir import Dim, Expr, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import import sizes
from opgraph.onnx_import.operation import Operation, rule
from opgraph.onnx_import.reading import InvalidModel

_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2}
_GRID_MODES = {"linear": 0, "bilinear": 0, "nearest": 1, "cubic": 2, "bicubic": 2}
_GRID_PADDINGS = {"zeros": 0, "border": 1, "reflection": 2}


class _Axis(NamedTuple):
    number: int
    source: Dim
    target: Dim
    scale: float | None  # None for target / source
    region: tuple[float, float] = (0.0, 1.0)


@rule("Resize Upsample")
def resize(op: Operation) -> Any:
    x, radius = op.x, op.choice("mode", _RADII)
    mode = op.get("coordinate_transformation_mode", "asymmetric")
    axes = [axis for axis in _axes(op, x) if not _is_unchanged(axis)]
    if (whole := _as_one_call(op, x, axes, mode)) is not None:
        return whole
    if radius:
        if not op.dtype.is_float:
            raise Unsupported("ONNX does not say how interpolated integers round")
        x = x.to(op.dtype.widened)
    inside = []
    for axis in axes:
        at = _coordinates(op, axis, mode)
        x = _interpolated(op, x, axis, at, radius) if radius else _nearest(op, x, axis, at)
        if mode == "tf_crop_and_resize":
            is_inside = (at >= 0) & (at <= axis.source - 1)
            inside.append(is_inside.reshape(-1, *[1] * (x.ndim - 1 - axis.number)))
    for is_inside in inside:
        x = op.where(is_inside, x, op["extrapolation_value"])
    return x


def _is_unchanged(axis: _Axis) -> bool:
    return axis.source == axis.target and axis.scale in (None, 1) and axis.region == (0, 1)


def _axes(op: Operation, x: Traced) -> list[_Axis]:
    numbers = normalize_axis_tuple(op.numbers("axes", range(x.ndim)), x.ndim)
    sources, targets = [x.shape[number] for number in numbers], op.sizes("sizes")
    scales: list[Any] = [None] * len(targets) or op.numbers("scales")
    policy = {"stretch": None, "not_larger": min, "not_smaller": max}
    if not targets:
        targets = [_scaled(size, scale) for size, scale in zip(sources, scales, strict=True)]
    elif pick := op.choice("keep_aspect_ratio_policy", policy, "stretch"):
        scale = pick(int(n) / int(size) for n, size in zip(targets, sources, strict=True))
        scales, targets = [scale] * len(targets), [int(scale * int(n) + 0.5) for n in sources]
    axes = [_Axis(*row) for row in zip(numbers, sources, targets, scales, strict=True)]
    if op.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        return axes
    roi = op.numbers("roi")
    regions = zip(axes, roi[: len(axes)], roi[len(axes) :], strict=True)
    return [axis._replace(region=(start, end)) for axis, start, end in regions]


def _scaled(size: Dim, scale: float) -> Dim:
    """The product is a float32, as in onnxruntime, so that 10 times float32(0.7) gives 7."""
    if not isinstance(size, Expr):
        return math.floor(dt.float32.convert(size * scale).real)
    ratio = Fraction(scale)
    if ratio.denominator > 2**10:
        dims.fixed(size, f"its product with the scale {scale} is rounded")
    return size * ratio.numerator // ratio.denominator


def _as_one_call(op: Operation, x: Traced, axes: list[_Axis], mode: str) -> Any:
    """The result, if one of CANN's APIs for images has this meaning."""
    is_image = x.ndim == 4 and [axis.number for axis in axes] == [2, 3]
    if not is_image or op.dtype not in dt.CORE_FLOATS or op.get("antialias"):
        return None
    shape, scales = [axis.target for axis in axes], [axis.scale or 0.0 for axis in axes]
    if op["mode"] == "nearest":
        # Only for whole factors is it certain that the API rounds a coordinate as ONNX does.
        factors = [dims.divide_exactly(axis.target, axis.source) for axis in axes]
        are_whole = all(
            n in (1, 2, 4, 8) and s in (0, n) for n, s in zip(factors, scales, strict=True)
        )
        is_floor = mode == "asymmetric" and op.get("nearest_mode", "floor") == "floor"
        return op.call("UpsampleNearest2d", x, shape) if are_whole and is_floor else None
    is_plain = mode == "half_pixel" or (mode == "pytorch_half_pixel" and not _may_be_one(shape))
    is_kept = any(axis.source == axis.target for axis in axes)  # the APIs then ignore the scale
    if is_kept or not (is_plain or (mode == "align_corners" and not any(scales))):
        return None
    if op["mode"] == "cubic" and (op["exclude_outside"] or op["cubic_coeff_a"] != -0.75):
        return None
    api = "UpsampleBicubic2d" if op["mode"] == "cubic" else "UpsampleBilinear2d"
    return op.call(api, x, shape, not is_plain, *scales)


def _may_be_one(shape: list[Dim]) -> bool:
    return not all(size == 2 * (size // 2) or dims.is_nonnegative(size - 2) for size in shape)


def _coordinates(op: Operation, axis: _Axis, mode: str) -> Any:
    """Where each result lies on the source's axis, in float64."""
    at = op.positions(axis.target).to(dt.float64)
    source, target = (op.filled(size, dt.float64) for size in (axis.source, axis.target))

    def unscaled(x: Traced) -> Traced:
        return x * source / target if axis.scale is None else x / axis.scale

    match mode:
        case "asymmetric":
            return unscaled(at)
        case "tf_half_pixel_for_nn":
            return unscaled(at + 0.5)
        case "half_pixel":
            return unscaled(at + 0.5) - 0.5
        case "pytorch_half_pixel":
            return op.where(target > 1, unscaled(at + 0.5) - 0.5, 0)
        case "half_pixel_symmetric":
            return (source - unscaled(target)) / 2 + unscaled(at + 0.5) - 0.5
        case "align_corners":
            return op.where(target > 1, at * (source - 1) / (target - 1), 0)
        case "tf_crop_and_resize":
            start, end = axis.region
            spread = at * (end - start) * (source - 1) / (target - 1) + (source - 1) * start
            return op.where(target > 1, spread, (source - 1) * ((start + end) / 2))
    raise InvalidModel(f"ONNX has no coordinate_transformation_mode {mode!r}")


def _taken(op: Operation, x: Traced, axis: _Axis, at: Traced) -> Any:
    index = op.call("Clamp", at.to(dt.int64), 0, axis.source - 1)
    return op.call("GatherV2", x, axis.number, index)


def _nearest(op: Operation, x: Traced, axis: _Axis, at: Traced) -> Any:
    roundings = {
        **{"round_prefer_floor": ("Ceil", -0.5), "round_prefer_ceil": ("Floor", 0.5)},
        **{"floor": ("Floor", 0), "ceil": ("Ceil", 0)},
    }
    shrinks = op.version < 11 and axis.scale is not None and axis.scale < 1
    api, shift = op.choice("nearest_mode", roundings, "ceil" if shrinks else "floor")
    return _taken(op, x, axis, op.call(api, at + shift))


def _interpolated(op: Operation, x: Traced, axis: _Axis, at: Traced, radius: int) -> Any:
    """A weighted sum of the neighbours. Antialiasing stretches the filter by the shrinkage."""
    scale = 1.0
    if op.get("antialias"):
        scale = min(axis.scale or int(axis.target) / int(axis.source), 1.0)
    reach = math.ceil(radius / scale)
    taps = op.call("Floor", at)[:, None] + op.call("Arange", 1 - reach, 1 + reach, 1)
    distances = abs(taps - at[:, None]) * scale
    weights = _cubic(op, distances) if radius == 2 else op.call("ClampMin", 1 - distances, 0)
    if op.get("exclude_outside"):
        weights = op.where((taps >= 0) & (taps < axis.source), weights, 0)
    weights = (weights / op.call("ReduceSum", weights, [1], True)).to(x.spec.dtype)
    weights = weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis.number))
    return op.call("ReduceSum", _taken(op, x, axis, taps) * weights, [axis.number + 1], False)


def _cubic(op: Operation, distance: Traced) -> Traced:
    a = op["cubic_coeff_a"]
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return op.where(distance <= 1, near, op.where(distance < 2, far, 0))


@rule("GridSample")
def grid_sample(op: Operation) -> Any:
    x, grid = op.tensors
    modes = op.choice("mode", _GRID_MODES), op.choice("padding_mode", _GRID_PADDINGS)
    if x.ndim not in (4, 5) or not op.dtype.is_float:
        raise Unsupported("CANN samples only images and volumes of floats")
    grid = sizes.resized(grid, x.shape[:1])
    if grid.spec.dtype is not op.dtype:
        x, grid = x.to(dt.float64), grid.to(dt.float64)
    return op.call(f"GridSampler{x.ndim - 2}D", x, grid, *modes, bool(op["align_corners"]))
