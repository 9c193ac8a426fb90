"""Backward passes against autograd for any geometry, and what their records cannot show."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st

import opgraph as og
from tests.arrays import Maker, assert_close

QUICK = settings(max_examples=40)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def autograd(function, *arrays):
    """A gradient for the function's result, and then those of its arguments."""
    tensors = [torch.from_numpy(x).requires_grad_() for x in arrays]
    result = function(*tensors)
    grad = Maker()(*result.shape, low=-1, high=1)
    return grad, *[x.numpy() for x in torch.autograd.grad(result, tensors, torch.from_numpy(grad))]


def assume_a_window_fits(function, *arrays):
    try:
        assume(function(*map(torch.from_numpy, arrays)).numel())
    except RuntimeError:
        reject()


def call(api, *inputs):
    return og.call(api, *inputs, backend="numpy")


@QUICK
@given(pairs(1, 12), pairs(1, 7), pairs(1, 3), pairs(0, 3), st.booleans(), st.booleans())
def test_average_pools(sizes, kernel, stride, padding, ceil_mode, counts_padding):
    padding = [min(pad, taps // 2) for pad, taps in zip(padding, kernel, strict=True)]
    x, geometry = Maker()(2, *sizes), (kernel, stride, padding, ceil_mode, counts_padding)
    assume_a_window_fits(lambda x: F.avg_pool2d(x, *geometry), x)
    grad, expected = autograd(lambda x: F.avg_pool2d(x, *geometry), x)
    assert_close(call("AvgPool2dBackward", grad, x, *geometry), expected, 4)


@QUICK
@given(pairs(1, 9), pairs(1, 14))
def test_adaptive_pools(sizes, counts):
    x = Maker()(2, *sizes)
    grad, expected = autograd(lambda x: F.adaptive_avg_pool2d(x, counts), x)
    assert_close(call("AdaptiveAvgPool2dBackward", grad, x), expected, 4)


@QUICK
@given(pairs(1, 7), pairs(1, 3), pairs(1, 3), pairs(0, 3), pairs(1, 2), st.booleans())
def test_convolutions(sizes, kernel, stride, padding, dilation, transposed):
    x, weight = Maker()(2, 4, *sizes, low=-1, high=1), Maker()(4, 2, *kernel, low=-1, high=1)
    extra = [(max(pair) - 1) * transposed for pair in zip(stride, dilation, strict=True)]
    geometry = stride, padding, dilation, transposed, extra, 2
    assume_a_window_fits(lambda *xs: torch.convolution(*xs, None, *geometry), x, weight)
    grad, *expected = autograd(lambda *xs: torch.convolution(*xs, None, *geometry), x, weight)
    found = call("ConvolutionBackward", grad, x, weight, None, *geometry)
    for got, wanted in zip(found, [*expected, grad.sum((0, 2, 3))], strict=True):
        assert_close(got, wanted, 8)


@QUICK
@given(pairs(0, 5), st.lists(st.lists(st.integers(1, 2), max_size=3), min_size=2, max_size=2))
def test_ctc_with_any_lengths(frames, labels):
    """Among them no steps, no labels, and too few steps for the labels."""
    x = torch.from_numpy(Maker()(5, 2, 3)).log_softmax(2).numpy()
    targets, lengths = np.int64(labels[0] + labels[1]), list(map(len, labels))

    def loss(x):
        return F.ctc_loss(x, torch.from_numpy(targets), frames, lengths, 0, "none", True)

    grad, expected = autograd(loss, x)
    saved = call("CtcLoss", x, targets, frames, lengths, 0, True)
    assert_close(saved[0], loss(torch.from_numpy(x)).numpy(), 4)
    found = call("CtcLossBackward", grad, x, targets, frames, lengths, *saved, 0, True)
    assert_close(found, expected, 8)


def test_a_shared_batch_norm_is_that_of_the_whole_batch():
    make = Maker()
    x, weight, running = make(7, 3, 4), make(3), [make(3), make(3, low=1)]
    kept = [torch.from_numpy(vector.copy()) for vector in running]
    grad, *expected = autograd(lambda x, w: F.batch_norm(x, *kept, w, training=True), x, weight)
    shares, counts = [slice(2), slice(2, 2), slice(2, 7)], np.float32([8, 0, 20])
    rows = map(np.stack, zip(*[call("BatchNormStats", x[share]) for share in shares], strict=True))
    saved = call("BatchNormGatherStatsWithCounts", x, *rows, *running, 0.1, 1e-5, counts)
    sums = sum(np.stack(call("BatchNormReduceBackward", grad[s], x[s], *saved)) for s in shares)
    grad_input = call("BatchNormElemtBackward", grad, x, *saved, weight, *sums[:2], counts)
    found = grad_input, sums[2], *running
    for got, wanted in zip(found, [*expected, *[vector.numpy() for vector in kept]], strict=True):
        assert_close(got, wanted, 8)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("label", [3, -1])
def test_a_class_out_of_range_is_an_error(backend, label):
    x, target, one = Maker()(2, 3), np.int64([0, label]), np.ones((), np.float32)
    for api, inputs in (
        ("NLLLoss", (x, target, x[0])),
        ("NLLLossBackward", (one, x, target, x[0], "sum", -100, one)),
        ("CrossEntropyLoss", (x, target)),
    ):
        with pytest.raises(og.OpgraphError, match="index"):
            og.call(api, *inputs, backend=backend)


def test_what_only_the_950_accepts():
    halves, floats = ["f16[2,4,3]"] * 2, ["f32[2,2]", "f32[2,2]", "f32[4]"]
    grads = "f16[2,4,3]", "f32[4]", "f32[4]"
    pooled = "f16[1,2,2]", "f16[1,4,4]", "i64[1,2,2]", [2], [2], [0], [1], False, "f16[1,4,4]"
    for api, args in (
        ("GroupNormBackward", (*halves, *floats, 2, 4, 3, 2, [True] * 3, *grads)),
        ("CtcLoss", ("f32[6,1,5]", "i64[2]", [6], [2], 0, False, "f32[1]", "f32[1,6,5]")),
        ("MaxPool2dWithIndicesBackward", pooled),
    ):
        assert [og.check(api, *args, chip=chip).status for chip in ("910B", "950")] == [161002, 0]
