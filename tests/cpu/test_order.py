"""Sums and products are accurate, and their bits follow from the logical shape and axes alone."""

import numpy as np
import pytest

from opgraph import aclnn, l0
from opgraph.backends.cpu.planning import tiling
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Write
from opgraph.l0.core import accumulate
from tests.arrays import LAYOUTS, Maker, assert_close, assert_same_bits, laid_out
from tests.cpu.graphs import assert_matches_numpy, graph_of, run

WALKS = [
    ((5, 7), (1,)),
    ((700, 40), (1,)),
    ((2000, 11), (1,)),
    ((150, 1001), (1,)),
    ((1001, 150), (0,)),
    ((37, 4099), (1,)),
    ((2500, 131), (0,)),
    ((1301, 192), (0,)),
    ((30_001, 3), (0,)),
    ((2, 70_001), (1,)),
    ((301, 499), (0, 1)),
    ((20_001, 5), (0, 1)),
    ((9, 33, 77), (0, 2)),
    ((40, 3, 3, 50), (1, 2)),
]


def sliced(x):
    storage = np.zeros((*x.shape[:-1], x.shape[-1] + 3), x.dtype)
    storage[..., 1:-2] = x
    return storage[..., 1:-2]


def assert_one_answer(function, arrays, set_threads):
    graph = graph_of(function, *arrays)
    expected = run(graph, arrays)
    others = {name: run(graph, [laid_out(x, name) for x in arrays]) for name in LAYOUTS[1:]}
    others["sliced"] = run(graph, [sliced(x) for x in arrays])
    others["unfused"] = run(graph.replace(kernels=()), arrays)
    sizes = {f"N{size}": size for x in arrays for size in x.shape}
    named = graph_of(function, *arrays, shapes=[[f"N{size}" for size in x.shape] for x in arrays])
    others["named"] = run(named, arrays, **sizes)
    for threads in 1, 5:
        set_threads(threads)
        others[f"{threads} threads"] = run(graph, arrays)
    for name, results in others.items():
        for got, wanted in zip(results, expected, strict=True):
            assert_same_bits(got, wanted, name)
    return expected


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("shape", "axes"), WALKS)
def test_sums(shape, axes, dtype, set_threads):
    def centred(x):
        total = accumulate.reduce(x * 3, "sum", axes)
        return [total, accumulate.reduce(abs(x - total), "sum", axes)]

    x = Maker(dtype)(*shape)
    total, _ = assert_one_answer(centred, [x], set_threads)
    terms = (x * 3).astype(np.longdouble)
    error = abs(total - terms.sum(axes, keepdims=True)) / abs(terms).sum(axes, keepdims=True)
    assert error.max() < 4 * np.finfo(dtype).eps


def test_sums_for_other_processors(each_processor, set_threads):
    x = Maker("float64")(150, 1001)
    assert_one_answer(lambda x: accumulate.reduce(x, "sum", (1,)), [x], set_threads)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(("shape", "axis"), [((300, 501), 0), ((300, 501), 1), ((3000, 5), 1)])
def test_scans(shape, axis, dtype, set_threads):
    x = (1 + Maker(dtype)(*shape) / 400).astype(dtype)
    scans = [{"combine": combine, "axes": (axis,)} for combine in ("sum", "prod")]
    got = assert_one_answer(lambda x: [l0.Scan(x, **how) for how in scans], [x], set_threads)
    wide = x.astype(np.result_type(x, np.float64))
    assert_close(got[0], wide.cumsum(axis).astype(dtype))
    assert_close(got[1], wide.cumprod(axis).astype(dtype), slack=10)


def test_a_running_product_stays_zero_before_huge_factors():
    x = np.array([0, *[1e38] * 40], np.float32)
    (got,) = run(graph_of(lambda x: l0.Scan(x, combine="prod", axes=(0,)), x), [x])
    assert not got.any()


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 5), (5, 4)],
        [(1, 300), (300, 200)],
        [(4, 50, 64), (4, 64, 70)],
        [(130, 140), (140, 150)],
        [(3, 60, 140), (140, 150)],
        [(120, 100), (2, 100, 110)],
    ],
)
def test_matrix_products(shapes, set_threads):
    x, y = [Maker(seed=seed)(*shape, low=0) for seed, shape in enumerate(shapes)]
    (got,) = assert_one_answer(l0.MatMul, [x, y], set_threads)
    assert_close(got, (x.astype(np.float64) @ y).astype(np.float32))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("channels", "kernel"), [(4, 3), (40, 3), (4, 1), (96, 1)])
