"""Keeps PyTorch's meaning where it depends on strides.

aclnn results are contiguous, while PyTorch's on a CPU often follow their operands' strides. So a
reshape may be a view on one side and a copy on the other, which shows only if either tensor is
written later. `as_strided` sees strides too. Such a program is traced again, with copies that
give every result PyTorch's strides, and its graph requires the layouts that its inputs had.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import compute_elementwise_output_logical_to_physical_perm
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.utils import _pytree as pytree

from opgraph.ir import Graph
from opgraph.ir.dims import substitute
from opgraph.ir.graph import FixedLayout
from opgraph.lowering.tracing.tape import Handle
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer
from opgraph.pytorch.operation import NoApi, traced_among
from opgraph.pytorch.tensors import has_strides_of, stride_of, symbol_name

aten = torch.ops.aten
_ALWAYS_CONTIGUOUS = (aten.linear, aten.addmm, aten.mm, aten.bmm, aten.embedding)


class Strides(enum.IntEnum):
    """Those that a tracing gives to results."""

    CONTIGUOUS = enum.auto()
    FAKE = enum.auto()  # of the fake tensors, which PyTorch's decompositions work from
    EAGER = enum.auto()  # of the CPU's kernels, which the fake tensors do not always have


class NeedsStrides(Exception):
    """The tracing's strides would change what this program computes."""

    def __init__(self, strides: Strides) -> None:
        self.strides = strides


