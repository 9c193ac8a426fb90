"""Sees through views: every value is an input or a computed value, its root, read at an index."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opgraph.ir import Graph, Input, Kind, Node, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.node import reachable, watermark
from opgraph.l0.core.accumulate import Reduce, Scan
from opgraph.l0.core.structural import Concat, Take
from opgraph.l0.core.views import Reshape, Update, View, Window, reshaped_strides
from opgraph.l0.families.matmul import contraction_shapes
from opgraph.passes.analysis.patterns import long_axes, squeezed
from opgraph.passes.fusion import indexing
from opgraph.passes.fusion.contractions import CONTRACTIONS
from opgraph.passes.fusion.indexing import Index

# The values that stand for a node's results, or None to keep the node.
Expansion = Callable[[Node], Sequence[Value] | None]

CHEAP = 3  # up to this many operations are recomputed and not stored
ASSEMBLED = (Concat, Update, Reshape)  # their results are put together by copies


class Accumulation(NamedTuple):
    """The loops of a Reduce, Scan or Contract, over long axes. Equal ones can share a nest."""

    sizes: Shape
    reduced: tuple[int, ...]
    scans: bool = False
    sequential: bool = False  # its terms must not be regrouped
    contraction: Node | None = None
    owner: Node | None = None  # the graph's node whose definition the contraction is part of

    @property
    def kept(self) -> list[int]:
        return [axis for axis in range(len(self.sizes)) if axis not in self.reduced]


@dataclass(eq=False)
class Root:
    """An input, or a value that is more than a view of another."""

    value: Value
    owner: Node  # the graph's node that it is, or whose definition it is part of
    extent: Shape  # its shape, with 1 along the axes where it does not change
    # Indexed by its own axes; for a Reduce or Contract, by the loops of its accumulation.
    operands: list[Source] = field(default_factory=list)
    is_computed: bool = False  # a loop nest can compute it an element at a time
    is_free: bool = False  # any nest may do so, whatever its group: a constant or an Iota
    cost: float = 0  # the operations behind one element within its group; infinite if one is costly
    # Its own, or that of a Reduce or Contract which it follows element for element.
    accumulation: Accumulation | None = None
    latest: int = -1  # the place in order of the last accumulation that it is, or depends on

    @property
    def node(self) -> Node:
        return self.value.node

    @property
    def reduces(self) -> bool:
        return self.node.op in (Reduce, *CONTRACTIONS)

    @property
    def reduction(self) -> Accumulation | None:
        """Its accumulation if that reduces each row to one element, and so None for a Scan."""
        return None if self.node.op is Scan else self.accumulation

    @property
    def loop_shape(self) -> Shape:
        """The sizes of the axes that index its operands."""
        return self.accumulation.sizes if self.accumulation and self.reduces else self.extent


class Source(NamedTuple):
    """A root, read at an index."""

    root: Root
    positions: Index
    flat: bool = False  # the index is one row-major position, so the root must be in memory

    def at(self, index: Index) -> Source:
        return Source(self.root, indexing.compose(self.positions, index), self.flat)

    def position(self) -> indexing.Position:
        """The index as one row-major position."""
        return (
            self.positions[0] if self.flat else indexing.flattened(self.positions, self.root.extent)
        )

    def follows(self, shape: Shape) -> bool:
        """Whether a value of this shape is the root itself, but for axes of size 1."""
        if self.flat or squeezed(shape) != squeezed(self.root.extent):
            return False
        return self.positions == indexing.spread(self.root.extent, long_axes(shape))

    def axis_order(self, shape: Shape) -> list[int] | None:
        """If a value of this shape is the root transposed, its long axes among the root's."""
        walked = [steps[0][0] for _, steps in self.positions if steps]
        if self.flat or sorted(walked) != list(long_axes(shape)):
            return None
        extent = self.root.extent
        is_whole = squeezed(extent) == tuple([shape[axis] for axis in walked])
        if not is_whole or self.positions != indexing.spread(extent, walked):
            return None
        return [walked.index(axis) for axis in long_axes(shape)]

    def is_split_into(self, shape: Shape) -> bool:
        """Whether a value of this shape is the root itself, with some axes split or none."""
        extent = self.root.extent
        is_as_large = dims.product(shape) == dims.product(extent)
        return is_as_large and not self.flat and self.positions == indexing.of_split(extent, shape)


