"""From a graph to its launches: the one schedule that is reported, and that `cpu` runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import zip_longest

import numpy as np

from opgraph.ir import Dim, DType, Expr, Graph, Node, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.accumulate import Reduce, identity
from opgraph.l0.core.arithmetic import SelectV2
from opgraph.l0.core.casts import Bitcast, Cast
from opgraph.l0.core.scatter import Scatter
from opgraph.l0.core.sources import Iota, constant
from opgraph.l0.core.structural import Concat, MatMul, Take
from opgraph.l0.core.views import broadcast_to
from opgraph.l0.decompose import Override, expand
from opgraph.l0.families.attention import Attention
from opgraph.l0.families.conv import ConvTranspose
from opgraph.l0.families.distance import Cdist
from opgraph.l0.families.matmul import Contract
from opgraph.passes.analysis.patterns import estimate
from opgraph.passes.fusion import indexing
from opgraph.passes.fusion.attention import Attend, attention_launch, in_blocks
from opgraph.passes.fusion.contractions import SquaredDistances, by_phases, euclidean_distances
from opgraph.passes.fusion.grouping import Group, Grouping, OpenNest
from opgraph.passes.fusion.in_place import remove_copies
from opgraph.passes.fusion.launches import (
    DIFFERENCES,
    FAULT,
    Access,
    Launch,
    Schedule,
    Storage,
    TakenStride,
    Term,
    Terms,
    whole_step_terms,
)
from opgraph.passes.fusion.library_steps import in_loops, is_library_step
from opgraph.passes.fusion.roots import Root, Source
from opgraph.passes.fusion.scatters import check_launch, scatter_launches, with_checks_first
from opgraph.passes.fusion.sparse_casts import SparseCastRoots

INTERLEAVED_ROWS, _INTERLEAVED_COLUMNS = 2**16, 4
_AS_CONTRACTIONS = {Cdist: euclidean_distances, ConvTranspose: by_phases}


def schedule(graph: Graph, override: Override | None = None) -> Schedule:
    """`override` gives a back end's own expansions of pointwise nodes, as in `decompose`."""
    groups = {node: Group([node]) for node in graph.nodes}
    for kernel in graph.kernels:
        groups.update(dict.fromkeys(kernel, Group(list(kernel))))
    grouping = Grouping(graph, groups)
    roots = SparseCastRoots(graph, partial(toward_core, override=override), grouping.may_fuse)
    grouping.run(roots)
    launches = [x for item in reversed(grouping.opened) for x in _launches(item, grouping)]
    if grouping.checks_first:
        launches = with_checks_first(launches)
    values = roots.sources if graph.names else ()
    named: set[Dim] = {size for value in values for size in value.shape if isinstance(size, Expr)}
    return Schedule(grouping.inputs, remove_copies(launches, grouping.writes), named)


def toward_core(node: Node, override: Override | None = None) -> Sequence[Value] | None:
    """One step toward the ops that a nest computes, or None for such an op."""
    op, operands, result = node.op, node.operands, node.results[0]
    if op in (Cast, Bitcast) and operands[0].dtype is result.dtype:
        return operands
    if op in (Reduce, Contract) and operands[0].spec.is_empty:
        nothing = identity(node.attrs.get("combine", "sum"), result.dtype)
        return [broadcast_to(constant(nothing, result.dtype), result.shape)]
    if op is Scatter and any(operand.spec.is_empty for operand in operands):
        return operands[:1]
    if op is Concat and _is_interleaving(node):
        return [_interleaved(operands)]
    if is_library_step(node):
        return in_loops(node)
    if op is Attention and not any(operand.spec.is_empty for operand in operands):
        return in_blocks(node)
    if op in _AS_CONTRACTIONS and (quicker := _AS_CONTRACTIONS[op](node)) is not None:
        return [quicker]
    if op is MatMul:
        return [Contract(*operands, depth=1, columns=1)]
    if op is Contract and not result.dtype.is_half:
        return None
    made = override(node) if override else None
    if made is None:
        return expand(node)
    return None if tuple(made) == node.results else made


def _is_interleaving(concat: Node) -> bool:
    """Whether it joins a few long columns, which one launch each would write with gaps."""
    *rows, columns = concat.result.shape
    is_long = not dims.is_nonnegative(INTERLEAVED_ROWS - 1 - dims.product(rows))
    is_few = 1 < len(concat.operands) == columns <= _INTERLEAVED_COLUMNS
    return is_long and is_few and all(part.shape[-1] == 1 for part in concat.operands)


