"""The stand-in as users reach it, where `numpy` computes every call."""

import os

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn
from tests.command_line import opgraph

pytestmark = pytest.mark.usefixtures("built", "no_cann")  # `built` skips without a compiler


def test_results_writes_and_sizes_from_data():
    def program(x):
        x[0] += 1
        return x[x > 2], aclnn.max_dim(x.T, 0)[1]

    x = np.float32([[1, 5, 2], [4, 0, 3]])
    with og.cann_stand_in():
        picked, positions = og.jit(program, "npu")(x)
    assert (picked.tolist(), positions.tolist()) == ([6, 3, 4, 3], [1, 0])
    assert x.tolist() == [[2, 6, 3], [4, 0, 3]]


def test_it_is_announced_and_ends_with_the_command():
    before = dict(os.environ)
    outcome = opgraph("run abs float32[2] --backend npu --stand-in")
    assert outcome.code == 0 and "It is no NPU" in outcome.err
    assert dict(os.environ) == before
    assert "npu needs CANN" in opgraph("run abs float32[2] --backend npu").err


@pytest.mark.parametrize(
    "call",
    [
        "MoeInitRoutingV3",  # leaves its scales unwritten
        "AddLayerNorm float32[2,8] float32[2,8] float32[8] float32[8] null 1e-5 false",  # its sum
        "EmbeddingBag",  # refuses offsets in a random order
    ],
)
def test_verify_raises_no_false_alarm(call):
    outcome = opgraph(f"verify {call} --stand-in")
    assert outcome.code == 0, outcome


@pytest.mark.parametrize(
    ("api", "inputs", "cause"),
    [
        ("IndexSelect", (np.ones(2, np.float32), 0, np.int64([7])), "index 7"),
        ("Cat", ([np.ones(1, np.float32)] * 65, 0), "lists hold 64 items"),
    ],
)
def test_a_call_that_it_cannot_compute_is_an_error(api, inputs, cause):
    with og.cann_stand_in(), pytest.raises(og.AclnnError, match=cause):
        og.call(api, *inputs, backend="npu")
