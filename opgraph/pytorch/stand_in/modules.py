"""Makes `torch_npu` importable, from the files in `package/`, without putting it on any path."""

from __future__ import annotations

import importlib
import sys
from contextlib import ExitStack, suppress
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

from opgraph.ir import OpgraphError
from opgraph.pytorch.stand_in.package import amp, npu, optim, profiler, top, transfer
from opgraph.pytorch.stand_in.patches import patch

_NPU_PARTS = ("memory", "random", "streams", "utils")  # `torch.npu` has all that is in these
_CONTENTS: dict[str, dict[str, Any]] = {
    "torch_npu": top.CONTENTS,
    "torch_npu.npu": npu.CONTENTS,
    **{f"torch_npu.npu.{name}": npu.CONTENTS for name in _NPU_PARTS},
    "torch_npu.npu.amp": amp.CONTENTS,
    "torch_npu.optim": optim.CONTENTS,
    "torch_npu.profiler": profiler.CONTENTS,
    "torch_npu.contrib": {},
}
_TRANSFER = "torch_npu.contrib.transfer_to_npu"  # importing it is what turns it on


class NotInStandIn(OpgraphError, AttributeError):
    """A part of torch_npu that the stand-in lacks, or a name that torch_npu lacks too."""


def _missing(module: str, name: str) -> Any:
    if module == "torch_npu" and not name.startswith("__") and hasattr(torch, "npu"):
        with suppress(AttributeError):  # the program may have defined the operator itself
            return getattr(torch.ops.npu, name)
    raise NotInStandIn(f"opgraph's stand-in for torch_npu has no {module}.{name}")


class _Importer:
    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        is_ours = name in _CONTENTS or name == _TRANSFER
        loader: Any = self
        return ModuleSpec(name, loader, origin="opgraph", is_package=True) if is_ours else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        vars(module).update(_CONTENTS.get(name, {}), __getattr__=partial(_missing, name))
        self._undo.callback(sys.modules.pop, name, None)
        if name == _TRANSFER:
            transfer.install(self._undo)


def install(undo: ExitStack) -> None:
    importer = _Importer(undo)
    sys.meta_path.append(importer)
    undo.callback(sys.meta_path.remove, importer)
    for name in _CONTENTS:
        module = importlib.import_module(name)
        if name.startswith("torch_npu.npu"):  # also known as torch.npu
            alias = name.replace("torch_npu", "torch")
            sys.modules[alias] = module
            undo.callback(sys.modules.pop, alias, None)
    patch(undo, torch, "npu", sys.modules["torch.npu"])
