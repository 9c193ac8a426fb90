"""Records an unchanged script, or some steps of a loop in it."""

from __future__ import annotations

import dis
import runpy
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import CodeType
from typing import Any
from unittest.mock import patch

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from opgraph.ir import Graph
from opgraph.lowering.errors import TraceError
from opgraph.pytorch.recording.session import Session


class Script:
    """`steps` count from 1, and None means the whole script.

    A step begins each time that the script reaches `line` of `file`, or without a line, each time
    that it calls its model: the first module with parameters that it calls at all.
    """

    def __init__(self, path: Path, steps: range | None, file: str = "", line: int = 0) -> None:
        self._path = path
        self._steps = steps
        self._file = Path(file) if file else path.resolve()
        self._line = line
        self._session = Session()
        self._recording = ExitStack()
        self._thread = threading.get_ident()
        self._begun = 0
        self._has_ended = False

    def run(self, arguments: Sequence[str], when_recorded: Callable[[], None]) -> None:
        """As `python` would run it. `when_recorded` is called if it goes on after the last step."""
        self._when_recorded = when_recorded
        with (
            patch.object(sys, "argv", [str(self._path), *arguments]),
            patch.object(sys, "path", [str(self._path.resolve().parent), *sys.path]),
            self._recording,
            self._counting_steps(),
        ):
            try:
                runpy.run_path(str(self._path), run_name="__main__")
            except SystemExit as exit:
                if exit.code:
                    raise
        self._has_ended = True

    @property
    def is_recorded(self) -> bool:
        """Also if the script failed, or was interrupted, after the last step."""
        if self._steps is None:
            return self._has_ended
        return self._begun + self._has_ended >= self._steps.stop

    def graph(self) -> Graph:
        if not self.is_recorded:
            marker = f"reached line {self._line}" if self._line else "called a model"
            times = "once" if self._begun == 1 else f"{self._begun} times"
            advice = "" if self._line else "; say with --line where a step begins"
            advice = f"; the last is --step {self._begun}" if self._begun else advice
            raise TraceError(f"the script has too few steps: it {marker} {times}{advice}")
        return self._session.graph()

    def _counting_steps(self) -> Any:
        if self._steps is None:
            return self._following()
        if self._line:
            return _calling_at(self._file, self._line, self._begin_step)
        return register_module_forward_pre_hook(self._before_module)

    def _following(self) -> ExitStack:
        stack = self._session.following()
        stack.enter_context(register_module_forward_hook(self._session.note_module_result))
        return stack

    def _before_module(self, module: Any, _args: Any) -> None:
        if torch.compiler.is_compiling() or threading.get_ident() != self._thread:
            return
        models = self._session.modules
        if not models and next(module.parameters(), None) is not None:
            models.append(module)
        if models and module is models[0]:
            self._begin_step()

    def _begin_step(self) -> None:
        assert self._steps
        self._begun += 1
        if self._begun == self._steps.start:
            self._recording.enter_context(self._following())
        elif self._begun == self._steps.stop:
            self._recording.close()
            self._when_recorded()


@contextmanager
def _calling_at(file: Path, line: int, action: Callable[[], None]) -> Iterator[None]:
    """Calls `action` each time that this thread reaches a line of a file whose path ends so."""
    is_wanted: dict[str, bool] = {}

    def on_line(frame: Any, event: str, _: Any) -> Any:
        is_reached = event == "line" and frame.f_lineno == line
        if is_reached and not any(frame.f_lasti in x for x in _comprehensions(frame.f_code)):
            action()
        return on_line

    def on_call(frame: Any, _event: str, _: Any) -> Any:
        code = frame.f_code
        if code.co_filename not in is_wanted:
            parts = Path(code.co_filename).resolve().parts
            is_wanted[code.co_filename] = parts[-len(file.parts) :] == file.parts
        # A comprehension or a lambda on the line is no step of its own.
        is_inline = code.co_name.startswith("<") and code.co_name != "<module>"
        return on_line if is_wanted[code.co_filename] and not is_inline else None

    outer = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(outer)


def _comprehensions(code: CodeType) -> Iterator[range]:
    """The offsets of their loops. Since Python 3.12 they have no frame of their own."""
    is_beginning = False
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_FAST_AND_CLEAR":  # which hides the loop's variable
            is_beginning = True
        elif is_beginning and instruction.opname == "FOR_ITER":
            is_beginning = False
            yield range(instruction.offset, instruction.argval + 1)
