"""Gathers by narrow offsets, casts of only what is reached, and interleaved columns."""

from functools import partial

import numpy as np
import pytest

from opgraph import l0
from opgraph.ir import dtypes as dt
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.sources import constant
from opgraph.l0.core.structural import IndexOutOfRange, Take
from opgraph.l0.core.views import broadcast_to, permute
from opgraph.passes.fusion.memory import plan_memory
from opgraph.passes.fusion.schedule import INTERLEAVED_ROWS
from tests.arrays import Maker, assert_same_bits
from tests.cpu.graphs import assert_matches_numpy, graph_of, run
from tests.cpu.test_memory_safety import pages


@pytest.mark.parametrize("stride", [2**29 - 4, 2**29, 2**30])
@pytest.mark.parametrize("index_dtype", ["int32", "int64"])
def test_a_table_that_spans_about_2_gib(stride, index_dtype, each_processor):
    memory = pages(3 * stride + 4)  # of which four are touched
    table = np.ndarray((4,), np.float32, memory, strides=(stride,))
    table[:] = 1, 2, 3, 4
    picks = Maker(index_dtype)(70, low=0, high=3)
    graph = graph_of(lambda *xs: Take(*xs, axis=0), table, picks)
    for x in table, table[::-1]:
        assert_same_bits(*run(graph, [x, picks]), x[picks])


@pytest.mark.parametrize("bad", [np.int32(-1), np.int32(9), np.int64(2**32), np.int64(-(2**32))])
def test_an_index_is_checked_before_it_is_narrowed(bad, each_processor):
    arrays = [np.zeros(9, np.float32), np.zeros(2**17, bad.dtype)]
    arrays[1][100] = bad
    with pytest.raises(IndexOutOfRange, match=f"index {bad} "):
        run(graph_of(lambda *xs: Take(*xs, axis=0), *arrays), arrays)


def test_a_few_elements_are_cast_after_a_gather_and_before_a_scatter():
    def moved(x, picks):
        found = Take(permute(x.to(dt.float32), [1, 0]), picks, axis=1) / 3
        ones = broadcast_to(constant(0.1, dt.float32), x.shape[::-1])
        return scatter(ones, picks, found, 1).to(dt.float16)

    make = Maker("bfloat16")
    arrays = [make(50, 40), make(40, 1, low=0, high=49, dtype="int64")]
    graph = graph_of(moved, *arrays)
    assert plan_memory(graph).size < 1000
    assert_matches_numpy(graph, arrays)


@pytest.mark.parametrize("rows", [INTERLEAVED_ROWS - 1, INTERLEAVED_ROWS, INTERLEAVED_ROWS + 5])
@pytest.mark.parametrize(
    ("columns", "dtype"), [(2, "int64"), (3, "float16"), (4, "int8"), (5, "bool")]
)
def test_columns_are_joined_in_one_launch(rows, columns, dtype):
    make = Maker(dtype)
    arrays = [make(rows, 1) for _ in range(columns)]
    graph = graph_of(lambda *xs: l0.Concat(*xs, axis=1), *arrays)
    is_interleaved = rows >= INTERLEAVED_ROWS and columns < 5
    assert len(plan_memory(graph).launches) == (1 if is_interleaved else columns)
    assert_same_bits(*run(graph, arrays), np.concatenate(arrays, 1))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("indices", [[4], [7, 0, 7, 3, 7, 2, 3], [1, 5, 5, 1]])
def test_an_embedding_gradient_is_a_float32_sum_rounded_once(dtype, indices):
    make = Maker(dtype)
    grad = np.concatenate([make(len(indices), 30), [make.special()] * len(indices)], 1)
    sums = np.zeros((9, grad.shape[1]), np.float32)
    with np.errstate(all="ignore"):
        np.add.at(sums, indices, grad.astype(np.float32))
        expected = sums.astype(grad.dtype)
    graph = graph_of(
        partial(l0.EmbeddingDenseGrad, rows=9, padding=None, by_frequency=False),
        *(arrays := [grad, np.array(indices)]),
    )
    for backend in "numpy", "cpu":
        assert_same_bits(*run(graph, arrays, backend), expected, backend)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_value_is_compared_with_zero(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dt.as_dtype(dtype).numpy)
    assert_matches_numpy(graph_of(lambda x: [l0.Equal(x, 0), l0.NotEqual(x, -0.0)], x), [x])
