"""`torch_npu` itself."""

from __future__ import annotations

from enum import IntEnum
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch

from opgraph.pytorch.rules.npu.layers import FRACTAL_NZ
from opgraph.pytorch.stand_in import operators


class Format(IntEnum):
    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NDHWC = 27
    FRACTAL_NZ = FRACTAL_NZ
    NCDHW = 30
    NCL = 47


_BY_RANK = {3: Format.NCL, 4: Format.NCHW, 5: Format.NCDHW}
_LABELS: WeakKeyDictionary[Any, int] = WeakKeyDictionary()  # by storage; they change no layout


def _labelled(tensor: Any, acl_format: int) -> Any:
    _LABELS[tensor.untyped_storage()] = acl_format
    return tensor


def npu_format_cast(self: Any, acl_format: int, **options: Any) -> Any:
    return _labelled(operators.call("npu_format_cast", self, acl_format, **options), acl_format)


def empty_with_format(size: Any, *, acl_format: int = Format.ND, **options: Any) -> Any:
    return _labelled(torch.empty(size, **options), acl_format)


def get_npu_format(tensor: Any) -> int:
    return _LABELS.get(tensor.untyped_storage(), _BY_RANK.get(tensor.ndim, Format.ND))


CONTENTS: dict[str, Any] = {
    **{name: partial(operators.call, name) for name in operators.NAMES},
    "__version__": f"{torch.__version__.partition('+')[0]}+opgraph.stand.in",
    "Format": Format,
    "get_npu_format": get_npu_format,
    "npu_format_cast": npu_format_cast,
    "empty_with_format": empty_with_format,
}
