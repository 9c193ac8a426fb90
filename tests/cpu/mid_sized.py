"""Seeded random programs that are large enough to be tiled, staged, cut and shared by threads.

As a command, it compares any number of them with the numpy back end:

    python -m tests.cpu.mid_sized --count 20000
"""

import functools
import math
from unittest import mock

import opgraph as og
from opgraph import l0
from opgraph.backends.cpu import executable
from opgraph.backends.cpu.native.llvm import _X86_LEVELS, Processor, processor
from opgraph.backends.cpu.planning import tiling
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from tests.cpu.graphs import RandomProgram, assert_matches_numpy, fused
from tests.poison import poison_memory
from tests.programs import check_seeds, seed_parser

DTYPES = (*[dt.float32] * 6, dt.float64, dt.float16, dt.bfloat16, dt.int8, dt.int16, dt.int32)
DTYPES += (dt.int64,)
RANKS = (1, 2, 2, 2, 2, 2, 3, 3, 3, 4)


class MidSizedProgram(RandomProgram):
    """Of 2^11 to 2^19 elements, in mixed dtypes, and mostly reductions, scans and transposes."""

    dtypes = DTYPES
    most_moves = 5

    def __init__(self, seed):
        super().__init__(seed, sizes=(1, 2, 3, 17, 130), most_elements=2**20)

    def first_shape(self):
        """Sizes lie at or beside a power of two half the time, as thresholds do."""
        draw = self.random
        bits, evenness = draw.triangular(11, 19.5, 18.5), draw.choice([1, 6, 30])
        shares = [draw.gammavariate(evenness, 1) for _ in range(draw.choice(RANKS))]
        shape = []
        for share in shares:
            power = bits * share / sum(shares)
            beside = max(1, 2 ** round(power) + draw.choice([-1, 0, 1]))
            shape.append(draw.choice([beside, round(2**power)]))
        while math.prod(shape) > self.most_elements // 2:
            shape[shape.index(max(shape))] //= 2
        return shape

    def moves(self):
        often = [*[self.normalize] * 4, self.transpose, self.scan, self.cast, self.reduce]
        return super().moves() + often * 3

    def shaped(self, shape, dtype):
        other = self.random.choice([dtype, dtype, self.random.choice(self.dtypes)])
        found = super().shaped(shape, other)
        return found if other is dtype else self.bounded(found).to(dtype)

    def axes(self, x):
        if x.ndim and self.random.random() < 0.6:
            return (self.random.randrange(x.ndim),)
        return super().axes(x)

    def unary(self, x):
        """Positions would overflow a half type, and make sums inexact."""
        return self.wrapped(super().unary(_summable(x))).to(x.dtype)

    def cast(self, x):
        return self.bounded(x).to(self.random.choice(self.dtypes))

    def transpose(self, x):
        return views.permute(x, self.random.sample(range(x.ndim), x.ndim))

    def reduce(self, x, keepdims=None):
        return super().reduce(_summable(x), keepdims).to(x.dtype)

    def scan(self, x):
        return super().scan(_summable(x)).to(x.dtype)

    def wrapped(self, total):
        """A mask is quicker than a remainder, to compile and in NumPy."""
        return (total.to(dt.int32) & 63).to(total.dtype)

    def normalize(self, x):
        """Like softmax, it may use a costly term in two passes."""
        if self.random.random() < 0.25:
            x = l0.IntDiv(x.to(dt.int32) * 5, 3).to(x.dtype)
        return super().normalize(x)


def _summable(x):
    """A half type would overflow."""
    return x.to(dt.float32) if x.dtype.is_half else x


@functools.cache
def other_processors():
    """Those whose kernels differ. Masks that this one lacks, LLVM makes from other instructions."""
    own = processor()
    if not own.is_x86:
        return [own]
    other_masks = own.features.symmetric_difference(_X86_LEVELS["x86-64-v4"])
    baseline = Processor("x86-64", frozenset(_X86_LEVELS["x86-64"]))
    like_aarch64 = Processor(own.name, frozenset())
    return [Processor(own.name, other_masks), baseline, like_aarch64]


def check(seed):
    """Some programs see small caches, so that they take the kernels for far larger tensors."""
    program = MidSizedProgram(seed)
    draw = program.random
    graph = draw.choice([fused(program.graph), program.grouped()])
    threads, shrink = draw.choice([1, 2, 2, 3, 8]), draw.choice([1, 1, 64, 512])
    caches = {name: getattr(tiling, name) // shrink for name in ("_NEAR_CACHE", "_FAR_CACHE")}
    target = draw.choice(other_processors()) if draw.random() < 0.2 else processor()
    og.set_num_threads(threads)
    try:
        with (
            mock.patch.multiple(tiling, **caches),
            mock.patch.object(executable, "processor", lambda: target),
        ):
            assert_matches_numpy(graph, program.arrays, f"seed {seed}")
    finally:
        og.set_num_threads(None)


if __name__ == "__main__":
    poison_memory()
    check_seeds(check, seed_parser("Check mid-sized programs against numpy.").parse_args())
