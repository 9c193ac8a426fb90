"""An operator's results on meta and fake tensors, from the same rule that gives its values.

PyTorch's symbols become named dimensions for the rule, and symbols again in its results.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opgraph.ir import Dim, OpgraphError, TensorSpec, dims
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.rules.npu.declare import Arguments
from opgraph.pytorch.schemas import written_arguments
from opgraph.pytorch.stand_in.running import returned, tensors_in, trace
from opgraph.pytorch.tensors import DATA_SIZES, spec_of, stride_of

Ties = dict[str, Dim]  # for some symbols, the other symbol or the number that each must equal


def shapes(name: str, overload: Any, arguments: Arguments) -> Any:
    symbols, axes = _symbols(arguments)

    def attempt(ties: Ties) -> Any:
        named = {x.node.expr: ties.get(key, dims.named(key)) for key, x in symbols.items()}
        token = DATA_SIZES.set(named)
        try:
            with torch._C.DisableTorchFunction():
                return trace(name, overload, arguments, _strided_spec)[1]
        finally:
            DATA_SIZES.reset(token)

    def empty(result: Any) -> Any:
        if not isinstance(result, Traced):
            return dims.substitute(result, symbols)
        shape, dtype = (
            dims.substitute(result.shape, symbols),
            getattr(torch, result.spec.dtype.name),
        )
        return tensors_in(arguments)[0].new_empty(shape, dtype=dtype)

    ties = _needed_ties(attempt, symbols, axes) if symbols else {}
    results = attempt(ties)
    for key, size in ties.items():
        torch._check(symbols[key] == dims.substitute(size, symbols))
    return returned(
        overload, written_arguments(overload, arguments), pytree.tree_map(empty, results)
    )


def _strided_spec(tensor: Any) -> TensorSpec:
    spec = spec_of(tensor)
    return TensorSpec(spec.shape, spec.dtype, map(stride_of, tensor.stride()))


def _symbols(arguments: Arguments) -> tuple[dict[str, Any], dict[str, int]]:
    """Each as a SymInt, and the position at which it first appears in a shape or a list."""
    symbols, axes = {}, {}
    rows = [row for x in tensors_in(arguments) for row in (x.shape, x.stride())]
    for row in *rows, pytree.tree_leaves(arguments):
        for axis, size in enumerate(row):
            for symbol in size.node.expr.free_symbols if isinstance(size, torch.SymInt) else ():
                if str(symbol) not in symbols:
                    symbols[str(symbol)] = size.node.shape_env.create_symintnode(symbol, hint=None)
                    axes[str(symbol)] = axis
    return symbols, axes


def _needed_ties(
    attempt: Callable[[Ties], Any], symbols: dict[str, Any], axes: dict[str, int]
) -> Ties:
    """Each input's sizes start as symbols of their own, until an operator asserts them equal."""

    def fits(ties: Ties) -> bool:
        try:
            attempt(ties)
        except OpgraphError:
            return False
        return True

    examples = {key: x.node.hint for key, x in symbols.items() if x.node.has_hint()}
    ties = next(filter(fits, _candidates(examples, axes)), examples)
    for key in list(ties):
        looser = {other: size for other, size in ties.items() if other != key}
        ties = looser if fits(looser) else ties
    return ties


def _candidates(examples: dict[str, int], axes: dict[str, int]) -> Iterator[Ties]:
    """No ties; then between equal examples on the same axis; then between all equal examples."""
    yield {}
    for by_axis in True, False:
        leaders: dict[Hashable, str] = {}
        found = {x: leaders.setdefault((n, by_axis and axes[x]), x) for x, n in examples.items()}
        yield {key: dims.named(leader) for key, leader in found.items() if key != leader}