def _interleaved(columns: Sequence[Value]) -> Value:
    joined, place = columns[0], Iota(size=len(columns))
    for number, column in enumerate(columns[1:], 1):
        joined = SelectV2(place < number, joined, column)
    return joined


def _launches(item: OpenNest | Root, grouping: Grouping) -> list[Launch]:
    homes, checks_first = grouping.homes, grouping.checks_first
    if not isinstance(item, OpenNest):
        if item.node.op is Attend:
            return [attention_launch(item, homes)]
        if item.node.op is Scatter:
            return scatter_launches(item, homes, checks_first)
        return [_library_launch(item, homes)]
    launch = _NestWriter(homes).finished(item)
    if not checks_first:
        return [launch]
    launch.is_checked = True
    takes = dict.fromkeys([x.root for x, _ in item.members if x.root.node.op is Take])
    return [*[check_launch(take, homes) for take in takes], launch]


def _library_launch(root: Root, homes: Mapping[Root, Storage]) -> Launch:
    node, count = root.node, len(root.operands)
    accesses = [Access.of(x, homes) for x in root.operands]
    accesses.append(Access(homes[root], indexing.identity(root.extent)))
    along_axes = zip_longest(*[x.shape for x in (*node.operands, node.result)], fillvalue=1)
    sizes = tuple([max(sizes, key=estimate) for sizes in along_axes])
    return Launch((root.owner,), accesses, {count}, sizes, whole_step_terms("Library", node))


class _NestWriter:
    """Spells out an open nest's members and stores as terms."""

    def __init__(self, homes: Mapping[Root, Storage]) -> None:
        self.homes = homes
        self.terms = Terms()
        self.known: dict[Source, int] = {}
        self.accesses: list[Access] = []
        self.scalars: list[Dim | TakenStride] = []

    def finished(self, nest: OpenNest) -> Launch:
        members = nest.members[::-1]
        for source, operands in members:
            self.known[source] = self.terms.add(self._term(source, operands))
        stored = [self._read(source) for source, _ in nest.stores]
        written = set()
        for number, (source, access) in zip(stored, nest.stores, strict=True):
            written.add(slot := self._slot(access))
            self.terms.add(Term("Store", source.root.value.dtype, (number,), slot))
        owners = [source.root.owner for source, _ in members if source.root.operands]
        nodes = tuple(dict.fromkeys([*owners, nest.assembles] if nest.assembles else owners))
        terms, scalars = tuple(self.terms), tuple(self.scalars)
        return Launch(nodes, self.accesses, written, nest.sizes, terms, scalars, nest.accumulation)

    def _slot(self, access: Access) -> int:
        self.accesses.append(access)
        return len(self.accesses) - 1

    def _slot_of(self, source: Source) -> int:
        return self._slot(Access.of(source, self.homes))

    def _scalar(self, dtype: DType, *words: Dim | TakenStride) -> Term:
        self.scalars.extend(words)
        return Term("Scalar", dtype, (), len(self.scalars) - len(words))

    def _read(self, source: Source) -> int:
        if source not in self.known:
            load = Term("Load", source.root.value.dtype, (), self._slot_of(source))
            self.known[source] = self.terms.add(load)
        return self.known[source]

    def _term(self, source: Source, operands: Sequence[Source]) -> Term:
        node = source.root.node
        op, dtype = node.op.name, node.result.dtype
        detail = node.attrs.get("combine") or node.attrs.get("function")
        match op:
            case "Constant":
                bits = np.array(node.attrs["value"], dtype.numpy).tobytes()
                if node is not source.root.owner:
                    return Term("Literal", dtype, (), bits)
                # The graph's own constants arrive at run time, so a new value reuses the code.
                return self._scalar(dtype, *np.frombuffer(bits.ljust(8, b"\0"), np.int64).tolist())
            case "DimSize":
                return self._scalar(dtype, node.attrs["size"])
            case "Iota":
                return Term("Index", dtype, (), self._slot(Access(None, source.positions)))
            case SquaredDistances.name:
                op, detail = "Contract", DIFFERENCES
            case "Take":
                return self._take(node, *operands)
        return Term(op, dtype, tuple([self._read(operand) for operand in operands]), detail)

    def _take(self, node: Node, table: Source, picks: Source) -> Term:
        slot, index, add = self._slot_of(table), self._read(picks), self.terms.add
        stride = add(self._scalar(dt.int64, TakenStride(slot)))
        bound = add(self._scalar(dt.int64, node.operands[0].shape[node.attrs["axis"]]))
        fault = add(Term("Index", dt.int64, (), self._slot(Access(FAULT, (indexing.FIRST,)))))
        return Term("Take", node.result.dtype, (index, stride, bound, fault), slot)
