"""Casts only the elements that a gather or a scatter reaches, if those are few."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.ir import Node, Value
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.scatter import Scatter
from opgraph.l0.core.structural import Take
from opgraph.passes.analysis.patterns import beneath_views, constant_of, estimate, reapply_views
from opgraph.passes.fusion.roots import GraphRoots

_SPARSITY = 4  # a tensor has at least this many elements for each that is reached


class SparseCastRoots(GraphRoots):
    """The gathers and scatters lie within definitions, where no rewrite of the graph sees them."""

    def expanded(self, node: Node) -> Sequence[Value] | None:
        made = super().expanded(node)
        if made is None and node.op is Take:
            return _cast_after_gather(node)
        if made is None and node.op is Cast:
            return self._cast_before_scatter(node)
        return made

    def _cast_before_scatter(self, cast: Node) -> list[Value] | None:
        source, dtype = self.sources[cast.operands[0]], cast.result.dtype
        scatter = source.root.node
        if scatter.op is not Scatter or scatter.attrs["combine"] != "set":
            return None
        base, index, updates = scatter.operands
        is_whole = base.shape == cast.result.shape and source.follows(base.shape)
        if not is_whole or constant_of(base) is None or not _is_sparse(updates, base):
            return None
        number, views = beneath_views(base)
        operands = reapply_views(views, number.to(dtype)), index, updates.to(dtype)
        return [Scatter(*operands, **scatter.attrs)]


def _cast_after_gather(take: Node) -> list[Value] | None:
    (table, index), result = take.operands, take.result
    base, views = beneath_views(table)
    if base.op is not Cast or not _is_sparse(result, base):
        return None
    uncast = reapply_views(views, base.node.operands[0])
    return [Take(uncast, index, **take.attrs).to(result.dtype)]


def _is_sparse(part: Value, whole: Value) -> bool:
    return 0 < _SPARSITY * estimate(part.spec.size) <= estimate(whole.spec.size)
