"""Puts the stand-in in place, and takes every part of it out again."""

from __future__ import annotations

import importlib.util
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# PyTorch's compiler lists PyTorch's functions as it loads, and must find the unpatched ones.
import torch._dynamo  # noqa: F401

from opgraph.pytorch.stand_in import device, libraries, modules, operators, patches

_LOCK = threading.RLock()
_BLOCKS: list[ExitStack] = []  # for each open `with` block, the one stack that undoes it all


@contextmanager
def entered() -> Iterator[None]:
    """Blocks may nest, and overlap in several threads. The last one to end cleans up."""
    with _LOCK:
        is_needed = bool(_BLOCKS) or not _has_torch_npu()
        if is_needed:
            _BLOCKS.append(_BLOCKS[0] if _BLOCKS else _install())
    if not is_needed:
        yield
        return
    try:
        with device.translating():
            yield
    finally:
        with _LOCK:
            undo = _BLOCKS.pop()
            if not _BLOCKS:
                undo.close()


def _has_torch_npu() -> bool:
    return "torch_npu" in sys.modules or importlib.util.find_spec("torch_npu") is not None


def _install() -> ExitStack:
    undo = ExitStack()  # importing a part of torch_npu may add to it later
    with ExitStack() as on_error:
        on_error.enter_context(undo)
        undo.callback(libraries.refresh)
        undo.enter_context(device.installed())
        operators.install(undo)
        patches.install(undo)
        modules.install(undo)
        libraries.refresh()
        on_error.pop_all()
    return undo
