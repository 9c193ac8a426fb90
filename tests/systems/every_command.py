"""Runs the examples of every command that needs no PyTorch, in the current folder.

They print to this process's own streams, on files whose names no Western code page can hold.
"""

import contextlib
import os
import shlex
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from opgraph import aclnn
from opgraph.cli import main
from opgraph.cli.commands import COMMANDS

MODEL = """\
from opgraph import aclnn
def step(输入):
    return aclnn.cumprod(aclnn.cast(输入, "float32"), -1)  # 累乘
"""
PROFILE = """\
Name,Type,Accelerator Core,Start Time(us),Duration(us)
aclnnCast_CastAiCore_Cast,Cast,AI_VECTOR_CORE,10,2
aclnnCumprod_CumprodAiCpu_Cumprod,Cumprod,AI_CPU,20,50
"""
MODEL_FILE = Path("我的 模型", "model.py").absolute()
_LEFT_OUT = [".pt2", "train.py", "--stand-in", *["--verify"] * (not find_spec("onnxruntime"))]


def run(line):
    words = [word.replace("model.py", str(MODEL_FILE)) for word in shlex.split(line)]
    try:
        main(words)
    except SystemExit as ending:
        if ending.code:
            print("failed:", line)


def repeat_both_phases():
    """Where it can, the third round takes the native entry."""
    x, out = np.ones(3), np.zeros(3)
    for _ in range(3):
        size, executor = aclnn.aclnnNegGetWorkspaceSize(x, out)
        aclnn.aclnnNeg(np.empty(size, np.uint8), size, executor)
        assert out.tolist() == aclnn.neg(x).tolist() == [-1, -1, -1]


def run_all():
    MODEL_FILE.parent.mkdir()
    MODEL_FILE.write_text(MODEL, "utf-8")
    Path("kernel_details.csv").write_text(PROFILE)
    np.save("x.npy", np.ones((64, 512), np.float16))
    run("export model.py:step x.npy -o model.onnx")
    with open("step.opgraph", "w", encoding="cp1252") as saved, contextlib.redirect_stdout(saved):
        run("show model.py:step x.npy --format text")
    for name, command in COMMANDS.items():
        for example in command.examples:
            if not any(part in example for part in _LEFT_OUT):
                run(f"{name} {example}")
    run("run inplace_neg x.npy -o x.npy --force")
    assert (np.load("x.npy") == -1).all()
    run("opt model.onnx -o model.onnx --force")
    run(f"explore aclnnNeg -o {os.devnull}")
    repeat_both_phases()


if __name__ == "__main__":
    run_all()
