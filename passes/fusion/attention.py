"""Attention as one launch, which takes the queries in blocks and stores no scores."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping

from opgraph.ir import Kind, Node, Primitive, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core import views
from opgraph.l0.core.accumulate import reduce
from opgraph.l0.core.arithmetic import SelectV2
from opgraph.l0.core.sources import Iota, size_of
from opgraph.l0.families.matmul import swap_last_axes
from opgraph.passes.fusion.indexing import FIRST, Position
from opgraph.passes.fusion.launches import Access, Launch, Storage, whole_step_terms
from opgraph.passes.fusion.roots import Root

# The launch's loops. The key heads come in runs, each of which may repeat one head in memory.
# A key head serves a group of query heads.
BATCH, RUNS, KEY_HEADS, GROUP, QUERIES, DEPTH, KEYS, VALUES, RESULTS = range(9)
# Its slots. The masks follow, and then the result.
QUERY, KEY, VALUE, FIRST_KEY, KEYS_END, MASKS = range(6)
_MATRICES = [(QUERIES, DEPTH), (DEPTH, KEYS), (KEYS, VALUES)]


def _attend_rule(*operands: TensorSpec, scale: float, drops: bool) -> TensorSpec:
    query, _, value, *_ = operands
    dtype = dt.float32 if query.dtype.is_half else query.dtype
    return TensorSpec((*query.shape[:-1], value.shape[-1] + 2), dtype)


# Attention, with the heads on three axes, and each query's output, peak and total side by side.
# Two operands before the masks give, for each query, the range outside which a bool mask hides all.
Attend = Primitive("Attend", Kind.OPAQUE, _attend_rule)


def in_blocks(attention: Node) -> list[Value]:
    """An Attention's results, as views of an Attend's."""
    query, key, value, *masks = attention.operands
    heads, key_heads, keys = query.shape[1], key.shape[1], key.shape[3]
    runs = [_in_runs(key), _in_runs(value)]
    if runs[0].shape[1:3] != runs[1].shape[1:3]:
        runs = [views.unsqueeze(x, [1]) for x in (key, value)]

    def by_groups(x: Value) -> Value:
        batch, own, *matrix = (1,) * (4 - x.ndim) + x.shape
        group = 1 if own in (1, key_heads) else heads // key_heads
        outer = (1, 1) if own == 1 else runs[0].shape[1:3]
        return views.reshaped(x, (batch, *outer, group, *matrix))

    factors = [by_groups(query), *[views.unsqueeze(x, [GROUP]) for x in runs]]
    masks = [by_groups(x) for x in masks]
    added = masks[: -1 if attention.attrs["drops"] else None]
    last = factors[0].ndim - 1
    first, stop = [views.broadcast_to(size_of(n, dt.int32), (1,) * (last + 1)) for n in (0, keys)]
    if hiding := [mask for mask in added if mask.dtype is dt.bool_]:
        hidden, places = functools.reduce(operator.or_, hiding), Iota(size=keys).to(dt.int32)
        first = reduce(SelectV2(hidden, stop - 1, places), "min", (last,))
        stop = reduce(SelectV2(hidden, 0, places + 1), "max", (last,))
    joined = Attend(*factors, first, stop, *masks, **attention.attrs)
    width = joined.shape[-1] - 2
    parts = [views.narrow(joined, last, *x) for x in ((0, width), (width, 1), (width + 1, 1))]
    return [views.reshaped(x, y.shape) for x, y in zip(parts, attention.results, strict=True)]


def _in_runs(x: Value) -> Value:
    """x with its heads on two axes: those that a Reshape joined, or else one run of them all.

    Models repeat each key head by a broadcast and a Reshape, which would be a copy.
    """
    node = x.node
    if node.op is views.View and node.operands[0].ndim == x.ndim:
        (whole,) = node.operands
        if node.attrs == swap_last_axes(whole).node.attrs:
            return swap_last_axes(_in_runs(whole))
    if node.op is views.Reshape:
        (apart,) = node.operands
        if apart.shape[:1] + apart.shape[3:] == x.shape[:1] + x.shape[2:]:
            return apart
    return views.unsqueeze(x, [1])


def attention_launch(root: Root, homes: Mapping[Root, Storage]) -> Launch:
    node, count = root.node, len(root.operands)
    query, key, value, *_ = node.operands
    sizes = (*query.shape, key.shape[-1], value.shape[-1], root.extent[-1])

    def walk(x: Value, matrix: tuple[int, int]) -> tuple[Position, ...]:
        loops = zip(x.shape, (BATCH, RUNS, KEY_HEADS, GROUP, *matrix), strict=True)
        return tuple([FIRST if size == 1 else Position(0, ((loop, 1),)) for size, loop in loops])

    matrices = _MATRICES + [(QUERIES, KEYS)] * (count - len(_MATRICES))
    reads = zip(root.operands, node.operands, matrices, strict=True)
    sources = [source.at(walk(x, matrix)) for source, x, matrix in reads]
    accesses = [Access.of(x, homes) for x in sources]
    accesses.append(Access(homes[root], walk(root.value, (QUERIES, RESULTS))))
    return Launch((root.owner,), accesses, {count}, sizes, whole_step_terms("Attend", node))
