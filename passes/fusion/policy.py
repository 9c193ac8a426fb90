"""The `fuse` pass: forms `graph.kernels` from the nodes that grouping puts in one loop nest.

It hides and changes no node, so it cannot change a value. A kernel runs where its last node stood,
and a node joins one only if that is before all its other readers: so there is no cycle.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import ClassVar

from opgraph.ir import Graph, Kind, Node, Value
from opgraph.ir.cached import cached_property
from opgraph.l0.core.accumulate import Scan
from opgraph.passes.account import Declined, Firing, PassRun
from opgraph.passes.analysis.patterns import squeezed
from opgraph.passes.fusion import indexing
from opgraph.passes.fusion.grouping import Group, Grouping, OpenNest, Use
from opgraph.passes.fusion.indexing import Index
from opgraph.passes.fusion.roots import CHEAP, Accumulation, GraphRoots, Root, Source
from opgraph.passes.fusion.schedule import toward_core
from opgraph.passes.fusion.union_find import leader
from opgraph.passes.rewrite import PassError

_FREE = (Kind.VIEW, Kind.SOURCE)
_ALONE = (Kind.OPAQUE,)
_NO_REDUCTION = (Kind.POINTWISE, Kind.CONTRACTION)
_WHY = "Each node still rounds to its own type; only the trips through memory go."


@dataclass(frozen=True)
class FusionPolicy:
    """What may fuse. Give one to `optimize` among its passes, or subclass it.

    Whatever it allows, no kernel depends on itself and no costly node runs twice for an element.
    """

    name: ClassVar[str] = "fuse"

    max_nodes: int = 128  # views and constants are free; this bounds the time to compile a kernel
    max_repeated: int = 4  # cheap nodes that may run again for each element they broadcast to
    reductions: bool = True  # into and out of reductions, scans and row operations
    rows: bool = True  # on from a reduction, back over the elements that it reduced
    views: bool = True  # through transposes, slices and reshapes
    siblings: bool = True  # kernels that only share an operand
    prologues: bool = True  # into the reads of a matrix product or a convolution
    epilogues: bool = True  # into its writes
    max_reductions: int = 8  # each may be a loop, and compiling slows with the square of those

    def objection(self, first: Sequence[Node], second: Sequence[Node]) -> str | None:
        """Why the nodes of two kernels should stay apart, or None to let them fuse."""
        if len(first) + len(second) > self.max_nodes:
            return f"the kernel would have more than {self.max_nodes} nodes"
        if not self.reductions and any(n.kind not in _NO_REDUCTION for n in (*first, *second)):
            return "the policy keeps reductions and scans apart"
        if _reductions(first) and _reductions((*first, *second)) > self.max_reductions:
            return f"the kernel would have more than {self.max_reductions} reductions and scans"
        return None

    def __call__(self, graph: Graph) -> PassRun:
        grouping = _Fusion(_with_readers_hoisted(graph), self)
        grouping.run(GraphRoots(grouping.graph, _to_loops, grouping.may_fuse))
        after = grouping.fused(graph)

        def list_fired() -> Iterator[Firing]:
            for kernel in after.kernels:
                if sum(node.kind not in _FREE for node in kernel) > 1:
                    yield Firing(self.name, "group", kernel[-1], _WHY, (), ())

        return PassRun(self.name, graph, after, list_fired, grouping.list_declined)


def _reductions(nodes: Sequence[Node]) -> int:
    return sum([node.kind in (Kind.REDUCE, Kind.SCAN, Kind.ROW) for node in nodes])


def _with_readers_hoisted(graph: Graph) -> Graph:
    """Moves a node up to its last operand if they could share loops, so nothing runs between."""
    ranks = {value.node: -1 for value in graph.inputs}
    for position, node in enumerate(graph.nodes):
        last = max(node.operands, key=lambda operand: ranks[operand.node], default=None)
        if last is None:
            ranks[node] = -1 if node.kind is Kind.SOURCE else position
        elif node.kind is Kind.VIEW or _could_share_loops(last, node):
            ranks[node] = ranks[last.node]
        else:
            ranks[node] = position
    return graph.replace(nodes=tuple(sorted(graph.nodes, key=ranks.__getitem__)))


def _could_share_loops(operand: Value, reader: Node) -> bool:
    if operand.node.kind in (*_FREE, *_ALONE) or reader.kind in (*_ALONE, Kind.CONTRACTION):
        return False
    return reader.kind is not Kind.POINTWISE or operand.spec.size == reader.result.spec.size


def _to_loops(node: Node) -> Sequence[Value] | None:
    """Expand a node only as far as it takes to see its loops and views."""
    is_whole = node.kind in _ALONE or (node.kind is Kind.POINTWISE and len(node.results) == 1)
    return None if is_whole else toward_core(node)


class _Fusion(Grouping):
    """Starts with a group for each node, and merges it into the group of a nest that fits."""

    def __init__(self, graph: Graph, policy: FusionPolicy) -> None:
        super().__init__(graph, {node: Group([node]) for node in graph.nodes})
        self.policy = policy
        self.positions = {group: position for position, group in enumerate(self.groups.values())}
        self.producers: dict[Node, Node] = {}  # the node that each view is a view of
        self.readers: dict[Node, list[Node]] = defaultdict(list)  # through views
        self.repeated: dict[Node, str] = {}  # why a node is not computed at each use
        self.objections: dict[tuple[Node, Group], str] = {}
        for node in graph.nodes:
            sources = [self.producers.get(x.node, x.node) for x in node.operands]
            if node.kind is Kind.VIEW:
                self.producers[node] = sources[0]
            else:
                for source in dict.fromkeys(sources):
                    self.readers[source].append(node)

    def may_fuse(self, producer: Node, reader: Node) -> bool:
        if reader.kind is Kind.CONTRACTION:  # its own casts stay in its reads, whatever feeds them
            return producer is reader
        return producer.kind not in _ALONE and producer.kind is not Kind.VIEW

    def may_repeat(self, root: Root, uses: Sequence[Use]) -> bool:
        if root.accumulation:
            reason = "it is read across the rows of a reduction or scan, which must finish first"
        elif root.cost == math.inf:
            reason = "costly work would be repeated for each element that reads it"
        elif root.cost > self.policy.max_repeated:
            reason = f"more than {self.policy.max_repeated} nodes would be repeated"
        else:
            nests = {nest for nest, _ in uses if nest.group or root.cost > CHEAP}
            return len(nests) <= 1  # the others only copy
        self.repeated.setdefault(root.owner, reason)
        return False

    def admit(self, root: Root, uses: Sequence[Use], is_read: bool) -> bool:
        """Merges the root's node into the nests' group, if it has no nest yet and may join."""
        if super().admit(root, uses, is_read):
            return True
        node = root.owner
        group, *others = {nest.group for nest, _ in uses if nest.group}
        if others or self.groups[node].has_nest:
            return False
        if node.kind in (*_FREE, *_ALONE) or group.nodes[0].kind in _ALONE:
            return False
        if not (is_read or self._family(node) is self._family(group.nodes[0])):
            return False
        if self._is_needed_before(node, group) or not all(
            self._takes_whole(root, *x) for x in uses
        ):
            return False
        if reason := self._objection(root, group):
            self.objections[node, group] = reason
            return False
        group.nodes.append(node)
        self.groups[node] = group
        return True

    def _takes_whole(self, root: Root, nest: OpenNest, index: Index) -> bool:
        """Whether the nest can also do any reduction or scan that defines the root's node."""
        if root.owner.kind is Kind.POINTWISE or not (own := self._accumulations.get(root.owner)):
            return True
        if own.contraction:
            return nest.finishes(own, root.extent, index)
        axes = own.kept if root.reduction else range(len(own.sizes))
        is_as_large = squeezed(root.extent) == tuple([own.sizes[axis] for axis in axes])
        return nest.admits(own) and is_as_large and index == indexing.spread(root.extent, axes)

    @cached_property
    def _accumulations(self) -> dict[Node, Accumulation | None]:
        return {x.owner: x.accumulation for x in self.roots if x.reduces or x.node.op is Scan}

    def _is_needed_before(self, node: Node, group: Group) -> bool:
        position = self.positions[group]
        return any(self.positions[self.groups[x]] < position for x in self.readers[node])

    def _objection(self, root: Root, group: Group) -> str | None:
        policy = self.policy
        if not policy.rows and root.reduction and not all(starmap(_spans, self._reads[root])):
            return "the policy does not fuse by rows"
        if not policy.views and not all(starmap(_is_in_order, self._reads[root])):
            return "the policy does not fuse through views"
        feeds_product = any(x.owner.kind is Kind.CONTRACTION for x, _ in self._reads[root])
        if not policy.prologues and feeds_product:
            return "the policy does not fuse into the reads of a product"
        if not policy.epilogues and root.owner.kind is Kind.CONTRACTION:
            return "the policy does not fuse into the writes of a product"
        try:
            return policy.objection([root.owner], group.nodes[::-1])
        except Exception as error:
            who = f"pass fuse, policy {type(policy).__name__},"
            raise PassError(f"{who} failed: {type(error).__name__}: {error}") from error

    @cached_property
    def _reads(self) -> dict[Root, list[tuple[Root, Source]]]:
        """For each root, the computed roots of other nodes that read it, and at which index."""
        reads: dict[Root, list[tuple[Root, Source]]] = defaultdict(list)
        for reader in self.roots:
            for operand in reader.operands if reader.is_computed else ():
                if operand.root.owner is not reader.owner:
                    reads[operand.root].append((reader, operand))
        return reads

    def _family(self, node: Hashable) -> Hashable:
        return leader(self._relatives, node)

    @cached_property
    def _relatives(self) -> dict[Hashable, Hashable]:
        """A union-find of the nodes that gain by sharing loops, as they walk the same data."""
        links: dict[Hashable, Hashable] = {}
        for root, reads in self._reads.items():
            is_fusible = root.is_computed and not root.is_free and root.owner.kind not in _ALONE
            for reader, operand in reads if is_fusible or self.policy.siblings else ():
                if root.reduction or _spans(reader, operand):
                    shared = leader(links, root.owner if is_fusible else root)
                    links[leader(links, reader.owner)] = shared
        return links

    def _homes(self) -> dict[Node, Group | None]:
        """Each node's kernel. A view or constant joins one that it lies within or alone feeds."""
        homes: dict[Node, Group | None] = {}
        outputs = set(self.graph.outputs)
        for node in reversed(self.graph.nodes):
            if node.kind not in _FREE:
                homes[node] = self.groups[node]
                continue
            readers = {homes[reader] for reader in self.graph.users[node.result]}
            home = self._producer(node)
            if home is None or home not in readers:
                is_private = len(readers) == 1 and node.result not in outputs
                home = readers.pop() if is_private else None
            homes[node] = home if home and home.nodes[0].kind not in _ALONE else None
        return homes

    def _producer(self, node: Node) -> Group | None:
        producer = self.producers.get(node, node)
        return None if producer.kind in _FREE else self.groups[producer]

    def fused(self, graph: Graph) -> Graph:
        """The graph with its kernels. Within each, the nodes keep their order."""
        homes = self._homes()
        places: dict[tuple[int, bool], list[Node]] = {}
        for node in graph.nodes:
            group = homes[node] or self._producer(node)
            place = (self.positions[group] if group else -1, homes[node] is None)
            places.setdefault(place, []).append(node)
        order = sorted(places)
        return graph.replace(
            nodes=tuple([node for place in order for node in places[place]]),
            kernels=tuple([tuple(places[place]) for place in order if not place[1]]),
        )

    def list_declined(self) -> Iterator[Declined]:
        for node in self.graph.nodes:
            for reader in self.readers[node] if node.kind not in _FREE else ():
                if self.groups[node] is not self.groups[reader]:
                    reason = f"not with {reader.op.name}: {self._why_apart(node, reader)}"
                    yield Declined("fuse", "group", node, reason)

    def _why_apart(self, node: Node, reader: Node) -> str:
        group = self.groups[reader]
        if alone := next((x for x in (node, reader) if x.kind in _ALONE), None):
            return f"{alone.op.name} runs alone"
        if self._is_needed_before(node, group):
            return "another kernel needs it sooner, and fusing around that could make a cycle"
        otherwise = "it must be stored, and is read in another shape or order"
        return self.objections.get((node, group)) or self.repeated.get(node, otherwise)


def _spans(reader: Root, operand: Source) -> bool:
    """Whether the operand moves along all the reader's loops, and so is not broadcast."""
    return len(indexing.axes_of(operand.positions)) == len(squeezed(reader.loop_shape))


def _is_in_order(reader: Root, operand: Source) -> bool:
    """Whether the operand is its whole root in order, at most broadcast."""
    axes = indexing.axes_of(operand.positions)
    return operand.follows(tuple([n if a in axes else 1 for a, n in enumerate(reader.loop_shape)]))
