"""`torch_npu.contrib.transfer_to_npu`, after whose import "cuda" means "npu"."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from opgraph.pytorch.stand_in.device import STATE, is_called_by_program
from opgraph.pytorch.stand_in.package import amp, npu
from opgraph.pytorch.stand_in.patches import patch, to_npu, wrap


def _redirected(ours: Any, theirs: Any, *args: Any, **keywords: Any) -> Any:
    """PyTorch itself must go on finding no CUDA."""
    return (ours if is_called_by_program() else theirs)(*args, **keywords)


def install(undo: ExitStack) -> None:
    STATE.takes_cuda = True
    for owner in torch.Tensor, torch.nn.Module:
        patch(undo, owner, "cuda", to_npu)
    patch(undo, torch.Tensor, "is_cuda", property(_is_cuda))
    for module, contents in (torch.cuda, npu.CONTENTS), (torch.cuda.amp, amp.CONTENTS):
        for name in contents.keys() & vars(module).keys():
            if isinstance(contents[name], type):
                patch(undo, module, name, contents[name])
            else:
                wrap(undo, module, name, partial(_redirected, contents[name]))


def _is_cuda(tensor: Any) -> bool:
    return bool(tensor.is_npu) and is_called_by_program()
