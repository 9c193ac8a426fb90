import numpy as np
import torch

from opgraph.ir import dtypes as dt
from tests.apis.harness import elementwise, record
from tests.apis.pairs import chained, on_numbers, scalar_kinds, tame_integers, tensors

BOUND_SATURATES = "An integer bound outside the tensor's range saturates, where PyTorch raises."


def mask_for(shape, make):
    return np.asarray(make.random.random(shape) < 0.5)


def selections(make):
    for x, y in tensors()(make):
        yield mask_for(x.shape[-2:], make), x, y
    yield make(3, 1, low=0, high=2, dtype="uint8"), make(5), make()


def masked(value):
    def samples(make):
        for (x,) in elementwise()(make):
            yield x, mask_for(x.shape[-2:], make), value(make)
        yield make(2, 3, 4), make(3, 1, dtype="bool"), value(make)

    return samples


def scalar_bounds(make):
    bounds = [(1, 3), (None, 2), (np.int8(1), None), (3, 1)]
    bounds.append((-0.5, 2.5) if make.dtype.is_float else (0, 100))
    for (x,), (low, high) in zip(elementwise()(make), bounds, strict=True):
        yield x, low, high


def one_bound(make):
    yield make(3, 5), None, make(5)
    yield make(3, 5), make(3, 1, dtype="bool"), None


def weights(make):
    for weight in 0.25, 1, np.float32(-1.5):
        yield from elementwise(2, weight, special=False)(make)


def three_and_value(**options):
    def samples(make):
        yield from elementwise(3, 2, **options)(make)
        if make.dtype.is_float:
            yield make(2, 5), make(5, dtype="int64"), make(2, 1), -0.3

    return samples


def addcdiv(x, a, b, value):
    if x.is_floating_point():
        return torch.addcdiv(x, a, b, value=value)
    return x + torch.div(value * a, b, rounding_mode="trunc")


masked_fill = on_numbers(torch.masked_fill)

record("aclnnSWhere", lambda mask, x, y: torch.where(mask.bool(), x, y), selections, dtypes=dt.ALL)
record("aclnnInplaceMaskedFillScalar", masked_fill, masked(lambda m: scalar_kinds(m.dtype)[-1]))
record("aclnnInplaceMaskedFillTensor", masked_fill, masked(lambda make: make()))
record("aclnnClamp", on_numbers(torch.clamp), scalar_bounds, slack=0, difference=BOUND_SATURATES)
record("aclnnClampTensor", torch.clamp, chained(elementwise(3), one_bound), slack=0)
record("aclnnLerp", torch.lerp, elementwise(3))
record("aclnnLerps", on_numbers(torch.lerp), weights)
record("aclnnAddcmul", lambda x, a, b, v: torch.addcmul(x, a, b, value=v), three_and_value())
record(
    "aclnnAddcdiv",
    addcdiv,
    tame_integers(three_and_value),
    difference="int64, which CANN accepts and PyTorch refuses, divides toward zero.",
)
