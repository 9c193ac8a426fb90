"""Tensor methods that launch a copy on an NPU, and that on a CPU reach no dispatch mode."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

import torch

from opgraph.pytorch.recording.recorder import Recorder
from opgraph.pytorch.recording.tape import Read
from opgraph.pytorch.recording.writer import is_plain
from opgraph.pytorch.rules.torch_npu import NUMBER_READ

TO_HOST = "a tensor is copied to the host"

Note = Callable[[Recorder, Any, Any], None]  # takes the tensor and the method's result


def _values_read(recorder: Recorder, tensor: Any, _result: Any) -> None:
    recorder.note_values(tensor, TO_HOST)


def _number_read(recorder: Recorder, tensor: Any, _result: Any) -> None:
    """`torch.tensor([x, y])` takes its numbers with the dispatch modes shut out."""
    if torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python):
        recorder.note_values(tensor, NUMBER_READ)


def _memory_shared(recorder: Recorder, tensor: Any, _result: Any) -> None:
    variable = recorder.variable(tensor)
    if variable and variable.storage.has_data:
        recorder.share(variable, is_read=True, wait=TO_HOST)


def _copied_to_host(recorder: Recorder, tensor: Any, _result: Any) -> None:
    if variable := recorder.variable(tensor):
        recorder.add(Read(variable, None, TO_HOST, recorder.places.here()))


def _contiguous(recorder: Recorder, tensor: Any, result: Any) -> None:
    if result is tensor:
        recorder.note_contiguous(tensor)


_NOTES: dict[str, Note] = {
    "tolist": _values_read,
    **dict.fromkeys(("__float__", "__int__", "__index__", "__complex__", "__bool__"), _number_read),
    **dict.fromkeys(("numpy", "__dlpack__"), _memory_shared),
    **dict.fromkeys(("cpu", "__repr__"), _copied_to_host),
    "contiguous": _contiguous,
}


@contextmanager
def following_methods(recorder: Recorder) -> Iterator[None]:
    def followed(method: Callable[..., Any], note: Note) -> Callable[..., Any]:
        @wraps(method)
        def call(tensor: Any, *args: Any, **keywords: Any) -> Any:
            result = method(tensor, *args, **keywords)
            # A function mode makes the call again, with itself off.
            if torch.compiler.is_compiling() or torch._C._is_torch_function_mode_enabled():
                return result
            if recorder.is_listening and is_plain(tensor):
                note(recorder, tensor, result)
            return result

        return call

    with ExitStack() as patches:
        for name, note in _NOTES.items():
            method = followed(getattr(torch.Tensor, name), note)
            patches.enter_context(patch.object(torch.Tensor, name, method))
        yield
