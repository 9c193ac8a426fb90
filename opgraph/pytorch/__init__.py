"""The PyTorch front end. Only the modules below this one import torch."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from opgraph.ir import Graph, OpgraphError

if TYPE_CHECKING:
    from opgraph.pytorch.recording.script import Script

_Function = TypeVar("_Function", bound=Callable[..., Any])


class TorchMissing(OpgraphError, ImportError):
    """torch is an optional extra."""


def from_torch(module: Any, examples: Any = None, dynamic_shapes: Any = None) -> Graph:
    """The aclnn calls that torch_npu would make for a module, a function or an ExportedProgram.

    `examples` is a tuple of positional arguments, a dict of keyword arguments, or one tensor;
    `dynamic_shapes` is as in `torch.export.export`. The compiled graph takes the tensors among
    the examples and returns the flattened outputs. It shares the module's weights.
    """
    _require_torch("og.from_torch")
    from opgraph.pytorch import capture, program

    return program.to_graph(capture.export(module, examples, dynamic_shapes))


def record(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Graph:
    """Run any PyTorch code once, and return the aclnn calls that torch_npu would make for it.

    The code runs as it would unrecorded, so a training step does change its weights. The compiled
    graph takes the tensors among the arguments, and shares every other tensor that the code found.
    """
    _require_torch("og.record")
    from opgraph.pytorch.recording import session

    return session.record(function, args, kwargs)


def script_to_record(path: Path, steps: range | None, file: str, line: int) -> Script:
    _require_torch("opgraph record")
    from opgraph.pytorch.recording.script import Script

    return Script(path, steps, file, line)


def map_operator(operator: Any) -> Callable[[_Function], _Function]:
    """A decorator for a function of aclnn calls that stands for a PyTorch operator in graphs.

    The function takes the operator's arguments, with traced tensors, and returns its results or
    `NotImplemented`. `operator` is a `torch.ops` member, a `custom_op`, or "mylib::scale".
    """
    _require_torch("og.map_operator")
    from opgraph.pytorch import mapping, rules

    found = mapping.find_operator(operator)

    def register(function: _Function) -> _Function:
        rules.add(mapping.UserRule(found, function))
        return function

    return register


def npu_stand_in() -> AbstractContextManager[None]:
    """Inside it, `import torch_npu`, `.npu()`, `torch.npu` and `torch.ops.npu` work without a card.

    Everything runs on the CPU. Where a real torch_npu is installed, it does nothing.
    """
    _require_torch("og.npu_stand_in")
    from opgraph.pytorch.stand_in import session

    return session.entered()


def load_pt2(path: Path) -> tuple[Graph, list[Any]]:
    """The graph of a file from `torch.export.save`, and the example tensors saved with it."""
    _require_torch("a .pt2 file")
    from opgraph.pytorch import archive

    with npu_stand_in():  # it may hold torch_npu's operators
        return archive.load(path)


def _require_torch(wanted_by: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise TorchMissing(f"{wanted_by} needs PyTorch: pip install 'opgraph[torch]'")
