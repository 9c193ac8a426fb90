"""FlashAttentionScore, its form for packed sequences, and their gradients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from opgraph.ir import Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.l0.core import views
from opgraph.l0.core.sources import constant
from opgraph.l0.core.views import flattened
from opgraph.l0.families.attention import Attention, AttentionGrad
from opgraph.l0.families.layout import filled
from opgraph.l0.families.matmul import swap_last_axes
from opgraph.l0.families.random import DropoutDoMask
from opgraph.l0.families.shape import SplitV
from opgraph.lowering.checks import (
    require_at_least,
    require_length,
    require_rank,
    require_shape,
    same_dtype,
)
from opgraph.lowering.errors import NULL_POINTER, TILING_FAILED, AclnnError
from opgraph.lowering.frames.attention import sequences
from opgraph.lowering.frames.attention.arguments import Arguments, declare, not_modelled
from opgraph.lowering.frames.attention.layouts import by_token, in_layout, require_layout
from opgraph.lowering.frames.attention.masks import masking, over_scores
from opgraph.lowering.frames.attention.problem import Problem, require_head_size, require_sizes
from opgraph.lowering.frames.attention.sequences import Run, Span
from opgraph.lowering.frames.tiling import divided, in_tiling
from opgraph.lowering.operands import Casts, Out, Tensor

BATCHED, PACKED = ("BSH", "SBH", "BSND", "BNSD"), ("TND",)

_LARGEST_HEAD = 768
_COPIES = 8  # of each row's statistics, to fill 32 bytes
_ALIBI_ROWS = 1024  # of a compressed shift


def checked(call: Arguments, layouts: tuple[str, ...]) -> Problem:
    layout = call.input_layout
    same_dtype(call.query, call.key, call.value, *filter(None, [call.pse_shift]))
    require_at_least("headNum", call.num_heads, 1)
    require_layout(layout, layouts)
    query = by_token(call.query, layout, call.num_heads)
    require_rank(call.key, len(layout))
    if "H" in layout:
        key_heads = divided(call.key, 2, dims.fixed(query.shape[3], "the head size is needed"))
    else:
        key_heads = call.key.shape[layout.index("N")]
    key_heads = dims.fixed(key_heads, "the number of heads is needed")
    key, value = (by_token(x, layout, key_heads) for x in (call.key, call.value))
    require_sizes(call.key, key, query, "D", "query")
    require_head_size(call.query, query, _LARGEST_HEAD)
    require_head_size(call.value, value, query.shape[3])
    with in_tiling():
        require_sizes(call.key, key, query, "B", "query")
        require_sizes(call.value, value, key, "BS", "key")
        if not key_heads or call.num_heads % key_heads:
            call.key.refuse(f"has {key_heads} heads; expected a divisor of {call.num_heads}")
        _refuse_other_modes(call, query)
        runs = _packed_runs(call) if layout == "TND" else sequences.whole_batch(query, key)
        hiding = masking(call, runs, {2: "QK", 4: "BNQK"})
        return Problem(query, key, value, runs, hiding, _shift(call, runs))


def _refuse_other_modes(call: Arguments, query: Value) -> None:
    if not 0 < call.keep_prob <= 1:
        raise AclnnError("keepProb", f"is {call.keep_prob}; expected above 0, and at most 1")
    if call.keep_prob < 1 and not call.drop_mask:
        raise not_modelled("a keepProb below 1 but no dropMask")
    if call.sparse_mode in range(5, 9) or call.prefix:
        raise not_modelled("a prefix, or sparseMode 5 to 8,")
    if shift := call.pse_shift:
        is_alibi = shift.shape[2:3] == (_ALIBI_ROWS,) and query.shape[1] != _ALIBI_ROWS
        if is_alibi or call.input_layout == "TND":
            raise not_modelled(f"a compressed or packed {shift.name}")


def _packed_runs(call: Arguments) -> list[Run]:
    queries = sequences.packed_lengths(
        "actualSeqQLenOptional", call.query_lengths, call.query.shape[0]
    )
    keys = sequences.packed_lengths("actualSeqKvLenOptional", call.key_lengths, call.key.shape[0])
    require_length("actualSeqKvLenOptional", keys, len(queries))
    return sequences.runs_of(queries, keys, packed=True)


def _shift(call: Arguments, runs: list[Run]) -> Value | None:
    if call.pse_shift is None:
        return None
    require_rank(call.pse_shift, 4)
    shift = over_scores(call.pse_shift, "BNQK", runs, call.num_heads, one_row_serves=True)
    return shift.to(dt.float32) * call.scale_value  # the inference APIs add it unscaled


def _operands(call: Arguments, problem: Problem) -> Iterator[list[Value]]:
    """Attention's, for each run. The dropMask has a bit for each score, one run after another."""
    shapes = [(q.batch, call.num_heads, q.length, k.length) for q, k in problem.runs]
    factors = call.drop_mask and _dropout_factors(call.drop_mask, call.keep_prob, shapes)
    for index, run in enumerate(problem.runs):
        query, key = run.queries.of(problem.query), swap_last_axes(run.keys.of(problem.key))
        masks = problem.masks(run) + ([factors[index]] if factors else [])
        yield [query, key, run.keys.of(problem.value), *masks]


