"""The launches of a Scatter. Where inputs are written, earlier launches check every index."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph.ir import dtypes as dt
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.scatter import updates_shape
from opgraph.l0.core.structural import Take
from opgraph.passes.fusion import indexing
from opgraph.passes.fusion.launches import FAULT, Access, Launch, Storage, TakenStride, Term
from opgraph.passes.fusion.roots import Root, Source

# A Scatter's slots. PICKS, a gather's indices, is there only if it has one. A check has the first.
INDICES, UPDATES, TARGET, PICKS = range(4)
_REPORT = Access(FAULT, (indexing.FIRST,))


class Updates(NamedTuple):
    """Where a Scatter reads its updates: for whole rows, before a cast and before a gather."""

    values: Source
    gather: Root | None = None
    picks: Source | None = None  # the gather's indices


def updates_of(root: Root) -> Updates:
    base, _, values = root.operands
    if root.node.operands[1].shape[-1] == root.node.operands[2].shape[-1]:
        return Updates(values)  # single elements, which a nest of their own computes faster
    if values.root.node.op is Cast and not values.flat:
        (uncast,) = values.root.operands
        if values.root.value.dtype.is_float and uncast.root.value.dtype.is_float:
            values = uncast.at(values.positions)
    gather = values.root
    if gather.node.op is Take and not values.flat:
        table, picks = gather.operands
        # A gather from the target itself must finish first.
        if table.root is not base.root and gather.node.operands[1].shape[-1] != gather.extent[-1]:
            rows = indexing.picked(values.positions, gather.node.attrs["axis"], len(root.extent))
            return Updates(table.at(rows), gather, picks.at(values.positions))
    return Updates(values)


def check_launch(root: Root, homes: Mapping[Root, Storage]) -> Launch:
    """Checks the indices of a Take or a Scatter, which must be in memory."""
    attrs, (x, index, *_) = root.node.attrs, root.node.operands
    terms = (
        Term("Load", index.dtype, (), INDICES),
        Term("Index", dt.int64, (), 1),
        Term("Check", dt.int64, (0, 1), attrs.get("skips", False)),
    )
    accesses = [Access.of(root.operands[1], homes), _REPORT]
    return Launch((root.owner,), accesses, set(), index.shape, terms, (x.shape[attrs["axis"]],))


def scatter_launches(root: Root, homes: Mapping[Root, Storage], checks_first: bool) -> list[Launch]:
    """The root's home must already hold the Scatter's first operand.

    If the last launch checks its own indices, its last slot is where to report a fault. Its
    scalars are the target's stride and bound, and the gather's stride.
    """
    node, (x, index, updates) = root.node, root.node.operands
    axis, skips, read = node.attrs["axis"], node.attrs["skips"], updates_of(root)
    target = Access(homes[root], indexing.picked(indexing.identity(x.shape), axis, x.ndim))
    accesses = [Access.of(root.operands[1], homes), Access.of(read.values, homes), target]
    terms = [
        Term("Load", index.dtype, (), INDICES),
        Term("Load", read.values.root.value.dtype, (), UPDATES),
        Term("Scatter", x.dtype, (0, 1), (node.attrs["combine"], skips)),
        Term("Store", x.dtype, (2,), TARGET),
    ]
    checks = [check_launch(root, homes)] if checks_first else []
    if read.gather and read.picks:
        checks.append(check_launch(read.gather, homes))
        terms.append(Term("Load", read.picks.root.value.dtype, (), PICKS))
        accesses.append(Access.of(read.picks, homes))
    if not checks_first:
        terms.append(Term("Index", dt.int64, (), len(accesses)))
        terms.append(Term("Check", dt.int64, (0, len(terms) - 1), skips))
        accesses.append(_REPORT)
    sizes = updates_shape(x.shape, index.shape, updates.shape, axis)
    scalars = TakenStride(TARGET), x.shape[axis], TakenStride(UPDATES)
    return [*checks, Launch((root.owner,), accesses, {TARGET}, sizes, tuple(terms), scalars)]


def with_checks_first(launches: Sequence[Launch]) -> list[Launch]:
    """Moves the launches that may fail, and those that they need, ahead of the others.

    A Scatter can write into an input only once nothing can fail.
    """
    needed: set[Storage | None] = set()
    early: list[Launch] = []
    late: list[Launch] = []
    for launch in reversed(launches):
        if launch.may_fail or any(launch.accesses[x].storage in needed for x in launch.written):
            needed.update([access.storage for access in launch.accesses])
            early.append(launch)
        else:
            late.append(launch)
    return early[::-1] + late[::-1]
