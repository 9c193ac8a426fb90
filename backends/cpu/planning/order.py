"""The order in which floats accumulate, which depends on the logical shape and the axes alone.

A few long rows are cut into parts at fixed places, so that threads can share them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opgraph.backends.cpu.body import FOR_SUM, KernelBody, pruned
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.planning.nests import BoundNest, Operand, Order, temporary_along
from opgraph.ir import dtypes as dt
from opgraph.passes.fusion.launches import Term

# A row that ends in the last axis accumulates in lanes if it is long, or that axis fills them.
_LONGEST_SEQUENTIAL_ROW = 64
_LEAST_FOR_LANES = 8
_LEAST_FOR_SCAN_LANES = 16
_LEAST_COLUMNS_FOR_LANES = 16
# Rows are cut if there are few, and the fewer there are, the shorter they may be.
_FEW_ROWS, _CUT_LENGTH = 64, 2**18
_VERY_FEW_ROWS, _EARLY_CUT_LENGTH = 4, 2**15
_FEW_COLUMNS, _CUT_COLUMN_LENGTH, _CUT_COLUMN_ELEMENTS = 128, 1024, 2**16
_SHORTEST_PART = 256
_PART_ELEMENTS = 8192
# A float32 sum stays in float32 where a lane has so few terms that it errs by under 8e-6 of their
# magnitudes, and the tensor is large enough for that to save time.
_MOST_FLOAT32_TURNS = 128
_LEAST_FOR_FLOAT32 = 2**14


def with_settled_order(nest: BoundNest, target: Processor) -> Iterator[BoundNest]:
    """Nests that do the same work, each with its order of accumulation settled."""
    body, sizes = nest.body, nest.sizes
    if not body.accumulations:
        yield from _pointwise(nest)
        return
    long_axes = [axis for axis, size in enumerate(sizes) if size > 1]
    reduced = [axis for axis in long_axes if axis in nest.reduced]
    length = math.prod([sizes[axis] for axis in reduced])
    rows = math.prod(sizes) // length
    if long_axes and long_axes[-1] in reduced:
        least = _LEAST_FOR_SCAN_LANES if body.scans else _LEAST_FOR_LANES
        in_lanes = length > _LONGEST_SEQUENTIAL_ROW or sizes[reduced[-1]] >= least
        cut_length = _EARLY_CUT_LENGTH if rows < _VERY_FEW_ROWS else _CUT_LENGTH
        is_cut = rows < _FEW_ROWS and length >= cut_length
        part = 64 * target.lanes if len(reduced) == 1 else _PART_ELEMENTS
    else:
        is_large = rows >= _LEAST_COLUMNS_FOR_LANES and length > _MOST_FLOAT32_TURNS
        in_lanes = is_large and len(reduced) == 1 and not body.scans
        is_tall = rows <= _FEW_COLUMNS and length >= _CUT_COLUMN_LENGTH
        is_cut = is_tall and rows * length >= _CUT_COLUMN_ELEMENTS
        part = max(_SHORTEST_PART, min(_PART_ELEMENTS // rows, 64 * target.lanes))
    if nest.order is Order.ANY and body.is_ordered:
        nest = nest._replace(order=Order.LANES if in_lanes else Order.SEQUENTIAL)
    if body.scans or not is_cut:
        yield _with_narrow_sums(nest, target)
        return
    for step in _in_parts(nest, *_cut(nest, part)):
        yield from (
            with_settled_order(step, target)
            if step.order is Order.ANY
            else [_with_narrow_sums(step, target)]
        )


def _with_narrow_sums(nest: BoundNest, target: Processor) -> BoundNest:
    """The nest with float32 accumulators, where those are both quicker and accurate enough."""
    if math.prod(nest.sizes) < _LEAST_FOR_FLOAT32:
        return nest
    lengths = [nest.sizes[axis] for axis in nest.reduced if nest.sizes[axis] > 1]
    lanes = target.lanes if nest.order is Order.LANES else 1
    is_short = math.prod(lengths) <= lanes * _MOST_FLOAT32_TURNS
    if is_short or len(lengths) == 1:
        return nest._replace(body=with_float32_sums(nest.body, wholly=is_short))
    return nest


def _pointwise(nest: BoundNest) -> Iterator[BoundNest]:
    """A nest that accumulates nothing, split if it stores for each element and for each row."""
    if not nest.reduced:
        yield nest
        return
    each_element, each_row = _by_level(nest.body)
    if each_element:
        yield nest._replace(body=each_element, reduced=())
    if each_row:
        sizes = [1 if axis in nest.reduced else n for axis, n in enumerate(nest.sizes)]
        yield nest._replace(body=each_row, sizes=sizes, reduced=())


@functools.lru_cache(maxsize=256)
def _by_level(body: KernelBody) -> list[KernelBody | None]:
    levels = [n for n in body.stores if n in body.moving_along], body.final_stores
    return [pruned(body.terms, stores) if stores else None for stores in levels]


@functools.lru_cache(maxsize=256)
def with_float32_sums(body: KernelBody, wholly: bool) -> KernelBody:
    """Sums float32 terms in float32: `wholly`, or a batch at a time into a float64 total."""
    terms = list(body.terms)
    for number in body.accumulations:
        (operand,) = terms[number].operands
        if terms[operand].detail == FOR_SUM:
            for narrowed in (operand, number) if wholly else (operand,):
                terms[narrowed] = terms[narrowed]._replace(dtype=dt.float32)
    return KernelBody(terms, body.along)


class _Piece(NamedTuple):
    """Parts of one length along the axis that is cut, from part number `first` on."""

    first: int
    parts: int
    length: int


def _cut(nest: BoundNest, part: int) -> tuple[int, list[_Piece]]:
    """Which reduced axis to cut so that a part has about `part` elements, and the pieces.

    Each position along an earlier reduced axis starts a new part. Later axes stay whole.
    """
    inner = 1
    for axis in reversed(nest.reduced):
        size = nest.sizes[axis]
        if inner * size >= _SHORTEST_PART:
            break
        inner *= size
    length = size if inner * size <= part + part // 8 else -(-part // inner)
    count, left = divmod(size, length)
    return axis, [_Piece(0, count, length), *([_Piece(count, 1, left)] if left else [])]


def _in_parts(nest: BoundNest, axis: int, pieces: list[_Piece]) -> Iterator[BoundNest]:
    """For each pass, reduce every part and then the parts; last, make the stores."""
    within = [other for other in nest.reduced if other >= axis]
    parts_shape = [1 if other in within else n for other, n in enumerate(nest.sizes)]
    totals_shape = [1 if other in nest.reduced else n for other, n in enumerate(nest.sizes)]
    parts_shape[axis] = sum([piece.parts for piece in pieces])
    operands = dict(nest.operands)
    passes, last = _bodies_by_pass(nest.body)
    for of_parts, of_totals in passes:
        stores = [of_parts.terms[store] for store in of_parts.stores]
        written = [store for store in stores if store.detail not in nest.operands]
        for part, total in zip(written, of_totals.stores, strict=True):
            operands[part.detail] = _partial_results(parts_shape, part.dtype.itemsize)
            operands[of_totals.terms[total].detail] = _partial_results(
                totals_shape, part.dtype.itemsize
            )
        for piece in pieces:
            sizes = [*nest.sizes, piece.parts]  # with one more axis, over the parts
            sizes[axis] = piece.length
            placed = {}
            for term in of_parts.accesses:
                region, offset, old = operands[term.detail]
                strides = [*old, old[axis] * pieces[0].length]
                if term in written:
                    strides[-1], strides[axis] = old[axis], 0
                placed[term.detail] = Operand(region, offset + piece.first * strides[-1], strides)
            yield BoundNest(of_parts, sizes, placed, within, nest.scalars, nest.order)
        yield BoundNest(of_totals, parts_shape, operands, nest.reduced)
    yield nest._replace(body=last, operands=operands, order=Order.ANY)


def _partial_results(shape: Sequence[int], itemsize: int) -> Operand:
    """A temporary that broadcasts along its axes of size 1."""
    return temporary_along(shape, [axis for axis, n in enumerate(shape) if n > 1], itemsize)


@functools.lru_cache(maxsize=256)
def _bodies_by_pass(body: KernelBody) -> tuple[list[tuple[KernelBody, KernelBody]], KernelBody]:
    """For each pass, bodies that reduce the parts and join them; then the body that stores.

    A store that shares the last pass with a Reduce stays there, which saves a walk.
    """
    terms = list(body.terms)
    free_slot = max(body.slots) + 1
    passes, later = [], body.stores
    for targets in body.passes:
        reduces = [number for number in targets if terms[number].op == "Reduce"]
        stores: list[Term] = []
        totals: list[Term] = []
        loads = {}
        for number in reduces:
            dtype, combine, at = terms[number].dtype, terms[number].detail, len(totals)
            # The Cast does nothing, unless the part's sum is narrowed.
            stores.append(Term("Store", dtype, (len(terms),), free_slot))
            terms.append(Term("Cast", dtype, (number,)))
            totals.append(Term("Load", dtype, (), free_slot))
            totals.append(Term("Reduce", dtype, (at,), combine))
            totals.append(Term("Store", dtype, (at + 1,), free_slot + 1))
            loads[number] = Term("Load", dtype, (), free_slot + 1)
            free_slot += 2
        if reduces:
            later = [number for number in later if number not in targets]
            own = [number for number in targets if number not in reduces]
            last = range(len(terms), len(terms) + len(stores))
            of_parts = pruned(terms + stores, [*own, *last], body.along)
            passes.append((of_parts, KernelBody(totals, [store.detail for store in stores])))
        terms = [loads.get(number, term) for number, term in enumerate(terms)]
    return passes, pruned(terms, later, body.along)
