"""Where in the user's model an FX node came from."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

import torch

from opgraph.ir import Origin

STAND_IN_FILES = os.path.join(os.path.dirname(__file__), "stand_in", "")
# torch.export calls the module from code that it generates.
_TORCH_FILES = (
    os.path.dirname(torch.__file__) + os.sep,
    STAND_IN_FILES,
    contextlib.__file__,
    "<string>",
)
_OPGRAPH_FILES = f"{Path(__file__).parents[1]}{os.sep}"
_FRAME = re.compile(r'File "(.*)", line (\d+)')


def is_torch_file(file: str) -> bool:
    return file.startswith(_TORCH_FILES)


def is_users_file(file: str) -> bool:
    return not (is_torch_file(file) or file.startswith(_OPGRAPH_FILES))


def origin_of(node: torch.fx.Node) -> Origin:
    """The innermost module, and the innermost line outside PyTorch if there is one."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "") or [("", 0)]
    outside = [frame for frame in frames if not is_torch_file(frame[0])]
    file, line = (outside or frames)[-1]
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return Origin(None, file, int(line), paths[-1] if paths else "", operator=name_of(node.target))


def name_of(operator: object) -> str:
    """Such as aten::add, or nothing for what is no operator."""
    return operator._schema.name if isinstance(operator, torch._ops.OpOverload) else ""
