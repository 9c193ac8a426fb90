"""From l0 primitives to the core ops that back ends implement."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial

import numpy as np

from opgraph.ir import Graph, GraphError, Input, Node, Value
from opgraph.ir.graph import Array
from opgraph.ir.node import reachable, watermark
from opgraph.ir.repeats import Expanded, form_of
from opgraph.l0.core.views import broadcast_to
from opgraph.l0.declare import widen

# Lets a back end expand a node its own way, keep it (`node.results`), or leave it to us (None).
Override = Callable[[Node], Sequence[Value] | None]


def decompose(graph: Graph, override: Override | None = None) -> Graph:
    """The same graph in core ops. Half types remain only where no arithmetic is done.

    Nodes keep their origin and fused group.
    """
    return graph.map(
        lambda node, operands: _decomposed(node.with_operands(operands), override, kept=node)
    )


def expand(node: Node) -> Sequence[Value] | None:
    """One step toward core ops: widen half types, or apply the definition. None for a core op."""
    if not node.op.define:
        return _expanded(node, node.operands) if _widens(node) else None
    known = _known_expansions(form_of(node, node.operands))
    if not known:  # on inputs of its own, so that it keeps no graph alive
        inputs = {x: Input(spec=x.spec, name="") for x in node.operands}
        known.append(Expanded(partial(_expanded, node), [inputs[x] for x in node.operands]))
    return known[0].copied(node.operands)


@lru_cache(maxsize=1024)
def _known_expansions(form: Hashable) -> list[Expanded]:
    """A place for the expansion of this form, empty until `expand` has first met it."""
    return []


def _widens(node: Node) -> bool:
    return node.op.widens and any(operand.dtype.is_half for operand in node.operands)


def _expanded(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    if node.op.define and not _widens(node):
        defined = node.op.define(*operands, **node.attrs)
        made = [defined] if isinstance(defined, Value) else defined
    else:
        made = Node(node.op, widen(operands), node.attrs).results
    # A definition may ignore an operand, and so come out smaller than the operands broadcast.
    pairs = zip(made, node.results, strict=True)
    return [broadcast_to(value.to(wanted.dtype), wanted.shape) for value, wanted in pairs]


def _decomposed(node: Node, override: Override | None, kept: Node) -> Sequence[Value] | None:
    mark = watermark()
    made = override(node) if override else None
    made = expand(node) if made is None else made
    if made is None or tuple(made) == node.results:
        return None if node is kept else node.results
    new: dict[Value, Value] = {}
    for part in reachable(made, stop=lambda other: other.serial < mark):
        rebuilt = part.with_operands([new.get(operand, operand) for operand in part.operands])
        results = _decomposed(rebuilt, override, kept=part) or part.results
        new.update(zip(part.results, results, strict=True))
    return [new.get(value, value) for value in made]


def evaluate(graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    """The NumPy meaning of a graph of core ops with fixed sizes: its outputs, maybe as views."""
    known = dict(zip(graph.inputs, arrays, strict=True))
    last_reader = {operand: node for node in graph.nodes for operand in node.operands}
    outputs = set(graph.outputs)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if node.op.evaluate is None:
                raise GraphError(f"{node.op.name} is not a core op")
            operands = [known[operand] for operand in node.operands]
            known[node.result] = np.asarray(node.op.evaluate(*operands, **node.attrs))
            for operand in set(node.operands) - outputs:
                if last_reader[operand] is node:
                    del known[operand]
    return [known[value] for value in graph.outputs]


def evaluate_node(node: Node, arrays: Sequence[Array]) -> list[Array]:
    """The NumPy meaning of any one node."""
    inputs = [Input(spec=operand.spec, name="") for operand in node.operands]
    return evaluate(decompose(Graph.of(inputs, node.with_operands(inputs).results)), arrays)
