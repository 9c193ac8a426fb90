"""Scatters, sorts and products among views and writes, fed by gathers, casts and transposes.

`python -m tests.cpu.test_mixed_programs --count 5000` checks more of them.
"""

import math
from unittest import mock

import numpy as np

import opgraph as og
from opgraph import l0
from opgraph.backends.cpu.planning import scatters
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.scatter import scatter
from opgraph.passes.fusion import library_steps
from tests.cpu.graphs import RandomProgram, run
from tests.poison import poison_memory
from tests.programs import check_seeds, seed_parser


class MixedProgram(RandomProgram):
    dtypes = (dt.float32, dt.float32, dt.float64, dt.int64)
    most_moves = 4

    def __init__(self, seed):
        super().__init__(seed, sizes=(1, 2, 3, 9, 17, 40), most_elements=20_000)

    def moves(self):
        plain = [self.binary, self.view, self.reduce, self.reshape, self.update, self.take]
        return plain + [self.scatter, self.scatter, self.sort, self.product] * 2

    def some_axis(self, x):
        return self.random.choice([0, self.random.randrange(x.ndim)])

    def indices(self, shape, axis, low, high):
        """They repeat along most other axes, as those of whole rows do."""
        sizes = [self.random.choice([1, 1, 1, size]) for size in shape]
        dtype = self.random.choice([dt.int32, dt.int64])
        return self.new_input(views.replaced(sizes, axis, shape[axis]), low, high, dtype)

    def operand(self, shape, dtype):
        """Perhaps gathered, then cast, then transposed."""
        order = self.random.sample(range(len(shape)), len(shape))
        stored = tuple(shape[axis] for axis in order)
        held = self.random.choice([dtype, dt.float16]) if dtype.is_float else dtype
        x = self.shaped(stored, held)
        if self.random.random() < 0.6:
            axis = self.some_axis(x)
            x = l0.Take(x, self.indices(stored, axis, 0, stored[axis]), axis=axis)
        return views.permute(x.to(dtype), np.argsort(order).tolist())

    def scatter(self, x):
        if not x.ndim or x.spec.is_empty:
            return x
        axis, skips = self.some_axis(x), self.random.random() < 0.3
        shape = views.replaced(x.shape, axis, self.random.choice([x.shape[axis], *self.sizes]))
        if math.prod(shape) > self.most_elements:
            return x
        index = self.indices(shape, axis, -skips, x.shape[axis])
        updates = self.operand(shape, x.dtype)
        return scatter(x, index, updates, axis, self.random.choice(["set", "sum", "max"]), skips)

    def sort(self, x):
        if not x.ndim or x.spec.is_empty:
            return x
        axis = self.random.randrange(x.ndim)
        ranks = self.indices(x.shape, axis, 0, x.shape[axis])
        choices = [
            l0.Argsort(x, axis=axis),
            l0.PartialArgsort(x, k=1, axis=axis, descending=self.random.random() < 0.5),
            l0.OrderStatistic(x, ranks, axis=axis),
        ]
        return self.random.choice(choices).to(x.dtype)

    def product(self, x):
        if x.ndim < 2 or x.spec.is_empty or not x.dtype.is_float:
            return x
        shape = x.shape[-1], self.random.choice(self.sizes)
        return self.bounded(l0.MatMul(x, self.operand(shape, x.dtype)))


def check(seed):
    """With low thresholds, so that small tensors take the code for large ones. Zeros are equal."""
    program = MixedProgram(seed)
    graph = program.grouped() if seed % 2 else og.optimize(program.graph)
    arrays, copies = program.arrays, [x.copy() for x in program.arrays]
    expected = run(graph, copies, "numpy") + copies
    with (
        mock.patch.multiple(scatters, MANY_UPDATES=8, _THREAD_WORK=50),
        mock.patch.multiple(library_steps, FEW_PAIRS=0, SHORT_ROW=1),
    ):
        for got, wanted in zip(run(graph, arrays) + arrays, expected, strict=True):
            np.testing.assert_array_equal(got, wanted, f"seed {seed}", strict=True)


def test_mixed_programs_match_numpy():
    for seed in range(200):
        check(seed)


if __name__ == "__main__":
    poison_memory()
    check_seeds(check, seed_parser("Check scatters, sorts and products in programs.").parse_args())
