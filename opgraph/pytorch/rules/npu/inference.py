"""The attention operators for inference."""

from __future__ import annotations

from typing import Any

from opgraph.ir import dtypes as dt
from opgraph.pytorch.operation import Operation
from opgraph.pytorch.rules.npu.declare import Operator, arguments_named, refuse_given

_PRECISE_MODES = range(10, 15)  # sparse modes 0 to 4, asked for with high precision
_QUANTIZERS = "dequant_scale1 quant_scale1 dequant_scale2 quant_scale2 quant_offset2"
_CACHE_SCALES = (
    "key_antiquant_scale key_antiquant_offset value_antiquant_scale value_antiquant_offset"
)
_V2_CACHE_SCALES = "dequant_scale_key dequant_offset_key dequant_scale_value dequant_offset_value"
_V2_DTYPES = """query_dtype key_dtype value_dtype query_rope_dtype key_rope_dtype
    key_shared_prefix_dtype value_shared_prefix_dtype dequant_scale_query_dtype
    dequant_scale_key_dtype dequant_scale_value_dtype dequant_scale_key_rope_dtype out_dtype"""
_WINDOW = "pre_tokens next_tokens input_layout num_key_value_heads sparse_mode inner_precise"


def _call(op: Operation, api: str, *inputs: Any) -> Any:
    """These APIs take the key and the value as lists."""
    return op.call(api, op["query"], [op["key"]], [op["value"]], *inputs)


def _with_lse(op: Operation, results: Any) -> Any:
    output, lse = results
    return output, op.tracer.empty((0,), dt.float32) if lse is None else lse


def _fused(op: Operation) -> Any:
    names = f"""pse_shift atten_mask actual_seq_lengths actual_seq_lengths_kv {_QUANTIZERS}
        antiquant_scale antiquant_offset block_table query_padding_size kv_padding_size
        {_CACHE_SCALES} key_shared_prefix value_shared_prefix actual_shared_prefix_len query_rope
        key_rope key_rope_antiquant_scale num_heads scale {_WINDOW} block_size antiquant_mode
        softmax_lse_flag key_antiquant_mode value_antiquant_mode"""
    return _with_lse(op, _call(op, "FusedInferAttentionScoreV3", *arguments_named(op, names)))


def _fused_v2(op: Operation) -> Any:
    refuse_given(op, f"quant_scale_p {_V2_DTYPES}")
    names = f"""pse_shift atten_mask actual_seq_qlen actual_seq_kvlen - - - quant_scale_out
        quant_offset_out - - block_table - - {_V2_CACHE_SCALES} - - - query_rope key_rope
        dequant_scale_key_rope dequant_scale_query learnable_sink num_query_heads softmax_scale
        {_WINDOW} block_size"""
    modes = arguments_named(
        op, "return_softmax_lse key_quant_mode value_quant_mode query_quant_mode"
    )
    return _with_lse(
        op, _call(op, "FusedInferAttentionScoreV4", *arguments_named(op, names), 0, *modes)
    )


def _prompt(op: Operation) -> Any:
    is_precise = op["sparse_mode"] in _PRECISE_MODES
    op.arguments["sparse_mode"] -= _PRECISE_MODES[0] * is_precise
    op.arguments["inner_precise"] = 0 if is_precise else 1
    names = f"""query key value pse_shift atten_mask actual_seq_lengths actual_seq_lengths_kv
        deq_scale1 quant_scale1 deq_scale2 quant_scale2 quant_offset2 num_heads scale_value
        {_WINDOW}"""
    return op.call("PromptFlashAttentionV3", *arguments_named(op, names))


def _incre(op: Operation) -> Any:
    names = f"""pse_shift atten_mask actual_seq_lengths {_QUANTIZERS} antiquant_scale
        antiquant_offset block_table kv_padding_size num_heads scale_value input_layout
        num_key_value_heads block_size inner_precise"""
    return _call(op, "IncreFlashAttentionV4", *arguments_named(op, names))


def _optional(kind: str, names: str) -> str:
    return ", ".join(f"{kind}? {name}=None" for name in names.split())


def _schema(name: str, *options: str, returns: str) -> str:
    return f"{name}(Tensor query, Tensor key, Tensor value, *, {', '.join(options)}) -> {returns}"


_UNBOUNDED = "int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout='BSH'"
OPERATORS = [
    Operator(
        _schema(
            "npu_fused_infer_attention_score",
            _optional("Tensor", "pse_shift atten_mask"),
            _optional("SymInt[]", "actual_seq_lengths actual_seq_lengths_kv"),
            _optional("Tensor", f"{_QUANTIZERS} antiquant_scale antiquant_offset {_CACHE_SCALES}"),
            _optional("Tensor", "block_table query_padding_size kv_padding_size"),
            _optional("Tensor", "key_shared_prefix value_shared_prefix"),
            _optional("SymInt[]", "actual_shared_prefix_len"),
            _optional("Tensor", "query_rope key_rope key_rope_antiquant_scale"),
            f"int num_heads=1, float scale=1., {_UNBOUNDED}, int num_key_value_heads=0",
            "int sparse_mode=0, int inner_precise=0, int block_size=0, int antiquant_mode=0",
            "int key_antiquant_mode=0, int value_antiquant_mode=0, bool softmax_lse_flag=False",
            returns="(Tensor, Tensor)",
        ),
        _fused,
    ),
    Operator(
        _schema(
            "npu_fused_infer_attention_score_v2",
            _optional("Tensor", "query_rope key_rope pse_shift atten_mask"),
            _optional("SymInt[]", "actual_seq_qlen actual_seq_kvlen"),
            _optional("Tensor", f"block_table dequant_scale_query {_V2_CACHE_SCALES}"),
            _optional("Tensor", "dequant_scale_key_rope quant_scale_out quant_offset_out"),
            _optional("Tensor", "quant_scale_p learnable_sink"),
            "int num_query_heads=1, int num_key_value_heads=0, float softmax_scale=1.",
            f"{_UNBOUNDED}, int sparse_mode=0, int block_size=0, int query_quant_mode=0",
            "int key_quant_mode=0, int value_quant_mode=0, int inner_precise=0",
            "bool return_softmax_lse=False",
            _optional("int", _V2_DTYPES),
            returns="(Tensor, Tensor)",
        ),
        _fused_v2,
    ),
    Operator(
        _schema(
            "npu_prompt_flash_attention",
            _optional("Tensor", "padding_mask atten_mask pse_shift"),
            _optional("int[]", "actual_seq_lengths"),
            _optional("Tensor", "deq_scale1 quant_scale1 deq_scale2 quant_scale2 quant_offset2"),
            "int num_heads=1, float scale_value=1., int pre_tokens=2147483647, int next_tokens=0",
            "str input_layout='BSH', int num_key_value_heads=0, int[]? actual_seq_lengths_kv=None",
            "int sparse_mode=0",
            returns="Tensor",
        ),
        _prompt,
    ),
    Operator(
        _schema(
            "npu_incre_flash_attention",
            _optional("Tensor", "padding_mask atten_mask pse_shift"),
            _optional("SymInt[]", "actual_seq_lengths"),
            _optional("Tensor", f"antiquant_scale antiquant_offset block_table {_QUANTIZERS}"),
            "Tensor? kv_padding_size=None, int num_heads=1, float scale_value=1.",
            "str input_layout='BSH', int num_key_value_heads=0, int block_size=0",
            "int inner_precise=1",
            returns="Tensor",
        ),
        _incre,
    ),
]
