"""Checks arrays against a graph's inputs, and finds the sizes of its named dimensions."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Mapping, Sequence

from opgraph.ir import Expr, Graph, Node, OpgraphError, Value, dims
from opgraph.ir.conditions import ASSUMED, nonnegative_conditions
from opgraph.ir.dtypes import as_dtype
from opgraph.ir.errors import NeedsFixedSize
from opgraph.ir.graph import Array
from opgraph.ir.structure import leaves
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.program import Call, lower_call
from opgraph.lowering.tracing.arrays import storage_offset

COMPILED = "compiled graph"


def _physical_memory() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its own size, then the total
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


_MEMORY = _physical_memory()


class OutOfMemory(OpgraphError, MemoryError):
    """Raised before allocating, since the system may grant too much and then kill the process."""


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
    found = dict(reversed(equations))  # the first axis with each dimension decides
    sizes = dict.fromkeys(graph.input_names, 0)
    solutions = dims.solutions(*[dim for dim, _ in equations])
    if hidden := graph.input_names - {name for name, *_ in solutions}:
        raise NeedsFixedSize(f"no input reveals the size of {', '.join(sorted(hidden))}")
    for name, dim, slope, rest in solutions:
        if step := dims.substitute(slope, sizes):
            sizes[name] = max(0, (found[dim] - dims.substitute(rest, sizes)) // step)
    for value, array in pairs:
        dtype = as_dtype(array.dtype)
        if dtype is not value.dtype or array.shape != dims.substitute(value.shape, sizes):
            where = "".join(f", {name} = {sizes[name]}" for name in sorted(value.spec.names))
            reason = f"is {dtype}{dims.format_shape(array.shape)}; expected {value.spec.dense()}"
            raise AclnnError(value.node.attrs["name"], reason + where, api=COMPILED)
    return sizes


def implied_conditions(graph: Graph) -> list[str]:
    """What the calls and views need of the named sizes, for a model that cannot call `graph.at`."""
    if not graph.names:
        return []
    nodes = (*(graph.program.nodes if graph.program else ()), *graph.nodes)
    distinct = {
        (node.op, repr(node.attrs), *[x.spec for x in node.operands]): node for node in nodes
    }
    with ASSUMED.collected() as assumed:
        for node in distinct.values():
            if node.op is Call:
                lower_call(node)  # its type rule is cached, and would skip the checks
            else:
                Node(node.op, node.operands, node.attrs)
    sizes = [size for node in distinct.values() for x in node.results for size in x.shape]
    attrs = leaves([dict(node.attrs) for node in distinct.values()])
    atoms = {atom for size in (*sizes, *attrs) if isinstance(size, Expr) for atom in size.atoms}
    divisors = [abs(atom.operands[1]) - 1 for atom in sorted(atoms) if atom.op == "//"]
    return nonnegative_conditions([*divisors, *assumed, *sizes])


def require_layouts(graph: Graph, inputs: Sequence[Array]) -> None:
    sizes = solve_sizes(graph, inputs)
    for position, has_fixed_offset in graph.layouts:
        array, value = inputs[position], graph.inputs[position]
        spec = value.spec.at(sizes)
        strides = [step // array.itemsize for step in array.strides]
        offset = storage_offset(array) if has_fixed_offset else spec.offset
        walks = zip(array.shape, strides, spec.strides, strict=True)
        if array.size and (offset != spec.offset or any(n > 1 and a != b for n, a, b in walks)):
            raise AclnnError(
                value.node.attrs["name"],
                f"has strides {strides} and offset {offset}; expected {list(spec.strides)} and"
                f" {spec.offset} as in the example, since the model calls as_strided or writes"
                " through a reshape",
                api=COMPILED,
            )
