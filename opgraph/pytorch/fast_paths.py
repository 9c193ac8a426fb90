"""What `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` become for inference.

PyTorch has kernels for these two, and no decompositions.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional as F

from opgraph.pytorch.schemas import by_name

aten = torch.ops.aten
_ATTENTION = aten._native_multi_head_attention.default
_LAYER = aten._transformer_encoder_layer_fwd.default
_PADDING_MASK = 1  # a mask_type


def _attention(*args: Any, **keywords: Any) -> Any:
    given = by_name(_ATTENTION, args, keywords)
    output, weights = _attend(args[:3], given["num_head"], given)
    if not given["need_weights"]:
        return output, None
    return output, weights.mean(1) if given["average_attn_weights"] else weights


def _attend(operands: Any, heads: int, given: dict[str, Any]) -> Any:
    projections = operands, given["qkv_weight"].chunk(3), given["qkv_bias"].chunk(3)
    query, key, value = (
        F.linear(*parts).unflatten(-1, (heads, -1)).transpose(1, 2)
        for parts in zip(*projections, strict=True)
    )
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    if (mask := given["mask"]) is not None:
        mask = mask[:, None, None] if given["mask_type"] == _PADDING_MASK else mask
        scores = scores.masked_fill(mask.bool(), -torch.inf)
    weights = scores.softmax(-1)
    mixed = (weights @ value).transpose(1, 2).flatten(2)
    return F.linear(mixed, given["proj_weight"], given["proj_bias"]), weights


def _layer(*args: Any, **keywords: Any) -> Any:
    given = by_name(_LAYER, args, keywords)

    def attend(x: Any) -> Any:
        return _attend((x, x, x), given["num_heads"], given)[0]

    def feed_forward(x: Any) -> Any:
        x = F.linear(x, given["ffn_weight_1"], given["ffn_bias_1"])
        x = F.gelu(x) if given["use_gelu"] else F.relu(x)
        return F.linear(x, given["ffn_weight_2"], given["ffn_bias_2"])

    x = given["src"]
    for number, block in enumerate((attend, feed_forward), 1):
        norm = (
            x.shape[-1:],
            given[f"norm_weight_{number}"],
            given[f"norm_bias_{number}"],
            given["eps"],
        )
        x = (
            x + block(F.layer_norm(x, *norm))
            if given["norm_first"]
            else F.layer_norm(x + block(x), *norm)
        )
    return x


DEFINITIONS = {_ATTENTION: _attention, _LAYER: _layer}
