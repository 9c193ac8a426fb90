"""Random products and convolutions, with work fused into them, on every kind of processor.

`python -m tests.cpu.test_products --count 5000` checks more of them.
"""

import contextlib
import math
import random
from unittest import mock

import numpy as np
import pytest

import opgraph as og
from opgraph import l0
from opgraph.backends.cpu import executable
from opgraph.backends.cpu.native.llvm import Processor, processor
from opgraph.backends.cpu.planning import plan
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from tests.arrays import LAYOUTS, assert_same_bits, laid_out
from tests.cpu.graphs import fused, graph_of, run
from tests.cpu.mid_sized import other_processors
from tests.cpu.test_memory_safety import fenced
from tests.poison import poison_memory
from tests.programs import check_seeds, seed_parser

SIZES = (1, 2, 4, 5, 7, 8, 13, 16, 33, 50, 64, 100, 131, 270, 600)
DTYPES = ("float32", "float32", "float32", "float64", "bfloat16", "float16")
MOST_PRODUCTS = 4_000_000


def processors():
    """The last has aarch64's tiles and no masks, in this machine's instructions."""
    return [processor(), *other_processors(), Processor(processor().name, frozenset())]


def in_halves(x):
    """Splits each axis of even size."""
    return l0.Reshape(x, shape=tuple(m for n in x.shape for m in ([n] if n % 2 else [2, n // 2])))


def product(draw, dtype):
    """A function, and the shapes of its arguments."""
    sizes = [MOST_PRODUCTS] * 2
    while math.prod(sizes) > MOST_PRODUCTS:
        batch = [draw.choice([1, 2, 3, 9]) for _ in range(draw.randrange(3))]
        rows, depth, columns = draw.choices(SIZES, k=3)
        depth = draw.choice([depth] * 7 + [draw.randrange(4600, 10_000)])
        sizes = [*batch, rows, depth, columns]
    x, y = [[draw.choice([n, n, 1]) for n in batch] for _ in range(2)]
    shapes = [(*x, rows, depth), (*y, depth, columns), (columns,), (rows, columns)]
    return draw.choice(
        [
            lambda x, y, *_: l0.MatMul(x, y),
            lambda x, y, scale, _: l0.MatMul(x, y * scale).to("float32"),
            lambda x, y, bias, other: l0.Maximum(l0.MatMul(-x, y) + bias, other),
            lambda x, y, *_: views.permute(l0.MatMul(x, y), [*range(1, x.ndim), 0]),
            lambda x, y, *_: -in_halves(l0.MatMul(x, y)),
            lambda x, y, _, other: [total := l0.MatMul(x, y), total < other],
        ]
    ), shapes


def distances(draw, dtype):
    rows, columns, depth = draw.choices(SIZES[:-2], k=3)
    shapes = [(2, rows, 1, depth), (draw.choice([1, 2]), 1, columns, depth)]
    return lambda x, y: l0.Cdist(x, y, p=2.0, axes=(3,)), shapes


def convolution(draw, dtype):
    rank = draw.choice([1, 2, 2, 2, 3])
    products = math.inf
    while products > MOST_PRODUCTS:
        groups, width, filters = draw.choice(
            [
                (1, draw.choice(SIZES), draw.choice(SIZES)),
                (1, draw.choice(SIZES), draw.choice(SIZES)),
                (draw.choice(SIZES), 1, draw.choice([1, 1, 2])),
                (3, draw.choice(SIZES), draw.choice(SIZES)),
            ]
        )
        kernel = tuple(draw.choices([1, 2, 3, 3, 3], k=rank))
        sides = [draw.choice([5, 7, 14, 19, 40, 120]) for _ in kernel]
        shapes = [
            (draw.choice([1, 1, 2]), groups * width, *sides),
            (groups * filters, width, *kernel),
        ]
        products = math.prod(shapes[0]) * filters * math.prod(kernel)
    geometry = {
        "strides": tuple(draw.choices([1, 1, 2, 3], k=rank)),
        "pads": tuple((draw.randrange(n), draw.randrange(n)) for n in kernel),
        "dilations": tuple(draw.choices([1, 1, 2], k=rank)),
        "groups": groups,
        "dtype": dt.as_dtype(dtype),
    }

    extra = tuple(draw.randrange(stride) for stride in geometry["strides"])

    def forward(x, weight, bias):
        return l0.Maximum(l0.Conv(x, weight, bias, **geometry), 0)

    def gradients(x, weight, _):
        grad = l0.Sign(l0.Conv(x, weight, **geometry))
        return [
            l0.ConvBackpropFilter(x, grad, kernel=kernel, **geometry),
            l0.ConvTranspose(grad, weight, output_padding=extra, **geometry),
        ]

    return draw.choice([forward, forward, gradients]), [*shapes, (groups * filters,)]


@contextlib.contextmanager
def fenced_runs(draw):
    """Gives a `run` for one random processor, with random layouts and threads and guard pages."""
    target, at_end = draw.choice([processor(), *processors()]), draw.random() < 0.7
    poisoned = plan.allocate

    def run_fenced(graph, arrays, **sizes):
        og.set_num_threads(draw.choice([1, 2, 3, 8]))
        layouts = draw.choices([*LAYOUTS, *LAYOUTS[:2] * 3], k=len(arrays))
        return run(graph, [fenced(x, at_end) for x in map(laid_out, arrays, layouts)], **sizes)

    try:
        with (
            mock.patch.object(executable, "processor", lambda: target),
            mock.patch.object(plan, "allocate", lambda *like: fenced(poisoned(*like), at_end)),
        ):
            yield run_fenced
    finally:
        og.set_num_threads(None)


def check(seed):
    """Whole numbers give `numpy`'s values; others the same bits in any layout, fused or not."""
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    dtype = dt.as_dtype(draw.choice(DTYPES)).numpy
    function, shapes = draw.choice([product, convolution] * 3 + [distances])(draw, dtype)
    whole = [numbers.choice([-2, -1, 1, 2], shape).astype(dtype) for shape in shapes]
    rough = [numbers.standard_normal(shape).astype(dtype) for shape in shapes]
    apart = graph_of(function, *whole).replace(kernels=())
    graph = draw.choice([fused, og.optimize])(apart)
    with fenced_runs(draw) as run_fenced:
        for got, wanted in zip(run_fenced(graph, whole), run(graph, whole, "numpy"), strict=True):
            np.testing.assert_array_equal(got.astype(float), wanted.astype(float), f"seed {seed}")
        for got, wanted in zip(run_fenced(graph, rough), run_fenced(apart, rough), strict=True):
            assert_same_bits(got, wanted, f"seed {seed}")


@pytest.mark.parametrize("seed", range(60))
def test_random_contractions(seed):
    check(seed)


@pytest.mark.parametrize("depth", [128, 4608, 4609, 10**6])
def test_the_error_is_bounded_at_any_depth(depth):
    """The worst case: after a 1, every term is just too small to change the sum."""
    x = np.full((8, depth), 0.999 * 2**-24, np.float32)
    x[:4, 0], x[4:] = 1, 0.1
    y = np.broadcast_to(np.float32(1), (depth, 8))
    (got,) = run(graph_of(l0.MatMul, x, y), [x, y])
    np.testing.assert_allclose(got[:, 0], x.sum(1, np.float64), rtol=1e-5)


def test_a_layer_is_one_native_run():
    x, weight = np.ones((300, 200), np.float16), np.ones((200, 400), np.float16)
    graph = graph_of(lambda x, y: l0.Tanh(l0.MatMul(x, y)), x, weight)
    assert executable.Executable(graph).plan([x, weight], {}).native


if __name__ == "__main__":
    poison_memory()
    check_seeds(check, seed_parser("Check products and convolutions.").parse_args())
