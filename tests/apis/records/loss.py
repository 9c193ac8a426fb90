import torch.nn.functional as F

from opgraph.ir import dtypes as dt
from tests.apis.harness import elementwise, record


def l1_loss(x, target, reduction):
    shape = (x + target).shape
    return F.l1_loss(x.expand(shape), target.expand(shape), reduction=reduction)


def l1_samples(make):
    for reduction in ("none", "sum") if make.dtype.is_integer else ("none", "mean", "sum"):
        yield from elementwise(2, reduction)(make)


record("aclnnL1Loss", l1_loss, l1_samples, dtypes=dt.CORE_FLOATS | {dt.int64})