def test_convolutions(channels, kernel, dtype, set_threads):
    def convolution(x, weight, bias):
        geometry = {"strides": (1, 2), "pads": ((0, 0), (1, 0)), "dilations": (1, 1)}
        return l0.Conv(x, weight, bias, **geometry, groups=1, dtype=x.dtype)

    make = Maker(dtype)
    arrays = [make(2, channels, 26, 41), make(24, channels, kernel, kernel), make(24)]
    expected = run(graph_of(convolution, *arrays), arrays)
    for name in LAYOUTS[1:]:
        others = [laid_out(x, name) for x in arrays]
        assert_same_bits(*run(graph_of(convolution, *arrays), others), *expected, name)


@pytest.mark.parametrize("size", [5, 130])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_product_may_update_its_own_operands(size, layout):
    def update(x, y, total):
        return [Write(total, l0.MatMul(-x, y) + total), Write(x, l0.MatMul(x, y * 2))]

    whole = np.random.default_rng(0).integers(1, 5, (3, size, size)).astype(np.float32)
    arrays = [laid_out(x, layout) for x in whole]
    assert_matches_numpy(graph_of(update, *arrays), arrays)


def test_half_matrices_are_widened_as_they_lie(set_threads):
    x, y = Maker("float16")(2, 130, 140, low=0), Maker("float16")(140, 150, low=0)
    (got,) = assert_one_answer(l0.MatMul, [x, y], set_threads)
    assert_close(got, (x.astype(np.float64) @ y).astype(np.float16))


def test_a_matrix_times_its_own_transpose():
    x = Maker()(130, 700)
    graph = graph_of(l0.MatMul, x, x.T)
    assert_same_bits(*run(graph, [x, x.T]), *run(graph, [x, x.T.copy()]))


@pytest.mark.parametrize("shape", [(10**8,), (10**4, 10**4), (10**8 // 4, 4)])
def test_a_hundred_million_terms(shape):
    x = np.broadcast_to(np.float32(0.1), shape)
    (total,) = run(graph_of(lambda x: accumulate.reduce(x, "sum"), x), [x])
    assert total.item() == pytest.approx(1e7, rel=2e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_let_nan_win_and_tell_zeros_apart(axis):
    x = np.zeros((40, 40), np.float32)
    x[0], x[1, 17], x[2, 39], x[3, 5], x[4, 9] = -0.0, -0.0, np.nan, -np.nan, -np.inf
    x = x if axis else x.T.copy()
    graph = graph_of(lambda x: [accumulate.reduce(x, how, (axis,)) for how in ("max", "min")], x)
    highest, lowest = [result.ravel()[:5] for result in run(graph, [x])]
    assert_same_bits(highest, np.float32([-0.0, 0, np.nan, np.nan, 0]))
    assert_same_bits(lowest, np.float32([-0.0, -0.0, np.nan, np.nan, -np.inf]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_kernels_for_data_beyond_the_caches_give_the_same_bits(dtype, monkeypatch, each_processor):
    def centred(x):
        total = accumulate.reduce(x, "sum", (1,))
        return [x - total, accumulate.reduce(x * total, "sum", (1,)), (x + 1).to(dt.float16)]

    x = sliced(Maker(dtype)(50, 3001))
    graph = graph_of(centred, x)
    expected = run(graph, [x])
    monkeypatch.setattr(tiling, "_NEAR_CACHE", 1)
    monkeypatch.setattr(tiling, "_FAR_CACHE", 1)
    for got, wanted in zip(run(graph, [x]), expected, strict=True):
        assert_same_bits(got, wanted)


def test_a_long_row_may_be_centred_in_place():
    x = Maker("int32")(100_003)
    graph = graph_of(lambda x: Write(x, x - accumulate.reduce(x, "sum")), x)
    assert_matches_numpy(graph, [x])


@pytest.mark.parametrize(
    ("shape", "axis"), [((512, 512), 0), ((129, 257), 0), ((8, 150, 64, 64), 1)]
)
def test_a_reduction_over_a_leading_axis_is_broadcast_back_to_every_row(shape, axis, set_threads):
    set_threads(2)
    x = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    out = np.full_like(x, np.nan)
    aclnn.softmax(x, axis, out=out)
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(out, powers / powers.sum(axis, keepdims=True), rtol=1e-5)
