"""The host's time per aclnn call on the `npu` back end, against the tests' stand-in for CANN.

The tensors are tiny, so this is opgraph's and ctypes' overhead plus the stand-in's bookkeeping.
It says nothing about a device, or about the time that CANN's own phase 1 takes.
"""

from __future__ import annotations

import os
import tempfile
from functools import partial

import numpy as np

import opgraph as og
from benchmarks.timing import duration, hardware, seconds_per_call
from opgraph import aclnn
from opgraph.backends.npu.device import close_device
from tests.npu.standin import StandIn

CHAIN = 20


def chain(grad, x):
    for _ in range(CHAIN):
        grad = aclnn.hardsigmoid_backward(grad, x)
    return grad


def main() -> None:
    x, y = np.ones((2, 2), np.float32), np.zeros((2, 2), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        standin = StandIn(folder, {})
        os.environ["ASCEND_HOME_PATH"] = str(standin.root("9.x"))
        for name in "ASCEND_TOOLKIT_HOME", "ASCEND_OPP_PATH", "ASCEND_CUSTOM_OPP_PATH":
            os.environ.pop(name, None)
        single = og.compile(og.lower("aclnnGtTensor", x, y), "npu")
        chained = og.compile(og.trace(chain, x, y), "npu")
        cases = {
            "compiled call, with its uploads and download": (partial(single, x, y), 1),
            f"compiled program of {CHAIN} calls": (partial(chained, x, y), CHAIN),
            "eager call": (partial(aclnn.gt_tensor, x, y, backend="npu"), 1),
        }
        print(f"Host time per call on a stand-in, not an NPU ({hardware()})")
        for name, (run, calls) in cases.items():
            print(f"{name:<48}{duration(seconds_per_call(run, 0.3) / calls)}")
        close_device()
        assert (standin.take("faults"), standin.live()) == ([], {})


if __name__ == "__main__":
    main()
