"""Calls of each operator, with the aclnn calls that torch_npu makes for them."""

from typing import NamedTuple

import torch

from tests.pytorch.stand_in.formulas import INT4

_RANDOM = torch.Generator().manual_seed(0)
TRIANGLE = torch.ones(2048, 2048, dtype=torch.bool).triu(1)
IN_PARTS = None  # torch_npu's API for it is not modelled, or it has none


class Case(NamedTuple):
    name: str
    apis: str | None
    args: tuple
    keywords: dict


def case(name, apis, /, *args, **keywords):
    return Case(name, apis, args, keywords)


def f32(*shape):
    return torch.randn(shape, generator=_RANDOM)


def f16(*shape):
    return f32(*shape).half()


def ints(low, high, *shape, dtype=torch.int32):
    return torch.randint(low, high, shape, generator=_RANDOM, dtype=dtype)


def i8(*shape):
    return ints(-20, 20, *shape, dtype=torch.int8)


def scales(*shape):
    return f32(*shape).abs() / 50 + 0.01


def shuffled(count):
    return torch.randperm(count, generator=_RANDOM).int()


def _paged(name, apis, lengths, **options):
    tensors = f16(2, 1, 64), f16(4, 16, 32), f16(4, 16, 32)
    options |= {"block_table": shuffled(4).reshape(2, 2), "block_size": 16, lengths: [20, 7]}
    return case(name, apis, *tensors, input_layout="BSH", num_key_value_heads=2, **options)


def _tokens():
    return f16(3, 2, 16), f16(3, 2, 16)


_ROPE, _FLASH, _FUSED = (
    "RotaryPositionEmbeddingV2",
    "FlashAttentionScore",
    "FusedInferAttentionScore",
)
_SLOTS, _ROWS = torch.tensor([9, 0, 5]).int(), torch.tensor([[2, 0], [0, 1]])
_HIDDEN = torch.ones(5, 5, dtype=torch.bool).triu(1)

