"""What new users type: it works, or the message says what would."""

import json
from pathlib import Path

import numpy as np
import pytest

import opgraph as og
from tests.command_line import opgraph

pytestmark = pytest.mark.usefixtures("users_files")

NETWORK = """\
import torch
class Net(torch.nn.Linear):
    def forward(self, x, shift=0):
        return super().forward(x).relu() + shift
net = Net(2, 1, bias=False)
net.weight.data = torch.tensor([[2.0, -1.0]])
def function(x):
    return torch.relu(x)
def method(x):
    return x.argsort()
def layer(x):
    return torch.conv2d(x, torch.ones(1, 1, 1, 1))
"""
RULE = """\
import opgraph as og
from opgraph import aclnn
@og.rule(og.l0.Sigmoid)
def by_call(node):
    return aclnn.tanh(node.operands[0])
"""


@pytest.fixture(autouse=True)
def python_files(users_files):
    Path("net.py").write_text(NETWORK)
    Path("rule.py").write_text(RULE)
    Path("exits.py").write_text("import sys\nsys.exit(0)\n")
    Path("talks.py").write_text("print('loaded')\ndef f(x):\n    print('called')\n    return -x\n")


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("show add f16[2, 3] other=f16[2, 1]", "show add f16[2,3] f16[2,1]"),
        ("show amax f16[2,3] [0, 1]", "show amax f16[2,3] [0,1]"),
        ("show model.py::step f16[2]", "show model.py:step f16[2]"),
        ("list flash attention", "list FlashAttention"),
        ("list aten::add", "list add"),
        ("chips abs --chip 910B,950", "chips abs --chip 910B --chip 950"),
        ("launches abs f16[N,M] --size N=2,M=3", "launches abs f16[N,M] --size N=2 --size M=3"),
    ],
)
def test_another_spelling_gives_the_same(typed, clean):
    expected = opgraph(clean)
    assert expected.code == 0 and opgraph(typed) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("show model:step", "did you mean model.py:step?"),
        ("show aten::gelu", "did you mean aclnnGelu"),
        ("show model.py:step f16[4", "f16[4 lacks its closing bracket"),
        ("export abs out.onnx", "a file to write follows -o"),
        ("show exits.py:f", "exits.py:2: it exits as it is imported"),
        ("show net.py:Net f32[3,2]", "is a class; name an instance"),
        ("show net.py:function f32[3,2]", "net.py:8: PyTorch takes no traced tensor. For"),
        ("show net.py:method f32[3,2]", "og.record(function"),
        ("show net.py:layer f32[1,1,2,2]", "og.record(function"),
        ("opt sigmoid --passes rule.py:by_call", "with og.l0, not aclnn"),
        ("show net.py:net", "net.py: TypeError: missing a required argument: 'x'"),
        ("run step.opgraph x.npy 3", "takes the tensors (x)"),
        ("run step.opgraph x.npy scale=3", "takes the tensors (x)"),
        ("run step.opgraph x.npy x=x.npy", "takes the tensors (x)"),
        ("show net.py:net f32[2*N,2]", "plain specs"),
        ("show net.py:net f32[3,2]{strides=[1,3]}", "plain specs"),
        ("show net.py:net f32[3,2] shift=1", "all in order, or all by name"),
    ],
)
def test_the_message_says_what_would_work(line, cause):
    outcome = opgraph(line)
    assert outcome.code == 1 and cause in outcome.err


@pytest.mark.parametrize("arguments", ["in.npy 10", "shift=10 x=in.npy"])
def test_a_torch_module_is_a_target(arguments):
    np.save("in.npy", np.array([[3, 1], [1, 3]], np.float32))
    assert opgraph(f"run net.py:net {arguments} --backend numpy -o out.npy").code == 0
    assert np.load("out.npy").tolist() == [[15], [10]]


def test_a_torch_module_takes_a_spec():
    assert "aclnnRelu" in opgraph("launches net.py:net f32[3,2]").out


@pytest.mark.parametrize("arguments", ["f32[N,2] 10", "shift=10 x=f32[N,2]"])
def test_a_torch_module_keeps_a_named_dimension(arguments):
    assert opgraph(f"opt net.py:net {arguments} -o net.opgraph").code == 0
    graph = og.parse(Path("net.opgraph").read_text("utf-8"))
    assert str(graph.results[0].spec) == "float32[N,1]"


@pytest.mark.parametrize(("options", "code"), [("", 0), ("--size N=3", 0), ("--size K=3", 1)])
def test_verify_gives_sizes_to_named_dimensions(options, code):
    Path("flat.py").write_text("def f(x):\n    return -x.reshape(-1)\n")  # a call on N*M elements
    assert opgraph(f"verify flat.py:f f16[N,M] --backend numpy {options}").code == code


def test_what_a_program_prints_stays_out_of_the_result():
    outcome = opgraph("launches talks.py:f f16[2] --json")
    assert outcome.err == "loaded\ncalled\n"
    assert [call["api"] for call in json.loads(outcome.out)["calls"]] == ["aclnnNeg"]


def test_an_empty_recording_is_pointed_out():
    assert "made no call" in opgraph("record talks.py -o empty.opgraph").err
    assert "made no call" not in opgraph("record train.py -o full.opgraph").err
