"""The grouping algorithm: which values are stored, and which loop nest computes what.

It walks the roots backwards, so that all the readers of a value are known when its turn comes.
A root is computed inside its readers' nests if that repeats no costly work. Otherwise it is stored,
by a nest that already has its loops or by a new one. Nests run in the reverse of the order in which
they are opened.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from opgraph.ir import Graph, Node, Shape, Value, dims
from opgraph.ir.spec import row_major
from opgraph.l0.core.accumulate import Reduce, Scan
from opgraph.l0.core.scatter import Scatter
from opgraph.l0.core.structural import Take
from opgraph.l0.core.views import Reshape, Update, Window
from opgraph.passes.analysis.patterns import squeezed
from opgraph.passes.fusion import indexing
from opgraph.passes.fusion.contractions import CONTRACTIONS
from opgraph.passes.fusion.indexing import Index, Position
from opgraph.passes.fusion.launches import Access, Storage
from opgraph.passes.fusion.roots import ASSEMBLED, CHEAP, Accumulation, GraphRoots, Root, Source
from opgraph.passes.fusion.scatters import updates_of

_NESTS_TRIED = 8  # how far back a value looks for loops to share
_LEAST_PADDED, _LEAST_PADDED_ROW = 2**16, 48  # elements, from which only the margins are filled
_LEAST_PADDED_IMAGE = 2**14
_MOST_VIEWS = 16  # a value that a nest reads at more indices than this is stored


@dataclass(eq=False)
class Group:
    """Nodes of the graph that may share loop nests."""

    nodes: list[Node]
    has_nest: bool = False


@dataclass(eq=False)
class OpenNest:
    """A loop nest that may still take more roots."""

    number: int  # in the order of opening
    sizes: Shape
    accumulation: Accumulation | None
    assembles: Node | None = None  # the owner of the Concat, Update or Reshape that it copies for
    group: Group | None = None  # None while it only copies
    last_owner: Node | None = None  # of the first root that it took, which is the last to run
    # What it computes, each with its operands, readers first.
    members: list[tuple[Source, list[Source]]] = field(default_factory=list)
    stores: list[tuple[Source, Access]] = field(default_factory=list)

    @property
    def contracts(self) -> bool:
        return bool(self.accumulation and self.accumulation.contraction)

    def admits(self, accumulation: Accumulation) -> bool:
        if self.accumulation or accumulation.contraction:
            return self.accumulation == accumulation
        return self.sizes == accumulation.sizes

    def finishes(self, accumulation: Accumulation, shape: Shape, index: Index) -> bool:
        """Whether it has this contraction, and reads a result of this shape whole and in order."""
        own = self.accumulation
        if not own or own.contraction is not accumulation.contraction:
            return False
        kept = tuple([1 if loop in own.reduced else n for loop, n in enumerate(own.sizes)])
        is_as_large = dims.product(shape) == dims.product(kept)
        return is_as_large and index == indexing.of_split(shape, kept)

    def axes_for(self, shape: Shape) -> Sequence[int] | None:
        """The loops along which it could store a value of this shape, each element once."""
        sizes, accumulation = squeezed(shape), self.accumulation
        if sizes == self.sizes and not self.contracts:
            return range(len(sizes))
        if accumulation and not accumulation.scans:
            kept = accumulation.kept
            return kept if sizes == tuple([self.sizes[axis] for axis in kept]) else None
        return None


Use = tuple[OpenNest, Index]


class Grouping:
    """Keeps each nest within one of `graph.kernels`, or within one node outside them.

    The `fuse` pass overrides `may_fuse`, `may_repeat` and `admit` to let the groups grow instead.
    """

    def __init__(self, graph: Graph, groups: dict[Node, Group]) -> None:
        self.graph = graph
        self.groups = groups
        self.inputs = [Storage(x.shape, x.dtype, number) for number, x in enumerate(graph.inputs)]
        self.homes: dict[Root, Storage] = {}  # the storage of each root that is stored
        self.writes: dict[Storage, Storage] = {}  # where each written input's new value goes
        self.opened: list[OpenNest | Root] = []  # a root stands for a launch of its own
        self._uses: dict[Root, dict[Use, None]] = defaultdict(dict)
        self._pinned: dict[Root, int] = {}  # the first launch to run that needs the root in memory
        self._outputs: dict[Root, list[tuple[Value, Storage]]] = defaultdict(list)

    def may_fuse(self, producer: Node, reader: Node) -> bool:
        return self.groups.get(producer) is self.groups[reader]

    def may_repeat(self, root: Root, uses: Sequence[Use]) -> bool:
        """Whether to compute `root` at each use, though that repeats its work.

        Between the nodes of a kernel, the `fuse` pass has already weighed that.
        """
        nest = uses[0][0]
        is_fused = nest.contracts or nest.last_owner not in (None, root.owner)
        is_fused = is_fused and all(x is nest for x, _ in uses)
        return root.cost <= CHEAP or (
            is_fused and root.cost < math.inf and len(uses) <= _MOST_VIEWS
        )

    def admit(self, root: Root, uses: Sequence[Use], is_read: bool) -> bool:
        """Whether the groups allow each nest to compute `root`. The caller acts on a yes."""
        group = self.groups[root.owner]
        return all(nest.group in (None, group) for nest, _ in uses)

    def run(self, roots: GraphRoots) -> None:
        self.roots, self.sources = roots.in_order, roots.sources
        # Nothing may fail once a Scatter has written into an input.
        self.checks_first = bool(self.graph.writes) and any(
            x.node.op is Scatter for x in self.roots
        )
        self.homes.update(zip(self.roots, self.inputs, strict=False))
        for number, value in enumerate(self.graph.results, len(self.inputs)):
            self._want_result(value, number)
        for target, value in self.graph.writes:
            if not value.spec.is_empty:
                new = Storage(value.shape, value.dtype, node=value.node)
                self.writes[self.homes[self.sources[target].root]] = new
                self._outputs[self.sources[value].root].append((value, new))
        for root in reversed(self.roots):
            self._deliver(root)
            self._place(root)

    def _want_result(self, value: Value, argument: int) -> None:
        """Store a root straight in a result that is all of it in order, or else plan a copy."""
        if value.spec.is_empty:
            return
        source = self.sources[value]
        root = source.root
        in_order = source.position() == indexing.strided(value.shape, row_major(value.shape))
        if in_order and root not in self.homes and value.spec.size == dims.product(root.extent):
            self.homes[root] = Storage(root.extent, value.dtype, argument)
        else:
            self._outputs[root].append((value, Storage(value.shape, value.dtype, argument)))

    def _deliver(self, root: Root) -> None:
        """Store the outputs that are views of `root` and are not its home."""
        for value, storage in self._outputs.get(root, ()):
            source = self.sources[value]
            if root.is_computed and source.follows(value.shape):
                nest, axes = self._nest_for(root, value.shape, earliest=0)
                index = indexing.spread(value.shape, axes)
                self._store(nest, source.at(index), Access(storage, index))
            else:
                self._copy(value, Access(storage, indexing.identity(value.shape)))

    def _place(self, root: Root) -> None:
        uses = list(self._uses.get(root, ()))
        in_memory = root in self._pinned or root in self.homes
        if not (uses or in_memory):
            return
        if root.is_computed and not in_memory and self._may_inline(root, uses):
            for nest, index in uses:
                self._compute(root, nest, index)
            return
        home = self.homes.setdefault(root, Storage(root.extent, root.value.dtype, node=root.owner))
        if root.is_computed:
            earliest = max([self._pinned.get(root, -1) + 1, *[nest.number for nest, _ in uses]])
            nest, axes = self._nest_for(root, root.extent, earliest)
            index = indexing.spread(root.extent, axes)
            nest.stores.append((Source(root, index), Access(home, index)))
            self._compute(root, nest, index)
        elif not root.operands:
            return  # an input, or an empty tensor from which a Take refuses every index
        elif root.node.op in ASSEMBLED:
            self._assemble(root, home)
        elif root.node.op is Scatter:
            updates = updates_of(root)
            for read in filter(None, (root.operands[1], updates.values, updates.picks)):
                self._pin(read.root, len(self.opened))
            self.opened.append(root)
            base = root.node.operands[0]
            self._copy(base, Access(home, indexing.identity(base.shape)), root.owner)
        else:
            for operand in root.operands:
                self._pin(operand.root, len(self.opened))
            self.opened.append(root)

    def _assemble(self, root: Root, home: Storage) -> None:
        node, owner = root.node, root.owner
        first = node.operands[0]
        if node.op is Reshape:
            position = indexing.strided(first.shape, row_major(first.shape))
            self._copy(first, Access(home, (position,), flat=True), owner)
        elif node.op is Update:
            window, base = Window(**node.attrs), self.sources[first]
            self._copy(node.operands[1], Access(home, indexing.of_window(window)), owner)
            is_image = any(nest.contracts for nest, _ in self._uses.get(root, ()))
            is_fill = not indexing.axes_of(base.positions)
            if not (is_fill and (margins := _margins(window, first.shape, is_image))):
                self._copy(first, Access(home, indexing.identity(first.shape)), owner)
                return
            for margin in margins:
                nest, axes = self._open(margin.shape, None)
                nest.assembles = owner
                box = indexing.compose(
                    indexing.of_window(margin), indexing.spread(margin.shape, axes)
                )
                self._store(nest, base, Access(home, box))
        else:
            axis, start = node.attrs["axis"], 0
            for part in node.operands:
                index = list(indexing.identity(part.shape))
                index[axis] = Position(start, index[axis].steps)
                self._copy(part, Access(home, tuple(index)), owner)
                start += part.shape[axis]

    def _copy(self, value: Value, place: Access, owner: Node | None = None) -> None:
        """Open a nest that stores `value` in a place, which the value's own axes index."""
        if value.spec.is_empty:
            return
        source = self.sources[value]
        reduction, order = source.root.reduction, source.axis_order(value.shape)
        if reduction and reduction.contraction and order:  # it can store its tiles transposed
            nest, kept = self._open(value.shape, reduction)
            axes: Sequence[int] = [kept[axis] for axis in order]
        else:
            nest, axes = self._open(value.shape, reduction if source.follows(value.shape) else None)
        nest.assembles = owner
        index = indexing.spread(value.shape, axes)
        positions = indexing.compose(place.positions, index)
        self._store(nest, source.at(index), place._replace(positions=positions))

    def _store(self, nest: OpenNest, source: Source, access: Access) -> None:
        nest.stores.append((source, access))
        self._use(nest, source)

    def _use(self, nest: OpenNest, source: Source) -> None:
        if source.flat:
            self._pin(source.root, nest.number)
        else:
            self._uses[source.root][nest, source.positions] = None

    def _pin(self, root: Root, number: int) -> None:
        self._pinned[root] = max(number, self._pinned.get(root, number))

    def _open(self, shape: Shape, reduction: Accumulation | None) -> tuple[OpenNest, Sequence[int]]:
        """A new nest for a value of this shape, and the loops that walk the value."""
        sizes = reduction.sizes if reduction else squeezed(shape)
        self.opened.append(nest := OpenNest(len(self.opened), sizes, reduction))
        return nest, reduction.kept if reduction else range(len(sizes))

    def _nest_for(self, root: Root, shape: Shape, earliest: int) -> tuple[OpenNest, Sequence[int]]:
        """A nest, numbered `earliest` or later, that can compute each element of `root` once."""
        reduction = root.reduction
        recent = self.opened[max(earliest + 1, len(self.opened) - _NESTS_TRIED) :]
        for nest in (*reversed(recent), *self.opened[earliest : earliest + 1]):
            if not isinstance(nest, OpenNest) or (reduction and not nest.admits(reduction)):
                continue
            axes = reduction.kept if reduction else nest.axes_for(shape)
            reads = [at for user, at in self._uses.get(root, ()) if user is nest]
            may_share = not root.is_free if nest.group else reads and root.operands
            if axes is None or not may_share:
                continue
            index = indexing.spread(root.extent, axes)
            fits = all(at == index for at in reads) and _fits(root, nest, index)
            if fits and self.admit(root, [(nest, index)], is_read=bool(reads)):
                nest.accumulation = nest.accumulation or reduction
                self._claim(nest, root)
                return nest, axes
        nest, axes = self._open(shape, reduction)
        self._claim(nest, root)
        return nest, axes

    def _may_inline(self, root: Root, uses: Sequence[Use]) -> bool:
        is_once = len(uses) == 1 and _fits(root, *uses[0])
        # A convolution reads overlapping windows where they lie, so they must be in memory.
        is_windowed = any(x.contracts and indexing.revisits(at, x.sizes) for x, at in uses)
        if not (is_once or root.is_free or (not is_windowed and self.may_repeat(root, uses))):
            return False
        return self.admit(root, uses, is_read=True) or root.is_free

    def _claim(self, nest: OpenNest, root: Root) -> None:
        if not (root.is_free or nest.group):
            nest.group, nest.last_owner = self.groups[root.owner], root.owner
            nest.group.has_nest = True

    def _compute(self, root: Root, nest: OpenNest, index: Index) -> None:
        self._claim(nest, root)
        if not nest.accumulation and _accumulates_in(root, nest, index):
            nest.accumulation = root.accumulation
        if root.node.op is Take:
            table, picks = root.operands
            taken = indexing.picked(index, root.node.attrs["axis"], len(nest.sizes))
            operands = [table.at(taken), picks.at(index)]
            self._pin(table.root, nest.number)
            if self.checks_first:
                self._pin(picks.root, nest.number)
            else:
                self._use(nest, operands[1])
        else:
            at = _loops_within(root, nest, index) if root.node.op in CONTRACTIONS else index
            operands = (
                root.operands if root.node.op is Reduce else [x.at(at) for x in root.operands]
            )
            for operand in operands:
                self._use(nest, operand)
        nest.members.append((Source(root, index), operands))


