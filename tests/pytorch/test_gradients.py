"""Backward operators, losses over classes and windows, against torch eager and by their calls."""

import pytest
import torch
import torch.nn.functional as F

import opgraph as og
from tests.pytorch.eager import assert_like_eager, calls, randn

aten = torch.ops.aten
IMAGE, VOLUME, WEIGHT, VECTOR = randn(2, 4, 6, 5), randn(1, 2, 4, 5, 6), randn(6, 2, 3, 2), randn(4)
SCORES, CLASSES = randn(5, 4), torch.tensor([3, 0, 1, 1, 2])
PIXELS, TARGETS = torch.arange(60).reshape(2, 6, 5) % 4, torch.tensor([[1, 2], [3, 3]])
ALL = [True] * 3


def nll(suffix, target, reduction):
    def function(x):
        arguments = x, target, None, reduction, 1
        loss, total = getattr(aten, f"nll_loss{suffix}_forward")(*arguments)
        return loss, total, getattr(aten, f"nll_loss{suffix}_backward")(loss, *arguments, total)

    return function


LOG_PROBS, ALIGNED = randn(4, 2, 5).log_softmax(2), (TARGETS, [4, 2], [2, 2])
SAVED_BY_CTC = aten._ctc_loss(LOG_PROBS, *ALIGNED)


def ctc(x):
    return aten._ctc_loss_backward(VECTOR[:2], x, *ALIGNED, *SAVED_BY_CTC, 0, True)


def layer_norm(x):
    y, *saved = aten.native_layer_norm(x, [5], None, None, 1e-5)
    return aten.native_layer_norm_backward(
        y.sin(), x, [5], *saved, None, None, [True, False, False]
    )


def group_norm(x):
    y, *saved = aten.native_group_norm(x, VECTOR, VECTOR, 2, 4, 30, 2, 1e-5)
    return aten.native_group_norm_backward(y.sin(), x, *saved, VECTOR, 2, 4, 30, 2, ALL)


def batch_norm(x):
    saved = x.mean((0, 2, 3)), x.var((0, 2, 3)).rsqrt()
    return aten.native_batch_norm_backward(x.sin(), x, VECTOR, None, None, *saved, True, 0.1, ALL)


def convolution(x):
    geometry = [2, 1], [1], [1], False, [0], 2
    y = aten.convolution(x, WEIGHT, None, *geometry)
    return aten.convolution_backward(y, x, WEIGHT, None, *geometry, [True, True, False])[:2]


def conv_tbc(x):
    weight, bias = WEIGHT[:2, :, :, 0], VECTOR[:3]
    y = aten.conv_tbc(x[..., :2], weight, bias, 1)
    return y, *aten.conv_tbc_backward(y, x[..., :2], weight, bias, 1)


def max_pool(rank):
    def function(x):
        geometry = [2] * rank, [1] * rank, [1] * rank, [1] * rank, False
        y, indices = getattr(aten, f"max_pool{rank}d_with_indices")(x, *geometry)
        return getattr(aten, f"max_pool{rank}d_with_indices_backward")(y, x, *geometry, indices)

    return function


def other_pools(rank):
    def function(x):
        geometry = [3] * rank, [2] * rank, [1] * rank, True, False, None
        y = getattr(aten, f"avg_pool{rank}d")(x, *geometry)
        top, indices = getattr(aten, f"adaptive_max_pool{rank}d")(x, [3] * rank)
        return (
            getattr(aten, f"avg_pool{rank}d_backward")(y, x, *geometry),
            getattr(aten, f"_adaptive_avg_pool{rank}d_backward")(top, x),
            getattr(aten, f"adaptive_max_pool{rank}d_backward")(top, x, indices),
        )

    return function


def pads(x):
    grads = x, x[..., 1:, 2:], [2, 0, -1, 2]
    return aten.reflection_pad2d_backward(*grads), aten.replication_pad2d_backward(*grads)


def windows(x):
    folded = F.fold(F.unfold(x, 2, padding=1), (6, 5), 2, padding=1)
    return folded, aten.unfold_backward(x.unfold(-2, 3, 2), x.shape, -2, 3, 2)


def multilabel(x):
    return F.multilabel_margin_loss(x, PIXELS[0, :5, :4] - 1)


POOLS = "AvgPool{0}dBackward AdaptiveAvgPool{0}dBackward AdaptiveMaxPool{0}dBackward"
CASES = {
    "NLLLoss NLLLossBackward": (nll("", CLASSES, 1), SCORES),
    "NLLLoss": (nll("", CLASSES[0], 0), VECTOR),
    "NLLLoss2d NLLLoss2dBackward": (nll("2d", PIXELS, 0), IMAGE),
    "LogSoftmax NLLLoss": (lambda x: F.cross_entropy(x, CLASSES, VECTOR.abs()), SCORES),
    "MultilabelMarginLoss": (multilabel, SCORES),
    "CtcLossBackward": (ctc, LOG_PROBS),
    "LayerNormBackward": (layer_norm, IMAGE),
    "GroupNormBackward": (group_norm, IMAGE),
    "BatchNormBackward": (batch_norm, IMAGE),
    "ConvolutionBackward": (convolution, IMAGE),
    "ConvTbc ConvTbcBackward": (conv_tbc, IMAGE[0]),
    "MaxPool2dWithMaskBackward": (max_pool(2), IMAGE),
    "MaxPool3dWithArgmaxBackward": (max_pool(3), VOLUME),
    POOLS.format(2): (other_pools(2), IMAGE),
    POOLS.format(3): (other_pools(3), VOLUME),
    "ReflectionPad2dBackward ReplicationPad2dBackward": (pads, IMAGE),
    "Im2col Im2colBackward UnfoldGrad": (windows, IMAGE),
}


@pytest.mark.parametrize("apis", CASES)
def test_values_and_calls(apis):
    function, x = CASES[apis]
    graph = assert_like_eager(function, x, atol=1e-4, rtol=1e-4)
    assert {f"aclnn{name}" for name in apis.split()} <= set(calls(graph))
    assert not any(call.refusal for call in og.launches(graph).calls)


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_ctc_loss_with_lengths_that_are_numbers(reduction):
    def loss(x):
        return torch.nn.functional.ctc_loss(x, *ALIGNED, reduction=reduction, zero_infinity=True)

    graph = og.from_torch(loss, (LOG_PROBS,))
    assert "aclnnCtcLoss" in [call.api for call in og.launches(graph).calls]
    torch.testing.assert_close(torch.as_tensor(og.compile(graph)(LOG_PROBS)), loss(LOG_PROBS))
