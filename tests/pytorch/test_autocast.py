"""og.from_torch makes the casts that autocast makes in eager mode."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import opgraph as og
from tests.pytorch.eager import assert_like_eager, calls, outputs, randn
from tests.pytorch.test_models import inputs, tiny

# Sums of a few products of these are exact in float32, so only autocast's casts round.
X = (randn(4, 6) * 1000).round() + 4097
W = (randn(6, 6) * 2).round()
EXACT = {"rtol": 0, "atol": 0}

CASES = {
    "product": lambda x, w: (x - 4097).relu() @ w + (x @ torch.eye(6) - x.bfloat16()),
    "cancelling": lambda x, w: F.linear(x, torch.eye(6) - torch.eye(6).roll(1, 0), w[0]),
    "einsum": lambda x, w: torch.einsum("ij,jk->ik", x, w),
    "tensordot": lambda x, w: torch.tensordot(x, w, 1),
    "convolution": lambda x, w: F.conv1d(x[None], w[:2, :4, None]),
    "to float32": lambda x, w: F.mse_loss(w.bfloat16() + 300, w.T.half(), reduction="none"),
    "inside a composite": lambda x, w: F.adaptive_avg_pool3d(
        x.bfloat16().view(1, 2, 2, 6), (1, 1, 3)
    ),
    "padding": lambda x, w: F.pad(x.bfloat16(), (1, 1), "reflect"),
    "promoting": lambda x, w: torch.cat([x, x @ w]),
    "untouched": lambda x, w: (x.double().prod(0), torch.mm(x, w, out=x * 0), x.sum()),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_inside_autocast(case, dtype):
    with torch.autocast("cpu", dtype):
        assert_like_eager(CASES[case], X, W, **EXACT)


@pytest.mark.parametrize("outer", [False, True])
def test_a_models_own_regions(outer):
    def function(x, w):
        with torch.autocast("cpu", torch.float16):
            half = x @ w
            with torch.autocast("cpu", enabled=False):
                whole = x @ w
            with torch.no_grad(), torch.autocast("cuda", enabled=False):
                again = x @ w.T
        with torch.autocast("cpu"):
            default = x @ w
        return half, whole, again, default, x @ w

    with torch.autocast("cpu", enabled=outer):
        assert_like_eager(function, X, W, **EXACT)


def test_the_product_is_one_of_half_operands():
    with torch.autocast("cpu"):
        graph = og.from_torch(nn.Linear(6, 3), X, [{0: torch.export.Dim("N")}])
    assert calls(graph) == ["aclnnInplaceCopy"] * 3 + ["aclnnAddmm"]
    assert not any(node.origin.decomposed for node in graph.program.nodes)


def test_a_transformer():
    model, given = tiny("LlamaForCausalLM"), inputs("LlamaForCausalLM")
    with torch.autocast("cpu"):
        graph, expected = og.from_torch(model, given), model(**given).logits
    (got,) = outputs(og.compile(graph, "numpy")(**given).logits)
    assert got.dtype is expected.dtype
    assert (got - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("at_export", [False, True])
def test_a_program_from_another_autocast_is_refused(at_export):
    with torch.autocast("cpu", enabled=at_export):
        program = torch.export.export(nn.Linear(6, 3), (X,))
    refused = pytest.raises(og.OpgraphError, match="exported under another autocast")
    with torch.autocast("cpu", enabled=not at_export), refused:
        og.from_torch(program)
