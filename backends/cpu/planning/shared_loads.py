"""Register tiles for reductions whose rows share an operand, as in a thin product or cdist.

A kernel then takes several rows at once, so that one load serves them all and their sums overlap.
Each row still accumulates in its own order.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from opgraph.backends.cpu.body import ACCESSES, KernelBody
from opgraph.backends.cpu.codegen.frame import Style
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.planning.layout import lay_out
from opgraph.backends.cpu.planning.nests import BoundNest
from opgraph.passes.fusion.launches import Term, Terms

_LEAST_ELEMENTS = 2**16
_MOST_ARITHMETIC = 8  # for each element; more than that leaves no registers to spare
_MOST_TERMS = 256  # in all the copies, which bounds the time to compile
_MOST_COPIES, _MOST_ALONG_ONE_AXIS = 9, 4
_MOST_STREAMS = 2  # of weights that come from memory, which is slower to deliver more at once

Place = tuple[int, ...]  # a copy's number along each axis that is tiled


def with_shared_loads(nest: BoundNest, target: Processor) -> BoundNest:
    """Cuts up to two axes into equal stretches, and gives each its own copy of the body.

    The last stretch may overlap the one before, and then stores the same values again.
    """
    body = nest.body
    if math.prod(nest.sizes) < _LEAST_ELEMENTS or not _is_simple(nest):
        return nest
    style, *_, vector = lay_out(nest, target)
    steps = zip(body.slots, vector.strides, body.itemsizes, strict=True)
    if any(slot in body.along and stride not in (0, size) for slot, stride, size in steps):
        return nest  # each copy would need a transposed tile of its own
    loads = [nest.operands[slot].strides for slot in body.along]
    kept = [axis for axis, size in enumerate(nest.sizes) if size > 1 and axis not in nest.reduced]
    sharing = [axis for axis in kept if not all(strides[axis] for strides in loads)]
    if style is Style.COLUMNS:  # whose vectors are best left long
        sharing = [axis for axis in sharing if _strides_along(nest, axis) != vector.strides]
    axes = sorted(sharing[-2:], key=lambda axis: nest.sizes[axis])
    counts, sizes = [], list(nest.sizes)
    room = min(_MOST_COPIES, _MOST_TERMS // len(body.terms) or 1)
    is_streamed = len(axes) == 1 and any(nest.operands[slot].is_cold for slot in body.along)
    most = _MOST_STREAMS if is_streamed and style is Style.ROWS else _MOST_ALONG_ONE_AXIS
    for axis in axes:
        counts.append(count := min(sizes[axis], room, most))
        sizes[axis], room = -(-sizes[axis] // count), room // count
    moves = [[bool(nest.operands[slot].strides[axis]) for axis in axes] for slot in body.slots]
    copied, slots = _copies(body, tuple(counts), tuple(map(tuple, moves)))
    operands = {}
    for number, (slot, place) in enumerate(slots):
        operand = nest.operands[slot]
        for axis, stretch in zip(axes, place, strict=True):
            start = min(stretch * sizes[axis], nest.sizes[axis] - sizes[axis])
            operand = operand._replace(offset=operand.offset + start * operand.strides[axis])
        operands[number] = operand
    return nest._replace(body=copied, sizes=sizes, operands=operands)


def _strides_along(nest: BoundNest, axis: int) -> tuple[int, ...]:
    return tuple([nest.operands[slot].strides[axis] for slot in nest.body.slots])


def _is_simple(nest: BoundNest) -> bool:
    """Whether it is one light pass along each row, and reads no memory that it writes."""
    body = nest.body
    if body.passes != [body.accumulations] or not body.is_ordered or body.find({"Take"}):
        return False
    written = {nest.operands[body.terms[number].detail].region for number in body.stores}
    read = {nest.operands[term.detail].region for term in body.accesses if term.op == "Load"}
    is_light = body.arithmetic - body.arithmetic_per_row <= _MOST_ARITHMETIC
    return is_light and len(body.accumulations) == 1 and not read & written


@functools.lru_cache(maxsize=256)
def _copies(
    body: KernelBody, counts: Place, moves: Sequence[Sequence[bool]]
) -> tuple[KernelBody, list[tuple[int, Place]]]:
    """The copies as one body, and the old slot and the place of each of its slots.

    `moves` says whether each slot moves along each axis. Terms that do not are shared.
    """
    terms, moves_of = Terms(), dict(zip(body.slots, moves, strict=True))
    slots: dict[tuple[int, Place], int] = {}
    for place in itertools.product(*map(range, counts)):
        numbers: list[int] = []
        for op, dtype, operands, detail in body.terms:
            if op in ACCESSES:
                own = tuple([n * moved for n, moved in zip(place, moves_of[detail], strict=True)])
                detail = slots.setdefault((detail, own), len(slots))
            numbers.append(
                terms.add(Term(op, dtype, tuple([numbers[n] for n in operands]), detail))
            )
    along = [number for (slot, _), number in slots.items() if slot in body.along]
    return KernelBody(list(terms), along), list(slots)
