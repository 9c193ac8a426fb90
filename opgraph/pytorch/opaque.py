"""A PyTorch operator that cannot be mapped, as an opaque call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opgraph.ir import OpgraphError
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer
from opgraph.pytorch.decompose import NoDecomposition
from opgraph.pytorch.operation import traced_among
from opgraph.pytorch.schemas import by_name, returns_only_written, written_arguments
from opgraph.pytorch.tensors import number_of, spec_of

_COLLECTIVES = ("c10d", "c10d_functional", "_c10d_functional", "_c10d_functional_autograd")
_KNOWN_LIBRARIES = ("aten", "prims", "npu")


def why(operator: Any, error: OpgraphError) -> str:
    """The reason to show for an operator whose mapping raised `error`."""
    if not isinstance(error, NoDecomposition) or operator.namespace in _KNOWN_LIBRARIES:
        return str(error)
    if operator.namespace in _COLLECTIVES:
        return "it is a collective, and communication is not modelled"
    return "it is a custom operator; og.map_operator can map it"


def call(
    tracer: Tracer,
    operator: Any,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    fake_result: Any,
    reason: str,
) -> Any:
    """Record the operator. Its result is `fake_result`, with a traced tensor for each tensor.

    Raises `Unsupported` if that holds a size or a number that depends on data.
    """
    operands = traced_among((args, keywords))
    written, returns_written = _written(operator, args, keywords)
    leaves, layout = pytree.tree_flatten(fake_result)
    leaves = list(map(number_of, leaves))
    fakes = [] if returns_written else filter(torch.is_tensor, leaves)
    handles = {x.handle for x in written}
    writes = [position for position, x in enumerate(operands) if x.handle in handles]
    made = tracer.opaque(str(operator), reason, operands, list(map(spec_of, fakes)), writes)
    results = iter(written if returns_written else made)
    return pytree.tree_unflatten(
        [next(results) if torch.is_tensor(x) else x for x in leaves], layout
    )


def _written(
    operator: Any, args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[list[Traced], bool]:
    """The tensors that the operator writes, and whether they are the ones that it returns."""
    if not isinstance(operator, torch._ops.OpOverload):
        return [], False
    if operator.namespace == "c10d" and operator._opname.endswith("_"):  # its schema does not say
        return traced_among(args[0]), True
    written = written_arguments(operator, by_name(operator, args, keywords))
    return traced_among(written), returns_only_written(operator)
