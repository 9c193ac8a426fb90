"""`grouped_mm`, which is transformers' default for experts."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import opgraph as og
from tests.pytorch.eager import assert_like_eager, outputs, randn
from tests.pytorch.recording.replay import assert_replays, launched

# Sizes of 4, 8 and 12 floats keep rows at multiples of 16 bytes, as PyTorch demands.
FACTORS = {
    "rows": (randn(12, 4), randn(3, 4, 8)),
    "rows, transposed weights": (randn(12, 4), randn(3, 5, 4).mT),
    "columns": (randn(3, 8, 4), randn(4, 12)),
    "depth": (randn(12, 8).T, randn(12, 4)),
}


def ends(*numbers):
    return torch.tensor(numbers, dtype=torch.int32)


@pytest.mark.parametrize("grouped", FACTORS)
def test_a_replay_takes_any_groups(grouped):
    factors = FACTORS[grouped]
    graph = og.record(torch._grouped_mm, *factors, ends(5, 5, 12))
    replay = og.compile(graph, "numpy")

    @settings(max_examples=15, derandomize=True, deadline=None)
    @given(st.lists(st.integers(0, 12), min_size=2, max_size=2))
    def check(cuts):
        arguments = *factors, ends(*sorted(cuts), 12)
        torch.testing.assert_close(outputs(replay(*arguments)), [torch._grouped_mm(*arguments)])

    check()
    assert launched(graph) == ["Mm"] * 3


def test_a_nan_stays_in_its_group():
    a, b = (x.clone() for x in FACTORS["depth"])
    a[0, 5] = b[11, 1] = torch.nan
    assert_replays(torch._grouped_mm, a, b, ends(5, 6, 10), equal_nan=True)


def product_and_gradients(multiply):
    def function(rows, weights, offs):
        factors = rows.detach().requires_grad_(), weights.detach().requires_grad_()
        product = multiply(*factors, offs)
        return product, torch.autograd.grad(product.square().sum(), factors)

    return function


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_gradients(dtype):
    factors = randn(16, 8, dtype=dtype), randn(3, 16, 8, dtype=dtype).mT
    function, others = product_and_gradients(torch._grouped_mm), (*factors, ends(0, 15, 16))
    graph = assert_replays(function, *factors, ends(4, 9, 16), others=others, backend="cpu")
    assert launched(graph).count("Mm") == 3 * 3


def test_a_batch_without_groups():
    graph = assert_replays(torch._grouped_mm, randn(3, 8, 4), randn(3, 4, 8))
    assert launched(graph) == ["BatchMatMul"]


def rows_of_products(graph):
    return [node.result.shape[0] for node in graph.torch_npu.nodes if node.attrs.get("api")]


def test_torch_npu_waits_and_then_multiplies_each_group():
    graph = og.record(torch._grouped_mm, *FACTORS["rows"], ends(2, 9, 12))
    assert rows_of_products(graph) == [2, 7, 3]
    (wait,) = og.launches(graph).waits
    assert "ends to the host" in str(wait) and "one size" not in str(wait)


def test_groups_without_values_are_taken_to_be_of_one_size():
    factors = randn(12, 8, dtype=torch.bfloat16), randn(3, 8, 8, dtype=torch.bfloat16)
    graph = og.record(torch._grouped_mm, *[x.to("meta") for x in (*factors, ends(2, 9, 12))])
    assert rows_of_products(graph) == [4, 4, 4]
    assert "one size" in str(*og.launches(graph).waits)


def test_what_transformers_calls_under_export():
    import transformers.integrations.moe  # noqa: F401

    fallback, arguments = torch.ops.transformers.grouped_mm_fallback, FACTORS["rows"]
    assert_like_eager(lambda *given: fallback(*given), *arguments, ends(2, 9, 12))
    assert_replays(product_and_gradients(fallback), *arguments, ends(2, 2, 12))
