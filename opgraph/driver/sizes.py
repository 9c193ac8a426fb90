"""Checks arrays against a graph's inputs, and finds the sizes of its named dimensions."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence

from opgraph.ir import Expr, Graph, OpgraphError, Value, dims
from opgraph.ir.dtypes import as_dtype
from opgraph.ir.graph import Array
from opgraph.lowering.errors import AclnnError

COMPILED = "compiled graph"

_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class OutOfMemory(OpgraphError, MemoryError):
    """The system might grant such an allocation, and then kill the process that fills it."""


def require_memory(results: Sequence[Value], sizes: Mapping[str, int], workspace: int = 0) -> None:
    shapes = [(dims.substitute(value.shape, sizes), value.dtype.itemsize) for value in results]
    needed = workspace + sum(math.prod(shape) * itemsize for shape, itemsize in shapes)
    if needed > _MEMORY:
        raise OutOfMemory(f"the call needs {needed:,} bytes, and this machine has {_MEMORY:,}")


def solve_sizes(graph: Graph, arrays: Sequence[Array]) -> dict[str, int]:
    pairs = list(zip(graph.inputs, arrays, strict=True))
    equations = [
        (dim, size)
        for value, array in pairs
        for dim, size in zip(value.shape, array.shape, strict=False)
        if isinstance(dim, Expr)
    ]
    sizes: dict[str, int] = {}
    for _ in graph.names:
        for dim, size in equations:
            if len(unknown := dim.names - sizes.keys()) == 1:
                (name,) = unknown
                at_0, at_1 = (dims.substitute(dim, {**sizes, name: n}) for n in (0, 1))
                if at_1 != at_0:
                    sizes[name] = max(0, (size - at_0) // (at_1 - at_0))
    sizes = dict.fromkeys(graph.names, 0) | sizes
    for value, array in pairs:
        dtype = as_dtype(array.dtype)
        if dtype is not value.dtype or array.shape != dims.substitute(value.shape, sizes):
            where = "".join(f", {name} = {sizes[name]}" for name in sorted(value.spec.names))
            reason = f"is {dtype}{dims.format_shape(array.shape)}; expected {value.spec.dense()}"
            raise AclnnError(value.node.attrs["name"], reason + where, api=COMPILED)
    return sizes
