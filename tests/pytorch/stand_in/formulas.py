"""torch_npu's operators in plain PyTorch, from their documents. Each has its operator's name."""

import torch
import torch.nn.functional as F

from tests.apis.records import moe

INT4 = torch.quint4x2


def npu_rms_norm(x, gamma, epsilon=1e-6):
    rstd = (x.float().square().mean(tuple(range(-gamma.ndim, 0)), keepdim=True) + epsilon).rsqrt()
    return (x * rstd * gamma).to(x.dtype), rstd


def npu_gemma_rms_norm(x, gamma):
    return npu_rms_norm(x, 1 + gamma)


def npu_add_rms_norm(x1, x2, gamma, epsilon):
    return *npu_rms_norm(x1 + x2, gamma, epsilon), x1 + x2


def npu_swiglu(x, dim=-1):
    gate, up = x.chunk(2, dim)
    return F.silu(gate) * up


def npu_fast_gelu(x):
    return x * torch.sigmoid(1.702 * x)


fast_gelu, npu_gelu = npu_fast_gelu, F.gelu


def npu_scaled_masked_softmax(x, mask, scale):
    return (x * scale).masked_fill(mask, -10000).softmax(-1)


def npu_rotary_mul(x, cos, sin, rotary_mode="half"):
    if rotary_mode == "half":
        first, second = x.chunk(2, -1)
        turned = torch.cat([-second, first], -1)
    else:
        turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    return (x * cos + turned * sin).to(x.dtype)


def npu_apply_rotary_pos_emb(query, key, cos, sin, layout="BSND", rotary_mode="half"):
    return tuple(x.copy_(npu_rotary_mul(x, cos, sin, rotary_mode)) for x in (query, key))


def npu_dtype_cast(x, dtype):
    return x.to(dtype)


def npu_format_cast(x, acl_format):
    return x.clone()


def npu_scatter_nd_update_(x, indices, updates):
    x[tuple(indices.T)] = updates
    return x


def npu_scatter_nd_update(x, indices, updates):
    return npu_scatter_nd_update_(x.clone(), indices, updates)


