"""The references are PyTorch's automatic derivatives of the losses' own references."""

import numpy as np
import torch

from opgraph.ir import dtypes as dt
from tests.apis.harness import record
from tests.apis.records import loss
from tests.apis.records.activation_grad import gradients


def with_gradient(samples):
    """Each sample, after a gradient of the shape that its loss has."""

    def extended(make):
        for x, target, *others in samples(make):
            is_reduced = not any(isinstance(item, str) and item == "none" for item in others)
            shape = () if is_reduced else np.broadcast_shapes(x.shape, target.shape)
            yield make.fitting(shape), x, target, *others

    return extended


def for_self(function, summed=False):
    """Unless `summed`, the gradient keeps the shape that self is broadcast to."""

    def reference(grad, x, target, *others):
        x = x if summed else torch.broadcast_tensors(x, target)[0]
        return gradients(lambda x: function(x, target, *others), grad, x)

    return reference


def for_target(function):
    def reference(grad, x, target, *others):
        return gradients(lambda target: function(x, target, *others), grad, target)

    return reference


PAIRS = with_gradient(loss.pairs())

record("aclnnL1LossBackward", for_self(loss.l1_loss), PAIRS, dtypes=dt.CORE_FLOATS)
record("aclnnMseLossBackward", for_self(loss.mse_loss), PAIRS)
record("aclnnSmoothL1LossBackward", for_self(loss.smooth_l1_loss), with_gradient(loss.SMOOTH))
record(
    "aclnnSoftMarginLossBackward",
    for_self(loss.soft_margin_loss),
    PAIRS,
    difference="The result stays finite; PyTorch gives NaN where e^(-target * self) overflows.",
)
record(
    "aclnnBinaryCrossEntropyBackward",
    for_self(loss.binary_cross_entropy),
    with_gradient(loss.PROBABILITIES),
)
record(
    "aclnnBinaryCrossEntropyWithLogitsBackward",
    for_self(loss.with_logits),
    with_gradient(loss.LOGITS),
)
record(
    "aclnnBinaryCrossEntropyWithLogitsTargetBackward",
    for_target(loss.with_logits),
    with_gradient(loss.LOGITS),
)
record("aclnnKlDivBackward", for_self(loss.kl_div, summed=True), with_gradient(loss.kl_pairs()))
record(
    "aclnnKlDivTargetBackward",
    for_target(loss.kl_div),
    with_gradient(loss.kl_pairs(special=False)),
    slack=4,
    difference="A target of 0 gives an infinity, as the formula says; PyTorch gives NaN.",
)
