"""Upsampling and its backward passes: a table over one lowering for each direction."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

from opgraph.ir import Shape, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import format_shape
from opgraph.l0.families.upsample import Upsample, UpsampleGrad, UpsampleNearest
from opgraph.lowering.checks import (
    has_empty_axis,
    require_length,
    require_rank,
    require_shape,
    unchecked,
)
from opgraph.lowering.errors import INVALID_PARAMETER, LOWERING_FAILED, AclnnError
from opgraph.lowering.frames.resizing import Resizing, broken_rules
from opgraph.lowering.library_rules import SkippedCheck
from opgraph.lowering.operands import Casts, Ints, Out, Tensor
from opgraph.lowering.registry import api

_RETURNS_IF_EMPTY = SkippedCheck(
    "UpsampleNearest2dV2 UpsampleNearestExact2d UpsampleNearestExact2dBackward",
    "checks nothing if a tensor is empty",
    "aclnn_upsample_nearest_*2d*.cpp",
)
_TAKES_EMPTY_AXES = SkippedCheck(
    "UpsampleBilinear2d", "takes an empty height or width", "aclnn_upsample_bilinear_2d.cpp"
)

_NULL_STATUSES = {
    "UpsampleBilinear2d": {
        "self": LOWERING_FAILED,
        "outputSize": INVALID_PARAMETER,
        "out": LOWERING_FAILED,
    }
}

_SCALES = {1: "scales", 2: "scalesH scalesW", 3: "scalesD scalesH scalesW"}
_METHODS = {
    "nearest": "the element at or before each point's start",
    "nearest-exact": "the element under each point's centre",
    "linear": "linear interpolation",
    "cubic": "cubic interpolation",
    "linear-antialiased": "a linear filter that widens as an axis shrinks",
    "cubic-antialiased": "a cubic filter that widens as an axis shrinks",
}


class _Variant(NamedTuple):
    name: str  # the C name without `aclnn`
    mode: str
    rank: int

    def require_sizes(self, tensor: Tensor, name: str, sizes: Shape) -> None:
        """Neither `tensor` nor `sizes`, which is the argument `name`, may have an empty axis."""
        with unchecked(_TAKES_EMPTY_AXES, self.name == _TAKES_EMPTY_AXES.apis):
            if has_empty_axis(tensor.shape[2:]):
                found = format_shape(tensor.shape)
                tensor.refuse(f"has shape {found}; only the first two axes may be empty")
            if has_empty_axis(sizes):
                raise AclnnError(name, f"has sizes {format_shape(sizes)}; expected at least 1")

    def attributes(self, x: Tensor, source: Shape, targets: Shape, options: Any) -> dict[str, Any]:
        """The primitive's, after the library's own checks. `options` follow the sizes in C."""
        is_nearest = self.mode.startswith("nearest")
        align_corners, *given = (False, *options) if is_nearest else options
        scales = tuple(given) or (0.0,) * self.rank
        if not dims.names_in((*source, *targets)):
            sizes = tuple(map(int, source)), tuple(map(int, targets))
            call = Resizing(x.dtype, *sizes, scales, align_corners)
            for rule in broken_rules(self.name, call):
                resized = f"{format_shape(source)} to {format_shape(targets)}"
                x.library_refuses(rule, f"is {x.dtype}, for {resized} with scales {list(scales)}")
        positive = tuple([scale if scale > 0 else 0.0 for scale in scales])
        return {"mode": self.mode, "scales": positive, "align_corners": align_corners}


def _forward(variant: _Variant, x: Tensor, sizes: Ints, *others: Any) -> None:
    *options, out = others
    out.require_dtype(x.dtype)
    require_rank(x, variant.rank + 2)
    require_length("outputSize", sizes, variant.rank)
    out.require_shape((*x.shape[:2], *sizes))
    variant.require_sizes(x, "outputSize", sizes)
    primitive = UpsampleNearest if variant.mode.startswith("nearest") else Upsample
    attributes = variant.attributes(x, x.shape, sizes, options)
    out.store(primitive(x.load(), sizes=sizes, **attributes), Casts.NONE)


def _backward(variant: _Variant, grad: Tensor, targets: Ints, source: Ints, *others: Any) -> None:
    *options, out = others
    require_length("outputSize", targets, variant.rank)
    require_length("inputSize", source, variant.rank + 2)
    require_shape(grad, (*source[:2], *targets))
    variant.require_sizes(grad, "inputSize", source[2:])
    attributes = variant.attributes(grad, source, targets, options)
    out.store(UpsampleGrad(grad.load(), sizes=source[2:], **attributes), Casts.NONE)


def _declare(
    suffix: str,
    mode: str,
    dtypes: dt.DTypes,
    tensors: str = "self out",
    scales: str | None = None,
    no_scale: float = 0.0,
) -> None:
    """`tensors` and `scales` are the parameters' C names."""
    name, rank = f"Upsample{suffix}", int(next(filter(str.isdigit, suffix)))
    first, last = tensors.split()
    is_backward = first.startswith("grad")
    scale_names = (_SCALES[rank] if scales is None else scales).split()
    scale_type = "Float32" if suffix.endswith("V2") and not is_backward else "float"
    lowering: Any = partial(_backward if is_backward else _forward, _Variant(name, mode, rank))
    lowering.__annotations__ = {
        first: Tensor.__name__,
        **dict.fromkeys(["outputSize", "inputSize"] if is_backward else ["outputSize"], "Ints"),
        **({} if mode.startswith("nearest") else {"alignCorners": "bool"}),
        **dict.fromkeys(scale_names, scale_type),
        last: Out.__name__,
    }
    small, large = [1, 2, *[4] * rank], [1, 2, *[8] * rank]
    arguments = [large, large[2:], small] if is_backward else [small, large[2:]]
    axes = "the last axis" if rank == 1 else f"the last {rank} axes"
    action = "The gradient of resizing" if is_backward else "Resizes"
    api(
        f"aclnn{name}",
        "interpolate",
        dtypes,
        defaults={"alignCorners": False, **dict.fromkeys(scale_names, no_scale)},
        family="resample",
        summary=f"{action} {axes} to outputSize, by {_METHODS[mode]}.",
        example="float32" + " ".join(map(format_shape, arguments)),
        per_axis=("outputSize",),
        returns_if_empty=_RETURNS_IF_EMPTY if name in _RETURNS_IF_EMPTY.apis.split() else None,
        layout_sensitive=True,
        null_statuses=_NULL_STATUSES.get(name, {}),
    )(lowering)