def _dropout_factors(bits: Tensor, keep_prob: float, shapes: Sequence[Shape]) -> list[Value]:
    sizes = tuple(map(dims.product, shapes))
    total = sum(sizes)
    if falls_below(8 * bits.spec.size, total):
        bits.refuse(f"has {bits.spec.size} bytes; expected a bit for {total} scores", TILING_FAILED)
    ones, scale = filled(1, dt.float32, (total,)), constant(1 / keep_prob, dt.float32)
    parts = SplitV.results(DropoutDoMask(ones, bits.load(), scale), sizes=sizes, axis=0)
    return list(map(views.reshaped, parts, shapes))


def _store(out: Out, parts: Sequence[Value], like: Value, layout: str) -> None:
    rounded = [x.to(like.dtype) for x in parts]
    out.store(
        in_layout(sequences.joined(rounded, like, packed=layout == "TND"), layout), Casts.NONE
    )


def _statistics_shape(query: Value, layout: str) -> Shape:
    """Packed ones are declared as [T,N,8], but hold one [N,S,8] after another."""
    batch, length, heads, _ = query.shape
    return (length, heads, _COPIES) if layout == "TND" else (batch, heads, length, _COPIES)


def _forward(layouts: tuple[str, ...], call: Arguments) -> None:
    problem, layout = checked(call, layouts), call.input_layout
    results = [
        Attention.results(*operands, scale=call.scale_value, drops=bool(call.drop_mask))
        for operands in _operands(call, problem)
    ]
    outputs, *statistics = zip(*results, strict=True)
    shape = _statistics_shape(problem.query, layout)
    for out, parts in zip((call.softmax_max_out, call.softmax_sum_out), statistics, strict=True):
        rows = sequences.concatenated([flattened(x) for x in parts], 0)
        out.store(views.broadcast_to(views.reshaped(rows, (*shape[:-1], 1)), shape), Casts.NONE)
    _store(call.attention_out, outputs, problem.query, layout)


def _saved(name: str, tensor: Tensor | None) -> Tensor:
    if tensor is None:
        raise AclnnError(name, "is null; expected that result of the forward call", NULL_POINTER)
    return tensor


def _statistic(saved: Value, span: Span) -> Value:
    """The span's rows of saved statistics, as [B,N,S,1]."""
    if span.start is not None:
        saved = views.narrow(saved, 0, span.start, span.batch * span.length)
    by_head = views.reshaped(saved, (span.batch, saved.shape[1], span.length, _COPIES))
    return views.narrow(by_head, 3, 0, 1)


def _backward(layouts: tuple[str, ...], call: Arguments) -> None:
    output = _saved("attentionInOptional", call.attention_in)
    peak = _saved("softmaxMaxOptional", call.softmax_max)
    total = _saved("softmaxSumOptional", call.softmax_sum)
    problem, layout = checked(call, layouts), call.input_layout
    same_dtype(call.query, call.dy, output)
    like_output = [by_token(x, layout, call.num_heads) for x in (call.dy, output)]
    with in_tiling():
        for tensor, seen in zip((call.dy, output), like_output, strict=True):
            require_sizes(tensor, seen, problem.query, "BS", "query")
            require_sizes(tensor, seen, problem.value, "D", "value")
        for tensor in peak, total:
            require_shape(tensor, _statistics_shape(problem.query, layout))
    statistics = peak.load(), total.load()
    results = [
        AttentionGrad.results(
            *map(run.queries.of, like_output),
            *[_statistic(x, run.queries) for x in statistics],
            *operands,
            scale=call.scale_value,
            drops=bool(call.drop_mask),
        )
        for run, operands in zip(problem.runs, _operands(call, problem), strict=True)
    ]
    outs, inputs = (
        (call.dq_out, call.dk_out, call.dv_out),
        (problem.query, problem.key, problem.value),
    )
    for out, parts, like in zip(outs, zip(*results, strict=True), inputs, strict=True):
        _store(out, parts, like, layout)


