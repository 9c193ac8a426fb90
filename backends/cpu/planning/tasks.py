"""Puts together a task of several kernels, which pass tiles to one another in the scratch."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.backends.cpu.body import AHEAD, BATCH, SUMS, KernelBody, X, copying
from opgraph.backends.cpu.codegen.frame import Reach, Style, Variant
from opgraph.backends.cpu.codegen.product import TILE_ROWS, UNROLLED, tile_vectors
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.planning.grid import IN_SCRATCH, KernelCall, TaskGrid
from opgraph.backends.cpu.planning.layout import step_of
from opgraph.backends.cpu.planning.nests import Operand, Region, dense_strides
from opgraph.backends.cpu.planning.prefetches import Prefetch, prefetch_words
from opgraph.backends.cpu.planning.tiling import (
    RAW_TYPES,
    THREAD_WORK,
    padded_row,
    pointwise_lanes,
    rounded_up,
    transposed_lanes,
    vectors_a_turn,
)
from opgraph.ir import dtypes as dt
from opgraph.passes.fusion.launches import Term

Axes = Sequence[int]

# In rough cycles: a call, the start of a row, a row shorter than a vector without AVX-512,
# and an element that is transposed or read alone.
_CALL, _ROW, _MASKED, _TRANSPOSED, _STRIDED = 40, 3, 15, 0.35, 2.0
FIRST_CACHE, SECOND_CACHE = 3 * 2**13, 3 * 2**17  # the bytes that a tile may fill of each
_WIDE_ELEMENTS = 2**14  # from here on, a second and wider loop is worth compiling
_TABLE_LOOPS = 3  # tables with fewer axes share the kernel for this many
_OFFSETS = KernelBody([Term("Index", dt.int64, (), 0), Term("Store", dt.int64, (0,), 1)])


class Loop(NamedTuple):
    """A kernel's loop along an axis of the task, and perhaps the whole axes after it."""

    axis: int
    joined: int = 1  # its turns for one step along `axis`
    step: int = 1  # in elements of `axis`

    def stride(self, operand: Operand) -> int:
        return operand.strides[self.axis] * self.step // self.joined


