import math

import numpy as np
import torch

from tests.apis.harness import record
from tests.arrays import widened

NORMS = (2, 0, 0.5, 1, 1.5, 3, math.inf)


def cdist(x1, x2, p):
    return torch.cdist(x1, x2, p, compute_mode="donot_use_mm_for_euclid_dist")


def point_sets(make):
    for p in NORMS:
        x1, x2 = make(2, 5, 19), make(2, 4, 19)
        x2[0, 1] = x1[0, 2]
        x2[1, 0, :3] = x1[1, 0, :3]
        yield x1, x2, p
    yield make(5, 19, layout="transposed"), make(4, 19, layout="stepped"), 2
    yield make(2, 3, 5, 2), make(1, 3, 4, 2, layout="reversed"), 1
    yield make(0, 3), make(2, 3), 2
    yield make(2, 3), make(0, 3), 2
    yield make(2, 0), make(3, 0), 2


def with_gradients(make):
    for x1, x2, p in point_sets(make):
        points = [torch.from_numpy(np.array(widened(x))) for x in (x1, x2)]
        distances = cdist(*points, p).numpy().astype(x1.dtype)
        yield make.fitting(distances.shape), x1, x2, distances, p


def cdist_backward(grad, x1, x2, distances, p):
    return torch.ops.aten._cdist_backward(grad, x1.contiguous(), x2.contiguous(), p, distances)


record(
    "aclnnCdist",
    cdist,
    point_sets,
    difference="With p = 0, a NaN counts as one unequal pair, as on the 910B; PyTorch gives NaN.",
)
record("aclnnCdistBackward", cdist_backward, with_gradients, slack=8)


def rows(make):
    for p in NORMS:
        x = make(7, 19)
        x[5] = x[1]
        yield x, p
    for count in 0, 1, 2, 3, 40:
        yield make(count, 5, layout="transposed"), 2
    yield make(3, 0), 2
    yield make.special().reshape(-1, 1), 2


for name in "aclnnPdist", "aclnnPdistForward":
    record(name, torch.pdist, rows, difference="NaN counts as in aclnnCdist.")