_DTYPES = {
    "query key value pse_shift attention_out dy attention_in dq_out dk_out dv_out": dt.CORE_FLOATS,
    "softmax_max softmax_sum softmax_max_out softmax_sum_out": frozenset({dt.float32}),
    "atten_mask": frozenset({dt.bool_, dt.uint8}),
    "drop_mask": frozenset({dt.uint8}),
}
_MASKS = "dropMaskOptional paddingMaskOptional attenMaskOptional"
_INPUTS = f"query key value realShiftOptional=pse_shift {_MASKS} prefixOptional"
_GRAD_INPUTS = f"""query keyIn=key value dy pseShiftOptional {_MASKS} softmaxMaxOptional
    softmaxSumOptional softmaxInOptional attentionInOptional prefixOptional"""
_LENGTHS = "actualSeqQLenOptional=query_lengths actualSeqKvLenOptional=key_lengths"
_SETTINGS = """scaleValue keepProb preTokens nextTokens headNum=num_heads inputLayout innerPrecise
    sparseMode"""
_OUTPUTS = "softmaxMaxOut softmaxSumOut softmaxOutOut attentionOutOut=attention_out"
_GRAD_OUTPUTS = "dqOut dkOut dvOut dpseOut"

_BATCH, _ROWS = "float16[1,2,8,64]", "float32[1,2,8,8]"
_TOKENS, _TOKEN_ROWS = "float16[8,2,64]", "float32[8,2,8]"
_BATCH_SETTINGS = "scaleValue=0.125 headNum=2 inputLayout=BNSD"
_PACKED_SETTINGS = "scaleValue=0.125 headNum=2 inputLayout=TND"
_PACKED_SETTINGS += " actualSeqQLenOptional=[3,8] actualSeqKvLenOptional=[3,8]"


def _grad_example(tensor: str, rows: str, settings: str) -> str:
    return " ".join([*[tensor] * 4, *["null"] * 4, rows, rows, "null", tensor, settings])


declare(
    "aclnnFlashAttentionScore",
    "scaled_dot_product_attention",
    f"{_INPUTS} {_SETTINGS} {_OUTPUTS}",
    partial(_forward, BATCHED),
    _DTYPES,
    "softmax(scaleValue * (query @ key^T + realShift)) @ value, after each row's maximum and sum.",
    f"{_BATCH} {_BATCH} {_BATCH} {_BATCH_SETTINGS}",
)
declare(
    "aclnnFlashAttentionVarLenScore",
    "npu_fusion_attention",
    f"{_INPUTS} {_LENGTHS} {_SETTINGS} {_OUTPUTS}",
    partial(_forward, PACKED),
    _DTYPES,
    "aclnnFlashAttentionScore on packed sequences, whose lengths are running totals.",
    f"{_TOKENS} {_TOKENS} {_TOKENS} {_PACKED_SETTINGS}",
)
declare(
    "aclnnFlashAttentionScoreGrad",
    "npu_fusion_attention_grad",
    f"{_GRAD_INPUTS} {_SETTINGS} {_GRAD_OUTPUTS}",
    partial(_backward, BATCHED),
    _DTYPES,
    "The gradients of aclnnFlashAttentionScore for query, key and value, from its results.",
    _grad_example(_BATCH, _ROWS, _BATCH_SETTINGS),
)
declare(
    "aclnnFlashAttentionUnpaddingScoreGrad",
    "npu_fusion_attention_grad",
    f"{_GRAD_INPUTS} {_LENGTHS} {_SETTINGS} {_GRAD_OUTPUTS}",
    partial(_backward, PACKED),
    _DTYPES,
    "The gradients of aclnnFlashAttentionVarLenScore for query, key and value, from its results.",
    _grad_example(_TOKENS, _TOKEN_ROWS, _PACKED_SETTINGS),
)
