import torch

from tests.apis.harness import record
from tests.arrays import LAYOUTS


def along_each_axis(make):
    for layout in LAYOUTS:
        for dim in 0, 1, -1:
            yield make(3, 5, 19, low=-2, high=2, layout=layout), dim
    yield make(), 0
    yield make(0, 3), 0
    yield make.special(), 0


def cumprod(x, dim, dtype=None):
    return torch.cumprod(x, dim, dtype=x.dtype)


def with_own_dtype(make):
    return ((*inputs, make.dtype) for inputs in along_each_axis(make))


record("aclnnCumprod", cumprod, with_own_dtype)
record("aclnnInplaceCumprod", cumprod, along_each_axis)
