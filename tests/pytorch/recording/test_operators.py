"""Operators that only a recording meets, or that it meets in another form."""

import pytest
import torch
from torch.nn import functional as F

import opgraph as og
from tests.pytorch.eager import randn
from tests.pytorch.recording.replay import assert_replays, launched


def with_gradients(function):
    """It also returns the gradients of its float arguments."""

    def run(*given):
        args = [x.detach().requires_grad_(x.is_floating_point()) for x in given]
        result = function(*args)
        leaves = [x for x in args if x.requires_grad]
        return result, torch.autograd.grad((result + 1).square().sum(), leaves)

    return run


@pytest.mark.parametrize("listed", [list, torch.tensor])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_ctc_loss(listed, reduction):
    """Given lists, PyTorch writes the mean's divisors into a tensor without an operator."""

    def loss(x, targets):
        lengths = listed([6, 5]), listed([3, 2])
        return F.ctc_loss(x.log_softmax(-1), targets, *lengths, reduction=reduction)

    targets = torch.tensor([[1, 2, 2], [3, 1, 0]])
    apis = launched(assert_replays(with_gradients(loss), randn(6, 2, 4), targets))
    assert apis.count("CtcLoss") == apis.count("CtcLossBackward") == 1


def test_a_replay_checks_the_lengths_of_a_ctc_loss():
    x, targets = randn(6, 4).log_softmax(-1), torch.tensor([1, 2, 2])
    graph = assert_replays(F.ctc_loss, x, targets, torch.tensor(6), torch.tensor(3))
    with pytest.raises(og.OpgraphError, match="differs from the recorded run"):
        og.compile(graph, "numpy")(x, targets, torch.tensor(5), torch.tensor(3))


@pytest.mark.parametrize("left", [True, False])
def test_a_triangular_solve_with_a_unit_diagonal(left):
    def solve(a, b):
        return torch.linalg.solve_triangular(a, b, upper=False, left=left, unitriangular=True)

    a, b = randn(5, 5).fill_diagonal_(torch.nan), randn(2, 5, 5)
    graph = assert_replays(solve, a, b, equal_nan=True)
    assert launched(graph) == ["InplaceCopy", "TriangularSolve"]
    assert og.launches(graph).kernels[-1].core == "AI CPU"


def test_an_empty_vector_that_operators_fill_is_no_constant():
    def function(x):
        buffer = torch.empty(6)
        zeros = torch.zeros_like(buffer)
        buffer.view(2, 3).copy_(x)
        return buffer + zeros

    graph = assert_replays(function, randn(2, 3), others=[randn(2, 3) * 2])
    assert launched(graph) == ["InplaceZero", "InplaceCopy", "Add"]


@pytest.mark.parametrize("padding", [None, 2])
@pytest.mark.parametrize("has_last", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weighted"])
def test_embedding_bag(mode, has_last, padding):
    def bags(indices, table, offsets, weights=None):
        options = {"include_last_offset": has_last, "padding_idx": padding}
        options |= {"per_sample_weights": weights, "mode": mode.replace("weighted", "sum")}
        return F.embedding_bag(indices, table, offsets, **options)

    def arguments(indices, offsets):
        weights = [randn(7)] if mode == "weighted" else []
        return torch.tensor(indices), randn(5, 3), torch.tensor(offsets + [7] * has_last), *weights

    recorded = arguments([0, 1, 2, 3, 4, 0, 1], [0, 1, 2, 3])
    others = arguments([4, 2, 4, 2, 0, 1, 4], [0, 3, 3, 4])  # an empty bag, and one of padding
    graph = assert_replays(with_gradients(bags), *recorded, others=others)
    assert any("_embedding_bag_backward runs on" in str(x) for x in og.launches(graph).waits)


@pytest.mark.parametrize(
    ("first", "second"), [((2, 4, 3), (2, 5, 3)), ((4, 3), (2, 5, 3)), ((3, 1, 4, 3), (2, 5, 3))]
)
def test_batched_distances(first, second):
    distances = with_gradients(lambda x1, x2: torch.cdist(x1, x2, 3))
    graph = assert_replays(distances, randn(*first), randn(*second))
    assert launched(graph).count("CdistBackward") == 2
