"""`torch_npu` itself."""

from __future__ import annotations

from enum import IntEnum
from functools import partial
from typing import Any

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


def empty_with_format(size: Any, *, acl_format: int = Format.ND, **options: Any) -> Any:
    return torch.empty(size, **options)


CONTENTS: dict[str, Any] = {
    **{name: partial(operators.call, name) for name in operators.NAMES},
    "__version__": f"{torch.__version__.partition('+')[0]}+opgraph.stand.in",
    "Format": Format,
    "get_npu_format": lambda tensor: Format.ND,
    "empty_with_format": empty_with_format,
}
