"""The core op Scatter on each back end, against a loop that takes one update at a time."""

import random
from functools import partial

import numpy as np
import pytest

import opgraph as og
from opgraph.backends.cpu.planning.scatters import MANY_UPDATES
from opgraph.ir import Graph
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Write
from opgraph.l0.core.scatter import scatter
from opgraph.l0.core.structural import IndexOutOfRange, Take
from opgraph.l0.core.views import flip, narrow, permute, reshaped
from opgraph.passes.fusion.memory import plan_memory
from tests.arrays import LAYOUTS, Maker, assert_same_bits, laid_out
from tests.cpu.graphs import assert_matches_numpy, graph_of, inputs_like, run

COMBINES = {
    "set": lambda old, new: new,
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}
DTYPES = ["float32", "float32", "float64", "float16", "bfloat16", "int8", "int64", "uint8", "bool"]


def one_at_a_time(x, index, updates, axis, combine):
    wide = dt.as_dtype(x.dtype).widened.numpy
    shape = list(x.shape)
    shape[axis] = np.broadcast_shapes(index.shape, updates.shape)[axis]
    index, updates = np.broadcast_to(index, shape), np.broadcast_to(updates, shape).astype(wide)
    made = x.astype(wide)
    with np.errstate(all="ignore"):
        for at in np.ndindex(*shape):
            if index[at] >= 0:
                place = (*at[:axis], index[at], *at[axis + 1 :])
                made[place] = COMBINES[combine](made[place], updates[at])
        return made.astype(x.dtype)


@pytest.mark.parametrize("seed", range(45))
def test_repeated_indices_have_one_order(seed):
    numbers = np.random.default_rng(seed)
    combine, skips = list(COMBINES)[seed % 5], seed % 4 == 0
    dtype = dt.as_dtype(DTYPES[seed % 9])
    shape = numbers.choice([1, 2, 3, 19], numbers.integers(1, 4)).tolist()
    axis = int(numbers.integers(len(shape)))
    whole = [*shape[:axis], int(numbers.choice([0, 1, 7, 7, 20])), *shape[axis + 1 :]]

    def some_axes():
        return [n if numbers.random() < 0.4 + 0.5 * (k == axis) else 1 for k, n in enumerate(whole)]

    def values(shape):
        made = numbers.normal(size=shape) * 3
        if dtype.is_float and combine in ("max", "min"):
            made[numbers.random(shape) < 0.05] = np.nan
        return (made if dtype.is_float else made.astype(np.int64)).astype(dtype.numpy)

    index = numbers.integers(-skips, shape[axis], some_axes()).astype(f"int{32 << seed % 2}")
    arrays = [values(shape), index, values(whole if seed % 3 else some_axes())]
    expected = one_at_a_time(*arrays, axis, combine)
    graph = graph_of(lambda *operands: scatter(*operands, axis, combine, skips), *arrays)
    for backend in "numpy", "cpu", "onnx":
        strided = [laid_out(x, numbers.choice(list(LAYOUTS))) for x in arrays]
        assert_same_bits(*run(graph, strided, backend), expected, backend)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(
    ("shape", "index", "axis"),
    [((50, 1000), (900, 1), 0), ((300, 40), (300, 200), 1), ((9, 300), (400, 300), 0)],
)
def test_threads_change_no_bit(shape, index, axis, threads, set_threads):
    set_threads(threads)
    numbers = np.random.default_rng(0)
    updates = numbers.random((index[0], shape[1]) if axis == 0 else index, np.float32)
    arrays = [numbers.random(shape, np.float32), numbers.integers(0, shape[axis], index), updates]
    assert_matches_numpy(graph_of(lambda *xs: scatter(*xs, axis, "sum"), *arrays), arrays)


def two_caches(keys, values, key_slots, value_slots, rows):
    def written(cache, slots):
        flat = reshaped(cache, (cache.shape[0] * cache.shape[1], cache.shape[2]))
        return Write(cache, reshaped(scatter(flat, slots + 1, rows * 2, 0), cache.shape))

    return [written(keys, key_slots), written(values, value_slots)]


