"""Every API as a Python function, `aclnn.gt_tensor`, and as CANN's two phases."""

from __future__ import annotations

import functools
from typing import Any

from opgraph.driver.eager import call
from opgraph.lowering.registry import find_api


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return functools.partial(call, find_api(name).name)
