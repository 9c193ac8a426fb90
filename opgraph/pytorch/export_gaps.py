"""Lets torch.export capture operators that it refuses for lack of their results' shapes,
and keep sizes named where it would fix or refuse them.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch.fx.experimental.symbolic_shapes import ConstraintViolationError, DimConstraints, ShapeEnv
from torch.nn import functional

from opgraph.lowering.checks import REDUCTIONS

_POOLS = {
    getattr(functional, f"{kind}_pool{rank}d"): (rank, reduce)
    for kind, reduce in (("avg", torch.mean), ("max", torch.amax))
    for rank in (1, 2, 3)
}
_PLAIN = [("padding", 0), ("dilation", 1), ("ceil_mode", False), ("return_indices", False)]


@contextmanager
def filled() -> Iterator[None]:
    with (
        torch.library._scoped_library("aten", "FRAGMENT") as library,
        _Replacements(),
        mock.patch.object(ShapeEnv, "produce_guards", _produce_guards),
        mock.patch.object(torch.jit, "is_tracing", _is_tracing),
    ):
        for name, fake in ("_ctc_loss", _fake_ctc_loss), ("quantize_per_channel", _fake_quantize):
            torch.library.register_fake(f"aten::{name}", fake, lib=library)
        yield


def _produce_guards(shape_env: Any, *args: Any, **keywords: Any) -> Any:
    """A named `Dim` need not meet a guard at every size, since the graph checks the guards."""
    try:
        return shape_env.produce_guards_verbose(*args, **keywords, langs=("python",))[0].exprs
    except ConstraintViolationError as error:
        causes = str(error).splitlines()[1:]
        is_fixed = any(allowed.is_singleton() for allowed in shape_env.var_to_range.values())
        if is_fixed or not all("satisfy the generated guard" in cause for cause in causes):
            raise
        shape_env.dim_constraints = DimConstraints({}, {}, set(), {})  # leaves nothing to solve
        return []


def _is_tracing() -> bool:
    """Unless traced, a vision transformer skips resizing its positions at the trained size.

    Export would then keep one branch, and refuse either that size or all the others.
    """
    caller = sys._getframe(1)
    if caller.f_code.co_name == "interpolate_pos_encoding":
        return _has_names(caller.f_locals.values())
    return bool(torch.jit._trace.is_tracing())


def _has_names(sizes: Iterable[Any]) -> bool:
    return any(isinstance(size, torch.SymInt) for size in sizes)


def _fake_ctc_loss(
    log_probs: Any, targets: Any, frames: Sequence[int], lengths: Sequence[int], *_: Any
) -> tuple[Any, Any]:
    steps, batch = log_probs.shape[:2]
    return log_probs.new_empty(batch), log_probs.new_empty(batch, steps, 2 * max(lengths) + 1)


def _fake_quantize(x: Any, *_: Any) -> Any:
    """Fake tensors have no quantized dtypes, so a float stands in, as for quantize_per_tensor."""
    return torch.empty_like(x)


class _Replacements(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function is functional.ctc_loss or function is torch.ctc_loss:
            return _ctc_loss(*args, **keywords)
        if function in _POOLS and args and _has_names(args[0].shape):
            return _pool(function, *args, **keywords)
        return function(*args, **keywords)


def _pool(function: Any, x: Any, kernel_size: Any, *args: Any, **keywords: Any) -> Any:
    """PyTorch would fix the sizes in a kernel that is the whole image, and max_pool1d's length."""
    rank, reduce = _POOLS[function]
    kernel = tuple(kernel_size) if isinstance(kernel_size, Sequence) else (kernel_size,)
    options = dict(enumerate(args)) | keywords
    is_plain = all(key in (0, "stride") or (key, options[key]) in _PLAIN for key in options)
    if is_plain and _has_names(kernel) and str(kernel) == str(tuple(x.shape[-rank:])):
        return reduce(x, tuple(range(-rank, 0)), keepdim=True)
    if function is functional.max_pool1d:
        return functional.max_pool1d_with_indices(x, kernel_size, *args, **keywords)[0]
    return function(x, kernel_size, *args, **keywords)


def _ctc_loss(
    log_probs: Any,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: int | str = "mean",
    zero_infinity: bool = False,
) -> Any:
    """PyTorch's own mean writes the lengths into a tensor, which a fake one cannot take."""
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
