"""While a program is recorded, nothing is compiled, and PyTorch's control flow is Python's."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch


def _cond(condition: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return (if_true if condition else if_false)(*operands)


def _while_loop(goes_on: Any, body: Any, carried: Any, others: Any) -> Any:
    while goes_on(*carried, *others):
        carried = body(*carried, *others)
    return carried


@contextmanager
def eager() -> Iterator[None]:
    """Compiled kernels and the bodies of these two operators would reach no dispatch mode."""
    cond = importlib.import_module("torch._higher_order_ops.cond")
    while_loop = importlib.import_module("torch._higher_order_ops.while_loop")
    with (
        torch.compiler.set_stance("force_eager"),
        patch.object(cond, "cond_op", _cond),
        patch.object(while_loop, "while_loop_op", _while_loop),
    ):
        yield
