"""The packed sort against NumPy's stable one, on both sides of its thresholds."""

import numpy as np
import pytest

from opgraph import l0
from opgraph.backends.cpu.planning.sorting import (
    FEW_KEYS,
    PACKED_ELEMENTS,
    PACKED_LENGTH,
    THREADED_ELEMENTS,
    stable_argsort,
)
from opgraph.l0.core.structural import IndexOutOfRange
from tests.arrays import Maker, assert_same_bits
from tests.cpu.graphs import graph_of, run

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


def test_each_row_has_its_own_rank_which_is_checked():
    x, rank = np.float32([[3, np.nan, 1], [5, 4, 6]]), np.int64([[2], [0]])
    graph = graph_of(lambda x, rank: l0.OrderStatistic(x, rank, axis=1), x, rank)
    assert_same_bits(*run(graph, [x, rank]), np.float32([[np.nan], [4]]))
    with pytest.raises(IndexOutOfRange, match="index -1"):
        run(graph, [x, rank - 1])
