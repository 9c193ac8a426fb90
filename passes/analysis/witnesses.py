"""Says why each cast of a graph stays, with a value that would change without it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from opgraph.ir import DType, Graph, GraphError, Input, Kind, Node, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Array
from opgraph.l0.core.casts import Cast, cast_array
from opgraph.l0.decompose import decompose, evaluate
from opgraph.passes.account import Declined, Witness
from opgraph.passes.analysis.edge_values import differ, edge_values, special_values
from opgraph.passes.analysis.patterns import (
    constant_of,
    estimate,
    is_elementwise,
    source_type,
    views_of,
)
from opgraph.passes.analysis.value_sets import holds

_TRIES = 1 << 14


def explain_casts(graph: Graph) -> Iterator[Declined]:
    found: dict[str, Witness | None] = {}  # a model repeats the same few cases
    for node in graph.nodes:
        if node.op is Cast and node.operands[0].dtype is not node.result.dtype:
            yield Declined("casts", "keep", node, *_why(graph, node, found))


def _why(graph: Graph, cast: Node, found: dict[str, Witness | None]) -> tuple[str, Witness | None]:
    source, target = cast.operands[0].dtype, cast.result.dtype
    readers = _readers(graph, cast.result)
    for reader, _ in readers:
        if reader.op is Cast and (witness := chain_witness(source, target, reader.result.dtype)):
            return f"{source} to {reader.result.dtype} by way of {target} is not one cast", witness
    if not holds(target, source):
        return f"{target} does not hold every {source}", _loss_witness(source, target)
    for reader, operand in readers:
        search = _WitnessSearch(reader, operand, source, _final_type(graph, reader.result))
        roles = [_role(x, operand) for x in reader.operands]
        case = repr([reader, reader.attrs, source, search.final, roles])
        if case not in found:
            found[case] = search.witness()
        if found[case]:
            return f"{reader.op.name} gives other results in {source} than in {target}", found[case]
    if not readers:
        return f"it changes no value, but the output is {target}", None
    op = readers[0][0].op
    if not op.exact:
        return f"a back end may round {op.name} differently in {source} than in {target}", None
    return f"it changes no value, but {op.name} takes {target} here", None


def _final_type(graph: Graph, value: Value) -> DType:
    """The dtype in which the rest of the graph sees `value`. No cast hides a truth value."""
    if value.dtype is dt.bool_:
        return value.dtype
    types = {node.result.dtype if node.op is Cast else value.dtype for node in graph.users[value]}
    return types.pop() if len(types) == 1 else value.dtype


def _readers(graph: Graph, value: Value) -> list[tuple[Node, Value]]:
    """The nodes that compute on `value`, each with the view of it that they read."""
    reads = [(node, view) for view in views_of(graph, value) for node in graph.users[view]]
    return [(node, view) for node, view in reads if node.kind is not Kind.VIEW]


@cache
def chain_witness(source: DType, middle: DType, target: DType) -> Witness | None:
    """A value that comes out differently without the middle cast."""
    values = edge_values(source)
    with np.errstate(all="ignore"):
        kept = cast_array(cast_array(values, dtype=middle), dtype=target)
        return _first_difference([values], kept, cast_array(values, dtype=target))


@cache
def _loss_witness(source: DType, target: DType) -> Witness | None:
    for value in edge_values(source).tolist():
        if value == value and target.convert(value) != value:
            return Witness((value,), target.convert(value), value)
    return None


def _first_difference(inputs: Sequence[Array], kept: Array, dropped: Array) -> Witness | None:
    for index in np.flatnonzero(differ(kept, dropped))[:1]:
        *values, with_it, without = (array.flat[index].item() for array in (*inputs, kept, dropped))
        return Witness(tuple(values), with_it, without)
    return None


def _role(value: Value, widened: Value) -> tuple[Any, ...]:
    """What limits an operand's values: being the cast's result, a constant, or of some dtype."""
    return value is widened, constant_of(value), source_type(value) or value.dtype


def _candidates(value: Value, widened: Value) -> Array:
    _, number, source = _role(value, widened)
    if number is not None:
        return np.array([number], value.dtype.numpy)
    return cast_array(edge_values(source), dtype=value.dtype)


class _WitnessSearch(NamedTuple):
    """Looks for operands that give `reader` another result if it works in the narrow type."""

    reader: Node
    widened: Value
    narrow: DType
    final: DType

    @property
    def operands(self) -> list[Value]:
        return list(dict.fromkeys([self.widened, *self.reader.operands]))

    def witness(self) -> Witness | None:
        try:
            with np.errstate(all="ignore"):
                return self._by_element() if is_elementwise(self.reader) else self._by_tensor()
        except (GraphError, IndexError):  # no narrow form, or none for such small operands
            return None

    def _by_element(self) -> Witness | None:
        choices = [_candidates(operand, self.widened) for operand in self.operands]
        random = np.random.default_rng(0)
        picks = np.stack([random.integers(len(values), size=_TRIES) for values in choices])
        arrays = [values[picked] for values, picked in zip(choices, picks, strict=True)]
        sizes = abs(np.array(arrays, np.complex128))
        is_everyday = ((sizes > 1e-3) & (sizes < 1e4)).all(axis=0)
        order = np.lexsort((picks.sum(axis=0), ~is_everyday))  # such values convince most
        arrays = [array[order] for array in arrays]
        both = self._both_ways([(_TRIES,)] * len(arrays))
        return _first_difference(arrays, *evaluate(both, arrays))

    def _by_tensor(self) -> Witness | None:
        """For reductions and the like: short tensors, each filled with one value."""
        shapes = [tuple(min(estimate(n), 3) for n in operand.shape) for operand in self.operands]
        both = self._both_ways(shapes)
        for value in special_values(self.narrow):
            arrays = [
                cast_array(np.full(shape, value), dtype=operand.dtype)
                for shape, operand in zip(shapes, self.operands, strict=True)
            ]
            kept, dropped = evaluate(both, arrays)
            if witness := _first_difference([np.full(kept.shape, value)], kept, dropped):
                return witness
        return None

    def _both_ways(self, shapes: Sequence[tuple[int, ...]]) -> Graph:
        """A graph of the reader's result as it is, and as it would be in the narrow type."""
        inputs = {
            operand: Input(spec=TensorSpec(shape, operand.dtype), name="")
            for operand, shape in zip(self.operands, shapes, strict=True)
        }
        wide = [inputs[operand] for operand in self.reader.operands]
        narrowed = [x.to(self.narrow) if x.dtype is self.widened.dtype else x for x in wide]
        results = [self.reader.with_operands(xs).result.to(self.final) for xs in (wide, narrowed)]
        return decompose(Graph.of(list(inputs.values()), results))
