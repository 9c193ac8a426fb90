"""Padding. The amounts are (before, after) pairs from the last axis backwards; negatives crop."""

from __future__ import annotations

from opgraph.ir import Dim, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.ir.dims import format_shape
from opgraph.l0.families.shape import MirrorPad, Pads, PadV3, StridedSliceV3, padded_shape
from opgraph.lowering.checks import require_length
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.frames.spatial import require_images
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, Ints, Out, Scalar, Tensor
from opgraph.lowering.registry import api

_NO_EMPTY_AXIS = ExtraCheck(
    "ConstantPadNd",
    "lets no padded axis be empty if pad adds elements",
    "aclnn_constant_pad_nd.cpp",
)


@api(
    "aclnnConstantPadNd",
    "constant_pad_nd",
    dt.ALL,
    defaults={"value": 0},
    family="shape",
    example="float16[2,3] [1,2]",
)
def constant_pad_nd(self: Tensor, pad: Ints, value: Scalar, out: Out) -> None:
    """self padded with value."""
    if len(pad) % 2 or len(pad) > 2 * self.ndim:
        raise AclnnError("pad", f"has {len(pad)} values; expected at most {self.ndim} pairs")
    added, removed = _by_axis(pad, self.ndim)
    result = _cropped(self.load(), removed, "pad")
    if _any(added):
        result = PadV3(result, value.load(self.dtype), pads=added, mode="constant")
        if 0 in result.shape[self.ndim - len(pad) // 2 :]:
            out.library_refuses(_NO_EMPTY_AXIS, "is empty")
    out.store(result, Casts.NONE)


def _by_axis(amounts: Ints, ndim: int) -> tuple[Pads, Pads]:
    """`amounts` as two lists of (before, after): what is added, and what is cropped (negative)."""
    added = [dims.maximum(amount, 0) for amount in amounts]
    removed = [amount - positive for amount, positive in zip(amounts, added, strict=True)]

    def pairs(flat: list[Dim]) -> Pads:
        flat = flat + [0] * (2 * ndim - len(flat))
        return tuple(zip(flat[::2], flat[1::2], strict=True))[::-1]

    return pairs(added), pairs(removed)


def _any(pads: Pads) -> bool:
    return any(pair != (0, 0) for pair in pads)


def _cropped(x: Value, removed: Pads, name: str) -> Value:
    shape = padded_shape(x.shape, removed)
    if any(falls_below(size, 0) for size in shape):
        raise AclnnError(name, f"removes more elements than {format_shape(x.shape)} has")
    if not _any(removed):
        return x
    starts = tuple([-before for before, _ in removed])
    return StridedSliceV3(x, starts=starts, shape=shape, steps=(1,) * x.ndim)


def _declare(kind: str, rank: int, dtypes: dt.DTypes, how: str) -> None:
    @api(
        f"aclnn{kind}Pad{rank}d",
        "pad" if kind == "Circular" else f"{kind.lower()}_pad{rank}d",
        dtypes,
        family="shape",
        summary=f"self with its last {f'{rank} axes' if rank > 1 else 'axis'} padded by {how}.",
        example=f"float16{format_shape([3] * (rank + 1))} {format_shape([1, 2] * rank)}",
    )
    def lower(self: Tensor, padding: Ints, out: Out) -> None:
        require_images(self, rank)
        require_length("padding", padding, 2 * rank)
        out.store(_padded(kind, self, *_by_axis(padding, self.ndim)), Casts.NONE)


def _padded(kind: str, self: Tensor, added: Pads, removed: Pads) -> Value:
    x = self.load()
    if kind == "Replication":
        return _cropped(PadV3(x, pads=added, mode="edge"), removed, "padding")
    if kind == "Reflection":
        _require_room(x, added, spare=1)
        return _cropped(MirrorPad(x, pads=added), removed, "padding")
    x = _cropped(x, removed, "padding")
    _require_room(x, added, spare=0)
    return PadV3(x, pads=added, mode="circular")


def _require_room(x: Value, added: Pads, spare: int) -> None:
    for size, pair in zip(x.shape, added, strict=True):
        for amount in pair:
            if amount != 0 and falls_below(size - spare, amount):
                wanted = f"at most {size - spare} for an axis of size {size}"
                raise AclnnError("padding", f"holds {amount}; expected {wanted}")


for _rank in 1, 2, 3:
    _declare("Reflection", _rank, dt.COMMON, "mirroring, without the edge")
    _declare("Replication", _rank, dt.NUMERIC - dt.WIDE_UNSIGNED, "repeating the edge")
for _rank in 2, 3:
    _declare("Circular", _rank, dt.CORE_FLOATS | {dt.int8, dt.int32}, "wrapping around")
