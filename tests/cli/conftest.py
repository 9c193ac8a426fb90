from pathlib import Path

import numpy as np
import pytest
import torch

from tests.command_line import opgraph

TRAINING = """\
import sys, torch
assert sys.argv[1:] in ([], ["--epochs", "1"])
model = torch.nn.Linear(4, 2)
for _ in range(3):
    model(torch.ones(3, 4))
"""
MODEL = """\
from opgraph import aclnn
def step(x):
    return aclnn.neg(aclnn.cast(x, "float32"))
"""
PROFILE = """\
Name,Type,Accelerator Core,Start Time(us),Duration(us)
aclnnCast_CastAiCore_Cast,Cast,AI_VECTOR_CORE,10,2
aclnnNeg_NegAiCore_Neg,Neg,AI_VECTOR_CORE,20,50
"""


@pytest.fixture(scope="package")
def _exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "model.pt2"
    torch.export.save(torch.export.export(torch.nn.Linear(4, 2), (torch.ones(3, 4),)), path)
    return path.read_bytes()


@pytest.fixture
def users_files(_exported, tmp_path, monkeypatch):
    """A working folder with one file of each kind that a command takes."""
    monkeypatch.chdir(tmp_path)
    for name, text in ("train.py", TRAINING), ("model.py", MODEL), ("kernel_details.csv", PROFILE):
        Path(name).write_text(text)
    Path("model.pt2").write_bytes(_exported)
    np.save("x.npy", np.ones((64, 512), np.float16))
    assert opgraph("export model.py:step x.npy -o model.onnx").code == 0
    Path("step.opgraph").write_text(opgraph("show model.py:step x.npy --format text").out)
