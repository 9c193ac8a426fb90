"""Libraries that ask once whether there is an NPU, and keep the answer."""

from __future__ import annotations

import importlib
import sys

import torch


def refresh() -> None:
    """Make those that are loaded ask again."""
    torch.get_device_module.cache_clear()
    for name in "transformers.utils.import_utils", "accelerate.utils.imports":
        for function in list(vars(sys.modules[name]).values()) if name in sys.modules else ():
            if hasattr(type(function), "cache_clear"):
                function.cache_clear()
    if attention := sys.modules.get("transformers.integrations.sdpa_attention"):
        vars(attention)["_is_torch_npu_available"] = hasattr(torch, "npu")
    if flash := sys.modules.get("transformers.integrations.npu_flash_attention"):
        importlib.reload(flash)
