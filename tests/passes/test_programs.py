"""Whole programs give the same bits call by call, traced and optimized."""

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn
from tests.arrays import assert_same_bits
from tests.passes.graphs import traced
from tests.programs import check, random_program

BATCH = 25


@pytest.mark.parametrize("first", range(0, 400, BATCH))
def test_random_programs_on_numpy(first):
    for seed in range(first, first + BATCH):
        check(random_program(seed), "numpy")


@pytest.mark.parametrize("first", range(0, 200, BATCH))
def test_random_programs_on_cpu(first):
    for seed in range(first, first + BATCH):
        check(random_program(seed), "cpu")


def test_the_programs_alias_write_and_give_the_passes_work():
    graphs = [random_program(seed).graph for seed in range(100)]
    assert sum(any(argument.view for argument in graph.arguments) for graph in graphs) > 10
    assert sum(bool(graph.writes) for graph in graphs) > 40
    fired = {firing.pass_name for graph in graphs for firing in og.optimize(graph).account.fired}
    assert fired == set(og.default_passes) - {"memory"}


def test_all_reads_come_before_the_write():
    x = np.float32([5, 3, 2, 4, 1])
    og.jit(aclnn.inplace_gt_tensor, "numpy")(x[1:], x[:-1])
    assert_same_bits(x, np.float32([5, 0, 0, 1, 0]))


@pytest.mark.parametrize("written", range(3))
def test_one_array_passed_three_times(written):
    def function(*tensors):
        aclnn.inplace_adds(tensors[written], 1)
        return [tensor * 2 for tensor in tensors]

    x = np.int32([1, 2])
    assert [result.tolist() for result in og.jit(function, "numpy")(x, x, x)] == [[4, 6]] * 3


@pytest.mark.parametrize("optimize", [False, True])
def test_two_arguments_that_end_with_the_same_value(optimize):
    def function(x, y):
        y[1:] = x[1:]
        y[:1] = 7
        x[...] = y

    x, y = np.int32([1, 2, 3]), np.int32([4, 5, 6])
    og.compile(og.trace(function, x, y), optimize=optimize)(x, y)
    assert x.tolist() == y.tolist() == [7, 2, 3]


def test_a_broadcast_argument_sees_a_write_to_its_base():
    def function(row, rows):
        row += 1
        return rows * 2

    x = np.int32([1, 2])
    assert og.jit(function, "numpy")(x, np.broadcast_to(x, (2, 2))).tolist() == [[4, 6]] * 2


def test_a_branch_on_a_traced_value_names_its_line():
    with pytest.raises(og.OpgraphError, match=r"test_programs.py:\d+.*cannot branch on it"):
        traced(lambda x: x if x > 0 else -x, "float32[]")


def test_long_chains_need_no_recursion():
    def function(x, y):
        wide = x.astype("float32")
        for _ in range(1200):
            wide = aclnn.maximum(wide, y.T.T.astype("float32"))
            y = y[::-1]
        return wide.astype("float16")

    graph = og.optimize(traced(function, "float16[4,4]", "float16[4,4]"))
    assert graph.account.settled
    assert not any(node.op is og.l0.Cast for node in graph.nodes)
