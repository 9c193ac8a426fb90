"""Wrote the files beside it. Run it in this folder with commit faeaa2a imported, never a later one.

Together they have every kind of line that the format has.
"""

from pathlib import Path

import numpy as np
import torch

import opgraph as og
from opgraph import aclnn


def positives(x):
    tail = x[2:]
    return {"doubled": aclnn.masked_select(tail, tail > 0) * 2}


def shifted(target, source):
    target += source


def scaled(x):
    return (x.as_strided((2, 2), (1, 2)) * 3).sum().item() * x.half()


storage = np.zeros(4, np.float32)
graphs = {
    "positives": og.optimize(og.trace(positives, "float32[N]")),
    "shifted": og.trace(shifted, storage[1:], storage[:3]),
    "recorded": og.record(scaled, torch.arange(4.0)),
    "opaque": og.record(torch.linalg.matrix_exp, torch.eye(2)),
}
for name, graph in graphs.items():
    Path(f"{name}.opgraph").write_text(str(graph).replace(f"{Path.cwd()}/", ""), "utf-8")
