"""Ties PyTorch's symbols for sizes from data, u0, u1..., to the dimensions that calls define."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from opgraph.ir import Dim, dims
from opgraph.ir.errors import Unsupported
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.tensors import DATA_SIZES, as_dim, is_from_data, number_of


@contextmanager
def scope() -> Iterator[None]:
    """Forgets the symbols that are tied inside, as a decomposition's serve each of its uses."""
    token = DATA_SIZES.set(dict(DATA_SIZES.get({})))
    try:
        yield
    finally:
        DATA_SIZES.reset(token)


def tie(result: Any, fake: Any) -> Any:
    """An operator's results, where each size from data has the name that the model knows it by."""
    if isinstance(result, tuple | list) and isinstance(fake, tuple | list):
        return type(result)([*map(tie, result, fake), *result[len(fake) :]])
    if not (isinstance(result, Traced) and torch.is_tensor(fake) and result.ndim == fake.ndim):
        return result
    known = DATA_SIZES.get()
    from_data = dims.names_in([size for size, _, _ in result.tracer.data_sizes])
    for axis, (ours, theirs) in enumerate(zip(result.shape, fake.shape, strict=True)):
        symbol = theirs.node.expr if isinstance(theirs, torch.SymInt) else None
        if symbol is not None and symbol.is_Symbol and is_from_data(symbol):
            known.setdefault(symbol, next(_asserted_equal(theirs), ours))
        if dims.names_in([ours]) & from_data:
            result = result.tracer.resized(result, axis, number_of(theirs))
    return result


def _asserted_equal(size: Any) -> Iterator[Dim]:
    """The known sizes that the model takes this one to equal, as when it adds two selections."""
    symbol, shape_env = size.node.expr, size.node.shape_env
    for assertion in shape_env.deferred_runtime_asserts.get(symbol, ()):
        if assertion.expr.is_Equality and symbol in assertion.expr.args:
            (other,) = set(assertion.expr.args) - {symbol}
            with suppress(Unsupported):
                yield as_dim(other, shape_env)


def as_condition(claim: Any) -> str | None:
    """An assertion on sizes from data as a graph's condition. None for one on other values."""
    if not isinstance(claim, torch.SymBool) or not claim.node.expr.is_Relational:
        return None
    relation = claim.node.expr
    try:
        left, right = (as_dim(side, claim.node.shape_env) for side in relation.args)
    except Unsupported:
        return None
    return f"{left} {relation.rel_op} {right}"
