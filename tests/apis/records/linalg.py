import itertools

import numpy as np
import torch

from tests.apis.harness import record


def systems(make):
    def matrices(*batch, size, **options):
        """Far from singular, with values in the triangle that must not be read."""
        a = make.fitting((*batch, size, size), low=-0.3, high=0.3, **options)
        a[..., np.arange(size), np.arange(size)] += 2
        return a

    transposes = [False] if make.dtype.is_complex else [False, True]
    for flags in itertools.product([False, True], transposes, [False, True]):
        yield make(2, 5, 3), matrices(2, size=5), *flags
    yield make(4, 2, layout="stepped"), matrices(3, size=4, layout="transposed"), True, False, False
    yield make(2, 1, 1, 4), matrices(3, size=1), False, False, False
    yield make(0, 2), matrices(size=0), True, False, False
    yield make(0, 3, 2), matrices(size=3), True, False, False


record("aclnnTriangularSolve", torch.triangular_solve, systems, slack=8)
