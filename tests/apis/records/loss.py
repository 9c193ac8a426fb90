import numpy as np
import torch
import torch.nn.functional as F

from opgraph.ir import dtypes as dt
from tests.apis.harness import elementwise, record

REDUCTIONS = ("none", "mean", "sum")


def broadcasting(function):
    def reference(x, target, reduction, *others):
        return function(*torch.broadcast_tensors(x, target), reduction, *others)

    return reference


def by_name(function):
    return broadcasting(lambda x, target, reduction: function(x, target, reduction=reduction))


def l1_samples(make):
    for reduction in ("none", "sum") if make.dtype.is_integer else REDUCTIONS:
        yield from elementwise(2, reduction)(make)


def pairs(*plain, reductions=REDUCTIONS, **options):
    """Samples (x, target, reduction, *plain): every kind unreduced, and a few reduced."""

    def samples(make):
        yield from elementwise(2, "none", *plain, **options)(make)
        for index, reduction in enumerate(reductions[1:]):
            dense, _, empty, *others = elementwise(2, reduction, *plain, **options)(make)
            yield from (dense, empty, others[index % len(others)])

    return samples


def joined(*several):
    return lambda make: (inputs for samples in several for inputs in samples(make))


def kl_pairs(**options):
    def samples(make):
        reductions = (*REDUCTIONS, "batchmean")
        for x, target, *plain in pairs(False, reductions=reductions, low=0.01, high=1, **options)(
            make
        ):
            target[target == np.inf] = 2  # no probability, and inf - inf in PyTorch's form
            yield x, target, *plain
        yield make(4, 1), make(4, 19, high=0), "sum", True
        yield make(3, 19), make(3, 19, high=0), "none", True

    return samples


def cross_entropies(weights, low, high):
    """Samples (x, target, *weights, reduction), with x between the bounds and at them."""

    def samples(make):
        for x, target, reduction in pairs(broadcasts=False, special=False, low=0, high=1)(make):
            x[...] = make.fitting(x.shape, low=low, high=high)
            yield x, target, *[None] * weights, reduction
        for reduction in "none", "mean":
            given = [make(3, 19, low=0), make(19, low=0)][-weights:]
            yield make(3, 19, low=low, high=high), make(3, 19, low=0, high=1), *given, reduction
        edges = np.array([low, high, 0.5, 0, 1, 1e-7]).astype(make.dtype.numpy)
        x, target = np.meshgrid(edges, edges[2:5])
        yield x, target, *[None] * weights, "none"

    return samples


PROBABILITIES, LOGITS = cross_entropies(1, 0, 1), cross_entropies(2, -30, 30)
SMOOTH = joined(pairs(1.5), lambda make: [(make(3, 19), make(3, 19), "none", 0)])

l1_loss, mse_loss = by_name(F.l1_loss), by_name(F.mse_loss)


@broadcasting
def soft_margin_loss(x, target, reduction):
    terms = -F.logsigmoid(x * target)
    return {"none": terms, "mean": terms.mean(), "sum": terms.sum()}[reduction]


@broadcasting
def smooth_l1_loss(x, target, reduction, beta):
    return F.smooth_l1_loss(x, target, reduction=reduction, beta=beta)


@broadcasting
def kl_div(x, target, reduction, log_target):
    return F.kl_div(x, target, reduction=reduction, log_target=log_target)


def mse_loss_out(x, target, reduction):
    terms = mse_loss(x, target, "none")
    return terms if reduction == "none" else getattr(terms, reduction)(0)


def binary_cross_entropy(x, target, weight, reduction):
    return F.binary_cross_entropy(x, target, weight, reduction=reduction)


def with_logits(x, target, weight, pos_weight, reduction):
    """In float64, because PyTorch's form subtracts large terms."""
    x, target, weight, pos_weight = (
        t if t is None else t.double() for t in (x, target, weight, pos_weight)
    )
    loss = F.binary_cross_entropy_with_logits(
        x, target, weight, pos_weight=pos_weight, reduction=reduction
    )
    return loss.float()


record("aclnnL1Loss", l1_loss, l1_samples, dtypes=dt.CORE_FLOATS | {dt.int64})
record("aclnnMseLoss", mse_loss, pairs())
record("aclnnMseLossOut", mse_loss_out, pairs())
record("aclnnSmoothL1Loss", smooth_l1_loss, SMOOTH)
record(
    "aclnnSoftMarginLoss",
    soft_margin_loss,
    pairs(),
    difference="A large loss stays finite; PyTorch overflows where e^(-target * self) does.",
)
record("aclnnKlDiv", kl_div, kl_pairs())
record(
    "aclnnBinaryCrossEntropy",
    binary_cross_entropy,
    PROBABILITIES,
    difference="A self outside [0, 1] gives NaN; PyTorch raises an error.",
)
record(
    "aclnnBinaryCrossEntropyWithLogits",
    with_logits,
    LOGITS,
    difference="A self of -inf with a target above 0 gives inf; PyTorch gives NaN.",
)
