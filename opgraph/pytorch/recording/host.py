"""Tensor methods that read, write or move memory without an operator that a dispatch mode sees."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any
from unittest.mock import patch

import torch

from opgraph.pytorch.recording.recorder import Recorder
from opgraph.pytorch.recording.tape import Read, unobserved
from opgraph.pytorch.recording.writer import is_plain, unwrapped
from opgraph.pytorch.rules.torch_npu import NUMBER_READ

TO_HOST = "a tensor is copied to the host"

Method = Callable[..., Any]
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
_ELEMENT_BY_ELEMENT = ("apply_", "map_", "map2_")  # these call a Python function
# These copy a storage into a new one and then take its memory, which leaves the copy with none.
_MOVES_TO_SHARED_MEMORY = ("_share_fd_cpu_", "_share_filename_cpu_")


@contextmanager
def following_methods(recorder: Recorder) -> Iterator[None]:
    def is_followed(tensor: Any) -> bool:
        # A function mode makes the call again, with itself off.
        if torch.compiler.is_compiling() or torch._C._is_torch_function_mode_enabled():
            return False
        return recorder.is_listening and is_plain(unwrapped(tensor))

    def noted(note: Note, method: Method) -> Method:
        @wraps(method)
        def call(tensor: Any, *args: Any, **keywords: Any) -> Any:
            result = method(tensor, *args, **keywords)
            if is_followed(tensor):
                with torch._C._DisableFuncTorch():
                    note(recorder, unwrapped(tensor), result)
            return result

        return call

    def read_and_written(method: Method) -> Method:
        @wraps(method)
        def call(tensor: Any, *args: Any, **keywords: Any) -> Any:
            if not is_followed(tensor):
                return method(tensor, *args, **keywords)
            for operand in filter(torch.is_tensor, (tensor, *args, *keywords.values())):
                recorder.note_values(operand, TO_HOST)
            result = method(tensor, *args, **keywords)
            if (variable := recorder.variable(tensor)) and variable.storage.has_data:
                recorder.note_write(variable, tensor)
            return result

        return call

    with ExitStack() as patches:

        def wrap(owner: type, name: str, wrapper: Callable[[Method], Method]) -> None:
            patches.enter_context(patch.object(owner, name, wrapper(getattr(owner, name))))

        for name, note in _NOTES.items():
            wrap(torch.Tensor, name, partial(noted, note))
        for name in _ELEMENT_BY_ELEMENT:
            wrap(torch.Tensor, name, read_and_written)
        for name in _MOVES_TO_SHARED_MEMORY:
            wrap(torch.UntypedStorage, name, _hidden)
        yield


def _hidden(method: Method) -> Method:
    @wraps(method)
    def call(*args: Any, **keywords: Any) -> Any:
        with unobserved():
            return method(*args, **keywords)

    return call
