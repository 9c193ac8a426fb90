import numpy as np
import torch
from torch.nn import functional

from tests.apis.harness import record

STATISTICS = "The statistics that the call allocates are float32, also for half types."


def one_bad_row(make, *shape):
    x = make(*shape)
    x.flat[0] = np.nan
    x[-1] = 3  # no variance
    return x


def rows(make):
    x = make(3, 37)
    yield x, x.shape[1:], make(37), make(37), 1e-5
    yield make(2, 3, 4, layout="transposed"), (3, 4), make(3, 4, layout="stepped"), None, 0.5
    yield make(3, 37, low=20, high=28), (37,), None, make(37, dtype="float32"), 1e-5
    yield one_bad_row(make, 3, 8), (8,), None, None, 1e-5
    yield make(0, 4), (4,), make(4), make(4), 1e-5
    yield make(2, 0), (0,), None, None, 1e-5


def layer_norm(x, shape, weight, bias, eps, _mode=0):
    result, mean, rstd = torch.native_layer_norm(x, shape, weight, bias, eps)
    if not shape[0]:  # PyTorch leaves these unset
        mean, rstd = torch.zeros_like(mean), torch.full_like(rstd, np.nan)
    return result, mean.numpy(), rstd.numpy()


def rows_with_modes(make):
    for index, inputs in enumerate(rows(make)):
        yield *inputs, index % 3


def rms_norm(x, gamma, eps):
    axes = tuple(range(-gamma.ndim, 0))
    rstd = (x.square().mean(axes, keepdim=True) + eps).rsqrt()
    return functional.rms_norm(x, gamma.shape, gamma, eps), rstd.numpy()


def rms_rows(make):
    for x, shape, weight, _, eps in rows(make):
        yield x, make(*shape, dtype="float32") if weight is None else weight, eps


def groups(make):
    batch, channels, height, width = make.size(2), 3 * make.size(2), make.size(5), make.size(3)
    x, factors = make.fitting((batch, channels, height, width)), make.fitting((2, channels))
    yield x, *factors, batch, channels, height * width, 3, 1e-5
    yield make(2, 6, 5, layout="reversed"), None, make(6, layout="stepped"), 2, 6, 5, 6, 0.5
    yield one_bad_row(make, 3, 8), make(8), None, 3, 8, 1, 1, 0.5
    yield make(0, 4, 3), None, None, 0, 4, 3, 2, 1e-5


def channels(make):
    """An input, weight, bias, mean and variance."""
    yield make(2, 3, 5, 7), make(3), make(3), make(3), make(3, low=0.5)
    statistics = make(4, dtype="float32"), make(4, low=0.5, dtype="float32")
    yield make(9, 4, layout="transposed"), None, None, *statistics
    yield one_bad_row(make, 2, 3, 5), make(3, layout="stepped"), None, make(3), make(3, low=0.5)


def batch_norm_samples(make):
    for training in False, True:
        for tensors in channels(make):
            yield *tensors, training, 0.25, 1e-3
    yield make(4, 3, 5), None, None, None, None, True, 0.1, 1e-5
    yield make(0, 3, 5), None, None, make(3), make(3, low=1), False, 0.1, 1e-5


def batch_norm(x, weight, bias, mean, variance, training, momentum, eps):
    result = functional.batch_norm(x, mean, variance, weight, bias, training, momentum, eps)
    if not training:
        return result, np.empty(0, np.float32), np.empty(0, np.float32)
    variance, mean = torch.var_mean(x, (0, *range(2, x.ndim)), correction=0)
    return result, mean.numpy(), variance.numpy()


def batch_norm_elemt(x, weight, bias, mean, invstd):
    """PyTorch has no CPU kernel of this name."""
    variance = invstd.double() ** -2 - 1e-9
    others = [None if t is None else t.double() for t in (mean, variance, weight, bias)]
    return functional.batch_norm(x.double(), *others, eps=1e-9).float()


record("aclnnLayerNorm", layer_norm, rows, slack=8, difference=STATISTICS)
record("aclnnFastLayerNorm", layer_norm, rows, slack=8, difference=STATISTICS)
record(
    "aclnnLayerNormWithImplMode",
    layer_norm,
    rows_with_modes,
    slack=8,
    difference=f"{STATISTICS} Every implMode computes in float32.",
)
record("aclnnRmsNorm", rms_norm, rms_rows, difference="epsilon defaults to CANN's 1e-6.")
record(
    "aclnnGroupNorm",
    lambda x, *others: torch.native_group_norm(x.contiguous(), *others),
    groups,
    slack=8,
)
record(
    "aclnnBatchNorm",
    batch_norm,
    batch_norm_samples,
    slack=4,
    difference=(
        "In training saveInvstd holds the biased variance, as on the 910B. Null running statistics"
        f" count as mean 0 and variance 1. {STATISTICS}"
    ),
)
record("aclnnBatchNormElemt", batch_norm_elemt, channels, slack=4)
