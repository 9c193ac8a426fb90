"""Recipes for padding."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import recipe
from opgraph.ascend.recipes.steps import bool_as, launch, spec_of, store
from opgraph.ir import TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import replaced
from opgraph.lowering.operands import Ints, Out, Scalar, Tensor


@recipe("aclnnConstantPadNd")
def constant_pad_nd(chip: Chip, self: Tensor, pad: Ints, value: Scalar, out: Out) -> None:
    """It pads first. If any amount is negative, each axis that `pad` changes is then sliced."""
    if not any(pad):
        return store(out, self.load())
    x, filler = bool_as(dt.int8, self.load()), bool_as(dt.int8, value.load(self.dtype))
    dtype, spec = x.dtype, spec_of(out).dense(x.dtype)
    if self.is_empty:
        return store(out, launch("Fill", filler, out=spec))
    amounts = {self.ndim - 1 - i // 2: pad[i : i + 2] for i in reversed(range(0, len(pad), 2))}
    if max(pad) > 0:
        added = [sum(max(n, 0) for n in amounts.get(axis, ())) for axis in range(self.ndim)]
        shape = [size + more for size, more in zip(self.shape, added, strict=True)]
        x = launch("PadV3", x, filler, out=TensorSpec(shape, dtype))
    for axis, pair in amounts.items():
        if min(pad) < 0 and any(pair):
            part = TensorSpec(replaced(x.shape, axis, spec.shape[axis]), dtype)
            x = launch("StridedSlice", x, out=part, bytes_read=int(part.nbytes))
    return store(out, x)


def _declare(kind: str, mode: str, ranks: str) -> None:
    @recipe(*[f"aclnn{kind}Pad{rank}d" for rank in ranks])
    def pad(chip: Chip, self: Tensor, padding: Ints, out: Out) -> None:
        """One kernel, which also crops."""
        op = "MirrorPad" if mode == "reflect" and self.dtype not in dt.COMPLEX else "PadV3"
        store(out, launch(op, self.load(), out=spec_of(out), attrs={"mode": mode}))


_declare("Reflection", "reflect", "123")
_declare("Replication", "edge", "123")
_declare("Circular", "circular", "23")