# fmt: off
WITH_GRADIENTS = [
    case("npu_rms_norm", "RmsNorm", f32(2, 3, 8), f32(8), epsilon=0.1),
    case("npu_rms_norm", "RmsNorm", f32(4, 3, 2).permute(2, 1, 0), f32(3, 4)),
    case("npu_rms_norm", "RmsNorm", f32(3, 8).bfloat16(), f32(8).bfloat16()),
    case("npu_swiglu", "SwiGlu", f32(3, 8)),
    case("npu_swiglu", "SwiGlu", f32(4, 3), dim=0),
    case("npu_fast_gelu", "FastGelu", f32(3, 4)),
    case("fast_gelu", "FastGelu", f16(5)),
    case("npu_gelu", "GeluV2", f32(5), approximate="tanh"),
    case("npu_scaled_masked_softmax", "ScaledMaskedSoftmax", f32(1, 2, 32, 32),
         f32(1, 1, 32, 32) > 0, 0.5),
    case("npu_rotary_mul", _ROPE, f32(2, 3, 2, 8), f32(1, 3, 1, 8), f32(1, 3, 1, 8)),
    case("npu_rotary_mul", f"Cast Cast {_ROPE}", f16(2, 2, 3, 8), f32(1, 1, 3, 8), f32(1, 1, 3, 8),
         "interleave"),
    case("npu_rotary_mul", _ROPE, f32(3, 2, 8), f32(3, 1, 8), f32(3, 1, 8)),
    case("npu_dtype_cast", "Cast", f32(4), torch.bfloat16),
    case("npu_format_cast", "NpuFormatCast", f16(16, 32), 29),
    case("npu_fusion_attention", _FLASH, f32(2, 4, 5, 8), f32(2, 2, 5, 8), f32(2, 2, 5, 8), 4,
         "BNSD", atten_mask=_HIDDEN, scale=0.3),
    case("npu_fusion_attention", _FLASH, f32(2, 3, 2, 8), f32(2, 5, 2, 8), f32(2, 5, 2, 8), 2,
         "BSND", atten_mask=TRIANGLE, sparse_mode=3),
    case("npu_fusion_attention", _FLASH, f32(3, 1, 16), f32(5, 1, 8), f32(5, 1, 8), 2, "SBH",
         pse=f32(1, 2, 3, 5), scale=0.5),
    case("npu_fusion_attention", "FlashAttentionVarLenScore", f32(5, 2, 8), f32(7, 2, 8),
         f32(7, 2, 8), 2, "TND", actual_seq_qlen=(2, 5), actual_seq_kvlen=(3, 7), scale=0.4),
    case("npu_moe_gating_top_k", "MoeGatingTopK", f32(5, 8), 2, routed_scaling_factor=2.0,
         out_flag=True),
    case("npu_moe_gating_top_k", "MoeGatingTopK", f32(5, 8), 3, bias=f32(8), norm_type=1,
         out_flag=True),
    case("npu_moe_token_permute", "MoeTokenPermute", f32(5, 3), ints(0, 4, 5, 2), 0),
    case("npu_moe_token_permute", "MoeTokenPermute", f32(5, 3), ints(0, 4, 5), 3),
    case("npu_moe_token_unpermute", "MoeTokenUnpermute", f32(6, 3), shuffled(6), f32(3, 2)),
    case("npu_moe_token_unpermute", "MoeTokenUnpermute", f32(4, 3), shuffled(6), f32(2, 3)),
    case("npu_moe_token_unpermute", "MoeTokenUnpermute", f32(4, 3), shuffled(4), None),
]
WITHOUT_GRADIENTS = [
    case("npu_gemma_rms_norm", "GemmaRmsNorm", f32(3, 8), f32(8)),
    case("npu_add_rms_norm", "AddRmsNorm", f32(3, 8), f32(3, 8), f32(8), 0.1),
    case("npu_apply_rotary_pos_emb", "ApplyRotaryPosEmbV2", f32(1, 3, 2, 64), f32(1, 3, 1, 64),
         f32(1, 3, 1, 64), f32(1, 3, 1, 64), rotary_mode="interleave"),
    case("npu_scatter_nd_update_", "ScatterNdUpdate", f32(3, 2, 4), _ROWS, f32(2, 4)),
    case("npu_scatter_nd_update", "InplaceCopy ScatterNdUpdate", f32(3, 2), _ROWS, f32(2)),
    case("npu_scatter_pa_kv_cache", "ScatterPaKvCache", *_tokens(), f16(3, 2, 4, 16),
         f16(3, 2, 4, 16), _SLOTS),
    case("npu_scatter_pa_kv_cache", "ScatterPaKvCache", *_tokens(), f16(3, 4, 2, 16),
         f16(3, 4, 2, 16), _SLOTS, cache_mode="Norm"),
    case("npu_scatter_pa_kv_cache_functional", "InplaceCopy InplaceCopy ScatterPaKvCache",
         *_tokens(), f16(3, 4, 2, 16), f16(3, 4, 2, 16), _SLOTS, cache_mode="Norm"),
    case("npu_fused_infer_attention_score", f"{_FUSED}V3", f16(1, 2, 5, 16), f16(1, 2, 5, 16),
         f16(1, 2, 5, 16), num_heads=2, scale=0.25, input_layout="BNSD", atten_mask=_HIDDEN,
         softmax_lse_flag=True),
    _paged("npu_fused_infer_attention_score", f"{_FUSED}V3", "actual_seq_lengths_kv", num_heads=4,
           scale=0.25),
    _paged("npu_fused_infer_attention_score_v2", f"{_FUSED}V4", "actual_seq_kvlen",
           num_query_heads=4, softmax_scale=0.25, learnable_sink=f32(4).bfloat16()),
    _paged("npu_incre_flash_attention", "IncreFlashAttentionV4", "actual_seq_lengths", num_heads=4,
           scale_value=0.25),
    case("npu_prompt_flash_attention", "PromptFlashAttentionV3", f16(1, 5, 32), f16(1, 5, 32),
         f16(1, 5, 32), num_heads=2, scale_value=0.25, input_layout="BSH", atten_mask=_HIDDEN,
         sparse_mode=10),
    case("npu_convert_weight_to_int4pack", IN_PARTS, ints(-8, 8, 3, 16)),
    case("npu_quantize", "Quantize", f32(2, 3, 4), scales(3), ints(-5, 5, 3), torch.qint8),
    case("npu_quantize", "AscendQuantV3", f16(3, 8), f16(8) * 90, f16(8), torch.qint8, -1,
         False),
    case("npu_quantize", "AscendQuantV3", f32(3, 8), f32(3) * 9, None, INT4, -2, False),
    case("npu_dynamic_quant", "DynamicQuantV2", f16(2, 3, 8), smooth_scales=f16(8)),
    case("npu_dynamic_quant", "DynamicQuantV2", f16(3, 16), dst_type=INT4),
    case("npu_dynamic_quant_asymmetric", "DynamicQuantV2", f16(3, 8)),
    case("npu_trans_quant_param", IN_PARTS, f32(6), f32(6) * 200),
    case("npu_quant_matmul", "QuantMatmulV5", i8(2, 3, 8), i8(4, 8).T, scales(4),
         pertoken_scale=scales(3), bias=ints(-9, 9, 4), output_dtype=torch.bfloat16),
    case("npu_quant_matmul", "QuantMatmulV5", i8(3, 8), i8(8, 4), scales(1),
         output_dtype=torch.bfloat16),
    case("npu_quant_matmul", IN_PARTS, i8(3, 8), i8(8, 4), scales(4), output_dtype=torch.float16),
    case("npu_quant_matmul", IN_PARTS, i8(3, 8), i8(8, 4), scales(4),
         offset=ints(-9, 9, 4).float()),
    case("npu_weight_quant_batchmatmul", "WeightQuantBatchMatmulV2", f16(3, 8), i8(8, 4),
         scales(4).half(), f16(4), bias=f16(4)),
    case("npu_weight_quant_batchmatmul", "WeightQuantBatchMatmulV3", f16(3, 8),
         ints(-2**31, 2**31, 8, 2), scales(16).half(), f16(16), inner_precise=1),
    case("npu_weight_quant_batchmatmul", IN_PARTS, i8(3, 8).half(), i8(8, 4), torch.ones(4).half(),
         i8(4).half(), quant_scale=torch.full([4], 0.125)),
    case("npu_grouped_matmul", "GroupedMatmulV5", [f16(6, 8)], [f16(3, 8, 4)], split_item=2,
         group_list=torch.tensor([2, 2, 6]), group_type=0),
    case("npu_grouped_matmul", "GroupedMatmulV5", [i8(6, 8)], [i8(2, 8, 4)], split_item=3,
         scale=[scales(2, 4).bfloat16()], per_token_scale=[scales(6)], group_type=0,
         group_list=torch.tensor([4, 2]), group_list_type=1, output_dtype=torch.bfloat16),
    case("npu_grouped_matmul", "GroupedMatmulV5", [f32(2, 8), f32(3, 4)], [f32(8, 4), f32(4, 5)],
         group_type=-1),
    case("npu_grouped_matmul", "GroupedMatmul", [f16(5, 8)], [f16(8, 4), f16(8, 4)],
         group_list=[2, 5], split_item=3, group_type=0),
    case("npu_moe_gating_top_k_softmax", "MoeGatingTopKSoftmax", f32(5, 8), None, 2),
    case("npu_moe_compute_expert_tokens", "MoeComputeExpertTokens", ints(0, 4, 9).sort()[0], 4),
    case("npu_moe_init_routing", "MoeInitRouting", f32(4, 3),
         torch.arange(8).int().reshape(2, 4).T.contiguous(), ints(0, 4, 4, 2), 4),
    case("npu_moe_init_routing_v2", "MoeInitRoutingV3", f32(4, 3), ints(0, 4, 4, 2), scale=f32(4),
         expert_num=4, expert_tokens_num_type=1, expert_tokens_num_flag=True),
    case("npu_moe_finalize_routing", "MoeFinalizeRoutingV2", f32(8, 3), f32(4, 3), None, f32(4, 3),
         f32(4, 2), shuffled(8), ints(0, 4, 4, 2), 2),
]
# fmt: on
CASES = WITH_GRADIENTS + WITHOUT_GRADIENTS
