"""The product as a user gets it: a wheel, and the examples, in processes of their own."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx

from tests.command_line import opgraph

ROOT = Path(__file__).parents[1]


def python(*arguments, cwd, path=ROOT):
    environment = os.environ | {"PYTHONPATH": str(path)}
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_wheel_works_beside_the_users_own_backends_module(tmp_path):
    source, site, home = tmp_path / "source", tmp_path / "site", tmp_path / "home"
    shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "build"))
    python("-m", "pip", "install", "-q", "--no-deps", "--target", site, source, cwd=tmp_path)
    home.mkdir()
    for name in "backends.py", "passes.py":
        (home / name).write_text("raise SystemExit('the wrong module was imported')")
    program = (
        "import numpy as np, opgraph as og\n"
        "print(og.__file__, [og.aclnn.cumprod(np.full(40_000, 2.0), 0)[2].item() for _ in 'abc'])"
    )
    printed = python("-c", program, cwd=home, path=site)
    assert printed == f"{site / 'opgraph' / '__init__.py'} [8.0, 8.0, 8.0]\n"
    program = (
        "import torch\n"
        "print(torch.compile(lambda x: x * 2 + 1, backend='opgraph')(torch.ones(2)).tolist())"
    )
    assert python("-c", program, cwd=home, path=site) == "[3.0, 3.0]\n"
    python(site / "bin" / "opgraph", "explore", "gt_tensor", "-o", "plan.html", cwd=home, path=site)
    assert "Greater" in (home / "plan.html").read_text("utf-8")
    assert (site / "opgraph/backends/npu/stand_in/standin.h").is_file()


def test_showing_a_call_imports_nothing_heavy(tmp_path):
    program = (
        "import atexit, sys, opgraph.cli\n"
        "atexit.register(lambda: print(*sys.modules))\n"
        "opgraph.cli.main(['show', 'aclnnGtTensor'])"
    )
    imported = set(python("-c", program, cwd=tmp_path).splitlines()[-1].split())
    assert "numpy" in imported
    assert not imported & {"llvmlite", "ml_dtypes", "networkx", "onnx", "onnxruntime", "torch"}


def test_the_demo(tmp_path):
    lines = python(ROOT / "examples" / "demo.py", cwd=tmp_path).splitlines()
    assert len(lines) <= 35 and max(map(len, lines)) <= 100
    assert "HardSigmoidGrad" in (tmp_path / "build" / "demo.html").read_text("utf-8")
    advised = [line.split(maxsplit=1)[1] for line in lines if line.startswith("   opgraph ")]
    with contextlib.chdir(ROOT):
        assert {opgraph(line).code for line in advised} == {0}
    onnx.checker.check_model(tmp_path / "build" / "demo.onnx", full_check=True)


def test_a_jitted_function_runs_on_dask_workers(tmp_path):
    printed = python(ROOT / "examples" / "dask_blocks.py", cwd=tmp_path)
    assert printed == "10000 rows have length 1\n"
