"""npu_fusion_attention, the attention for training, and its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch

from opgraph.ir import dtypes as dt
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.operation import NoApi, Operation
from opgraph.pytorch.rules.npu.declare import (
    Arguments,
    Gradient,
    Operator,
    arguments_named,
    refuse_given,
)
from opgraph.pytorch.rules.random import draw

_MASKS = "pse dropout_mask padding_mask atten_mask"
_SETTINGS = "keep_prob pre_tockens next_tockens head_num input_layout inner_precise sparse_mode"


def _score_count(arguments: Arguments) -> Any:
    """How many products of a query and a key there are. Dropout takes a bit for each."""
    query, key = arguments["query"].shape, arguments["key"].shape
    layout = arguments["input_layout"].upper()
    if layout == "TND":
        queries, keys = (_lengths(arguments[f"actual_seq_{x}len"] or ()) for x in ("q", "kv"))
        return query[1] * sum(q * k for q, k in zip(queries, keys, strict=False))
    if not {"B", "S"} <= set(layout) or not len(layout) == len(query) == len(key):
        return 0  # the API names the fault
    length = layout.index("S")
    return query[layout.index("B")] * arguments["head_num"] * query[length] * key[length]


def _lengths(totals: Sequence[int]) -> list[int]:
    return [end - start for start, end in pairwise([0, *totals])]


def _lacks_mask(arguments: Arguments) -> bool:
    return arguments["keep_prob"] < 1 and arguments.get("dropout_mask") is None


def _mask(op: Operation, query: Traced, count: Any) -> Any:
    return draw(op, "DropoutGenMaskV2", (count,), 1 - op["keep_prob"], after=[query.spec.dtype])


def _with_mask(forward: Arguments) -> Arguments:
    """The backward pass gets the mask itself, where torch_npu draws it again from the seed."""
    if not _lacks_mask(forward):
        return {}
    inputs = forward["query"].detach(), _score_count(forward), forward["keep_prob"]
    return {"dropout_mask": torch.ops.npu._attention_dropout_mask(*inputs)}


def _call(op: Operation, apis: tuple[str, str], tensors: str, scale: float) -> Any:
    """The second API is the one for packed sequences."""
    refuse_given(op, "sink")
    if op.get("softmax_layout"):
        raise NoApi("softmax_layout is given, which is not modelled")
    op.arguments["input_layout"] = op["input_layout"].upper()
    op.arguments.setdefault("dropout_mask", None)
    lengths = arguments_named(op, "actual_seq_qlen actual_seq_kvlen")
    api, lengths = (apis[1], lengths) if all(lengths) else (apis[0], [])
    return op.call(
        api, *arguments_named(op, tensors), *lengths, scale, *arguments_named(op, _SETTINGS)
    )


def _attention(op: Operation) -> Any:
    count = _score_count(op.arguments)
    if _lacks_mask(op.arguments):
        op.arguments["dropout_mask"] = _mask(op, op.x, count)
    apis = "FlashAttentionScore", "FlashAttentionVarLenScore"
    peak, total, _, output = _call(op, apis, f"query key value {_MASKS} prefix", op["scale"])
    unused = op.tracer.empty((0,), op.x.spec.dtype)
    return output, peak, total, unused, op.get("seed", 0), op.get("offset", 0), count


def _attention_grad(op: Operation) -> Any:
    if _lacks_mask(op.arguments):
        if op.keeps_values:
            raise NoApi("a dropout mask cannot be drawn again from its seed; pass dropout_mask")
        op.arguments["dropout_mask"] = _mask(op, op.x, op["numels"])
    apis = "FlashAttentionScoreGrad", "FlashAttentionUnpaddingScoreGrad"
    saved = "softmax_max softmax_sum softmax_in attention_in"
    tensors = f"query key value dy {_MASKS} {saved} prefix"
    gradients = _call(op, apis, tensors, op["scale_value"])[:3]
    return *gradients, op.tracer.empty((0,), op.x.spec.dtype), op.tracer.empty((0,), dt.float32)


_OPTIONAL = "Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None"
_WINDOW = (
    "float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647,"
    " int inner_precise=0"
)
_MODES = (
    "int[]? prefix=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None,"
    " int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False, str softmax_layout='',"
    " Tensor? sink=None, Tensor? dropout_mask=None"
)
OPERATORS = [
    Operator(
        "npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num,"
        f" str input_layout, {_OPTIONAL}, float scale=1., {_WINDOW}, {_MODES}, int seed=0,"
        " int offset=0) -> (Tensor, Tensor, Tensor, Tensor, int, int, SymInt)",
        _attention,
        Gradient(
            "query key value",
            "npu_fusion_attention_grad",
            {"dy": "grad", "scale_value": "scale", "attention_in": "result0"}
            | {"softmax_max": "result1", "softmax_sum": "result2"},
            not_modelled="pse",
            settle=_with_mask,
        ),
    ),
    Operator(
        "npu_fusion_attention_grad(Tensor query, Tensor key, Tensor value, Tensor dy,"
        f" int head_num, str input_layout, *, {_OPTIONAL}, Tensor? softmax_max=None,"
        " Tensor? softmax_sum=None, Tensor? softmax_in=None, Tensor? attention_in=None,"
        f" float scale_value=1., {_WINDOW}, int seed=0, int offset=0, int numels=0, {_MODES})"
        " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
        _attention_grad,
    ),
    # torch_npu draws this mask inside the two operators above.
    Operator(
        "_attention_dropout_mask(Tensor query, SymInt count, float keep_prob) -> Tensor",
        lambda op: _mask(op, op.x, op["count"]),
        tags=(torch.Tag.nondeterministic_seeded,),
    ),
]
