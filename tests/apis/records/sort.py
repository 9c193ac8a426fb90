import numpy as np
import torch

from tests.apis.harness import record

STABLE = "Equal values always keep their order, which PyTorch promises only for stable=True."


def orders(make):
    """A tensor, dim and descending."""
    twice = np.tile(make.special(), 2)
    yield make(3, 37), -1, False
    yield make(9, 3, layout="transposed"), 0, True
    yield twice, 0, False
    yield twice, 0, True
    yield make(), 0, True
    yield make(2, 0), 1, True


def sort(x, _stable, dim, descending):
    return tuple(torch.sort(x, stable=True, dim=dim, descending=descending))


def sort_samples(make):
    for index, (x, dim, descending) in enumerate(orders(make)):
        yield x, index % 2 == 0, dim, descending


def topk(x, k, dim, largest):
    values = torch.topk(x, k, dim, largest).values
    order = torch.argsort(x, stable=True, dim=dim, descending=largest)
    return values, order.narrow(dim, 0, k) if x.ndim else order


def topk_samples(make):
    for x, dim, largest in orders(make):
        yield x, min(5, x.shape[dim]) if x.ndim else 1, dim, largest


record("aclnnSort", sort, sort_samples, slack=0, difference=STABLE)
record("aclnnArgsort", lambda x, *how: sort(x, True, *how)[1], orders, difference=STABLE)
record(
    "aclnnTopk", topk, topk_samples, slack=0, difference=f"{STABLE} The result is always sorted."
)
