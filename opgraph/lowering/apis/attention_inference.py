"""FusedInferAttentionScore, and its older parts: Prompt for prefill and Incre for decoding."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

from opgraph.ir import Dim, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.arithmetic import Equal, SelectV2
from opgraph.l0.core.transcendental import Log
from opgraph.l0.declare import widen
from opgraph.l0.families.activation import Sigmoid
from opgraph.l0.families.attention import Attention
from opgraph.l0.families.matmul import swap_last_axes
from opgraph.lowering.checks import (
    is_special_size,
    require_at_least,
    require_length,
    require_rank,
    require_shape,
    same_dtype,
)
from opgraph.lowering.errors import NULL_POINTER, AclnnError
from opgraph.lowering.frames.attention import caches, sequences
from opgraph.lowering.frames.attention.arguments import NO_LIMIT, Arguments, declare, not_modelled
from opgraph.lowering.frames.attention.layouts import by_token, in_layout, require_layout
from opgraph.lowering.frames.attention.masks import TRIANGLE, Masking, masking, over_scores
from opgraph.lowering.frames.attention.problem import Problem, require_head_size, require_sizes
from opgraph.lowering.frames.attention.sequences import Run, Span
from opgraph.lowering.frames.tiling import in_tiling, store_tiled
from opgraph.lowering.operands import Ints, Tensor

_LARGEST_HEAD = 512
_MOST_HEADS = 256
_TREE_MASK = 9  # a sparseMode
_PLAIN = ("BSH", "BSND", "BNSD")
# The output's layout follows an underscore, if it is not the inputs'.
_PROMPT_LAYOUTS = (*_PLAIN, "BNSD_BSND", "TND")
_FUSED_LAYOUTS: tuple[str, ...] = (
    *_PROMPT_LAYOUTS,
    "BSH_BNSD",
    "BSND_BNSD",
    "NTD",
    "TND_NTD",
    "NTD_TND",
)
_FUSED_LAYOUTS += tuple(f"{x}_NBSD" for x in _PLAIN)


class Variant(NamedTuple):
    """What sets one of the APIs apart."""

    layouts: tuple[str, ...]
    query_lengths: str  # the C names
    key_lengths: str
    prefills: bool = True
    decodes: bool = True  # one query a sequence then ignores sparseMode and the query's lengths
    precisions: range = range(4)  # the values of innerPrecise, which change only a chip's rounding


FUSED = Variant(_FUSED_LAYOUTS, "actualSeqLengthsOptional", "actualSeqLengthsKvOptional")
PROMPT = Variant(
    _PROMPT_LAYOUTS, "actualSeqLengths", "actualSeqLengthsKv", decodes=False, precisions=range(5)
)
INCRE = Variant(_PLAIN, "", "actualSeqLengths", prefills=False, precisions=range(3))


def _layouts(call: Arguments) -> tuple[str, str]:
    source, _, target = call.input_layout.partition("_")
    return source, target or source


def _keys_by_token(call: Arguments, tensor: Tensor) -> Value:
    heads = call.num_key_value_heads or call.num_heads
    if call.block_table:
        return caches.pages(tensor, heads, call.block_size)
    return by_token(tensor, _layouts(call)[0], heads)


def checked(call: Arguments, variant: Variant) -> Problem:
    if call.query.dtype is dt.int8 and not call.dequant_scale_query:
        raise not_modelled("an int8 query but no dequantScaleQuery")
    if call.key.dtype is dt.int32:
        raise not_modelled("an int4 cache")
    if call.sparse_mode == _TREE_MASK:
        raise not_modelled(f"sparseMode {_TREE_MASK}")
    floats = call.query, call.pse_shift, call.query_rope
    if halves := [x for x in floats if x and x.dtype.is_float]:
        same_dtype(*halves)
    with in_tiling():
        if call.inner_precise not in variant.precisions:
            most = variant.precisions[-1]
            raise AclnnError("innerPrecise", f"is {call.inner_precise}; expected 0 to {most}")
        require_layout(call.input_layout, variant.layouts)
        _check_heads(call)
        query = by_token(call.query, _layouts(call)[0], call.num_heads)
        key, value = _keys_by_token(call, call.key), _keys_by_token(call, call.value)
        require_sizes(call.key, key, query, "D" if call.block_table else "BD", "query")
        require_sizes(call.value, value, key, "BS", "key")
        require_head_size(call.query, query, _LARGEST_HEAD)
        require_head_size(call.value, value, query.shape[3])
        if not variant.prefills and query.shape[1] != 1:
            call.query.refuse(f"has {query.shape[1]} tokens in a sequence; expected 1")
        is_decoding = _is_decoding(call, variant, query)
        runs = _runs(call, variant, query, key, None if is_decoding else call.query_lengths)
        shift = None
        if call.pse_shift:
            require_rank(call.pse_shift, 4)
            shift = over_scores(call.pse_shift, "BNQK", runs, call.num_heads)
        return Problem(query, key, value, runs, _masking(call, runs, is_decoding), shift)


def _check_heads(call: Arguments) -> None:
    heads, key_heads = call.num_heads, call.num_key_value_heads
    if heads not in range(1, _MOST_HEADS + 1):
        raise AclnnError("numHeads", f"is {heads}; expected 1 to {_MOST_HEADS}")
    require_at_least("numKeyValueHeads", key_heads)
    if key_heads and heads % key_heads:
        raise AclnnError("numKeyValueHeads", f"is {key_heads}; expected 0 or a divisor of {heads}")


def _is_decoding(call: Arguments, variant: Variant, query: Value) -> bool:
    """Asked only where it matters, since a named length must then be above 1."""
    mask, window = call.atten_mask, (call.pre_tokens, call.next_tokens)
    masks_differently = mask and (mask.ndim == 2 or min(window) < NO_LIMIT)
    matters = masks_differently or call.query_lengths or call.sparse_mode
    if not (matters and variant.decodes) or call.query_rope or "T" in call.input_layout:
        return False
    return is_special_size(query.shape[1], 2)


def _runs(
    call: Arguments, variant: Variant, query: Value, key: Value, lengths: Ints | None
) -> list[Run]:
    is_packed, table = "T" in call.input_layout, call.block_table
    if is_packed:
        queries = sequences.packed_lengths(variant.query_lengths, lengths, query.shape[1])
    elif lengths or call.key_lengths or table:
        queries = sequences.batch_lengths(variant.query_lengths, lengths, *query.shape[:2])
    else:
        return sequences.whole_batch(query, key)
    longest: Dim = key.shape[1]
    if table:
        require_rank(table, 2)
        require_shape(table, (len(queries), table.shape[1]))
        if not call.key_lengths:
            raise AclnnError(
                variant.key_lengths, "is null or empty; a paged cache needs its lengths"
            )
        longest *= table.shape[1]
    if table or not is_packed:
        keys = sequences.batch_lengths(variant.key_lengths, call.key_lengths, len(queries), longest)
    else:
        keys = sequences.packed_lengths(variant.key_lengths, call.key_lengths, longest)
    require_length(variant.key_lengths, keys, len(queries))
    return sequences.runs_of(queries, keys, packed=is_packed)


def _masking(call: Arguments, runs: list[Run], is_decoding: bool) -> Masking:
    mask = call.atten_mask
    if not is_decoding:
        if mask is None and call.sparse_mode in range(1, 5):
            raise AclnnError("sparseMode", f"is {call.sparse_mode}, which needs a mask")
        return masking(call, runs, {2: "QK", 3: "BQK", 4: "BNQK"})
    if mask is None:
        return Masking()
    if mask.shape[-2:] == TRIANGLE and call.sparse_mode > 1:
        raise not_modelled(f"sparseMode {call.sparse_mode} for one query outside layout TND")
    require_rank(mask, 2, 4)
    axes = {2: "BK", 3: "BQK", 4: "BNQK"}[mask.ndim]
    return Masking(mask=over_scores(mask, axes, runs, call.num_heads))


def _ropes(call: Arguments, problem: Problem) -> tuple[list[Value], list[Value]]:
    """The further channels of query and key, whose product adds to the scores; or none."""
    if not (call.query_rope and call.key_rope):
        if alone := call.query_rope or call.key_rope:
            alone.refuse("is given alone; expected the rope of both query and key")
        return [], []
    same_dtype(call.query_rope, call.key_rope)
    query = by_token(call.query_rope, _layouts(call)[0], call.num_heads)
    key = _keys_by_token(call, call.key_rope)
    require_sizes(call.query_rope, query, problem.query, "BS", "query")
    require_sizes(call.key_rope, key, problem.key, "BS", "key")
    require_sizes(call.key_rope, key, query, "D", call.query_rope.name)
    return [query], [key]


def _lower(variant: Variant, call: Arguments) -> None:
    problem, heads = checked(call, variant), call.num_heads
    with in_tiling():
        query_scale = caches.query_dequantizer(call, problem.query)
        query_rope, key_rope = _ropes(call, problem)
        to_key, to_value = caches.dequantizers(call, problem.key, problem.value)
        if call.learnable_sink:
            require_shape(call.learnable_sink, (heads,))
    table = call.block_table.load() if call.block_table else None

    def read(x: Value, span: Span) -> Value:
        return span.of(x) if table is None else span.of_pages(x, table)

    outputs, logarithms = [], []
    for run in problem.runs:
        queries = [run.queries.of(x) for x in (problem.query, *query_rope)]
        keys = [to_key(read(problem.key, run.keys)), *[read(x, run.keys) for x in key_rope]]
        if query_scale is not None:  # the kernel scales the sum of both products, the ropes' too
            queries = [x.to(dt.float32) * run.queries.of(query_scale) for x in queries]
            keys[1] = to_key(keys[1])
        output, peak, total = Attention.results(
            sequences.concatenated(queries, 3),
            swap_last_axes(sequences.concatenated(widen(keys) if key_rope else keys, 3)),
            to_value(read(problem.value, run.keys)),
            *problem.masks(run),
            scale=call.scale_value,
            drops=False,
        )
        logarithm = peak + Log(total)
        if call.learnable_sink:  # one more score in each row, which has no value
            sink = views.reshaped(call.learnable_sink.load(dt.float32), (heads, 1, 1))
            output *= Sigmoid(logarithm - sink)
        outputs.append(output.to((call.query_rope or call.query).dtype))
        logarithms.append(SelectV2(Equal(total, 0), math.inf, logarithm))
    _store(call, problem.query, outputs, logarithms)


def _store(call: Arguments, query: Value, outputs: list[Value], logarithms: list[Value]) -> None:
    packed = "T" in call.input_layout
    output = sequences.joined(outputs, query, packed=packed)
    store_tiled([call.attention_out], [in_layout(output, _layouts(call)[1])])
    if call.softmax_lse_flag:
        if call.softmax_lse is None:
            raise AclnnError("softmaxLse", "is null, though softmaxLseFlag is set", NULL_POINTER)
        if call.learnable_sink:
            raise not_modelled("both a sink and softmaxLse")
        joined = sequences.joined(logarithms, query, packed=packed, filler=math.inf)
        store_tiled([call.softmax_lse], [in_layout(joined, "TND" if packed else "BNSD")])


_DTYPES = {
    "query attention_out": dt.HALVES | {dt.int8},
    "key value": dt.HALVES | {dt.int8, dt.int32},
    "pse_shift query_rope key_rope": dt.HALVES,
    "antiquant_scale key_antiquant_scale value_antiquant_scale": dt.CORE_FLOATS,
    "antiquant_offset key_antiquant_offset value_antiquant_offset": dt.CORE_FLOATS,
    "atten_mask": frozenset({dt.bool_, dt.int8, dt.uint8}),
    "block_table": frozenset({dt.int32}),
    "learnable_sink": frozenset({dt.bfloat16}),
    "dequant_scale_query": frozenset({dt.float32}),
}
_FUSED_INPUTS = """query key[] value[] pseShiftOptional attenMaskOptional
    actualSeqLengthsOptional=query_lengths actualSeqLengthsKvOptional=key_lengths
    deqScale1Optional quantScale1Optional deqScale2Optional quantScale2Optional
    quantOffset2Optional antiquantScaleOptional antiquantOffsetOptional blockTableOptional
    queryPaddingSizeOptional kvPaddingSizeOptional keyAntiquantScaleOptional
    keyAntiquantOffsetOptional valueAntiquantScaleOptional valueAntiquantOffsetOptional
    keySharedPrefixOptional valueSharedPrefixOptional actualSharedPrefixLenOptional
    queryRopeOptional keyRopeOptional keyRopeAntiquantScaleOptional"""
_SETTINGS = "numHeads scaleValue preTokens nextTokens inputLayout numKeyValueHeads sparseMode"
_FUSED_SETTINGS = f"""{_SETTINGS} innerPrecise blockSize antiquantMode softmaxLseFlag
    keyAntiquantMode valueAntiquantMode"""

_CACHE = "float16[4,128,128]"
_DECODING = f"float16[2,1,256] {_CACHE} {_CACHE} numHeads=2 numKeyValueHeads=1 blockSize=128"
_FUSED_EXAMPLE = f"{_DECODING} blockTableOptional=int32[2,2] actualSeqLengthsKvOptional=[200,200]"

declare(
    "aclnnFusedInferAttentionScoreV3",
    "npu_fused_infer_attention_score",
    f"{_FUSED_INPUTS} {_FUSED_SETTINGS} attentionOut softmaxLse",
    partial(_lower, FUSED),
    _DTYPES,
    "softmax(scaleValue * query @ key^T + pseShift) @ value, over a plain or a paged cache.",
    _FUSED_EXAMPLE,
)
declare(
    "aclnnFusedInferAttentionScoreV4",
    "npu_fused_infer_attention_score_v2",
    f"""{_FUSED_INPUTS} dequantScaleQueryOptional learnableSinkOptional {_FUSED_SETTINGS}
    queryQuantMode attentionOut softmaxLse""",
    partial(_lower, FUSED),
    _DTYPES,
    "aclnnFusedInferAttentionScoreV3, with int8 queries, and a sink as one more score.",
    _FUSED_EXAMPLE,
)
declare(
    "aclnnPromptFlashAttentionV3",
    "npu_prompt_flash_attention",
    f"""query key value pseShift attenMask actualSeqLengths=query_lengths
    actualSeqLengthsKv=key_lengths deqScale1 quantScale1 deqScale2 quantScale2 quantOffset2
    {_SETTINGS} innerPrecise attentionOut""",
    partial(_lower, PROMPT),
    _DTYPES,
    "softmax(scaleValue * query @ key^T + pseShift) @ value, for whole prompts.",
    "float16[2,8,128] float16[2,8,128] float16[2,8,128] numHeads=2",
)
declare(
    "aclnnIncreFlashAttentionV4",
    "npu_incre_flash_attention",
    """query key[] value[] pseShift attenMask actualSeqLengths=key_lengths dequantScale1
    quantScale1 dequantScale2 quantScale2 quantOffset2 antiquantScale antiquantOffset
    blocktable=block_table kvPaddingSize numHeads scaleValue inputLayout numKeyValueHeads
    blockSize innerPrecise attentionOut""",
    partial(_lower, INCRE),
    _DTYPES | {"query": dt.HALVES},
    "Attention for one new token in each sequence, over a plain or a paged cache.",
    f"{_DECODING} blocktable=int32[2,2] actualSeqLengths=[200,200]",
)
