import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opgraph as og
from opgraph import l0
from opgraph.l0.core import views
from opgraph.passes.fusion.memory import assign_offsets
from tests.passes.graphs import build, ops, optimized, traced
from tests.programs import random_program

lifetimes = st.tuples(st.integers(0, 300), st.integers(0, 12), st.integers(0, 5))


@given(st.lists(lifetimes, max_size=30), st.sampled_from([1, 16, 64]))
def test_buffers_that_live_together_share_no_byte(drawn, alignment):
    buffers = [(size, first, first + length) for size, first, length in drawn]
    offsets, total = assign_offsets(buffers, alignment)
    placed = [(o, o + size, a, b) for o, (size, a, b) in zip(offsets, buffers, strict=True) if size]
    assert all(start % alignment == 0 and end <= total for start, end, _, _ in placed)
    for (start, end, first, last), other in itertools.combinations(placed, 2):
        assert end <= other[0] or other[1] <= start or last < other[2] or other[3] < first


def test_a_chain_needs_room_for_two():
    assert assign_offsets([(1000, step, step + 1) for step in range(50)])[1] == 2048


def test_neighbouring_gaps_join():
    assert assign_offsets([(64, 0, 0), (64, 0, 0), (64, 0, 0), (192, 1, 1)])[1] == 192


def test_the_plan_holds_what_passes_between_kernels():
    def function(x):
        for _ in range(5):
            x = l0.MatMul(-x, x)
        return x

    plan = og.optimize(build(function, "float32[8,8]"), ["memory"]).account.memory
    assert (len(plan.launches), len(plan.buffers)) == (10, 9)
    assert plan.size == 3 * 256  # a product, its negation and the next product
    assert [launch.bytes_moved for launch in plan.launches[:2]] == [2 * 256, 3 * 256]


def test_a_view_keeps_its_base_alive():
    def function(x):
        first = l0.MatMul(x, x)
        return l0.MatMul(l0.MatMul(first, x), views.permute(first, (1, 0)))

    plan = og.optimize(build(function, "float32[8,8]")).account.memory
    assert [(buffer.first, buffer.last) for buffer in plan.buffers] == [(0, 2), (1, 2)]


def test_stores_into_an_argument_need_no_copy_of_it():
    def function(x, y):
        x[0] = y
        x[2] = y

    plan = og.optimize(traced(function, "float32[100,4]", "float32[4]")).account.memory
    assert plan.size == 0
    assert [launch.bytes_moved for launch in plan.launches] == [32, 32]


def test_an_output_that_is_a_view_is_a_copy():
    plan = og.optimize(traced(lambda x: x[::2], "int8[10]")).account.memory
    assert [(launch.nodes, launch.bytes_moved) for launch in plan.launches] == [((), 10)]


def test_an_empty_intermediate_needs_no_kernel():
    graph = og.optimize(build(lambda x, y: l0.MatMul(-x, y), "float32[2,0]", "float32[0,2]"))
    assert (len(graph.account.memory.launches), graph.account.memory.size) == (1, 0)


@pytest.mark.parametrize("passes", [["memory"], og.default_passes])
def test_every_read_finds_its_buffer_alive(passes):
    for seed in range(150):
        graph = og.optimize(random_program(seed).graph, passes)
        plan = graph.account.memory
        for step, launch in enumerate(plan.launches):
            for storage in plan.placements.keys() & {x.storage for x in launch.accesses}:
                _, first, last, offset = plan.placements[storage]
                assert first <= step <= last and offset + storage.nbytes <= plan.size


@pytest.mark.parametrize("fill", [l0.ZerosLike, l0.OnesLike])
def test_a_filled_tensor_needs_no_room(fill):
    def function(x, mask):
        filled = fill(l0.Empty(shape=x.shape, dtype=x.dtype))
        first = l0.SelectV2(mask, filled, x)
        return l0.SelectV2(mask, filled, l0.MatMul(first, x))

    graph = optimized(build(function, "float32[8,8]", "bool[8,8]"))
    assert fill.name not in ops(graph)
    assert not graph.account.memory.buffers


@pytest.mark.parametrize(("picks", "rows_read"), [(3, 3), (500, 100)])
def test_a_gather_reads_what_it_picks(picks, rows_read):
    def gather(table, index):
        return l0.GatherV2(table, index, axis=0)

    plan = og.optimize(build(gather, "float32[100,4]", f"int64[{picks}]")).account.memory
    assert [launch.bytes_moved for launch in plan.launches] == [16 * rows_read + (8 + 16) * picks]


def test_a_chain_of_updates_through_reshapes_shares_one_buffer():
    def program(x):
        y = x * 2
        for step in range(12):
            y.reshape(-1 if step % 3 else (4, 6))[step % 4] += 1
        return y * y

    x = np.arange(24, dtype=np.float32).reshape(6, 4)
    graph = og.optimize(og.trace(program, x))
    assert sum(buffer.size >= x.nbytes for buffer in graph.account.memory.buffers) == 1
    np.testing.assert_array_equal(og.compile(graph)(x), program(x))
