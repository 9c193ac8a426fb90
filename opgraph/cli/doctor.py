"""opgraph doctor"""

from __future__ import annotations

import numpy as np

from opgraph import backends
from opgraph.backends.cpu import get_num_threads
from opgraph.backends.cpu.native.llvm import processor
from opgraph.backends.cpu.native.python_abi import abi_matches
from opgraph.backends.npu.device import open_device
from opgraph.backends.npu.errors import Unavailable
from opgraph.cli.stand_in import UseStandIn
from opgraph.cli.terminal import working
from opgraph.driver.compiled import Compiled
from opgraph.driver.inspection import lower
from opgraph.ir import OpgraphError
from opgraph.lowering.registry import all_apis

_SHOWN = 8  # of the APIs that a CANN release lacks


def command(stand_in: UseStandIn = False) -> None:
    """Try a small call on each back end, and say what stops those that fail."""
    for backend in backends.NAMES:
        with working(f"Trying {backend}"):
            finding = _examine(backend)
        print(f"{backend:<6} {finding}")


def _examine(backend: str) -> str:
    x, y = np.array([1, 2, 3], np.float16), np.array([3, 2, 1], np.float32)
    try:
        found = Compiled(lower("aclnnGtTensor", x, y), backend)(x, y).tolist()
    except (OpgraphError, ImportError, OSError) as error:
        return f"does not work: {error}"
    if found != [False, False, True]:
        return f"does not work: it gave {found} for [1, 2, 3] > [3, 2, 1]"
    describe = {"cpu": _describe_processor, "npu": _describe_cann}.get(backend)
    return f"works: {describe()}" if describe else "works"


def _describe_processor() -> str:
    threads = get_num_threads()
    text = f"code for {processor().name}, on {threads} thread{'s' * (threads != 1)}"
    slower = "small calls are slower, since the native entry does not fit this Python or NumPy"
    return text if abi_matches() else f"{text}; {slower}"


def _describe_cann() -> str:
    device = open_device()
    missing = []
    for api in all_apis().values():
        try:
            device.library.phases(api)
        except Unavailable:
            missing.append(api.name)
    total = len(all_apis())
    text = f"{device.chip}; {device.library.folder} has {total - len(missing)} of the {total} APIs"
    lacks = ", ".join(missing[:_SHOWN]) + (" and others" if len(missing) > _SHOWN else "")
    return f"{text}, but not {lacks}" if missing else text
