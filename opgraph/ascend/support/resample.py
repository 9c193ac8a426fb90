"""How upsampling and grid sampling differ by chip."""

from __future__ import annotations

from typing import Any

from opgraph.ascend.support.declare import OLDER, adjusts, dtypes, lacks
from opgraph.lowering.frames.resizing import BEFORE_THE_950
from opgraph.lowering.operands import Tensor

_NEWER_ONLY = (
    "UpsampleBicubic2dAA UpsampleBicubic2dAAGrad UpsampleBilinear2dAA UpsampleBilinear2dAABackward"
    " UpsampleNearestExact1dBackward UpsampleNearestExact2dBackward UpsampleNearestExact3dBackward"
)

lacks("950", unlisted="AffineGrid UpsampleTrilinear3dBackward")
lacks(
    "310P",
    absent="UpsampleLinear1dBackward",
    unlisted=f"{_NEWER_ONLY} AffineGrid GridSampler2DBackward GridSampler3DBackward"
    " UpsampleBicubic2dBackward UpsampleLinear1d UpsampleNearest3dBackward",
    built="GridSampler3D",
)
lacks(
    "910",
    unlisted=f"{_NEWER_ONLY} UpsampleNearestExact1d UpsampleNearestExact2d UpsampleNearestExact3d",
)

dtypes("GridSampler2DBackward", "910", "gradOutput input grid inputGrad gridGrad", unlisted="f64")
dtypes("UpsampleBilinear2dBackward", "950", "gradOut out", takes="bf16")
dtypes("UpsampleNearest1dBackward", OLDER, "gradOut out", unlisted="f32 f64")
dtypes("UpsampleNearest2d UpsampleNearest2dV2", OLDER, "self out", unlisted="f32")
dtypes("UpsampleNearest2dBackward", OLDER, "gradOut gradInput", unlisted="f32")
dtypes("UpsampleNearest3d UpsampleTrilinear3d", "310P", "self out", refuses="f64")
dtypes("UpsampleNearest3d", "950", "self out", takes="u8")
dtypes("UpsampleNearestExact1d UpsampleNearestExact2d", "310P", "self out", unlisted="u8")
dtypes("UpsampleNearestExact1d UpsampleNearestExact2d", "950", "self out", refuses="u8")
dtypes("UpsampleTrilinear3d", "950", "self out", refuses="f64")


@adjusts(" ".join(rule.apis for rule in BEFORE_THE_950), "950")
def lift_limits(x: Tensor, *_: Any) -> None:
    x.waived = BEFORE_THE_950