def cache_arrays(last_slot):
    caches = [np.zeros((64, 16, 32), np.float16) for _ in range(2)]
    slots = np.array([[3], [70]]), np.array([[5], [last_slot]])
    return [*caches, *slots, np.ones((2, 32), np.float16)]


def test_a_scatter_into_an_input_touches_only_its_rows():
    arrays = cache_arrays(9)
    inputs = inputs_like(arrays)
    graph = og.optimize(Graph.of(inputs, [], two_caches(*inputs)))
    assert sum(launch.bytes_moved for launch in plan_memory(graph).launches) < 2000
    assert_matches_numpy(graph, arrays)
    assert arrays[1][0, 10, 0] == 2


@pytest.mark.parametrize("backend", ["numpy", "cpu", "onnx"])
@pytest.mark.parametrize("slot", [-2, 1023, 2**40])
def test_a_bad_index_writes_nothing(backend, slot):
    arrays = cache_arrays(slot)
    error = og.OpgraphError if backend == "onnx" else IndexOutOfRange
    with pytest.raises(error, match=None if backend == "onnx" else f"index {slot + 1} .* 1024"):
        run(graph_of(two_caches, *arrays), arrays, backend)
    assert not arrays[0].any()
    assert not arrays[1].any()


def written_then_read(cache, slots, rows, wanted):
    new = scatter(cache, slots, rows, 0)
    return [Write(cache, new), Take(new, wanted - 1, axis=0)]


def test_a_gather_after_the_write_is_checked_before_it():
    arrays = [np.zeros((999, 8)), np.array([[4]]), np.ones((1, 8)), np.array([[5], [1]])]
    graph = graph_of(written_then_read, *arrays)
    assert sum(launch.bytes_moved for launch in plan_memory(graph).launches) < 1000
    with pytest.raises(IndexOutOfRange, match="index -1 "):
        run(graph, [*arrays[:3], np.array([[5], [0]])])
    assert not arrays[0].any()
    assert run(graph, arrays)[0].tolist() == [[1] * 8, [0] * 8]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("writes", [False, True])
def test_gathered_and_cast_rows_are_not_stored(layout, writes, each_processor):
    def pooled(x, table, targets, picks):
        made = scatter(x, targets, Take(table, picks, axis=0).to(x.dtype), 0, "sum", skips=True)
        return Write(x, made) if writes else made

    make = Maker()
    targets, picks = np.array([[2], [-1], [0], [2]]), np.int32([[6], [1], [1], [0]])
    arrays = [make(3, 37), make(7, 37, dtype="bfloat16", layout=layout), targets, picks]
    graph = graph_of(pooled, *arrays)
    assert not [x for x in plan_memory(graph).buffers if x.size > 16]
    assert_matches_numpy(graph, arrays)
    for bad in [targets + 1, picks], [targets, picks + 1], [targets, picks - 1]:
        with pytest.raises(IndexOutOfRange):
            run(graph, [*arrays[:2], *bad])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_sum_into_few_rows_rounds_once(dtype):
    make = Maker(dtype)
    arrays = [make(40, 19), np.array([[3], [39], [3], [3], [0], [3]]), make(6, 19)]
    graph = graph_of(lambda *operands: scatter(*operands, 0, "sum"), *arrays)
    for backend in "numpy", "cpu", "onnx":
        assert_same_bits(*run(graph, arrays, backend), one_at_a_time(*arrays, 0, "sum"), backend)


