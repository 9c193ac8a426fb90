"""The stand-in for a user's file, which may not use PyTorch. This module does not import it."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

from opgraph.pytorch import npu_stand_in


@contextmanager
def stand_in_with_torch() -> Iterator[None]:
    """`npu_stand_in`, from the moment that torch is imported."""
    with ExitStack() as stack:
        if "torch" in sys.modules:
            stack.enter_context(npu_stand_in())
        else:
            watcher = _Watcher(stack)
            sys.meta_path.insert(0, watcher)
            stack.callback(sys.meta_path.remove, watcher)
        yield


class _Watcher:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._is_searching = False

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name not in ("torch", "torch_npu") or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec("torch")
        finally:
            self._is_searching = False
        if spec and name == "torch_npu":
            importlib.import_module("torch")  # which adds the stand-in's finder after this one
            return None
        if spec and spec.loader and "torch" not in sys.modules:
            self._enter_after(spec.loader)
        return spec

    def _enter_after(self, loader: Any) -> None:
        def exec_module(module: Any) -> None:
            del loader.exec_module
            loader.exec_module(module)
            self._stack.enter_context(npu_stand_in())

        loader.exec_module = exec_module
