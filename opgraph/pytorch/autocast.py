"""Autocast on the CPU. torch.export records an operator before autocast converts its operands."""

from __future__ import annotations

from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.utils import _pytree as pytree

from opgraph.lowering.errors import TraceError

_KEY = torch._C.DispatchKey.AutocastCPU


def current() -> Any:
    """The dtype of the autocast that is on, or None."""
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None


def region(dtype: Any) -> Any:
    return torch.autocast("cpu", dtype, enabled=dtype is not None, cache_enabled=False)


def has_policy(operator: Any) -> bool:
    return bool(operator.has_kernel_for_dispatch_key(_KEY))


def with_casts(operator: Any, *args: Any, **keywords: Any) -> Any:
    """PyTorch's own wrapper, which converts the operands and calls the operator again."""
    return operator._op_dk(_KEY, *args, **keywords)


def casts_inside(operator: Any, fakes: Any, result: Any, dtype: Any) -> bool:
    """Whether autocast acts on the operators that this one is made of.

    Refuses a result that was recorded under another autocast than `dtype`.
    """
    if dtype is None and not (has_policy(operator) and _dtypes(result)[0] not in _dtypes(fakes)):
        return False
    if not (has_policy(operator) or operator._can_decompose()) or not _dtypes(fakes):
        return False
    if operator._schema.is_mutable:  # autocast leaves these alone
        return False

    def dtypes_under(chosen: Any) -> list[Any]:
        with detect_fake_mode(fakes), region(chosen):
            return _dtypes(operator(*fakes[0], **fakes[1]))

    if dtypes_under(dtype) != _dtypes(result):
        raise TraceError(
            "it was exported under another autocast than the CPU's present one; import the"
            " program inside the same torch.autocast, or pass the module itself"
        )
    try:
        return not has_policy(operator) and dtypes_under(None) != _dtypes(result)
    except RuntimeError:  # without autocast, its operands' dtypes do not match
        return True


def _dtypes(fakes: Any) -> list[Any]:
    return [leaf.dtype for leaf in pytree.tree_leaves(fakes) if torch.is_tensor(leaf)]
