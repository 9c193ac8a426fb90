"""The help pages, and mistakes in a command's words."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

from opgraph.cli.commands import COMMANDS
from tests.command_line import opgraph

ROOT = Path(__file__).parents[2]
TRAINING = """\
import sys, torch
assert sys.argv[1:] == ["--epochs", "1"]
model = torch.nn.Linear(4, 2)
for _ in range(3):
    model(torch.ones(3, 4))
"""
MODEL = """\
from opgraph import aclnn
def step(x):
    return aclnn.cumprod(aclnn.cast(x, "float32"), -1)
"""
PROFILE = """\
Name,Type,Accelerator Core,Start Time(us),Duration(us)
aclnnCast_CastAiCore_Cast,Cast,AI_VECTOR_CORE,10,2
aclnnCumprod_CumprodAiCpu_Cumprod,Cumprod,AI_CPU,20,50
"""


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for name, text in ("train.py", TRAINING), ("model.py", MODEL), ("kernel_details.csv", PROFILE):
        (folder / name).write_text(text)
    np.save(folder / "x.npy", np.ones((64, 512), np.float16))
    exported = torch.export.export(torch.nn.Linear(4, 2), (torch.ones(3, 4),))
    torch.export.save(exported, folder / "model.pt2")
    return folder


@pytest.mark.parametrize("name", COMMANDS)
def test_every_example_runs_as_it_is_printed(name, users_files, monkeypatch):
    monkeypatch.chdir(users_files)
    assert opgraph("export model.py:step x.npy -o model.onnx").code == 0
    Path("step.opgraph").write_text(opgraph("show model.py:step x.npy --format text").out)
    examples = re.findall(r"\$ opgraph (.*)", opgraph(f"help {name}").out)
    assert f"$ opgraph {examples[0]}\n" in opgraph("--help").out
    for example in examples:
        outcome = opgraph(example)
        assert outcome.code == 0 and (outcome.out or outcome.err), (example, outcome)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_page_explains_every_option_within_the_terminal(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "72")
    page = opgraph(f"{name} --help").out
    assert page == opgraph(f"help {name}").out == opgraph(f"{name} missing.onnx -h").out
    assert page.startswith(f"Usage: opgraph {name} ")
    assert not re.search(r"<\w+>|None|\\\[", page)
    assert max(len(line) for line in page.splitlines() if "$ opgraph" not in line) <= 72


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert opgraph("--version") == (0, f"opgraph {project['version']}\n", "")


@pytest.mark.parametrize("word", ["--help", "--version"])
def test_the_overview_and_the_version_import_no_library(word):
    command = [sys.executable, "-X", "importtime", "-m", "opgraph", word]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "opgraph" in imported and not imported & {"numpy", "rich", "typer"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("reprot", "did you mean report?"),
        ("trace train.py", "did you mean record?"),
        ("aclnnGtTensor", "use: opgraph show aclnnGtTensor"),
        ("--chip 310P check", "expected a command before --chip"),
        ("show", "For example: opgraph show aclnnGtTensor"),
        ("show gt_tensor --optimise", "no such option: --optimise; did you mean --optimize?"),
        ("export gt_tensor -output a.onnx", "did you mean --output?"),
        ("show gt_tensor --format svg", "'table', 'text'"),
        ("launches gt_tensor --chip", "requires an argument"),
    ],
)
def test_a_mistake_in_the_words_is_named(line, cause):
    outcome = opgraph(line)
    assert outcome.code == 2 and cause in outcome.err and not outcome.out


@pytest.mark.parametrize(("word", "shown"), [("-1", "-1."), ("-1e-3", "-0.001"), ("-inf", "-inf")])
def test_a_negative_number_is_no_option(word, shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("one.npy", np.ones(1))
    assert opgraph(f"run aclnnMuls one.npy {word}").out == f"float64[1]\n[{shown}]\n"
