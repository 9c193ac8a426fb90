"""opgraph record"""

import sys
from pathlib import Path

import pytest

import opgraph as og
from tests.command_line import opgraph
from tests.pytorch.recording.replay import launched

SCRIPT = """\
import sys
import torch

model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh())
for rows in [size for size in (3, 4, 5, 6)]:
    y = model(torch.ones(rows, 2))
    if __name__ == "__main__" and f"--fail={rows}" in sys.argv:
        raise ValueError("the script's own")
y.sigmoid()
print(sys.argv[1:])
sys.exit(7 if "--exit" in sys.argv else 0)
"""
STEP = ["InplaceOne", "Addmm", "Tanh"]


@pytest.fixture(autouse=True)
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("loop.py").write_text(SCRIPT, "utf-8")


def saved():
    return og.parse(Path("run.opgraph").read_text("utf-8"))


def rows_of(graph):
    return [c.node.result.shape[0] for c in og.launches(graph).calls if c.api == "aclnnTanh"]


def test_a_whole_script_with_its_own_arguments():
    argv = list(sys.argv)
    outcome = opgraph("record loop.py -o run.opgraph -- --step 1 -o x")
    assert (outcome.code, outcome.out, sys.argv) == (0, "['--step', '1', '-o', 'x']\n", argv)
    assert launched(saved()) == ["InplaceUniform"] * 2 + STEP * 4 + ["Sigmoid"]


@pytest.mark.parametrize(
    ("options", "rows", "apis"),
    [
        ("--step 2", [4], ["Addmm", "Tanh", "InplaceOne"]),
        ("--step 4", [6], ["Addmm", "Tanh", "Sigmoid"]),
        ("--step 4 --line 5", [6], STEP),
        ("--step 2-3 --line loop.py:5", [4, 5], STEP * 2),
    ],
)
def test_some_steps(options, rows, apis):
    assert opgraph(f"record loop.py -o run.opgraph {options}").out == "[]\n"
    assert (rows_of(saved()), launched(saved())) == (rows, apis)
    assert {c.origin.module for c in og.launches(saved()).calls} == {"", "0", "1"}
    assert opgraph("report run.opgraph --by line --by module").code == 0


@pytest.mark.parametrize(
    ("step", "options", "results"),
    [
        ("model(x)", "--step 2", [(4, 3)]),
        ("model(x).argmax()", "--step 1-2", [(4, 3), (4, 3)]),
        ("model(x)", "--step 2 --line 4", [(4, 3)]),
        ("model(x).sum().backward(); model.zero_grad()", "--step 2", [(3, 2)]),
        ("y = model(x).detach().sum()", "--step 2", [()]),
    ],
)
def test_what_a_script_drops_is_no_dead_code(step, options, results):
    Path("drops.py").write_text(f"""\
import torch
model = torch.nn.Sequential(torch.nn.Linear(2, 3, bias=False), torch.nn.Tanh())
x = torch.ones(4, 2)
for _ in range(3):
    {step}
""")
    assert opgraph(f"record drops.py -o run.opgraph {options}").code == 0
    assert [x.shape for x in saved().results] == results
    assert og.report(saved()).today.kernels >= 2


@pytest.mark.parametrize(
    ("options", "code", "is_saved"),
    [
        ("-- --fail=4", 1, False),
        ("--step 2 -- --fail=4", 1, False),
        ("--step 1 -- --fail=4", 1, True),
        ("-- --exit", 7, False),
    ],
)
def test_a_script_that_fails(options, code, is_saved):
    outcome = opgraph(f"record loop.py -o run.opgraph {options}")
    assert (outcome.code, Path("run.opgraph").exists()) == (code, is_saved)
    assert ("ValueError: the script's own" in outcome.err) == (code == 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("-o run.opgraph --step 5", "called a model 4 times; the last is --step 4"),
        ("-o run.opgraph --step 1 --line 99", "reached line 99 0 times"),
        ("-o run.opgraph --step 0", "expected a number from 1"),
        ("-o run.opgraph --step 3-2", "expected a number from 1"),
        ("-o run.opgraph --step 1 --line x", "FILE:LINE"),
        ("-o run.opgraph --line 5", "needs --step"),
        ("-o missing/run.opgraph", "cannot write"),
        ("-o loop.py", "the script itself"),
    ],
)
def test_bad_options(options, cause):
    outcome = opgraph(f"record loop.py {options}")
    assert outcome.code == 1 and cause in outcome.err
    assert not Path("run.opgraph").exists() and Path("loop.py").read_text("utf-8") == SCRIPT


def test_a_script_for_torch_npu_launches_only_what_is_on_the_card():
    script = """\
import torch, torch_npu
model = torch.nn.Linear(4, 4, bias=False).npu()
x = torch.stack([torch.ones(4), torch.zeros(4)]).exp().npu()
y = torch_npu.npu_swiglu(model(x) * torch.ones(2).sum())
y[:1].sum().backward()
print(y.cpu().abs().max().item() >= 0)
"""
    Path("card.py").write_text(script, "utf-8")
    assert opgraph("record card.py -o run.opgraph").out == "True\n"
    assert launched(saved()) == [
        *("Matmul", "Muls", "SwiGlu", "ReduceSum", "InplaceOne", "InplaceZero", "InplaceCopy"),
        *("SwiGluGrad", "Muls", "Matmul", "InplaceCopy"),
    ]
    assert [wait.origin.line for wait in og.launches(saved()).waits] == [6]
    assert "torch_npu" not in sys.modules
