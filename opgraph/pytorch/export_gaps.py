"""Lets torch.export capture operators that it refuses for lack of their results' shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from opgraph.lowering.checks import REDUCTIONS


@contextmanager
def filled() -> Iterator[None]:
    with torch.library._scoped_library("aten", "FRAGMENT") as library, _CtcLossInParts():
        for name, fake in ("_ctc_loss", _fake_ctc_loss), ("quantize_per_channel", _fake_quantize):
            torch.library.register_fake(f"aten::{name}", fake, lib=library)
        yield


def _fake_ctc_loss(
    log_probs: Any, targets: Any, frames: Sequence[int], lengths: Sequence[int], *_: Any
) -> tuple[Any, Any]:
    steps, batch = log_probs.shape[:2]
    return log_probs.new_empty(batch), log_probs.new_empty(batch, steps, 2 * max(lengths) + 1)


def _fake_quantize(x: Any, *_: Any) -> Any:
    """Fake tensors have no quantized dtypes, so a float stands in, as for quantize_per_tensor."""
    return torch.empty_like(x)


class _CtcLossInParts(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """PyTorch's own mean writes the lengths into a tensor, which a fake one cannot take."""

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), keywords: Any = None
    ) -> Any:
        is_ctc = function is torch.nn.functional.ctc_loss or function is torch.ctc_loss
        return (_ctc_loss if is_ctc else function)(*args, **keywords or {})


def _ctc_loss(
    log_probs: Any,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int | str = "mean",
    zero_infinity: bool = False,
) -> Any:
    if torch.is_tensor(input_lengths) or torch.is_tensor(target_lengths):
        raise TypeError("aclnnCtcLoss takes its lengths as numbers; pass ctc_loss lists of them")
    scores = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    lengths = input_lengths, target_lengths
    loss = torch._ctc_loss(scores, targets, *lengths, blank, zero_infinity)[0]
    loss = torch.where(loss == torch.inf, 0, loss) if zero_infinity else loss
    match REDUCTIONS[reduction] if isinstance(reduction, int) else reduction:
        case "mean":
            return (loss / loss.new_tensor([max(n, 1) for n in target_lengths])).mean()
        case "sum":
            return loss.sum()
        case "none":
            return loss.reshape(log_probs.shape[1:-1])
    raise ValueError(f"{reduction} is not a valid value for reduction")