_CORE, _FLOATS, _BYTE = dt.CORE_FLOATS, dt.FLOATS, frozenset({dt.uint8})

_declare("Nearest1d", "nearest", _FLOATS | _BYTE, scales="")
_declare("Nearest2d", "nearest", _FLOATS | _BYTE, scales="")
_declare("Nearest1dV2", "nearest", _FLOATS | _BYTE, scales="scaleL")
_declare("Nearest2dV2", "nearest", _FLOATS | _BYTE)
_declare("Nearest3d", "nearest", _FLOATS)
_declare("NearestExact1d", "nearest-exact", _CORE | _BYTE)
_declare("NearestExact2d", "nearest-exact", _CORE | _BYTE)
_declare("NearestExact3d", "nearest-exact", _CORE)
_declare("Linear1d", "linear", _CORE, no_scale=-1.0)
_declare("Bilinear2d", "linear", _FLOATS)
_declare("Trilinear3d", "linear", _FLOATS)
_declare("Bicubic2d", "cubic", _CORE)
_declare("Bilinear2dAA", "linear-antialiased", _CORE, "input out")
_declare("Bicubic2dAA", "cubic-antialiased", _CORE, "x out")

_declare("Nearest1dBackward", "nearest", _FLOATS, "gradOut out")
_declare("Nearest2dBackward", "nearest", _CORE, "gradOut gradInput")
_declare("Nearest3dBackward", "nearest", _FLOATS, "gradOut gradInput")
_declare("NearestExact1dBackward", "nearest-exact", _CORE, "gradOutput out")
_declare("NearestExact2dBackward", "nearest-exact", _CORE, "gradOutput out")
_declare("NearestExact3dBackward", "nearest-exact", _CORE, "gradOut gradInput")
_declare("Linear1dBackward", "linear", _CORE, "gradOut out")
_declare("Bilinear2dBackward", "linear", _CORE - {dt.bfloat16}, "gradOut out")
_declare("Bilinear2dBackwardV2", "linear", _CORE, "gradOut out")
_declare("Trilinear3dBackward", "linear", _FLOATS, "gradOut gradInput")
_declare("Bicubic2dBackward", "cubic", _CORE, "gradOut gradInput")
_declare("Bilinear2dAABackward", "linear-antialiased", _CORE, "gradOutput out")
_declare("Bicubic2dAAGrad", "cubic-antialiased", _CORE, "gradOutput out")
