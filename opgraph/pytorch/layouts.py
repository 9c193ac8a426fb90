"""Keeps PyTorch's meaning where it depends on strides.

aclnn results are contiguous, while PyTorch's on a CPU often follow their operands' strides. So a
reshape may be a view on one side and a copy on the other, which shows only if either tensor is
written later. `as_strided` sees strides too. Such a program is traced again, with copies that
give every result PyTorch's strides.
"""

from __future__ import annotations

from typing import Any

from torch._prims_common import compute_elementwise_output_logical_to_physical_perm

from opgraph.lowering.tape import Handle
from opgraph.lowering.traced import Traced
from opgraph.pytorch.operation import NoApi
from opgraph.pytorch.tensors import has_strides_of


class NeedsTorchStrides(Exception):
    """Contiguous results would change what this program computes."""


class Layouts:
    def __init__(self, follows_torch: bool) -> None:
        self.follows_torch = follows_torch
        self._may_alias_otherwise: set[Handle] = set()

    def note_reshape(self, operand: Traced, fake_operand: Any, result: Traced) -> None:
        is_tainted = operand.handle.root in self._may_alias_otherwise
        if is_tainted or not has_strides_of(operand.spec, fake_operand):
            self._may_alias_otherwise |= {operand.handle.root, result.handle.root}

    def note_write(self, target: Traced) -> None:
        if target.handle.root in self._may_alias_otherwise:
            self.require_torch_strides()

    def require_torch_strides(self) -> None:
        if not self.follows_torch:
            raise NeedsTorchStrides

    def place(self, result: Traced, fake: Any) -> Traced:
        """The result, laid out as this tracing wants it. A view already is, if its operand was."""
        if not self.follows_torch or has_strides_of(result.spec, fake):
            return result
        placed = copy_in_order(result, axis_order(fake))
        if not has_strides_of(placed.spec, fake):
            raise NoApi("the program depends on the result's strides, which leave gaps")
        return placed


def axis_order(fake: Any) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    order: list[int] = compute_elementwise_output_logical_to_physical_perm(fake)[0]
    return order


def copy_in_order(x: Traced, order: list[int]) -> Traced:
    if order == sorted(order):
        return x.copy()
    return x.permute(order).copy().permute([order.index(axis) for axis in range(x.ndim)])
