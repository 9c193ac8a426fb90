"""Values that PyTorch refuses are refused when the graph runs."""

import numpy as np
import pytest
import torch

import opgraph as og
from opgraph import aclnn

pytestmark = pytest.mark.parametrize("backend", ["numpy", "cpu", "onnx"])


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_refuses_what_is_no_distribution(replacement, backend):
    for row in [1, -1, 2], [1, np.nan, 2], [1, np.inf, 2], [0, 0, 0]:
        weights = np.float32([[1, 2, 3], row])
        with pytest.raises(RuntimeError):
            torch.from_numpy(weights).multinomial(2, replacement)
        with pytest.raises(og.OpgraphError, match="weights must be finite, not negative"):
            aclnn.multinomial(weights, 2, replacement, 0, backend=backend)
    weights = np.float32([[0, 0, 3], [1e-30, -0.0, 0]])
    assert aclnn.multinomial(weights, 2, replacement, 0, backend=backend)[:, 0].tolist() == [2, 0]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_histc_finds_no_range_in_what_is_not_finite(bad, backend):
    x = np.float32([1, bad, 2, 2])
    with pytest.raises(RuntimeError, match="not finite"):
        torch.from_numpy(x).histc(2)
    with pytest.raises(og.OpgraphError, match="must then be finite"):
        aclnn.histc(x, 2, backend=backend)
    assert aclnn.histc(x, 2, 0, 4, backend=backend).tolist() == [1, 2]


def test_embedding_bag_refuses_offsets_that_fall(backend):
    table, indices = np.float32([[1, 2], [3, 4]]), np.int64([0, 1, 1])
    with pytest.raises(og.OpgraphError, match="offsets must not fall"):
        aclnn.embedding_bag(table, indices, np.int64([0, 2, 1]), backend=backend)
    sums, *_ = aclnn.embedding_bag(table, indices, np.int64([0, 2, 2]), backend=backend)
    assert sums.tolist() == [[4, 6], [0, 0], [3, 4]]
