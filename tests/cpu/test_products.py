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
from opgraph.backends.cpu.body import multiplying
from opgraph.backends.cpu.codegen import kernel_text
from opgraph.backends.cpu.codegen import product as product_kernel
from opgraph.backends.cpu.codegen.frame import Style, Variant
from opgraph.backends.cpu.native import llvm
from opgraph.backends.cpu.native.llvm import Processor, processor
from opgraph.backends.cpu.planning import plan
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import reduce
from tests.arrays import LAYOUTS, Maker, assert_same_bits, laid_out
from tests.cpu.graphs import fused, graph_of, run
from tests.cpu.mid_sized import other_processors
from tests.cpu.test_memory_safety import fenced
from tests.poison import poison_memory
from tests.programs import check_seeds, seed_parser

SIZES = (1, 2, 4, 5, 7, 8, 13, 16, 33, 50, 64, 100, 131, 270, 600)
DTYPES = ("float32", "float32", "float32", "float64", "bfloat16", "float16")
AVX512 = llvm._X86_LEVELS["x86-64-v4"]
MOST_PRODUCTS = 4_000_000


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

    def pooled(*operands):
        return reduce(forward(*operands), "sum", tuple(range(2, 2 + rank)))

    def gradients(x, weight, _):
        grad = l0.Sign(l0.Conv(x, weight, **geometry))
        return [
            l0.ConvBackpropFilter(x, grad, kernel=kernel, **geometry),
            l0.ConvTranspose(grad, weight, output_padding=extra, **geometry),
        ]

    return draw.choice([forward, forward, pooled, gradients]), [*shapes, (groups * filters,)]


@contextlib.contextmanager
def fenced_runs(draw, targets=None):
    """Gives a `run` for one random processor, with random layouts and threads and guard pages."""
    target, at_end = (
        draw.choice(targets or [processor(), processor(), *other_processors()]),
        draw.random() < 0.7,
    )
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


def check(seed, kinds=(*[product, convolution] * 3, distances)):
    """Whole numbers give `numpy`'s values; others the same bits in any layout, fused or not."""
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    dtype = dt.as_dtype(draw.choice(DTYPES)).numpy
    function, shapes = draw.choice(kinds)(draw, dtype)
    whole = [numbers.choice([-2, -1, 1, 2], shape).astype(dtype) for shape in shapes]
    rough = [numbers.standard_normal(shape).astype(dtype) for shape in shapes]
    apart = graph_of(function, *whole).replace(kernels=())
    graph = draw.choice([fused, og.optimize])(apart)
    with fenced_runs(draw) as run_fenced:
        for got, wanted in zip(run_fenced(graph, whole), run(graph, whole, "numpy"), strict=True):
            np.testing.assert_array_equal(got.astype(float), wanted.astype(float), f"seed {seed}")
        for got, wanted in zip(run_fenced(graph, rough), run_fenced(apart, rough), strict=True):
            assert_same_bits(got, wanted, f"seed {seed}")


@pytest.mark.parametrize("seed", range(40))
def test_random_contractions(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(10))
def test_int8_products_are_exact(seed):
    draw = random.Random(seed)
    rows, columns = draw.choices(SIZES[2:-3], k=2)
    depth, wide = [(2, "f4"), (70, "f4"), (1024, "f4"), (1500, "f8"), (10_002, "f8")][seed % 5]
    depth += seed // 5
    shapes = (rows, depth), (depth, columns)
    x, y = [np.random.default_rng(seed).integers(-128, 128, shape, np.int8) for shape in shapes]
    x[0], y[:, 0] = -128, -128
    graph = graph_of(lambda x, y: l0.MatMul(x.to(np.dtype(wide)), y.to(np.dtype(wide))), x, y)
    with fenced_runs(draw) as run_fenced:
        assert (run_fenced(graph, [x, y])[0] == x.astype(np.int64) @ y).all()


def test_distances_between_int8_points_are_not_dot_products():
    x, y = Maker("int8")(20, 1, 6), Maker("int8", seed=1)(1, 30, 6)
    graph = graph_of(lambda *z: l0.Cdist(*[w.to("float32") for w in z], p=2.0, axes=(2,)), x, y)
    np.testing.assert_allclose(
        run(graph, [x, y])[0], np.linalg.norm(x - y.astype(float), axis=2), 1e-6
    )


def with_bfloat16_dot():
    return Processor(processor().name, processor().features | {*AVX512, "avx512bf16", "sse4a"})


@pytest.mark.skipif(not processor().is_x86, reason="it is an x86-64 instruction")
@pytest.mark.parametrize("seed", range(8))
def test_bfloat16_in_pairs(seed, monkeypatch):
    """Where the processor lacks the instruction, a stand-in does its work."""
    calls = []

    def dot(b, x, y, total):
        calls.append(total)
        if processor().has_bfloat16_dot:
            return product_kernel._dot_bfloat16(b, x, y, total)
        for op, number in ("and", -(2**16)), ("shl", 16):
            halves = [b.convert("bitcast", b.op(op, z, number), "float") for z in (x, y)]
            total = b.intrinsic("fmuladd", *halves, total)
        return total

    monkeypatch.setitem(product_kernel._STEPS, dt.bfloat16, product_kernel._Step(dot, False))
    draw = random.Random(seed)
    rows, columns = draw.choices(SIZES[4:-3], k=2)
    depth = [2, 70, 600, 10_002][seed % 4] + seed // 4
    shapes = (rows + 1, depth), (depth, columns)
    x, y = [Maker("bfloat16", seed)(*shape) for shape in shapes]
    sign = draw.choice([abs, lambda x: x])
    graph = graph_of(lambda x, y: product_in_float32(sign(x), y), x, y)
    with fenced_runs(draw, [with_bfloat16_dot()]) as run_fenced:
        (got,), (again,) = run_fenced(graph, [x, y]), run_fenced(graph.replace(kernels=()), [x, y])
    x, y = sign(x).astype(float), y.astype(float)
    assert calls and (abs(got - x @ y) <= 2e-5 * (abs(x) @ abs(y))).all()
    assert_same_bits(got, again)


def product_in_float32(x, y):
    return l0.MatMulV3Nd(x, y, transposed=(False, False), dtype=dt.float32)


@pytest.mark.skipif(not processor().is_x86, reason="they are x86-64 instructions")
@pytest.mark.parametrize(("narrow", "name"), [(dt.bfloat16, "vdpbf16ps"), (dt.int8, "vpdpwssd")])
def test_dot_instructions_compile(narrow, name):
    variant = Variant(Style.PRODUCT, 3, 0, 16, (0, 1, 1, *[0] * 6))
    text = kernel_text(multiplying(dt.float32, narrow), variant, with_bfloat16_dot())
    host = llvm._machine(processor())
    machine = llvm.llvmlite().Target.from_triple(host.triple).create_target_machine("znver5")
    assert name in machine.emit_assembly(llvm.llvmlite().parse_assembly(text))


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
