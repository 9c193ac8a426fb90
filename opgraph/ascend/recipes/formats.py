"""TransData: conversions between the plain format, ND, and the cube unit's private ones."""

from __future__ import annotations

import math
from typing import Any

from opgraph.ascend.reasons import Reason
from opgraph.ascend.recipes.steps import launch
from opgraph.ir import Shape, TensorSpec, Value

_BLOCK_BYTES = 32
_BLOCK_ROWS = 16
TRANSDATA_SPECIAL = "TransDataSpecial_TransData"  # converts for pooling, resizing and batch norms


def private_shape(spec: TensorSpec, format: str) -> Shape:
    """The padded shape in which a format holds a matrix, an image or a convolution's weight."""
    shape = [int(size) for size in spec.shape]
    c0 = _BLOCK_BYTES // spec.dtype.itemsize
    match format, shape:
        case "FRACTAL_NZ", [*batch, rows, columns]:
            return (*batch, -(-columns // c0), -(-rows // _BLOCK_ROWS), _BLOCK_ROWS, c0)
        case "NC1HWC0", [n, c, h, w]:
            return (n, -(-c // c0), h, w, c0)
        case "NDC1HWC0", [n, c, d, h, w]:
            return (n, d, -(-c // c0), h, w, c0)
        case "FRACTAL_Z" | "FRACTAL_Z_3D", [n, c, *window]:
            return (-(-c // c0) * math.prod(window), -(-n // _BLOCK_ROWS), _BLOCK_ROWS, c0)
    raise AssertionError(f"{format} cannot hold {spec}")


def to_format(x: Value, format: str, shape: Shape | None = None, **details: Any) -> Value:
    """A TransData into a private format. `shape` is the result's, if not `private_shape`."""
    out = TensorSpec(shape or private_shape(x.spec, format), x.dtype)
    cause = f"is converted to {format}, which the kernel needs"
    return launch("TransData", x, out=out, reason=Reason.FORMAT, cause=cause, **details)


def from_format(x: Value, format: str, shape: Shape, **details: Any) -> Value:
    """A TransData out of a private format, into a plain tensor of `shape`."""
    cause = f"is converted back from {format}"
    out = TensorSpec(shape, x.dtype)
    return launch("TransData", x, out=out, reason=Reason.FORMAT, cause=cause, **details)
