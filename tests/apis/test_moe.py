"""What the records of the mixture-of-experts APIs do not show: skipped rows, and refusals."""

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn
from opgraph.lowering.registry import find_api
from opgraph.targets.arguments import read_call

X, CHOICES = np.float32([[1, 2], [3, 4]]), np.int32([[2, 0], [1, 2]])


def test_rows_of_other_ranks_experts_do_not_reach_the_result():
    rows, places, counts, _ = aclnn.moe_init_routing_v3(
        X, CHOICES, None, None, 4, 0, 3, 0, 1, True, -1, [0, 2], 0
    )
    assert (places.tolist(), counts.tolist()) == ([-1, 0, 1, -1], [1, 1])
    rows[2:] = np.nan
    probs = np.float32([[0, 0.5], [2, 0]])
    assert aclnn.moe_token_unpermute(rows, places, probs).tolist() == [[0.5, 1], [6, 8]]


@pytest.mark.parametrize("k", [16, 17])  # the largest k that is found without sorting, and the next
@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_equal_scores_go_to_the_lower_expert(k, backend):
    x = np.random.default_rng(0).choice(np.float32([-np.inf, -1, 0, 2]), (3, 20))
    _, experts, _ = aclnn.moe_gating_top_k_softmax(x, None, k, backend=backend)
    np.testing.assert_array_equal(experts, np.argsort(-x, stable=True)[:, :k])


def test_a_place_outside_the_rows_is_an_error():
    with pytest.raises(og.OpgraphError, match="index 2 is outside"):
        aclnn.moe_finalize_routing_v2(X, np.int32([0, 2]))


@pytest.mark.parametrize(
    ("call", "status", "argument"),
    [
        ("GatingTopKSoftmax f16[4,8] none 9", 561002, "k"),
        ("GatingTopKSoftmax f16[0,8] none 1", 561002, "x"),
        ("GatingTopK f16[4,8] f32[8] 2", 161002, "biasOptional"),
        ("GatingTopK f16[4,8] none 2 1 3", 561002, "x"),
        ("GatingTopK f16[4,8] none 3 1 4", 561002, "k"),
        ("InitRoutingV2 f16[4,8] i32[4,2] 0 5 4 1 0 false", 561002, "expertCapacityOptional"),
        (
            "InitRoutingV3 f16[4,8] i32[3,2] none none 8 0 4 0 1 true -1 [0,4] 0",
            161002,
            "expertIdx",
        ),
        (
            "InitRoutingV3 f16[4,8] i32[4,2] none none -2 0 4 0 1 true -1 [0,4] 0",
            561002,
            "activeNum",
        ),
        ("TokenPermute f16[4,8] i32[4,2] 0 true", 561002, "paddedMode"),
        ("FinalizeRoutingV2 f16[4,8] i32[4] none f16[4,8]", 561002, "x2Optional"),
    ],
)
def test_refusals(call, status, argument):
    name, *words = call.split()
    api = find_api(f"Moe{name}")
    verdict = og.check(api.name, *read_call(api, words)[0])
    assert verdict.status == status
    assert verdict.argument == argument
