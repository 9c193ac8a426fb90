"""`torch_npu.optim`: the fused optimizers whose arithmetic is that of one of PyTorch's."""

from __future__ import annotations

from typing import Any

import torch


class NpuFusedOptimizerBase(torch.optim.Optimizer):  # type: ignore[misc]
    def zero_grad(self, set_to_none: bool = False) -> None:
        """torch_npu keeps all gradients in one buffer, so they stay."""
        if set_to_none:
            raise ValueError("a fused optimizer cannot set gradients to None")
        super().zero_grad(set_to_none=False)

    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> Any:
        parameters = [x for group in self.param_groups for x in group["params"]]
        return torch.nn.utils.clip_grad_norm_(parameters, max_norm, norm_type)


CONTENTS: dict[str, Any] = {"NpuFusedOptimizerBase": NpuFusedOptimizerBase} | {
    f"NpuFused{name}": type(
        f"NpuFused{name}", (getattr(torch.optim, name), NpuFusedOptimizerBase), {}
    )
    for name in ("SGD", "Adam", "AdamW", "Adadelta", "RMSprop")
}
