"""A file of the wrong kind is named for what it is, with a command that takes it."""

import gzip
import json
import re
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from opgraph.cli.commands import COMMANDS
from tests.command_line import opgraph

pytestmark = pytest.mark.usefixtures("users_files")

PROGRAMS = {"model.onnx": "ONNX model", "model.pt2": "torch.export", "step.opgraph": "graph file"}
PROFILES = {
    "kernel_details.csv": "is a profile",
    "trace_view.json": "is a profile",
    "results": "folder with a profile",
}
FILES = {
    **PROGRAMS,
    **PROFILES,
    "x.npy": "NumPy tensor",
    "train.py": "Python file",
    "x.npz": ".npz archive",
    "weights.pt": "torch.save",
    "old.pt": "torch.save",
    "saved.pt2": "torch.save",
    "model.safetensors": "weights",
    "checkpoint": "folder with a model's weights",
    "model.om": "ATC",
    "profile.db": "database",
    "details.xlsx": "workbook",
    "results.zip": "an archive",
    "trace.json.gz": "an archive",
    "plan.html": "web page",
    "train.ipynb": "notebook",
    "report.json": "JSON output",
    "empty.onnx": "is empty",
    "lfs.onnx": "Git LFS pointer",
}
# Each place in a command line that a file may take, and the files that are right there.
PLACES = {
    **{f"{name} {{}}": PROGRAMS for name in ("show", "launches", "run", "report", "explore")},
    **{f"{name} {{}} x.npy": PROGRAMS for name in ("chips", "export", "opt", "compare")},
    "opt {} -o smaller.onnx": PROGRAMS,
    "verify {} --backend numpy": PROGRAMS,
    "check {}": PROGRAMS,
    "list {}": (),
    "{}": (),
    "record {} -o recorded.opgraph": ["train.py"],
    "profile {}": PROFILES,
    "profile kernel_details.csv --against {}": PROGRAMS,
    "explore abs --profile {}": PROFILES,
    "diff step.opgraph {}": PROGRAMS | PROFILES,
    "diff results results --against {}": PROGRAMS,
    "run abs {}": ["x.npy"],
}


def write_other_files():
    np.savez("x.npz", a=np.ones(2), b=np.ones(2))
    for name in "weights.pt", "saved.pt2", "old.pt":
        torch.save({"w": torch.ones(2)}, name, _use_new_zipfile_serialization=name != "old.pt")
    save_file({"w": np.ones(2)}, "model.safetensors")
    for folder, name in ("checkpoint", "model.safetensors"), ("results/out", "kernel_details.csv"):
        Path(folder).mkdir(parents=True)
        shutil.copy(name, folder)
    with closing(sqlite3.connect("profile.db")) as database:
        database.execute("create table task (id)")
    with zipfile.ZipFile("details.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "")
    shutil.make_archive("results", "zip", "results")
    trace = json.dumps([{"name": "Cast", "ph": "X", "ts": 0, "dur": 1}])
    Path("trace.json.gz").write_bytes(gzip.compress(trace.encode()))
    texts = {
        "trace_view.json": trace,
        "model.om": "model",
        "train.ipynb": '{"cells": []}',
        "report.json": opgraph("report abs --json").out,
        "empty.onnx": "",
        "lfs.onnx": "version https://git-lfs.github.com/spec/v1\n",
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    assert opgraph("explore abs").code == 0


def test_every_command_names_every_wrong_file():
    write_other_files()
    assert {place.split()[0] for place in PLACES} >= set(COMMANDS) - {"doctor"}
    for place, right in PLACES.items():
        for name in FILES.keys() - right:
            outcome = opgraph(place.format(name))
            assert outcome.code and not outcome.out, (place, name)
            assert f"{name} is " in outcome.err and FILES[name] in outcome.err, (place, outcome)


@pytest.mark.parametrize(
    "line",
    [
        "profile 'my model.onnx'",
        "profile model.pt2",
        "profile step.opgraph",
        "show kernel_details.csv",
        "show x.npy",
        "show train.py",
        "check step.opgraph",
        "check 'my model.onnx'",
    ],
)
def test_the_advised_command_works(line):
    shutil.copy("model.onnx", "my model.onnx")
    advised = re.findall(r": opgraph ([^;\n]*)", opgraph(line).err)[-1]
    assert opgraph(advised).code == 0


def test_the_json_of_each_command_is_no_profile():
    for line in (
        *(f"{name} abs" for name in ("launches", "report", "chips", "diff abs")),
        "compare abs --turns 2",
        "profile kernel_details.csv",
    ):
        Path("out.json").write_text(opgraph(f"{line} --json").out)
        assert "JSON output" in opgraph("diff out.json out.json").err, line


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_known_by_its_content(name):
    for other in "model.bin", "other.onnx", "other.json":
        shutil.copy(name, other)
        assert opgraph(f"launches {other}") == opgraph(f"launches {name}")


def test_a_script_may_quote_another_kind_of_file():
    Path("quoting.py").write_text(f"version = 1  # Start Time(us)\n{Path('train.py').read_text()}")
    assert opgraph("record quoting.py -o recorded.opgraph").code == 0


def test_a_folder_does_not_hide_an_api():
    expected = opgraph("diff abs neg")
    Path("abs").mkdir()
    assert expected.code == 0 and opgraph("diff abs neg") == expected


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("show modle.onnx", "model.onnx"),
        ("show ./step.opgrap", "./step.opgraph"),
        ("show modl.py:step", "model.py"),
        ("profile kernel_detail.csv", "kernel_details.csv"),
        ("profile kernel_details", "kernel_details.csv"),
        ("report step", "step.opgraph"),
        ("show torch.gt", "aclnnGtTensor"),
    ],
)
def test_a_missing_file_gets_the_one_that_was_meant(line, meant):
    assert re.search(f"did you mean .*{re.escape(meant)}", opgraph(line).err)