def _margins(inside: Window, shape: Shape, is_image: bool) -> list[Window]:
    """The boxes around a large padded tensor, or none if it is quicker to fill the whole.

    A convolution's image may have short rows, since its channels usually lie side by side.
    """
    whole, sizes = Window.whole(shape), (*shape, *inside.shape, *inside.starts)
    if (inside.axes, inside.steps) != (whole.axes, whole.steps) or dims.names_in(sizes):
        return []
    least = _LEAST_PADDED_IMAGE if is_image else max(_LEAST_PADDED, dims.product(shape) * 2 // 3)
    if dims.product(inside.shape) < least:
        return []
    if not is_image and inside.shape[-1] < min(shape[-1], _LEAST_PADDED_ROW):
        return []
    margins = []
    for axis, (start, size) in enumerate(zip(inside.starts, inside.shape, strict=True)):
        sides = []
        for first, stop in (0, start), (start + size, shape[axis]):
            box = (*inside.shape[:axis], stop - first, *shape[axis + 1 :])
            starts = (*inside.starts[:axis], first, *whole.starts[axis + 1 :])
            sides += [whole._replace(shape=box, starts=starts)] if stop != first else []
        if len(sides) == 2 and sides[0].shape == sides[1].shape:  # one more axis takes in both
            box, axes, starts, steps = sides[0]
            sides = [Window((2, *box), (axis, *axes), starts, (start + size, *steps))]
        margins += sides
    return margins


def _loops_within(root: Root, nest: OpenNest, index: Index) -> Index:
    """A Contract's own loops, by those of a nest that may have split its rows or columns."""
    assert root.accumulation and nest.accumulation
    kept = iter([position for position in index if position.steps])
    depth = iter([Position(0, ((loop, 1),)) for loop in nest.accumulation.reduced])
    loops = range(len(root.accumulation.sizes))
    return tuple([next(depth if loop in root.accumulation.reduced else kept) for loop in loops])


def _fits(root: Root, nest: OpenNest, index: Index) -> bool:
    """Whether the nest can compute `root` at this index without repeating its work."""
    if _accumulates_in(root, nest, index):
        return True
    if root.reduces or root.node.op is Scan or indexing.revisits(index, nest.sizes):
        return False
    axes = sorted(indexing.axes_of(index))
    if root.node.op is Take:  # it must check every index
        reached = dims.product([nest.sizes[axis] for axis in axes])
        if reached != dims.product(root.extent):
            return False
    once_a_row = nest.accumulation is not None and axes == nest.accumulation.kept
    return once_a_row or len(axes) in (0, len(nest.sizes))


def _accumulates_in(root: Root, nest: OpenNest, index: Index) -> bool:
    """Whether the nest has the loops of the root's accumulation, and reads it in their order."""
    accumulation = root.accumulation
    if accumulation and accumulation.contraction:
        return nest.finishes(accumulation, root.extent, index)
    if not (accumulation and nest.admits(accumulation)):
        return False
    axes = range(len(nest.sizes)) if accumulation.scans else accumulation.kept
    return index == indexing.spread(root.extent, axes)
