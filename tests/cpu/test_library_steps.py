"""Fourier transforms and recurrences, which `cpu` does not compute by their definitions."""

import numpy as np
import pytest
import torch

import opgraph as og
from opgraph import aclnn, l0
from opgraph.backends import cpu
from opgraph.l0.core.structural import IndexOutOfRange
from opgraph.passes.fusion.library_steps import LONG_TRANSFORM
from tests.cpu.graphs import graph_of, run


@pytest.mark.parametrize("length", [LONG_TRANSFORM - 1, LONG_TRANSFORM, 401])
@pytest.mark.parametrize(
    ("dtype", "normalized", "onesided", "return_complex"),
    [
        (torch.float32, False, True, True),
        (torch.float32, True, False, False),
        (torch.float64, False, True, False),
        (torch.complex64, False, False, True),
    ],
)
def test_stft_agrees_with_torch(length, dtype, normalized, onesided, return_complex):
    chance = torch.Generator().manual_seed(0)
    x = torch.randn(2, 1400, dtype=dtype, generator=chance)[:, ::2]
    window = torch.hann_window(200).to(dtype)
    sizes, options = (length, 100, 200), {"normalized": normalized, "onesided": onesided}
    found = aclnn.stft(x, window, *sizes, **options, return_complex=return_complex)
    expected = torch.stft(x, *sizes, window, center=False, **options, return_complex=True)
    expected = expected if return_complex else torch.view_as_real(expected)
    np.testing.assert_allclose(found, expected, rtol=0, atol=500 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("steps", [1, 2, 3, 300])
def test_ctc_and_its_gradient_agree_with_torch(steps):
    chance = torch.Generator().manual_seed(0)
    scores = torch.randn(steps, 3, 6, dtype=torch.float64, generator=chance).log_softmax(2)
    labels = torch.randint(1, 6, (3, 40), generator=chance)
    lengths = [steps, (steps + 1) // 2, steps], [min(steps, 40) // 2 or 1, 1, 0]
    loss, alpha = aclnn.ctc_loss(scores, labels, *lengths)
    slopes = aclnn.ctc_loss_backward(np.ones(3), scores, labels, *lengths, loss, alpha)
    expected = torch.ctc_loss(scores.requires_grad_(), labels, *lengths, reduction=0)
    np.testing.assert_allclose(loss, expected.detach(), rtol=1e-12)
    np.testing.assert_allclose(slopes, torch.autograd.grad(expected.sum(), scores)[0], atol=1e-10)


def test_more_steps_need_no_more_launches():
    def launches(steps):
        operands = og.spec(f"float32[{steps},2,5]"), og.spec("int64[2,3]")
        graph = og.optimize(og.lower("aclnnCtcLoss", *operands, [steps] * 2, [3, 2]))
        return len(cpu.prepare(graph).schedule.launches)

    assert launches(5000) == launches(10)


def test_a_bad_index_within_a_step_is_refused():
    index, passes = np.zeros((4, 1, 3), np.int64), np.ones((1, 1, 3), bool)
    index[2, 0, 1] = 3
    operands = [np.zeros((2, 3)), np.zeros((4, 2, 3)), index, passes]
    with pytest.raises(IndexOutOfRange, match="index 3"):
        run(graph_of(l0.CtcAlphas, *operands), operands)
