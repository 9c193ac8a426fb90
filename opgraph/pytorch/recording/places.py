"""The line and the module that each operator comes from, also in a backward pass."""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from opgraph.pytorch.origins import is_users_file
from opgraph.pytorch.recording.tape import Place

_RUNS_BACKWARD = torch.autograd.graph._engine_run_backward.__code__


class Places:
    def __init__(self) -> None:
        self.modules: dict[int, Any] = {}  # all that ran, outer ones first
        self._members: dict[int, Any] = {}  # those, and all that they hold
        self._running: list[tuple[Any, Any]] = []  # each module, and the autograd node around it
        self._thread = threading.get_ident()
        self._of_nodes: dict[int, Place] = {}  # by autograd's sequence number
        self._next_node = torch.autograd._get_sequence_nr()
        self._latest = Place()

    @contextmanager
    def following_modules(self) -> Iterator[None]:
        with (
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave, always_call=True),
        ):
            yield

    def _enter(self, module: Any, _args: Any) -> None:
        if not self._is_followed():
            return
        if id(module) not in self._members:
            if self._running and not (module._modules or module._parameters or module._buffers):
                return  # it serves as a function, so its calls count as its caller's
            self._members.update({id(member): member for member in module.modules()})
        self.modules.setdefault(id(module), module)
        self._running.append((module, torch._C._current_autograd_node()))

    def _leave(self, module: Any, _args: Any, _result: Any) -> None:
        if self._is_followed() and self._running and self._running[-1][0] is module:
            self._running.pop()

    def _is_followed(self) -> bool:
        return not torch.compiler.is_compiling() and threading.get_ident() == self._thread

    def here(self) -> Place:
        node = torch._C._current_autograd_node()
        module, node_around = self._running[-1] if self._running else (None, None)
        line = _users_line()
        if node is None:
            place = Place(*line or ("", 0), module)
        else:
            # A leaf's gradient has no forward operator, so it goes with the node before it.
            forward = self._of_nodes.get(node._sequence_nr(), self._latest)
            module = forward.module if node_around is None else module
            place = Place(*line or forward[:2], module, node.name().rpartition("::")[2])
        self._place_new_nodes(place)
        return place

    def _place_new_nodes(self, place: Place) -> None:
        """Autograd makes an operator's node before it runs, and a written view's node after."""
        first, self._next_node = self._next_node, torch.autograd._get_sequence_nr()
        for number in range(first, self._next_node):
            self._of_nodes[number] = place if number == self._next_node - 1 else self._latest
        self._latest = place


def _users_line() -> tuple[str, int] | None:
    """The innermost line outside PyTorch and opgraph. None if a backward pass began after it."""
    frame: Any = sys._getframe(1)
    while frame and frame.f_code is not _RUNS_BACKWARD:
        file = frame.f_code.co_filename
        if is_users_file(file):
            return file, frame.f_lineno
        frame = frame.f_back
    return None


def module_paths(modules: list[Any]) -> dict[int, str]:
    """By `id`. The largest model's paths are its own, and another's begin with its class."""
    inner = {id(child) for module in modules for child in module.children()}
    roots = {id(module): module for module in modules if id(module) not in inner}
    paths: dict[int, str] = {}
    taken: set[str] = set()
    for root in sorted(roots.values(), key=lambda module: -len(list(module.modules()))):
        prefix = name = type(root).__name__ if paths else ""
        numbers = itertools.count(len(taken))
        while prefix in taken:
            prefix = f"{name}_{next(numbers)}"
        taken.add(prefix)
        for path, module in root.named_modules(prefix=prefix):
            paths.setdefault(id(module), path)
    return paths
