"""`torch.npu.amp`."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch


class Autocast(torch.autocast):  # type: ignore[misc]
    def __init__(
        self, enabled: bool = True, dtype: Any = torch.float16, cache_enabled: bool = True
    ) -> None:
        super().__init__("npu", dtype, enabled, cache_enabled)


class GradScaler(torch.amp.GradScaler):  # type: ignore[misc]
    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        super().__init__("cpu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        if not dynamic:
            self._growth_factor = self._backoff_factor = 1.0


CONTENTS: dict[str, Any] = {
    "autocast": Autocast,
    "GradScaler": GradScaler,
    "custom_fwd": partial(torch.amp.custom_fwd, device_type="cpu"),
    "custom_bwd": partial(torch.amp.custom_bwd, device_type="cpu"),
}
