"""A mixture-of-experts layer of torch_npu's operators."""

import pytest
import torch

import opgraph as og

TOKENS, EXPERTS, K = 5, 8, 2


def by_finalizing(x, logits):
    weights, experts, slots = torch.ops.npu.npu_moe_gating_top_k_softmax(logits, None, K)
    rows, places, ranked = torch.ops.npu.npu_moe_init_routing(x, slots, experts, TOKENS)
    mixed = torch.ops.npu.npu_moe_finalize_routing(
        rows.tanh(), x, None, None, weights, places, experts
    )
    return mixed, torch.ops.npu.npu_moe_compute_expert_tokens(ranked, EXPERTS)


def as_in_vllm(x, logits):
    weights, experts, _ = torch.ops.npu.npu_moe_gating_top_k(logits, K)
    rows, places, counts, _ = torch.ops.npu.npu_moe_init_routing_v2(
        x, experts, expert_num=EXPERTS, expert_tokens_num_type=1, expert_tokens_num_flag=True
    )
    return torch.ops.npu.npu_moe_token_unpermute(rows.tanh(), places, weights), counts


def by_permuting(x, logits):
    weights, experts, _ = torch.ops.npu.npu_moe_gating_top_k(logits, K)
    rows, places = torch.ops.npu.npu_moe_token_permute(x, experts)
    return torch.ops.npu.npu_moe_token_unpermute(rows.tanh(), places, weights), places


@pytest.mark.parametrize(
    ("layer", "kernels"),
    [
        (by_finalizing, "GatingTopKSoftmax InitRouting FinalizeRoutingV2 ComputeExpertTokens"),
        (as_in_vllm, "GatingTopK InitRoutingV3 TokenUnpermute"),
        (by_permuting, "GatingTopK TokenPermute TokenUnpermute"),
    ],
)
def test_a_layer(layer, kernels):
    torch.manual_seed(0)
    x, logits = torch.randn(TOKENS, 3), torch.randn(TOKENS, EXPERTS)
    with og.npu_stand_in():
        graph = og.from_torch(layer, (x, logits))
    mixed, _ = og.compile(graph)(x, logits)
    share = logits.softmax(-1).topk(K).values.sum(-1, keepdim=True)  # all experts are tanh
    expected = x.tanh() * share + (x if layer is by_finalizing else 0)
    torch.testing.assert_close(torch.from_numpy(mixed), expected)
    launched = [kernel.op for kernel in og.launches(graph).kernels if kernel.op != "Tanh"]
    assert launched == [f"Moe{name}" for name in kernels.split()]
