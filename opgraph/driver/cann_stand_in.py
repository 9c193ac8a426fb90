"""Runs the `npu` back end without a card, on a stand-in for CANN that computes with `numpy`."""

from __future__ import annotations

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

from opgraph.backends.npu.device import close_device
from opgraph.backends.npu.errors import Unavailable
from opgraph.backends.npu.stand_in import StandIn
from opgraph.backends.npu.stand_in.calls import Received
from opgraph.driver.eager import call
from opgraph.driver.inspection import lower_arguments
from opgraph.ir.structure import leaves
from opgraph.lowering.registry import all_apis
from opgraph.lowering.signatures.parameters import ABSENT, Role

_FILES = {"libacl_rt": "runtime", "libnnopbase": "descriptors", "libopapi_nn": "recorded"}
_ONLY_FRACTAL_NZ = ("WeightNz", "NpuFormatCast")
_OTHER_INSTALLATIONS = ("ASCEND_TOOLKIT_HOME", "ASCEND_OPP_PATH", "ASCEND_CUSTOM_OPP_PATH")


@contextmanager
def cann_stand_in() -> Iterator[None]:
    """Inside this block, `npu` calls a stand-in for CANN's libraries that computes on the CPU.

    That tries the C calls and their arguments. It says nothing about a card's values or speed.
    """
    stand_in = _build()
    variables = {"ASCEND_HOME_PATH": str(stand_in.folder)} | dict.fromkeys(_OTHER_INSTALLATIONS, "")
    close_device()
    with patch.dict(os.environ, variables), stand_in.computing(_compute):
        try:
            yield
        finally:
            close_device()


@cache
def _build() -> StandIn:
    if sys.platform != "linux" or not shutil.which("cc"):
        raise Unavailable("the stand-in for CANN needs Linux, and a C compiler named cc")
    folder = Path(tempfile.mkdtemp(prefix="opgraph-stand-in-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    signatures = {
        name: [parameter.ctype.name for parameter in api.parameters]
        for name, api in all_apis().items()
        if not name.endswith(_ONLY_FRACTAL_NZ)
    }
    stand_in = StandIn(folder, signatures)
    stand_in.install(folder, _FILES)
    return stand_in


def _compute(received: Received) -> None:
    api = all_apis()[received.api]
    if received.has_packed:
        raise Unavailable(f"{api.name}: the stand-in does not compute on FRACTAL_NZ or int4")
    pairs = list(zip(api.parameters, received.args, strict=True))
    inputs = [arg for parameter, arg in pairs if parameter.role is not Role.OUT]
    outputs = [ABSENT if arg is None else arg for p, arg in pairs if p.role is Role.OUT]
    if not api.measures and lower_arguments(api, received.args).data_sizes:
        results = leaves(call(api.name, *inputs, backend="numpy"))
        for out, values in zip(outputs, results, strict=True):
            if out is not ABSENT and values is not None:
                received.shrink(out, values)
    else:
        out = outputs[0] if len(outputs) == 1 else tuple(outputs) or None
        call(api.name, *inputs, out=out, backend="numpy")
