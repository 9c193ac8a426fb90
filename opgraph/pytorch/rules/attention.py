"""Attention, as one call where torch_npu fuses it on a 910B."""

from __future__ import annotations

from functools import partial
from typing import Any

from opgraph.ir import TensorSpec, dims
from opgraph.ir import dtypes as dt
from opgraph.lowering.frames.attention.masks import TRIANGLE
from opgraph.lowering.registry import find_api
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.operation import NoApi, Operation, Rule, as_given
from opgraph.pytorch.rules.random import shown_stream

_MOST_HEADS = 2048
_LARGEST_HEAD = 512
_FROM_TOP_LEFT = 2  # a sparseMode
_MENDS_HIDDEN_ROWS = 2  # an innerPrecise


def is_fused(
    query: TensorSpec, key: TensorSpec, value: TensorSpec, mask: TensorSpec | None
) -> bool:
    if query.dtype not in dt.CORE_FLOATS or {query.ndim, key.ndim, value.ndim} != {4}:
        return False
    sizes = [x.shape[3] for x in (query, key, value)]
    heads, key_heads = query.shape[1], key.shape[1]
    if dims.names_in([*sizes, heads, key_heads]) or (
        mask is not None and mask.dtype is not dt.bool_
    ):
        return False
    if query.dtype is dt.float32 and any(int(size) % 4 for size in sizes):
        return False
    divides = key_heads != 0 and int(heads) % int(key_heads) == 0
    return divides and int(heads) <= _MOST_HEADS and int(sizes[0]) <= _LARGEST_HEAD


def _hidden(op: Operation, seen: Traced, query: Traced, key: Traced) -> Traced:
    """The mask inverted, in one of the shapes that the kernel takes."""
    batch, heads = query.shape[:2]
    matrix = query.shape[2], key.shape[2]
    taken = [(*leading, *matrix) for leading in ((), (batch, heads), (batch, 1), (1, 1))]
    hidden: Traced = op.call("LogicalNot", seen if seen.shape in taken else seen.expand(taken[1]))
    return hidden


def _triangle(op: Operation) -> Traced:
    triangle: Traced = op.call("Triu", op.ones(TRIANGLE, dt.bool_), 1)
    return triangle


def _attention(op: Operation) -> Any:
    query, key, value, mask = op.values[:4]
    if not is_fused(query.spec, key.spec, value.spec, None if mask is None else mask.spec):
        raise NoApi("torch_npu computes it by products and a softmax")
    if op["dropout_p"] and op.keeps_values:
        raise NoApi("a mask from a fixed seed would drop the same weights in every run")
    # torch.export does not tie these lengths, which may have different names.
    length = key.shape[2] if mask is None or mask.shape[-1:] in ((), (1,)) else mask.shape[-1]
    key, value = (op.tracer.resized(x, 2, length) for x in (key, value))
    settings: dict[str, Any] = {"headNum": query.shape[1], "inputLayout": "BNSD"}
    settings["scaleValue"] = op.get("scale", max(query.shape[3], 1) ** -0.5)
    if op["is_causal"]:
        if mask is not None:
            raise NoApi("it has both a mask and is_causal")
        settings |= {"attenMask": _triangle(op), "sparseMode": _FROM_TOP_LEFT, "nextTokens": 0}
    elif mask is not None:
        settings["attenMask"] = _hidden(op, mask, query, key)
        settings["innerPrecise"] = 0 if query.shape[2] == 1 else _MENDS_HIDDEN_ROWS
    if prob := op["dropout_p"]:
        scores = (dims.product([*query.shape[:3], key.shape[2]]),)
        bits = op.call("DropoutGenMaskV2", scores, prob, *shown_stream(op), op.dtype)
        settings |= {"dropMask": bits, "keepProb": 1 - prob}
    api = find_api("aclnnFlashAttentionScore")
    peak, total, *_, output = op.tracer.call(api, api.arrange((query, key, value), settings))
    op.saved.update(settings, softmaxMax=peak, softmaxSum=total, attentionIn=output)
    return output


def _attention_backward(op: Operation) -> Any:
    """A recording gives this operator as the derivative of a fused call."""
    if not op.saved:
        raise NoApi("its forward pass was not one call")
    gradient, *operands = op.values[:4]
    api = find_api("aclnnFlashAttentionScoreGrad")
    return op.tracer.call(api, api.arrange((*operands, gradient), op.saved))[:3]


RULES: dict[str, Rule] = {
    "scaled_dot_product_attention": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _attention_backward,
    "_transform_bias_rescale_qkv": partial(as_given, "TransformBiasRescaleQkv"),
}