class GraphRoots:
    """A graph's roots in running order, inputs first, and the source of every value.

    `may_fuse` tells whether two of the graph's nodes may end up in one group.
    """

    def __init__(
        self, graph: Graph, expand: Expansion, may_fuse: Callable[[Node, Node], bool]
    ) -> None:
        self.in_order: list[Root] = []
        self.sources: dict[Value, Source] = {}
        self._expand = expand
        self._may_fuse = may_fuse
        for node in (*[value.node for value in graph.inputs], *graph.nodes):
            self._add(node, node)

    def expanded(self, node: Node) -> Sequence[Value] | None:
        return self._expand(node)

    def _add(self, node: Node, owner: Node) -> None:
        sources, mark = self.sources, watermark()
        made = self.expanded(node)
        if made is not None:
            for part in reachable(made, stop=lambda other: other.serial < mark):
                self._add(part, owner)
            sources.update(zip(node.results, [sources[value] for value in made], strict=True))
            return
        operands = [sources[operand] for operand in node.operands]
        for value in node.results:
            source = _viewed(node, operands[0]) if node.op in (View, Reshape) else None
            if source is None:
                self.in_order.append(root := self._root(value, owner, operands))
                source = Source(root, indexing.identity(root.extent))
            sources[value] = source

    def _root(self, value: Value, owner: Node, operands: list[Source]) -> Root:
        node, shape = value.node, value.shape
        if node.op is Input or 0 in shape:
            return Root(value, owner, shape)
        if node.kind is Kind.SOURCE:
            return Root(value, owner, shape, is_computed=True, is_free=True)
        if node.kind is Kind.POINTWISE:
            return self._pointwise(value, owner, operands)
        root = Root(value, owner, shape, operands, cost=math.inf, latest=_latest(operands))
        root.is_computed = node.op in (Reduce, Scan, Take, *CONTRACTIONS)
        if node.op in CONTRACTIONS:
            root.accumulation, root.operands = _contraction(node, owner, *operands)
        elif node.op in (Reduce, Scan):
            root.accumulation = _accumulation(node)
        if root.accumulation:
            root.latest = len(self.in_order)
        if node.op is Reduce:
            root.operands = [operands[0].at(indexing.packed(node.operands[0].shape))]
        return root

    def _pointwise(self, value: Value, owner: Node, operands: list[Source]) -> Root:
        node, shape = value.node, value.shape
        moving: set[int] = set()
        for position, read in enumerate(node.operands):
            if added := len(shape) - read.ndim:
                operands[position] = operands[position].at(indexing.identity(shape)[added:])
            moving |= indexing.axes_of(operands[position].positions)
        extent = tuple([size if axis in moving else 1 for axis, size in enumerate(shape)])
        root = Root(
            value, owner, extent, operands, is_computed=True, cost=1, latest=_latest(operands)
        )
        if not moving and all(operand.root.is_free for operand in operands):
            root.cost += sum([operand.root.cost for operand in operands])
            root.is_free = root.cost <= CHEAP
            return root
        if node.op.costly or not node.op.exact:
            root.cost = math.inf
        for operand in operands:
            if not operand.root.is_free and self._may_fuse(operand.root.owner, owner):
                root.cost += operand.root.cost
                root.accumulation = root.accumulation or _followed(root, operand)
        return root


def _latest(operands: Sequence[Source]) -> int:
    return max([operand.root.latest for operand in operands], default=-1)


def _followed(root: Root, operand: Source) -> Accumulation | None:
    """The operand's reduction, if `root` can follow it in the same nest, element for element."""
    reduction = operand.root.reduction
    if not (reduction and reduction.contraction):
        return reduction if reduction and operand.follows(root.extent) else None
    is_last = operand.root.latest == root.latest  # a later one must finish before `root`
    if not is_last or not operand.is_split_into(root.extent):
        return None
    # A linear layer folds its batch into the rows, and then splits them again.
    kept = zip(reduction.kept, [steps for _, steps in operand.positions if steps], strict=True)
    first = reduction.reduced[0] if reduction.reduced else 0
    before = sum([len(steps) for loop, steps in kept if loop < first])
    sizes, depth = squeezed(root.extent), [reduction.sizes[loop] for loop in reduction.reduced]
    reduced = tuple(range(before, before + len(depth)))
    return reduction._replace(sizes=(*sizes[:before], *depth, *sizes[before:]), reduced=reduced)


def _viewed(node: Node, source: Source) -> Source | None:
    """A View or Reshape of `source`, or None if it is empty or needs a copy."""
    before, after = node.operands[0].shape, node.result.shape
    if 0 in after:
        return None
    if node.op is View:
        return source.at(indexing.of_window(Window(**node.attrs)))
    split = indexing.of_split(before, after)
    return _joined(source, before, after) if split is None else source.at(split)


def _joined(source: Source, before: Shape, after: Shape) -> Source | None:
    """A Reshape that joins axes, or None if even a dense root would need a copy for it."""
    start, steps = source.position()
    strides = [dict(steps).get(axis, 0) for axis in range(len(before))]
    reshaped = reshaped_strides(before, strides, after)
    if reshaped is None:
        return None
    position = indexing.strided(after, reshaped, start)
    extent = source.root.extent
    if len(squeezed(extent)) > 1:
        return Source(source.root, (position,), flat=True)
    return Source(source.root, tuple([indexing.FIRST if n == 1 else position for n in extent]))


def _accumulation(node: Node) -> Accumulation:
    operand, scans = node.operands[0], node.op is Scan
    axes = enumerate(long_axes(operand.shape))
    reduced = tuple([loop for loop, axis in axes if axis in node.attrs["axes"]])
    # With no wider type to work in, regrouping a scan could overflow where its results do not.
    sequential = scans and operand.dtype in dt.COMPLEX | {dt.float64}
    return Accumulation(squeezed(operand.shape), reduced, scans, sequential)


def _contraction(
    node: Node, owner: Node, x: Source, y: Source
) -> tuple[Accumulation, list[Source]]:
    """Loops over the batch, rows, depth and columns, and the two factors indexed by them."""
    batch, rows, depth, columns = contraction_shapes(node.operands, **node.attrs)
    shape = (*batch, *rows, *depth, *columns)
    index = indexing.packed(shape)
    for_x = index[: len(shape) - len(columns)]
    for_y = index[: len(batch)] + index[len(batch) + len(rows) :]
    factors = [x.at(for_x[-node.operands[0].ndim :]), y.at(for_y[-node.operands[1].ndim :])]
    first = len(squeezed((*batch, *rows)))
    reduced = tuple(range(first, first + len(squeezed(depth))))
    return Accumulation(squeezed(shape), reduced, contraction=node, owner=owner), factors