class Layouts:
    def __init__(self, strides: Strides) -> None:
        self.strides = strides
        self.example_sizes: dict[str, int] = {}
        self._eager: dict[Handle, Any] = {}  # meta tensors, for results that are not yet placed
        # The rest is keyed by buffer.
        self._may_alias_otherwise: set[Handle] = set()
        self._sources: dict[Handle, set[Handle]] = {}  # whose layouts decided its own
        self._reshaped: dict[Handle, set[Handle]] = defaultdict(set)  # that a write to it may reach
        self._observed: set[Handle] = set()  # whose strides the results depend on
        self._indexed: set[Handle] = set()  # whose offset they depend on

    def require(self, strides: Strides) -> None:
        if self.strides < strides:
            raise NeedsStrides(strides)

    def note_argument(self, fake: Any) -> None:
        shape_env = fake.fake_mode.shape_env
        for symbol in free_symbols(fake):
            size = int(shape_env.backed_var_to_val[symbol])
            self.example_sizes[symbol_name(symbol, shape_env)] = size

    def note_result(self, operator: Any, result: Any, operands: Any) -> None:
        sources = _buffers(operands)
        is_fixed = getattr(operator, "overloadpacket", None) in _ALWAYS_CONTIGUOUS
        for buffer in _buffers(result) - sources:
            self._sources.setdefault(buffer, set() if is_fixed else sources)

    def note_reshape(self, operand: Traced, fake_operand: Any, result: Traced) -> None:
        is_tainted = operand.handle.root in self._may_alias_otherwise
        if is_tainted or not has_strides_of(operand.spec, fake_operand):
            self._may_alias_otherwise |= {operand.handle.root, result.handle.root}

    def note_view_or_copy(self, operand: Traced, result: Traced) -> None:
        """Strides decide which it is, and the operand has other uses."""
        for buffer in operand.handle.root, result.handle.root:
            self._reshaped[buffer].add(operand.handle.root)

    def note_write(self, target: Traced) -> None:
        if target.handle.root in self._may_alias_otherwise:
            self.require(Strides.FAKE)
        if reshaped := self._reshaped[target.handle.root]:
            self.require(Strides.EAGER)
            self._observed |= reshaped

    def note_strides_observed(self, x: Traced) -> None:
        self._observed.add(x.handle.root)

    def note_as_strided(self, x: Traced, fake: Any, strides: Any, offset: Any) -> None:
        """The model's own call."""
        self.require(Strides.EAGER)
        self.note_strides_observed(x)
        if offset is not None:
            self._indexed.add(x.handle.root)
        walks = zip(x.shape, x.spec.strides, map(stride_of, fake.stride()), strict=True)
        mistaken = {theirs for size, ours, theirs in walks if size != 1 and ours != theirs}
        if (mistaken - {1}).intersection(strides):
            raise NoApi("its strides may come from stride(), which differs in PyTorch's tracing")

    def note_decomposed_as_strided(self, x: Traced, fake: Any) -> None:
        self.require(Strides.FAKE)
        if self.strides is Strides.EAGER and not has_strides_of(x.spec, fake):
            raise NoApi("its operand has other strides in PyTorch's tracing than in eager mode")

    def run_eagerly(self, call: Callable[..., Any], given: Any, fakes: Any, result: Any) -> None:
        """Learn the strides of an operator's new tensors, by running it on ones."""
        if self.strides is not Strides.EAGER or _buffers(result) <= _buffers(given):
            return
        leaves, layout = pytree.tree_flatten(given)
        pairs = zip(leaves, pytree.tree_leaves(fakes), strict=True)
        args, keywords = pytree.tree_unflatten([self._example(*pair) for pair in pairs], layout)
        try:
            real = call(*args, **keywords)
        except (RuntimeError, IndexError) as error:
            raise NoApi(f"the program depends on its strides, and it failed: {error}") from None
        for ours, theirs in zip(pytree.tree_leaves(result), pytree.tree_leaves(real), strict=False):
            if isinstance(ours, Traced):
                self._eager[ours.handle] = torch.empty_strided(
                    theirs.shape, theirs.stride(), device="meta"
                )

    def _example(self, given: Any, fake: Any) -> Any:
        if not isinstance(given, Traced):
            return substitute(given, self.example_sizes)
        spec = given.spec.at(self.example_sizes)
        return torch.ones(spec.storage, dtype=fake.dtype).as_strided(spec.shape, spec.strides)

    def place(self, result: Traced, made_as: Handle, fake: Any, is_decomposed: bool) -> Traced:
        """The result, laid out as this tracing wants it. A view already is, if its operand was."""
        wanted, sizes = fake, {}
        if self.strides is Strides.EAGER and not is_decomposed:
            wanted, sizes = self._eager.pop(made_as, None), self.example_sizes

        def fits(x: Traced) -> bool:
            return has_strides_of(x.spec.at(sizes) if sizes else x.spec, wanted)

        if self.strides is Strides.CONTIGUOUS or wanted is None or fits(result):
            return result
        placed = copy_in_order(result, axis_order(wanted))
        if not fits(placed):
            raise NoApi("the program depends on the result's strides, which leave gaps")
        return placed

    def fixed(self, tracer: Tracer, graph: Graph) -> tuple[FixedLayout, ...]:
        """The inputs whose layout the results depend on."""
        reached, pending = set(self._observed), list(self._observed)
        while pending:
            new = self._sources.get(pending.pop(), set()) - reached
            reached |= new
            pending += new
        buffers = [handle for _, handle, _ in tracer.arguments]
        buffers += [traced.handle for _, traced, _, _ in tracer.weights.values()]
        positions = [*(argument.input for argument in graph.arguments), *graph.weights]
        pairs = zip(positions, buffers, strict=True)
        return tuple(FixedLayout(i, x in self._indexed) for i, x in pairs if x in reached)


def _buffers(tree: Any) -> set[Handle]:
    return {x.handle.root for x in traced_among(tree)}


def axis_order(fake: Any) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    order: list[int] = compute_elementwise_output_logical_to_physical_perm(fake)[0]
    return order


def copy_in_order(x: Traced, order: list[int]) -> Traced:
    if order == sorted(order):
        return x.copy()
    return unpermuted(x.permute(order).copy(), order)


def unpermuted(x: Traced, order: list[int]) -> Traced:
    return x.permute([order.index(axis) for axis in range(x.ndim)])
