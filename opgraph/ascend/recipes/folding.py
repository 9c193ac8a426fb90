"""Recipes for folding columns, and for the gradients of padding."""

from __future__ import annotations

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.formats import TRANSDATA_SPECIAL, from_format
from opgraph.ascend.recipes.pool import pack_images, packed_images
from opgraph.ascend.recipes.steps import cast, launch
from opgraph.ir import Node, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import reshaped
from opgraph.lowering.apis.folding import suits_ai_core_2d
from opgraph.lowering.operands import Ints


@recipe("aclnnIm2colBackward")
def im2col_backward(chip: Chip) -> Replacements:
    def kernels(node: Node) -> Value:
        (columns,), out = node.operands, node.result.spec
        taps = dims.product(node.attrs["kernel"])
        images = reshaped(columns, (*out.shape[:-2], taps, columns.shape[-1]))
        folded = launch("Col2im", pack_images(images, TRANSDATA_SPECIAL), out=packed_images(out))
        return from_format(folded, "NC1HWC0", out.shape, name=TRANSDATA_SPECIAL)

    return as_lowered() if chip.is_950 else as_lowered(Col2im=kernels)


@recipe(*[f"aclnn{x}Pad{n}dBackward" for x in ("Reflection", "Replication") for n in (1, 2, 3)])
def pad_backward(chip: Chip, *, padding: Ints) -> Replacements:
    """Large pads go to AI CPU. Each rank has its own limit, and its own rule for half types."""

    def kernels(node: Node) -> Value:
        (x,), reflects = node.operands, node.attrs["mode"] == "reflect"
        if len(padding) == 2:
            is_limited = reflects or (x.dtype is dt.float32 and not chip.is_950)
            is_large = is_limited and max(padding) > (3000 if reflects else 7199)
            is_small = widens = min(padding) >= 0 and not is_large
        elif len(padding) == 4:
            is_small, widens = suits_ai_core_2d(padding), reflects or x.dtype is dt.bfloat16
        else:
            is_small = max(padding) <= 7
            widens = reflects and not is_small
        x = cast(x, x.dtype.widened if widens else x.dtype, "the kernel is to sum in float32")
        attrs = {**node.attrs, "has_small_pads": is_small}
        result = launch("PadV3Grad", x, out=node.result.spec.dense(x.dtype), attrs=attrs)
        return result.to(node.result.dtype)

    return as_lowered(PadV3Grad=kernels)
