"""The help pages, and mistakes in a command's words."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from opgraph.cli.commands import COMMANDS
from tests.command_line import opgraph

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_example_runs_as_it_is_printed(name, users_files):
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
        ("diff abs neg --failon casts", "did you mean --fail-on?"),
        ("show softmax f32[2] --dim 0", "expected --format, --optimize, an argument as NAME=VALUE"),
        ("export gt_tensor -output a.onnx", "did you mean --output?"),
        ("show gt_tensor --format svg", "'--format': 'svg' is not one of 'table', 'text'"),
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
