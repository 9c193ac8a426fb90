"""Each way to sort against a plain stable sort, on both sides of its thresholds."""

import math

import numpy as np
import pytest

from opgraph import aclnn, l0
from opgraph.backends.cpu.planning.sorting import (
    FEW_KEYS,
    PACKED_ELEMENTS,
    PACKED_LENGTH,
    THREADED_ELEMENTS,
    stable_argsort,
)
from opgraph.l0.core.structural import IndexOutOfRange
from opgraph.passes.fusion.library_steps import FEW_PAIRS, SHORT_ROW, SPARSE_CHOICE
from tests.arrays import Maker, assert_same_bits
from tests.cpu.graphs import graph_of, plan_of, run

FLOATS = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-45, -1e-45, 3e38, -3e38, 1, -1]


@pytest.mark.parametrize(
    "values",
    [
        np.float32(FLOATS),
        np.float64(FLOATS),
        np.int32([-(2**31), -1, -7]),
        np.int32([-(2**31), 0, 2**31 - 1]),
        np.int64([2**62, 2**62 + 2**31 - 1, 2**62 + 5]),
        np.int64([-(2**63), 0, 1, 2, -1, 2**63 - 2, 2**63 - 1]),
        np.uint64([0, 1, 2**63, 2**64 - 2, 2**64 - 1]),
        np.uint64([2**64 - 1, 2**64 - 9]),
        np.uint32([0, 2**31, 5]),
    ],
    ids=lambda values: str(values.dtype),
)
def test_ties_and_extremes(values):
    chance = np.random.default_rng(0)
    shapes = [(PACKED_ELEMENTS - 1,), (PACKED_ELEMENTS,), (PACKED_LENGTH - 1, PACKED_LENGTH, 20)]
    for shape in shapes:
        x = chance.choice(values, shape).T
        for axis in range(x.ndim):
            out = np.full(x.shape, -1)
            stable_argsort(x, out, axis)
            assert np.array_equal(out, np.argsort(x, axis, stable=True))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_threads_share_a_long_sort(threads, set_threads):
    set_threads(threads)
    chance, size = np.random.default_rng(0), THREADED_ELEMENTS
    for shape in (size - 1,), (size,), (1, 2 * size + 1), (3, size):
        # Keys so far apart that their low bits, in which many differ, do not fit in a word.
        x = (chance.integers(-(2**13), 2**13, shape) << 49) + chance.integers(0, 9, shape)
        out = np.full(shape, -1)
        stable_argsort(x, out, x.ndim - 1)
        assert np.array_equal(out, np.argsort(x, stable=True))


def test_the_order_may_replace_the_keys():
    """Ties in the bits that fit in a word are broken by the keys, which must still be there."""
    chance = np.random.default_rng(0)
    x = (chance.integers(-(2**12), 2**12, 5000) << 50) + chance.integers(0, 9, 5000)
    expected = np.argsort(x, stable=True)
    assert_same_bits(aclnn.argsort(x, 0, False, out=x), expected)


def few_distinct(dtype, shape):
    make = Maker(dtype)
    return make.random.choice(make.special(), shape)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint64", "bool"])
@pytest.mark.parametrize("width", [1, FEW_KEYS, FEW_KEYS + 1])
def test_rows_sort_as_the_definition_does(dtype, width):
    x = few_distinct(dtype, (width, PACKED_ELEMENTS)).T
    x[::2, : width // 2] = x[0, : width // 2]  # so that the later keys decide
    graph = graph_of(l0.Lexsort, x)
    assert_same_bits(*run(graph, [x]), *run(graph, [x], "numpy"))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64"])
def test_selection_finds_the_position_that_a_stable_sort_does(dtype):
    x = few_distinct(dtype, (3, 70, 5))
    order = np.argsort(x.astype(np.float64) if x.dtype.kind == "f" else x, 1, stable=True)
    ranks = 1, 9, 35, 64, 70
    graph = graph_of(lambda x: [l0.KthValue.results(x, k=k, axis=1)[1] for k in ranks], x)
    for k, found in zip(ranks, run(graph, [x]), strict=True):
        assert_same_bits(found, order[:, k - 1 : k])


@pytest.mark.parametrize("repeats", [1, 100])
def test_each_row_has_its_own_rank_which_is_checked(repeats):
    x = np.float32([[3, np.nan, 1], [5, 4, 6]]).repeat(repeats, 1)
    rank = np.int64([[2 * repeats], [0]])
    graph = graph_of(lambda x, rank: l0.OrderStatistic(x, rank, axis=1), x, rank)
    assert_same_bits(*run(graph, [x, rank]), np.float32([[np.nan], [4]]))
    with pytest.raises(IndexOutOfRange, match="index -1"):
        run(graph, [x, rank - 1])


DTYPES = ["float16", "float32", "float64", "int8", "int64", "uint64", "bool"]
LONGEST_COUNTED = math.isqrt(FEW_PAIRS)


def stable_order(x, axis, descending=False):
    """By Python's sort, which keeps equal elements in order both ways."""

    def order(row):
        keys = [(number != number, 0 if number != number else number) for number in row.tolist()]
        return sorted(range(len(keys)), key=keys.__getitem__, reverse=descending)

    return np.apply_along_axis(order, axis, x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_small_sorts_stay_in_native_code(dtype):
    for shape, axis, is_native in [
        ((3, 7, 2), 1, True),
        ((LONGEST_COUNTED,), 0, True),
        ((LONGEST_COUNTED + 1,), 0, False),
        ((100, SHORT_ROW), 1, True),
        ((100, SHORT_ROW + 1), 1, False),
    ]:
        x = few_distinct(dtype, shape)
        plan = plan_of(graph_of(lambda x, axis=axis: l0.Argsort(x, axis=axis), x), [x])
        assert bool(plan.native) == is_native
        assert_same_bits(*plan.run([x]), stable_order(x, axis))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("descending", [False, True])
def test_a_few_of_many_are_those_that_a_stable_sort_puts_first(dtype, descending):
    x = few_distinct(dtype, (3, 20 * SPARSE_CHOICE + 5, 2))
    x[1] = np.random.default_rng(0).uniform(0, 100, x.shape[1:])
    x[1, [7, -1], 0] = x[0, :2, 0]  # the last is in no group
    x[2, :, 1] = x[2, 0, 1]
    counts, attrs = (1, 5, 20, 21), {"axis": 1, "descending": descending}
    graph = graph_of(lambda x: [l0.PartialArgsort(x, k=k, **attrs) for k in counts], x)
    order = stable_order(x, 1, descending)
    for k, found in zip(counts, run(graph, [x]), strict=True):
        assert_same_bits(found, order[:, :k])