@pytest.mark.parametrize("seed", range(25))
def test_chains_of_writes_and_reads_see_the_right_version(seed):
    chance, make = random.Random(seed), Maker("int32", seed)
    arrays = [make(6, 4, layout=chance.choice(LAYOUTS)) for _ in range(2)]
    arrays += [make(3, 1, low=0, high=5) for _ in range(2)]

    def chain(first, second, *indices):
        made, read = [first, second], []
        for _ in range(chance.randint(1, 4)):
            x, source = chance.choices(made, k=2)
            rows = chance.choice([Take(source, indices[0], axis=0), narrow(source, 0, 1, 3)])
            read.append(chance.choice([rows, rows + 1]))
            x = chance.choice([x, x, flip(x, 0), reshaped(reshaped(x, (24,)) + 1, x.shape)])
            made.append(scatter(x, chance.choice(indices), read[-1], 0, chance.choice([*COMBINES])))
        writes = [Write(first, made[-1]), Write(second, chance.choice(made[1:]))]
        return [chance.choice(read + made), *writes[: chance.randint(0, 2)]]

    assert_matches_numpy(graph_of(chain, *arrays), arrays)


def test_updates_that_are_part_of_the_target_are_read_first():
    arrays = [np.arange(6), np.array([1, 2, 3])]
    run(graph_of(lambda x, i: Write(x, scatter(x, i, narrow(x, 0, 0, 3), 0)), *arrays), arrays)
    assert arrays[0].tolist() == [0, 0, 1, 2, 4, 5]


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_negative_zero_is_below_zero(backend):
    arrays = [np.float32([0.0, -0.0]), np.array([0, 1]), np.float32([-0.0, 0.0])]
    graph = graph_of(lambda *xs: [scatter(*xs, 0, "max"), scatter(*xs, 0, "min")], *arrays)
    assert np.signbit(run(graph, arrays, backend)).tolist() == [[False, False], [True, True]]


@pytest.mark.parametrize("count", [MANY_UPDATES - 1, MANY_UPDATES, MANY_UPDATES + 3])
@pytest.mark.parametrize("combine", ["set", "sum"])
def test_many_single_elements(count, combine):
    for dtype, layout, axis in (
        ("complex128", "dense", 0),
        ("int8", "stepped", 1),
        ("f4", "dense", 1),
    ):
        make = Maker(np.dtype(dtype))
        shapes = [(50, 1), (count, 1)] if axis == 0 else [(1, 50), (1, count)]
        index = make(*shapes[1], low=-20, high=49, dtype="int32", layout=layout)
        arrays = [make(*shapes[0]), index, make(*shapes[1], layout=layout)]
        graph = graph_of(partial(scatter, axis=axis, combine=combine, skips=True), *arrays)
        assert_matches_numpy(graph, arrays)
        index.flat[-2] = 50
        with pytest.raises(IndexOutOfRange, match="index 50 "):
            run(graph, arrays)


@pytest.mark.parametrize("layout", ["dense", "transposed"])
def test_many_elements_in_rows_with_a_sink_for_skipped_ones(layout):
    make = Maker()
    index = make(300, 130, low=-3, high=8, dtype="int64", layout=layout)
    arrays = [make(9, 130), index, make(300, 130)]
    assert_matches_numpy(graph_of(lambda *xs: scatter(*xs, 0, skips=True), *arrays), arrays)


@pytest.mark.parametrize("length", [2**16, 2**16 + 1, 2**17 + 5, 2**20 + 7])
def test_long_counts_are_made_in_parts(length):
    x = Maker("int16")(length, low=0, high=99)
    assert_same_bits(og.aclnn.bincount(x), np.bincount(x))
    x[length // 3] = -1
    with pytest.raises(IndexOutOfRange, match="index -1 "):
        og.aclnn.bincount(x)


@pytest.mark.parametrize("columns", [MANY_UPDATES // 128 - 1, MANY_UPDATES // 128])
@pytest.mark.parametrize("combine", ["set", "sum"])
def test_a_row_of_updates_may_come_from_many_gathered_rows(columns, combine):
    def transposed(x, targets, table, picks):
        updates = permute(Take(table, picks, axis=0), (1, 0))
        return scatter(x, targets, updates, 0, combine, skips=True)

    make = Maker()
    targets = make(128, 1, low=-2, high=49, dtype="int64")
    picks = make(columns, 1, low=0, high=29, dtype="int32")
    arrays = [make(50, columns), targets, make(30, 128), picks]
    assert_matches_numpy(graph_of(transposed, *arrays), arrays)
