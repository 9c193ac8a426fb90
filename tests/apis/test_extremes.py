"""Sizes and values at the edge of what a lowering's usual form covers."""

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn

on_each = pytest.mark.parametrize("backend", ["numpy", "cpu", "onnx"])


@on_each
def test_histc_of_huge_values(backend):
    assert aclnn.histc(np.float32([1e9] * 3), 4, backend=backend).tolist() == [0, 0, 3, 0]
    x = np.float32([-3e38, -1e38, 1e38, 3e38])
    expected, _ = np.histogram(x.astype(np.float64), 5)
    assert aclnn.histc(x, 5, backend=backend).tolist() == expected.tolist()


@on_each
def test_the_maxima_of_no_bags(backend):
    inputs = np.ones((2, 3), np.float32), np.int64([0, 1]), np.int64([0])
    maxima, *_ = aclnn.embedding_bag(*inputs, mode="max", include_last_offset=True, backend=backend)
    assert maxima.shape == (0, 3)


@on_each
def test_a_half_embedding_gradient_of_any_number_of_tokens(backend):
    run = og.compile(og.lower("EmbeddingDenseBackward", "f16[N,1]", "i64[N]", 3), backend)
    assert run(np.float16([[1], [2]]), np.int64([2, 2])).tolist() == [[0], [0], [3]]
    assert run(np.zeros((0, 1), np.float16), np.int64([])).tolist() == [[0]] * 3


def test_a_median_of_named_size_needs_an_element():
    median = og.compile(og.lower("Median", "f32[N]"), "numpy")
    assert median(np.float32([3, 1, 2])) == 2
    with pytest.raises(og.OpgraphError, match="N >= 1"):
        median(np.float32([]))


def test_a_named_number_of_queries_may_be_one_unless_that_drops_the_band():
    def one_query(**band):
        cache, settings = ["f16[1,4,1]"], {"atten_mask": "bool[1,1,S,4]", "num_heads": 1} | band
        graph = og.lower("FusedInferAttentionScoreV3", "f16[1,S,1]", cache, cache, **settings)
        query, keys = np.float16([[[0]]]), np.float16([[[1], [2], [3], [6]]])
        return og.compile(graph, "numpy")(query, keys, keys, np.zeros((1, 1, 1, 4), bool))[0]

    assert one_query().item() == 3
    with pytest.raises(og.OpgraphError, match="S >= 2"):
        one_query(next_tokens=0)
