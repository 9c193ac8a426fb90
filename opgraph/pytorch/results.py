"""Gives the results under torch.compile the strides and shared storage of eager mode.

The code that runs next can tell, by `as_strided` or by a write through one of two views.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from opgraph.pytorch.tensors import to_torch

_VIEWS = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)


class _Layout(NamedTuple):
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int
    storage: int  # in elements

    @classmethod
    def of(cls, tensor: Any) -> _Layout:
        storage = tensor.untyped_storage().nbytes() // tensor.element_size()
        return cls(tensor.shape, tensor.stride(), tensor.storage_offset(), storage)

    def view_of(self, base: Any) -> Any:
        return base.as_strided(self.shape, self.strides, self.offset)

    def given_to(self, tensor: Any) -> Any:
        if tensor.stride() == self.strides and not self.offset:
            return tensor
        placed = self.view_of(tensor.new_empty(self.storage))
        once = tuple([slice(None) if stride else slice(1) for stride in self.strides])
        placed[once] = tensor[once]
        return placed


class Results:
    """The graph gives the nodes in `computed`. The other wanted tensors are views of those.

    Arguments are left out: the tensors saved for the backward pass include the weights, which must
    not be copied. AOTAutograd itself makes again the views of an argument.
    """

    def __init__(self, module: Any, wanted: Sequence[Any]) -> None:
        self._module = module
        self._bases = {
            node: _base(node)
            for node in wanted
            if getattr(node, "op", "placeholder") != "placeholder"
            and torch.is_tensor(node.meta["val"])
        }
        self.computed = list(dict.fromkeys(self._bases.values()))
        self._layouts: dict[Any, _Layout] | None = None

    def laid_out(self, results: Sequence[Any], args: Sequence[Any]) -> dict[Any, Any]:
        """The wanted tensors by node, given those of `computed` and the graph's arguments."""
        if self._layouts is None:
            self._layouts = _EagerRun(self._module).layouts(args)
        values = {
            node: self._layouts[node].given_to(x if torch.is_tensor(x) else to_torch(x))
            for node, x in zip(self.computed, results, strict=True)
        }
        for node, base in self._bases.items():
            if node is not base:
                values[node] = self._layouts[node].view_of(values[base])
        return values


def _base(node: Any) -> Any:
    """The earliest computed tensor of which it is a view whatever the strides, or else itself."""
    base = step = node
    while "as_strided" not in str(step.target) and step.all_input_nodes:
        if _storage(step := step.all_input_nodes[0]) != _storage(node):
            break
        if step.op != "call_function":
            return node
        base = step if torch.is_tensor(step.meta["val"]) else base
    return base


def _storage(node: Any) -> Hashable:
    """Of a list of tensors, that of the first."""
    fake = next(iter(pytree.tree_leaves(node.meta.get("val"))), None)
    if not isinstance(fake, torch.Tensor):
        return None
    return fake.untyped_storage()._cdata, fake.dtype, fake.is_conj(), fake.is_neg()


class _EagerRun(torch.fx.Interpreter):  # type: ignore[misc]
    """The CPU's kernels do not always give the strides that tracing gave, so they run once."""

    def layouts(self, args: Sequence[Any]) -> dict[Any, _Layout]:
        self._found: dict[Any, _Layout] = {}
        self._needing_traced_strides: set[Hashable] = set()
        with torch.no_grad(), torch.random.fork_rng(devices=()):
            self.run(*args)
        for node in self._found:
            if _storage(node) in self._needing_traced_strides:
                self._found[node] = _Layout.of(node.meta["val"])
        return self._found

    def run_node(self, node: Any) -> Any:
        if node.target in _VIEWS:  # it may have been a reshape, which copies for other strides
            (operand, shape), _ = self.fetch_args_kwargs_from_env(node)
            if (result := operand.reshape(shape)).data_ptr() != operand.data_ptr():
                self._needing_traced_strides.add(_storage(node))
        else:
            result = super().run_node(node)
        if torch.is_tensor(result):
            self._found[node] = _Layout.of(result)
        return result
