import os
import subprocess
import sys
from pathlib import Path

import pytest

from opgraph.backends.cpu.native import llvm, probe

ROOT = Path(__file__).parents[2]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="imitates other systems on Linux")


def python(*arguments, cwd=ROOT, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, timeout=600)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout.decode()


def test_every_command_works_without_unix_llvm_or_utf8(tmp_path):
    program = "from tests.systems import windows, no_llvm, every_command; every_command.run_all()"
    printed = python("-c", program, cwd=tmp_path, PYTHONIOENCODING="cp1252")
    failed = [line for line in printed.splitlines() if line.startswith("failed:")]
    assert failed and all("--backend cpu" in line for line in failed), failed
    assert "cannot run, so numpy is the default: it needs llvmlite" in printed
    assert "我的 模型" in printed


@on_linux
def test_code_for_macos_links_and_shares_its_work():
    wanted = "meet_in_one_grid or takes_the_native_entry or (exact_ops and native and float16)"
    files = [f"tests/cpu/test_{name}.py" for name in ("threads", "python_abi", "elements")]
    assert "4 passed" in python("-m", "pytest", "-p", "tests.systems.macos", "-k", wanted, *files)


def refuse():
    raise OSError(13, "cannot allocate executable memory")


@pytest.mark.parametrize(
    ("owner", "name", "value", "cause"),
    [
        (llvm.llvmlite(), "check_jit_execution", refuse, "executable memory"),
        (llvm.llvmlite(), "llvm_version_info", (15, 0, 7), "has LLVM 15"),
        (probe, "_PROBE", probe._PROBE.replace("Py_Is", "Absent_Is"), "a missing symbol"),
        (probe, "_PROBE", probe._PROBE.replace("fadd", "fsub"), "gave 7.0"),
        (
            probe,
            "host_processor",
            lambda: llvm.Processor("generic", frozenset(), "aarch64-pc-windows-msvc"),
            "Windows on Arm",
        ),
    ],
    ids=["no executable memory", "old LLVM", "hidden C API", "wrong result", "Windows on Arm"],
)
def test_the_probe_names_what_stops_native_code(owner, name, value, cause, monkeypatch):
    assert probe.obstacle() is None
    monkeypatch.setattr(owner, name, value)
    assert cause in probe.obstacle.__wrapped__()
