"""The keys and values of inference, which may lie in a paged cache and be int8."""

from __future__ import annotations

from typing import NamedTuple

from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import format_shape
from opgraph.l0.core import views
from opgraph.lowering.checks import require_at_least, require_rank, require_shape, same_shape
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.frames.attention.arguments import Arguments, not_modelled
from opgraph.lowering.frames.attention.layouts import by_token
from opgraph.lowering.frames.quantized import require_null
from opgraph.lowering.operands import Tensor

_BY_TOKEN_AND_HEAD = 3  # a quantization mode


def pages(cache: Tensor, heads: int, block_size: int) -> Value:
    """A paged cache as [blocks, block size, N, D]. Its rank tells its layout."""
    require_at_least("blockSize", block_size, 1)
    require_rank(cache, 3, 5)
    token_axis = {3: 1, 4: 2, 5: 3}[cache.ndim]
    require_shape(cache, views.replaced(cache.shape, token_axis, block_size))
    if cache.ndim < 5:
        return by_token(cache, "BSH" if cache.ndim == 3 else "BNSD", heads)
    blocks, _, tiles, _, tile = cache.shape  # NZ: a head is cut into tiles
    require_shape(cache, views.replaced(cache.shape, 1, heads))
    by_tile = views.permute(cache.load(), (0, 3, 1, 2, 4))
    return views.reshaped(by_tile, (blocks, block_size, heads, tiles * tile))


class Dequantizer(NamedTuple):
    """Each factor broadcasts with BNSD."""

    scale: Value | None = None
    offset: Value | None = None

    def __call__(self, x: Value) -> Value:
        if self.scale is None:
            return x
        wide = x.to(dt.float32)
        return (wide if self.offset is None else wide + self.offset) * self.scale


def dequantizers(call: Arguments, key: Value, value: Value) -> list[Dequantizer]:
    """Those of key and value. Their own factors win over the joint ones, which hold both."""
    own = [
        (call.key_antiquant_scale, call.key_antiquant_offset, call.key_antiquant_mode),
        (call.value_antiquant_scale, call.value_antiquant_offset, call.value_antiquant_mode),
    ]
    joint = call.antiquant_scale, call.antiquant_offset, call.antiquant_mode
    is_joint = not any(scale or offset for scale, offset, _ in own)
    made = []
    for index, (tensor, seen) in enumerate([(call.key, key), (call.value, value)]):
        scale, offset, mode = joint if is_joint else own[index]
        if scale is None:
            if offset:
                offset.refuse("is given without its scale")
            if tensor.dtype is not call.query.dtype:
                tensor.refuse(f"is {tensor.dtype}; without a scale, expected {call.query.dtype}")
            made.append(Dequantizer())
            continue
        tensor.require(frozenset({dt.int8}))
        if mode:
            raise not_modelled(f"antiquant mode {mode}, which is not by channel,")
        factors = [scale, offset] if offset else [scale]
        same_shape(*factors)
        made.append(Dequantizer(*[_factor(x, seen, 1 + is_joint, index) for x in factors]))
    return made


def query_dequantizer(call: Arguments, query: Value) -> Value | None:
    """For an int8 query, its scale for each token and head, as BSND."""
    scale = call.dequant_scale_query
    if call.query.dtype is not dt.int8:
        require_null(f"beside a {call.query.dtype} query", scale)
        return None
    if not (scale and call.query_rope and call.query_quant_mode == _BY_TOKEN_AND_HEAD):
        raise not_modelled("an int8 query, other than with ropes and queryQuantMode 3,")
    if not (call.key_antiquant_scale and call.value_antiquant_scale):
        scale.refuse("is given without the scales of key and value")
    require_null("beside an int8 query", call.key_antiquant_offset, call.value_antiquant_offset)
    for factor in call.key_antiquant_scale, call.value_antiquant_scale:
        factor.require(frozenset({dt.float32}))
        require_shape(factor, (1,) * factor.ndim)
    layout = call.input_layout.partition("_")[0]
    by_head = (*call.query.shape[:-1], *[query.shape[2]] * ("H" in layout))
    require_shape(scale, by_head)
    channel = views.unsqueeze(scale.value, [scale.ndim])
    axes = layout.replace("H", "ND")
    return by_token(Tensor(scale.name, scale.library_refusals, channel), axes, query.shape[2])


def _factor(tensor: Tensor, seen: Value, parts: int, index: int) -> Value:
    """One number for all, or one for each channel."""
    heads, size = (1, 1) if tensor.spec.size == parts else seen.shape[2:]
    if tensor.spec.size != parts * heads * size:
        found, counts = format_shape(tensor.shape), f"{parts} or {parts * heads * size}"
        raise AclnnError(tensor.name, f"has shape {found}; expected {counts} elements")
    stacked = views.reshaped(tensor.load(), (parts, heads, 1, size))
    return views.narrow(stacked, 0, index % parts, 1).to(dt.float32)