def npu_scatter_pa_kv_cache(key, value, key_cache, value_cache, slots, cache_mode="PA_NZ"):
    for tokens, cache in (key, key_cache), (value, value_cache):
        by_slot = cache if cache_mode == "Norm" else cache.transpose(1, 2)
        size = by_slot.shape[1]
        by_slot[slots // size, slots % size] = tokens.reshape(-1, *by_slot.shape[2:])


def npu_scatter_pa_kv_cache_functional(key, value, key_cache, value_cache, slots, cache_mode):
    caches = key_cache.clone(), value_cache.clone()
    npu_scatter_pa_kv_cache(key, value, *caches, slots, cache_mode)
    return caches


def _attend(query, key, value, heads, layout, scale, hidden=None, shift=0, sink=None):
    """The output, and the scores as [B,N,Q,K]."""
    dtype, size = query.dtype, query.shape[-1] // (heads if "H" in layout else 1)
    axes = layout.replace("H", "ND")
    order = [axes.index(axis) for axis in "BNSD"]

    def by_head(x):
        x = (x.unflatten(-1, (-1, size)) if "H" in layout else x).permute(order).float()
        return x.repeat_interleave(heads // x.shape[1], 1)

    scores = by_head(query) @ by_head(key).mT * scale + shift
    scores = scores if hidden is None else scores.masked_fill(hidden, -torch.inf)
    total = scores.exp().sum(-1, keepdim=True) + (0 if sink is None else sink.exp()[:, None, None])
    output = (scores.exp() / total @ by_head(value)).permute(["BNSD".index(x) for x in axes])
    return (output.flatten(2) if "H" in layout else output).to(dtype), scores


def npu_fusion_attention(query, key, value, heads, layout, scale=1.0, **options):
    """Only the first result."""
    if layout == "TND":
        ends = options["actual_seq_qlen"][:-1], *[options["actual_seq_kvlen"][:-1]] * 2
        parts = zip(*map(torch.tensor_split, (query, key, value), ends), strict=True)
        return torch.cat(
            [_attend(*[x[None] for x in p], heads, "BSND", scale)[0][0] for p in parts]
        )
    hidden = options.get("atten_mask")
    if options.get("sparse_mode") == 3:
        rows, columns = (x.shape[layout.index("S")] for x in (query, key))
        hidden = torch.ones(rows, columns, dtype=bool).triu(1 + columns - rows)
    return _attend(query, key, value, heads, layout, scale, hidden, scale * options.get("pse", 0))[
        0
    ]


def npu_fused_infer_attention_score(
    query, key, value, *, num_heads, scale, input_layout, **options
):
    if (table := options.get("block_table")) is not None:
        key, value = (cache[table].flatten(1, 2) for cache in (key, value))
        lengths = torch.tensor(options["actual_seq_lengths_kv"])
        options["atten_mask"] = (torch.arange(key.shape[1]) >= lengths[:, None])[:, None, None]
    hidden, sink = options.get("atten_mask"), options.get("learnable_sink")
    output, scores = _attend(query, key, value, num_heads, input_layout, scale, hidden, sink=sink)
    has_lse = options.get("softmax_lse_flag")
    return output, scores.logsumexp(-1, keepdim=True) if has_lse else torch.empty(0)


def npu_fused_infer_attention_score_v2(*tensors, num_query_heads, softmax_scale, **options):
    options["actual_seq_lengths_kv"] = options.get("actual_seq_kvlen")
    return npu_fused_infer_attention_score(
        *tensors, num_heads=num_query_heads, scale=softmax_scale, **options
    )


def npu_prompt_flash_attention(*tensors, scale_value, **options):
    return npu_fused_infer_attention_score(*tensors, scale=scale_value, **options)[0]


def npu_incre_flash_attention(*tensors, actual_seq_lengths, **options):
    return npu_prompt_flash_attention(*tensors, actual_seq_lengths_kv=actual_seq_lengths, **options)


def npu_convert_weight_to_int4pack(x):
    nibbles = (x.long() % 16).unflatten(-1, (-1, 8))
    return (nibbles * 16 ** torch.arange(8)).sum(-1).int()


def _levels(x, dtype):
    if dtype is INT4:
        return npu_convert_weight_to_int4pack(x.round().clamp(-8, 7))
    return x.round().clamp(-128, 127).to(torch.int8)


def npu_quantize(x, scales, zero_points, dtype, axis=1, div_mode=True):
    along = [-1 if n == axis % x.ndim else 1 for n in range(x.ndim)]
    scales = scales.float().reshape(along)
    steps = x.float() / scales if div_mode else x.float() * scales
    return _levels(steps + (0 if zero_points is None else zero_points.reshape(along)), dtype)


def npu_dynamic_quant(x, smooth_scales=None, dst_type=None):
    x = x.float() * (1 if smooth_scales is None else smooth_scales.float())
    scale = x.abs().amax(-1) / (7 if dst_type is INT4 else 127)
    return _levels(x / scale[..., None], dst_type), scale


def npu_dynamic_quant_asymmetric(x):
    low, high = x.float().aminmax(dim=-1)
    scale = (high - low) / 255
    offset = 127 - high / scale
    return _levels(x / scale[..., None] + offset[..., None], None), scale, offset


def _fp19(scale):
    mantissa, exponent = scale.frexp()
    return torch.ldexp((mantissa * 2**11).trunc() / 2**11, exponent)


def npu_trans_quant_param(scale, offset):
    bits = _fp19(scale).view(torch.int32).long() % 2**32
    return bits + 2**46 + offset.round().clamp(-256, 255).long() % 512 * 2**37


def npu_quant_matmul(x1, x2, scale, offset=0, pertoken_scale=None, bias=0, output_dtype=None):
    exact = (x1.double() @ x2.double() + bias).float()
    if pertoken_scale is not None:
        return (exact * scale * pertoken_scale[:, None]).to(output_dtype)
    if output_dtype is torch.bfloat16:
        return (exact * scale).bfloat16()
    scaled = exact * _fp19(scale)
    return scaled.half() if output_dtype else _levels(scaled + offset, None)


def npu_weight_quant_batchmatmul(x, weight, scale, offset, quant_scale=None, bias=0, **_):
    if weight.dtype is torch.int32:
        weight = ((weight[..., None].long() // 16 ** torch.arange(8) + 8) % 16 - 8).flatten(1)
    product = x.float() @ ((weight + offset) * scale).float() + bias
    return product.to(x.dtype) if quant_scale is None else _levels(product * quant_scale, None)


def npu_grouped_matmul(x, weight, group_list=None, split_item=0, group_list_type=0, **options):
    if group_list is not None:
        ends = torch.as_tensor(group_list)
        x = x[0].tensor_split((ends.cumsum(0) if group_list_type else ends)[:-1])
    weight = weight[0] if weight[0].ndim == 3 else weight
    products = [rows.float() @ matrix.float() for rows, matrix in zip(x, weight, strict=True)]
    if "scale" in options:
        scaled = torch.cat([y * s for y, s in zip(products, options["scale"][0], strict=True)])
        return [(scaled * options["per_token_scale"][0][:, None]).to(options["output_dtype"])]
    return [y.to(x[0].dtype) for y in ([torch.cat(products)] if split_item > 1 else products)]


npu_moe_gating_top_k_softmax = moe.gating_softmax
npu_moe_compute_expert_tokens = moe.expert_tokens
npu_moe_init_routing = moe.routing
npu_moe_token_permute = moe.permute
npu_moe_token_unpermute = moe.unpermute


def npu_moe_gating_top_k(x, k, bias=0, norm_type=0, routed_scaling_factor=1.0, **_):
    weights = x.sigmoid() if norm_type else x.softmax(-1)
    experts = (weights + bias).topk(k).indices
    chosen = weights.gather(1, experts)
    chosen = chosen / chosen.sum(1, keepdim=True) if norm_type else chosen
    return chosen * routed_scaling_factor, experts.int(), weights


def npu_moe_init_routing_v2(x, experts, *, scale, expert_num, **_):
    counts = experts.flatten().bincount(minlength=expert_num)
    return *moe.routed(x, experts), counts, moe.routed(scale, experts)[0]


def npu_moe_finalize_routing(rows, first, second, bias, scales, places, experts, mode=0):
    return moe.finalize(rows, places, first, second, bias, scales, experts, mode)
