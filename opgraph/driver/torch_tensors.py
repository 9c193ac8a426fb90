"""Which torch tensors the native entry may read itself, and the checks that this stays so.

The others are viewed as NumPy arrays first, which takes about 2 µs each.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from opgraph.lowering.tracing.arrays import is_lazy, is_torch

if TYPE_CHECKING:
    from opgraph.backends.cpu.native.entry import Guard


def is_read_natively(tensor: Any) -> bool:
    """A mode, such as a recording's, must see that a tensor is shared, so Python reads it then."""
    if not is_torch(tensor):
        return False
    from opgraph.backends.cpu.native.entry import torch_types

    torch = sys.modules["torch"]
    if torch.overrides.has_torch_function_unary(tensor) or torch._C._len_torch_dispatch_stack():
        return False
    return type(tensor) in torch_types() and not is_lazy(tensor)


def note_write(tensor: Any) -> None:
    """So that autograd refuses a gradient for which it saved the old values."""
    sys.modules["torch"].autograd.graph.increment_version((tensor,))


def guards(passed: Sequence[Any], written: Sequence[Any], runs: bool = True) -> tuple[Guard, ...]:
    """For what a layout does not say. Each keeps a later call with these layouts off a shortcut.

    If the shortcut `runs` a plan, the last ones only note its writes.
    """
    tensors = {number: x for number, x in enumerate(passed) if is_read_natively(x)}
    written_ids = set(map(id, written))
    outputs = [number for number, x in tensors.items() if id(x) in written_ids]
    return (
        *(_reading_guards(tensors) if tensors else ()),
        *[(operator.attrgetter("requires_grad"), number) for number in outputs],
        *[(note_write, number) for number in outputs if runs],
    )


def _reading_guards(tensors: dict[int, Any]) -> Iterator[Guard]:
    from opgraph.backends.cpu.native.entry import NO_OBJECT

    torch = sys.modules["torch"]
    yield torch.overrides.has_torch_function_unary, min(tensors)
    yield torch._C._len_torch_dispatch_stack, NO_OBJECT
    for number, tensor in tensors.items():
        yield torch.Tensor.is_neg, number
        if tensor.dtype.is_complex:
            yield torch.Tensor.is_conj, number
        if tensor.dtype in (torch.int8, torch.uint8):  # DLPack calls int4 and its like the same
            yield (lambda other, own=tensor.dtype: other.dtype is not own), number
