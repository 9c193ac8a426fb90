"""PyTorch's compiler and exporter, set up alike for every benchmark."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


class Function(torch.nn.Module):
    """The exporter takes only modules."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.function(*tensors)


def with_frozen_weights(module: torch.nn.Module, **options: Any) -> Any:
    """Inductor as PyTorch advises for inference on a CPU: it may fold and pack the weights.

    onnxruntime does so by default. Where gradients are on, nothing is frozen.
    """
    from torch._inductor import config

    config.freezing = True  # Dynamo reads it too, so it cannot be among `torch.compile`'s options
    return torch.compile(module, **options)