class Task:
    """The calls that each task makes, in order. The last of `sizes` is 1, for a missing loop."""

    def __init__(self, sizes: Sequence[int], tiles: Sequence[int], target: Processor) -> None:
        self.sizes, self.tiles, self.target = sizes, tiles, target
        self.counts = [-(-size // tile) for size, tile in zip(sizes, tiles, strict=True)]
        self.unit = Loop(len(sizes) - 1)
        self.calls: list[KernelCall] = []
        self.scratch = 0
        self.work = 0.0
        self.limited: int | None = None  # an axis whose bounds are at the start of the scratch
        self.are_prefetched = False  # what the next copies read, so they need not prefetch

    def grid(self) -> TaskGrid:
        work = int(self.work)
        threads = work // THREAD_WORK
        return TaskGrid(self.sizes, self.tiles, self.calls, self.scratch, work, threads, True)

    def extent(self, axes: Axes) -> int:
        return math.prod([self.tiles[axis] for axis in axes])

    def count(self, axes: Axes) -> int:
        """Of the tasks along these axes."""
        return math.prod([self.counts[axis] for axis in axes])

    def length(self, loop: Loop) -> int:
        return -(-self.tiles[loop.axis] // loop.step) * loop.joined

    def flattened(self, axes: Axes) -> Loop:
        """One loop over the task's part of these axes. Only its first long one may be cut."""
        long = [axis for axis in axes if self.tiles[axis] > 1]
        return Loop(long[0], self.extent(long[1:])) if long else self.unit

    def tile(self, groups: Sequence[Axes], itemsize: int) -> Operand:
        """Room in the scratch, with each group of axes flattened."""
        offset, steps = self._allocate([self.extent(axes) for axes in groups], itemsize)
        strides = [0] * len(self.sizes)
        for axes, step in zip(groups, steps, strict=True):
            for position, axis in enumerate(axes, 1):
                strides[axis] = step * self.extent(axes[position:])
        return Operand(IN_SCRATCH, offset, strides)

    def _tile_along(self, loops: Sequence[Loop], itemsize: int) -> Operand:
        offset, steps = self._allocate([self.length(loop) for loop in loops], itemsize)
        strides = {loop.axis: step * loop.joined for loop, step in zip(loops, steps, strict=True)}
        return Operand(IN_SCRATCH, offset, [strides.get(n, 0) for n in range(len(self.sizes))])

    def _allocate(self, shape: Sequence[int], itemsize: int) -> tuple[int, list[int]]:
        """The offset and strides of matrices with room for whole vectors along both sides."""
        *batch, rows, columns = shape
        row = padded_row(rounded_up(columns, self.target.lanes) * itemsize)
        # A tile of registers may also reach past the last row.
        size, *strides = dense_strides([1, *batch], (rows + self.target.lanes - 1) * row)
        return self.reserve(size), [*strides, row, itemsize]

    def reserve(self, size: int) -> int:
        offset = self.scratch
        self.scratch += rounded_up(size, 64)
        return offset

    def call(
        self,
        body: KernelBody,
        variant: Variant,
        loops: Sequence[Loop],
        operands: Sequence[Operand],
        cycles: float,
        scalars: Sequence[int] = (),
        shared_from: int | None = None,
    ) -> None:
        axes, joined, steps = zip(*loops, strict=True)
        if self.limited in axes and shared_from is None:
            variant = variant._replace(limited=axes.index(self.limited))
        call = KernelCall(body, variant, axes, operands, scalars, BATCH, joined, shared_from, steps)
        self.calls.append(call)
        self.work += math.prod(self.counts[:shared_from]) * (_CALL + cycles)

    def offsets(self, operand: Operand, axes: Axes) -> Operand:
        """A table of the operand's offsets along these axes, which serves every task."""
        steps = dict(zip(axes, dense_strides([self.tiles[n] for n in axes], 8), strict=True))
        strides = [steps.get(axis, 0) for axis in range(len(self.sizes))]
        table = Operand(IN_SCRATCH, self.reserve(8 * self.extent(axes)), strides)
        operands = [Operand(None, 0, operand.strides), table]
        loops = self.loops(axes, operands)
        loops = [self.unit] * (_TABLE_LOOPS - len(loops)) + loops
        variant = Variant(Style.ROWS, len(loops) - 1, 0, 1, (None, 1))
        self.call(_OFFSETS, variant, loops, operands, self.extent(axes), shared_from=0)
        return table._replace(strides=[0] * len(strides))  # offsets count from a loop's first turn

    def multiply(
        self,
        body: KernelBody,
        operands: Sequence[Operand],
        groups: Sequence[Axes | Loop],
        done: int = 0,
        ahead: Sequence[Prefetch] = (),
    ) -> None:
        """Call the kernel of `codegen.product`, over a batch, rows, a depth and columns."""
        loops = [x if isinstance(x, Loop) else self.flattened(x) for x in groups]
        lanes, (axis, joined, _) = self.target.vector_bytes // body.itemsizes[X], loops[-1]
        x_step = int(operands[X].strides[axis] != 0)
        is_ragged = any(n * joined % lanes for n in (self.tiles[axis], self.sizes[axis]))
        steps = x_step, 1, 1, 0, 0, *[0] * len(AHEAD)
        has_room = x_step == 0 and operands[SUMS].region is IN_SCRATCH
        variant = Variant(Style.PRODUCT, 3, 0, lanes, steps, ragged=is_ragged and not has_room)
        batch, rows, depth, columns = map(self.length, loops)
        panels = -(-columns // lanes) // tile_vectors(self.target)
        turns = batch * ((rows - 2) // TILE_ROWS) * panels * (depth // UNROLLED)
        ahead = ahead[: len(AHEAD)]
        firsts = [*[x.first for x in ahead], *[operands[-1]] * (len(AHEAD) - len(ahead))]
        scalars = [done, *prefetch_words(ahead, turns)]
        self.call(body, variant, loops, [*operands, *firsts], 0, scalars)

    def pointwise(
        self,
        body: KernelBody,
        operands: Sequence[Operand],
        groups: Sequence[Axes],
        scalars: Sequence[int],
        shared_from: int | None = None,
    ) -> None:
        """Run a body that reads or writes a `tile` of these groups. Operands go by its slots."""
        axes = [axis for group in groups for axis in group]
        loops = self.loops(axes, operands) or [self.unit]
        costs = {loop: self._cost(body, operands, loops, loop) for loop in reversed(loops)}
        vector = min(costs, key=costs.__getitem__)
        others = [loop for loop in loops if loop != vector]
        if body.is_copy and loops == [self.flattened(group) for group in groups[-2:]]:
            position = int(operands[0].region is IN_SCRATCH)
            term, real, tile = body.accesses[position], operands[position], operands[1 - position]
            if _dense_elsewhere(term, real, loops, loops[1]):
                self._transpose(term, real, tile, loops, shared_from)
                return
        staged, after = list(operands), []
        for position, (term, real) in enumerate(zip(body.accesses, operands, strict=True)):
            if dense := _dense_elsewhere(term, real, loops, vector):
                outer = [loop for loop in others if loop != dense and loop.stride(real)]
                order = [*outer, dense, vector]
                staged[position] = tile = self._tile_along(order, term.dtype.itemsize)
                copy = functools.partial(self._transpose, term, real, tile, order, shared_from)
                if term.op == "Load":
                    copy()
                else:
                    after.append(copy)
            elif _is_gathered_again(term, real, others, vector):
                line = [[], [axis for axis in axes if real.strides[axis]]]
                staged[position] = tile = self.tile(line, term.dtype.itemsize)
                self.pointwise(copying(term.dtype), [real, tile], line, (), shared_from)
        steps = tuple(
            1 if vector == self.unit else step_of(term.op, size, vector.stride(x), self.target)
            for term, size, x in zip(body.accesses, body.itemsizes, staged, strict=True)
        )
        lanes, elements = pointwise_lanes(body, self.target), self.extent(axes)
        wide = lanes * vectors_a_turn(body, self.target) // 2 * 2
        is_large = math.prod([self.sizes[axis] for axis in axes]) >= _WIDE_ELEMENTS
        wide = wide if is_large and wide <= self.length(vector) else 0
        others = others or [self.unit]
        variant = Variant(Style.ROWS, len(others), 0, lanes, steps, wide=wide)
        variant = variant._replace(overlaps=self._may_overlap(body, staged, vector))
        cycles = elements * self._cost(body, staged, loops, vector)
        self.call(
            _renumbered(body), variant, [*others, vector], staged, cycles, scalars, shared_from
        )
        for copy in after:
            copy()

    def loops(self, axes: Axes, operands: Sequence[Operand]) -> list[Loop]:
        """The task's long axes, joined where every operand allows."""
        loops: list[Loop] = []
        for axis in axes:
            size = self.tiles[axis]
            if size == 1:
                continue
            may_join = loops and size == self.sizes[axis]
            may_join = may_join and self.limited not in (axis, loops[-1].axis)
            if may_join and all(loops[-1].stride(x) == size * x.strides[axis] for x in operands):
                loops[-1] = Loop(loops[-1].axis, loops[-1].joined * size)
            else:
                loops.append(Loop(axis))
        return loops

    def _may_overlap(self, body: KernelBody, operands: Sequence[Operand], vector: Loop) -> bool:
        """Whether each row can end by storing some elements again, where masks are slow."""
        axis = vector.axis
        shortest = (self.sizes[axis] % self.tiles[axis] or self.tiles[axis]) * vector.joined
        places: dict[bool, set[Region | None]] = {True: set(), False: set()}
        for term, operand in zip(body.accesses, operands, strict=True):
            places[term.op == "Store"].add(operand.region)
        is_apart = places[True] & places[False] <= {IN_SCRATCH}
        is_long = shortest >= pointwise_lanes(body, self.target) and axis != self.limited
        return is_apart and is_long and not self.target.has_masks

    def _cost(
        self, body: KernelBody, operands: Sequence[Operand], loops: Sequence[Loop], vector: Loop
    ) -> float:
        """The cycles for one element, if vectors lie along this loop."""
        lanes, length = self.target.lanes, self.length(vector)
        masked = 0 if length >= lanes or self.target.has_masks else _MASKED
        cost = (_ROW + masked + (1 + body.arithmetic / 3) * -(-length // lanes)) / length
        for term, operand in zip(body.accesses, operands, strict=True):
            if dense := _dense_elsewhere(term, operand, loops, vector):
                cost += self._transposing_cost(dense, vector)
            elif term.op != "Index" and vector.stride(operand) not in (0, term.dtype.itemsize):
                cost += _STRIDED
        return cost

    def _transposing_cost(self, *sides: Loop) -> float:
        lengths = [self.length(side) for side in sides]
        return _TRANSPOSED * math.prod([rounded_up(n, self.target.lanes) / n for n in lengths])

    def _transpose(
        self,
        term: Term,
        real: Operand,
        tile: Operand,
        loops: Sequence[Loop],
        shared_from: int | None,
    ) -> None:
        """Load or store through a tile that is dense along the last loop.

        The real operand is dense along the loop before.
        """
        itemsize, (*outer, dense, vector) = term.dtype.itemsize, loops
        ends, steps = ([real, tile], (1, None)) if term.op == "Load" else ([tile, real], (None, 1))
        lanes = transposed_lanes(itemsize, self.target)
        span = max([n * abs(stride) for n, stride in zip(self.sizes, real.strides, strict=True)])
        is_far = span > SECOND_CACHE and term.op == "Load" and not self.are_prefetched
        reach = Reach.MEMORY if is_far else Reach.CACHE
        variant = Variant(Style.TRANSPOSE, len(outer) + 1, 0, lanes, steps, reach=reach)
        cycles = math.prod(map(self.length, loops)) * self._transposing_cost(dense, vector)
        body = copying(RAW_TYPES[itemsize])
        self.call(body, variant, [*outer, vector, dense], ends, cycles, (), shared_from)


def _dense_elsewhere(
    term: Term, operand: Operand, loops: Sequence[Loop], vector: Loop
) -> Loop | None:
    """The loop to transpose an operand from, if it has no vectors along `vector`."""
    itemsize = term.dtype.itemsize
    can_transpose = term.op in ("Load", "Store") and term.dtype is not dt.complex128
    if not can_transpose or vector.stride(operand) in (0, itemsize):
        return None
    return next((loop for loop in loops if loop.stride(operand) == itemsize), None)


def _is_gathered_again(term: Term, operand: Operand, others: Sequence[Loop], vector: Loop) -> bool:
    """Whether each turn of the other loops would load the same scattered elements."""
    is_scattered = term.op == "Load" and vector.stride(operand) not in (0, term.dtype.itemsize)
    return is_scattered and {loop.stride(operand) for loop in others} == {0}


@functools.lru_cache(maxsize=256)
def _renumbered(body: KernelBody) -> KernelBody:
    """With slots from 0, so that kernels are shared."""
    numbered = {term: term._replace(detail=slot) for slot, term in enumerate(body.accesses)}
    return KernelBody([numbered.get(term, term) for term in body.terms])
