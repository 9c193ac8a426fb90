"""The order in which floats accumulate, which depends on the logical shape and the axes alone.

A few long rows are cut into parts at fixed places, so that threads can share them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opgraph.backends.cpu.layout import prefers_columns
from opgraph.backends.cpu.llvm import Processor
from opgraph.backends.cpu.loops import Loops, Operand, Order, temporary
from opgraph.backends.cpu.program import Program, Term, pruned

_SHORTEST_PART = 256
_USUAL_PART = 8192


def arranged(loops: Loops, target: Processor) -> Iterator[Loops]:
    """Loops that do the same, each with its order settled."""
    program = loops.program
    if not program.accumulations:
        yield from _pointwise(loops)
        return
    order = _natural_order(loops.sizes, loops.reduced)
    if loops.order is Order.ANY and program.is_ordered:
        loops = loops._replace(order=order)
    length = math.prod([loops.sizes[axis] for axis in loops.reduced])
    rows = math.prod(loops.sizes) // length
    if order is Order.LANES:
        is_cut = length >= (2**15 if rows < 4 else 2**18) and rows < 64
    else:
        is_cut = length >= 1024 and rows <= 128 and rows * length >= 2**16
    if program.scans or not is_cut:
        yield from _adapted(loops, target)
        return
    part = _USUAL_PART if order is Order.LANES else max(_SHORTEST_PART, _USUAL_PART // rows)
    for step in _in_parts(loops, _cut(loops, part)):
        yield from arranged(step, target) if step.order is Order.ANY else _adapted(step, target)


def _natural_order(sizes: Sequence[int], reduced: Sequence[int]) -> Order:
    last = max([axis for axis, size in enumerate(sizes) if size > 1], default=-1)
    length = math.prod([sizes[axis] for axis in reduced])
    is_long = length > 64 or (length >= 16 and sizes[last] >= 8)
    return Order.LANES if last in reduced and is_long else Order.SEQUENTIAL


def _pointwise(loops: Loops) -> Iterator[Loops]:
    if not loops.reduced:
        yield loops
        return
    each_element, each_row = _by_level(loops.program)
    if each_element:
        yield loops._replace(program=each_element, reduced=())
    if each_row:
        sizes = [1 if axis in loops.reduced else n for axis, n in enumerate(loops.sizes)]
        yield loops._replace(program=each_row, sizes=sizes, reduced=())


@functools.lru_cache(maxsize=256)
def _by_level(program: Program) -> list[Program | None]:
    levels = [n for n in program.stores if n in program.moving_along], program.final_stores
    return [pruned(program.terms, stores) if stores else None for stores in levels]


def _adapted(loops: Loops, target: Processor) -> Iterator[Loops]:
    """Where rows lie across memory, each lane of the order becomes a part of its own."""
    program, lanes = loops.program, target.lanes
    long_axes = [axis for axis in loops.reduced if loops.sizes[axis] > 1]
    if (
        loops.order is Order.LANES
        and len(long_axes) == 1
        and loops.sizes[long_axes[0]] >= 8 * lanes
        and len(program.passes) == 1
        and program.stores == program.final_stores
        and not any(program.terms[number].dtype.is_complex for number in program.accumulations)
        and prefers_columns(loops, target)
    ):
        each, extra = divmod(loops.sizes[long_axes[0]], lanes)
        pieces = [
            _Piece(0, extra, 0, 1, each + 1, lanes),
            _Piece(extra, lanes, extra, 1, each, lanes),
        ]
        for step in _in_parts(loops, _Split(long_axes[0], pieces, Order.SEQUENTIAL, Order.LANES)):
            yield from [step] if step.program.accumulations else _pointwise(step)
    else:
        yield loops


class _Piece(NamedTuple):
    """Parts `first` to below `stop`: where they start, how far apart, and their own elements."""

    first: int
    stop: int
    start: int
    spacing: int
    length: int
    step: int


class _Split(NamedTuple):
    """Along `axis`. The reduced axes before it count as parts too, and those after it stay whole."""

    axis: int
    pieces: list[_Piece]
    within: Order
    between: Order


def _cut(loops: Loops, part: int) -> _Split:
    inner = 1
    for axis in reversed(loops.reduced):
        size = loops.sizes[axis]
        if inner * size >= _SHORTEST_PART:
            break
        inner *= size
    length = size if inner * size <= 2 * part else -(-part // inner)
    count, left = divmod(size, length)
    pieces = [_Piece(0, count, 0, length, length, 1)]
    if left:
        pieces.append(_Piece(count, count + 1, count * length, length, left, 1))
    return _Split(axis, pieces, loops.order, Order.ANY)


def _in_parts(loops: Loops, split: _Split) -> Iterator[Loops]:
    """For each pass, reduce every part and then the parts; last, make the stores."""
    axis = split.axis
    within = [other for other in loops.reduced if other >= axis]
    parts_shape = [1 if other in within else n for other, n in enumerate(loops.sizes)]
    totals_shape = [1 if other in loops.reduced else n for other, n in enumerate(loops.sizes)]
    parts_shape[axis] = split.pieces[-1].stop
    operands = dict(loops.operands)
    passes, last = _staged_programs(loops.program)
    for of_parts, of_totals in passes:
        for store, total in zip(of_parts.stores, of_totals.stores, strict=True):
            term = of_parts.terms[store]
            itemsize = term.dtype.itemsize
            operands[term.detail] = _parts_buffer(parts_shape, itemsize, split)
            operands[of_totals.terms[total].detail] = _broadcast_buffer(totals_shape, itemsize)
        written = {of_parts.terms[store].detail for store in of_parts.stores}
        for piece in split.pieces:
            if piece.first < piece.stop:
                sizes = [*loops.sizes, piece.stop - piece.first]
                sizes[axis] = piece.length
                placed = {
                    slot: _in_piece(operands[slot], axis, piece, slot in written)
                    for slot in of_parts.slots
                }
                yield Loops(of_parts, sizes, placed, within, loops.scalars, split.within)
        yield Loops(of_totals, parts_shape, operands, loops.reduced, (), split.between)
    yield loops._replace(program=last, operands=operands, order=Order.ANY)


def _broadcast_buffer(shape: Sequence[int], itemsize: int) -> Operand:
    dense = temporary(shape, itemsize)
    return dense._replace(strides=[s * (n > 1) for s, n in zip(dense.strides, shape, strict=True)])


def _parts_buffer(shape: list[int], itemsize: int, split: _Split) -> Operand:
    if split.between is not Order.LANES:
        return _broadcast_buffer(shape, itemsize)
    axis = split.axis  # goes first, since the parts are found a vector of rows at a time
    buffer = _broadcast_buffer([shape[axis], *shape[:axis], *shape[axis + 1 :]], itemsize)
    first, *others = buffer.strides
    return buffer._replace(strides=[*others[:axis], first, *others[axis:]])


def _in_piece(operand: Operand, axis: int, piece: _Piece, holds_parts: bool) -> Operand:
    """The operand for loops with one more axis, over the piece's parts."""
    stride = operand.strides[axis]
    start, spacing, step = piece.start, piece.spacing, piece.step
    if holds_parts:
        start, spacing, step = piece.first, 1, 0
    strides = [*operand.strides, stride * spacing]
    strides[axis] = stride * step
    return Operand(operand.region, operand.offset + stride * start, strides)


@functools.lru_cache(maxsize=256)
def _staged_programs(program: Program) -> tuple[list[tuple[Program, Program]], Program]:
    terms = list(program.terms)
    free_slot = max(program.slots) + 1
    passes = []
    for targets in program.passes:
        reduces = [number for number in targets if terms[number].op == "Reduce"]
        stores: list[Term] = []
        totals: list[Term] = []
        loads = {}
        for number in reduces:
            dtype, combine, at = terms[number].dtype, terms[number].detail, len(totals)
            stores.append(Term("Store", dtype, (number,), free_slot))
            totals.append(Term("Load", dtype, (), free_slot))
            totals.append(Term("Reduce", dtype, (at,), combine))
            totals.append(Term("Store", dtype, (at + 1,), free_slot + 1))
            loads[number] = Term("Load", dtype, (), free_slot + 1)
            free_slot += 2
        if reduces:
            last = range(len(terms), len(terms) + len(stores))
            of_parts = pruned(terms + stores, last, program.along)
            passes.append((of_parts, Program(totals, [store.detail for store in stores])))
        terms = [loads.get(number, term) for number, term in enumerate(terms)]
    return passes, pruned(terms, program.stores, program.along)
