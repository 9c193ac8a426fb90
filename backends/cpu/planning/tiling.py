"""Cuts loops into tasks, and picks the kernels that do one.

Kernels have vector code for dense and broadcast operands. A task first copies the tile of any
other operand to its scratch, by kernels that all bodies share, or copies it from there last.
Such an operand is "staged".
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from opgraph.backends.cpu.body import BATCH, KernelBody, copying
from opgraph.backends.cpu.codegen.frame import PADDING, Reach, Style, Variant
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.planning.grid import IN_SCRATCH, KernelCall, TaskGrid
from opgraph.backends.cpu.planning.layout import (
    SMALL,
    dense_axis,
    lay_out,
    reuse,
    step_of,
    unit_loop,
)
from opgraph.backends.cpu.planning.nests import BoundNest, Operand, Order, Region
from opgraph.ir import dtypes as dt

# In rough cycles: the least work that is worth a thread, and a task.
THREAD_WORK = 12_000
_TASK_WORK = 6_000
_COLD_BYTES_A_CYCLE = 8
WIDE_ELEMENTS = 2**17  # from here on, a second and wider loop is worth compiling
_MOST_TASKS_A_THREAD = 64
_MOST_OUTER_LOOPS = 3
_WIDEST_COLUMNS = 2048
_STAGED_ELEMENTS = 8192  # of a tile that is copied, so that it stays near the processor
_FAR_ROWS = 256  # of a transposed tile that comes from memory
_SHARING_ROWS = 128
_SHARING_DEPTH = 32  # reduced elements, from which a shared tile is cut to fit the nearest cache
_ONE_LOOP_ELEMENTS = 256  # up to here a kernel has one outer loop, so that shapes share it
_LONG_ROW = 256  # the processor prefetches along it by itself, and stores to it may stream
_LONG_RUN = 1024  # a shorter piece of a row is prefetched across rows
_THIN_SIDE = 32  # a transposed tensor with a side this short keeps small tiles
_DEEP_COLUMNS = 256  # reduced elements, above which a staged tile may be one vector wide
_UNBLOCKED_COLUMNS = 128  # a tile up to this wide reads all its rows in one block
_BANKED_ROWS = 8  # a bank's rows lie far apart, and more at once would evict one another
# In instructions for a vector: the most that leave registers for several vectors in one turn.
_LIGHT_COLUMNS = 16
_FOUR_VECTORS = 64
_TWO_VECTORS = 96
_MOST_LITERALS = 18
# In bytes: the most for a tile or a row buffer, a task's transposed tiles when they come from
# memory, and what the caches are taken to hold.
_MOST_SCRATCH = 2**20
_FAR_TILES = 2**19
_NEAR_CACHE = 8 * 2**20
_FAR_CACHE = 40 * 2**20
_LEAST_COLD = 2**16  # of cold inputs in one launch, from which they are prefetched
_PADDED_ROW_BYTES = 256  # from here on, a tile's rows are padded apart
RAW_TYPES = {1: dt.uint8, 2: dt.uint16, 4: dt.uint32, 8: dt.uint64, 16: dt.complex128}


def tiled(nest: BoundNest, target: Processor, threads: int) -> TaskGrid:
    return _Tiling(nest, target, threads).grid()


def outgrow_caches(sizes: Iterable[int]) -> bool:
    """Whether inputs of these bytes push one another out between calls, as a model's weights do."""
    return sum(sizes) >= _FAR_CACHE


def bytes_reached(sizes: Sequence[int], strides: Sequence[int], itemsize: int) -> int:
    return itemsize * math.prod([n for n, stride in zip(sizes, strides, strict=True) if stride])


class _Tiling:
    """Axes are numbered from the outside in: the outer ones, the inner ones, the vector's."""

    def __init__(self, nest: BoundNest, target: Processor, threads: int) -> None:
        self.nest, self.target, self.threads = nest, target, threads
        self.body = body = nest.body
        self.style, outer, inner, vector = lay_out(nest, target)
        self.elements = math.prod(nest.sizes)
        slots = zip(body.accesses, body.itemsizes, vector.strides, strict=True)
        self.steps = [step_of(term.op, size, stride, target) for term, size, stride in slots]
        usual = (0, 1) if self.elements < SMALL else (0, 1, 2, -1)
        self.staged = [
            position
            for position, step in enumerate(self.steps)
            if step not in usual and body.accesses[position].op in ("Load", "Store")
        ]
        # The rows that a tile needs for its copies to be worth while.
        self.least_rows = 1
        self.transposes = False  # a pointwise nest with a transposed operand
        for position in self.staged:
            if dense := dense_axis(outer, position, body.itemsizes[position]):
                outer = [*[axis for axis in outer if axis is not dense], dense]
                self.least_rows = max(16, 32 // body.itemsizes[position])
                self.transposes = not body.accumulations
                break
        # How many rows can share one copy of a tile.
        self.reuse = max([reuse(outer[-1:], n) for n in self.staged], default=1)
        if self.staged and inner and all(reuse(outer[-1:], n) > 1 for n in self.staged):
            self.least_rows = max(self.least_rows, min(32, outer[-1].size // 2))
        outer = outer or [unit_loop(body)]
        axes = [*outer, *inner, vector, unit_loop(body)]  # the last is for copies that lack a loop
        self.outer, self.vector = len(outer), len(axes) - 2
        self.first_loop = self.outer - 1
        self.sizes = [axis.size for axis in axes]
        self.tiles = [1] * self.outer + self.sizes[self.outer :]
        by_slot = zip(*[axis.strides for axis in axes], strict=True)
        self.operands = [
            Operand(*nest.operands[slot][:2], strides)
            for slot, strides in zip(body.slots, by_slot, strict=True)
        ]
        per_element = body.traffic + 4 * len(self.staged) + body.arithmetic
        self.scratch = 0
        self.touched, self.cold = self._touched()
        self.work = self.elements * per_element // 32 + self.cold // _COLD_BYTES_A_CYCLE
        self.reach = self._reach()

    def grid(self) -> TaskGrid:
        self._choose_tiles()
        body = self.body
        is_banked = self.style is Style.COLUMNS and self.nest.order is Order.LANES
        banks, keeps = self.target.lanes if is_banked else 1, self._keeps()
        saved = sum([body.terms[n].dtype.itemsize for n in self.style.saved(body, keeps)])
        self.scratch = saved * banks * (rounded_up(self.tiles[self.vector], PADDING) + PADDING)
        before, after = self._copies()
        if self.staged and all(x.region is IN_SCRATCH for x in self.operands):
            self.reach = Reach.CACHE
        lanes = self._lanes()
        variant = Variant(
            self.style,
            self.outer - self.first_loop,
            self.vector - self.outer,
            lanes,
            tuple(self.steps),
            keeps,
            self._wide(lanes),
            self.reach,
            self.style is Style.COLUMNS and self._block() * banks < self.sizes[self.outer],
            banks,
            bool(body.batched) and self._block() != BATCH,
            self._is_narrow(),
        )
        loops = range(self.first_loop, self.vector + 1)
        main = KernelCall(body, variant, loops, self.operands, self.nest.scalars, self._block())
        calls = [*before, main, *after]
        threads = self.work // THREAD_WORK
        forwards = self.cold >= _LEAST_COLD
        return TaskGrid(self.sizes, self.tiles, calls, self.scratch, self.work, threads, forwards)

    def _touched(self) -> tuple[int, int]:
        """The bytes of all operands, and of the cold ones; 0 where they are surely too few."""
        touched = cold = 0
        if self.elements * self.body.traffic < _LEAST_COLD:
            return touched, cold
        for term, operand in zip(self.body.accesses, self.operands, strict=True):
            if term.op != "Index":
                size = bytes_reached(self.sizes, operand.strides, term.dtype.itemsize)
                touched, cold = touched + size, cold + size * operand.is_cold
        return touched, cold

    def _reach(self) -> Reach:
        """Whether to prefetch and to stream, by how far beyond the caches the operands go."""
        body, touched = self.body, self.touched
        if touched < _FAR_CACHE and self.cold >= _LEAST_COLD:
            return Reach.MEMORY
        if touched < _NEAR_CACHE:
            return Reach.CACHE
        is_long = self.sizes[self.vector] >= _LONG_ROW
        is_plain = self.style is Style.ROWS and not self.staged and len(body.passes) <= 1
        if touched < _FAR_CACHE and is_long and is_plain:
            return Reach.CACHE  # the processor's own prefetching keeps up
        stages_stores = any(body.accesses[position].op == "Store" for position in self.staged)
        can_stream = self.style is Style.ROWS and not body.scans and not stages_stores
        return (
            Reach.STREAM if can_stream and is_long and self._is_worth_streaming() else Reach.MEMORY
        )

    def _is_worth_streaming(self) -> bool:
        read: set[Region | None] = set()
        written: set[Region | None] = set()
        for term, step in zip(self.body.accesses, self.steps, strict=True):
            if step != 0:
                region = self.nest.operands[term.detail].region
                (written if term.op == "Store" else read).add(region)
        return self.touched >= _FAR_CACHE and bool(written) and not written & read

    def _keeps(self) -> bool:
        """Whether costly terms wait in row buffers from one pass to the next."""
        if self.style is not Style.ROWS or self.vector > self.outer:
            return False
        return bool(self.body.worth_keeping) and self.sizes[self.vector] * 4 <= _MOST_SCRATCH

    def _choose_tiles(self) -> None:
        """Set a task's extent along each axis, from the vector's outwards."""
        sizes, tiles, vector = self.sizes, self.tiles, self.vector
        tasks = max(1, min(self.work // _TASK_WORK, _MOST_TASKS_A_THREAD * self.threads))
        budget = self.elements // tasks
        least_rows, cut = self.least_rows, _even
        is_broad = min(sizes[vector], sizes[self.outer - 1]) > _THIN_SIDE
        if self.transposes and is_broad and self.touched >= _FAR_CACHE:
            # Memory is fast only in long runs, and a row of the tile is a step along each line.
            budget = _FAR_TILES // sum([self.body.itemsizes[n] for n in self.staged])
            least_rows, cut = _FAR_ROWS, at_most
        elif self.staged:
            # Where it can, a transposed tile takes whole rows, so that its results lie in one run.
            budget = min(budget, _STAGED_ELEMENTS * (2 if self.transposes and is_broad else 1))
        depth = math.prod(sizes[self.outer : vector])
        if self.reuse >= 2 * _SHARING_ROWS and depth >= _SHARING_DEPTH:
            least_rows, cut = _SHARING_ROWS, at_most  # narrow enough for the nearest cache
        least_rows = min(least_rows, sizes[self.outer - 1])
        if self.style is Style.COLUMNS and not self.staged:
            # Wide tiles read memory best, so cut only as far as the threads need.
            pieces = -(-min(tasks, self.threads) // math.prod(sizes[: self.outer]))
            pieces *= max(1, sizes[vector] // (pieces * _WIDEST_COLUMNS))
            tiles[vector] = _even(sizes[vector], sizes[vector] // pieces, 64)
        elif self.style is Style.COLUMNS or not self.body.accumulations:
            unit = 16 if depth > _DEEP_COLUMNS else 64
            tiles[vector] = cut(sizes[vector], budget // (depth * least_rows), unit)
        box = depth * tiles[vector]
        for axis in reversed(range(self.outer)):
            self.first_loop = axis
            unit = 16 if cut is at_most and least_rows > 16 else least_rows
            tiles[axis] = cut(sizes[axis], max(budget // box, least_rows), unit)
            box, least_rows = box * tiles[axis], 1
            is_enough = box >= min(budget, SMALL) or self.outer - axis == _MOST_OUTER_LOOPS
            if tiles[axis] < sizes[axis] or is_enough or self.elements <= _ONE_LOOP_ELEMENTS:
                break

    def _copies(self) -> tuple[list[KernelCall], list[KernelCall]]:
        """Move the staged operands to the scratch. Those too large for it stay where they are."""
        before: list[KernelCall] = []
        after: list[KernelCall] = []
        for position in self.staged:
            real, itemsize = self.operands[position], self.body.itemsizes[position]
            loops = [axis for axis in range(self.first_loop, self.vector + 1) if real.strides[axis]]
            dense = next((axis for axis in loops[:-1] if real.strides[axis] == itemsize), None)
            dense = dense if itemsize <= 8 and self.elements >= SMALL else None
            strides, size = self._tile_layout(loops, itemsize, dense)
            if size > _MOST_SCRATCH:
                continue
            self.operands[position] = tile = Operand(IN_SCRATCH, self.scratch, strides)
            self.scratch += rounded_up(size, 64)
            self.steps[position] = 1
            is_load = self.body.accesses[position].op == "Load"
            if dense is None:
                loops = loops if len(loops) > 1 else [self.vector + 1, *loops]
                variant = Variant(Style.ROWS, len(loops) - 1, 0, 1, (None, None))
            else:
                loops = [*[axis for axis in loops if axis != dense], dense]
                lanes = transposed_lanes(itemsize, self.target)
                steps = (1, None) if is_load else (None, 1)
                reach = Reach.CACHE if self.reach is Reach.CACHE else Reach.MEMORY
                period = self._period(real, dense)
                if period and not is_load and self._is_worth_streaming():
                    reach = Reach.STREAM
                variant = Variant(
                    Style.TRANSPOSE, len(loops) - 1, 0, lanes, steps, reach=reach, period=period
                )
            ends = [real, tile] if is_load else [tile, real]
            copy = KernelCall(copying(RAW_TYPES[itemsize]), variant, loops, ends)
            (before if is_load else after).append(copy)
        return before, after

    def _period(self, operand: Operand, dense: int) -> int:
        """The length of the operand's lines if they are short and back to back, or else 0."""
        length = self.sizes[dense]
        is_packed = operand.strides[self.vector] == length * operand.strides[dense]
        is_short = self.tiles[dense] == length <= self.target.lanes // 2
        return length if is_packed and is_short and self.elements >= WIDE_ELEMENTS else 0

    def _tile_layout(self, loops: list[int], size: int, dense: int | None) -> tuple[list[int], int]:
        """A tile's strides and bytes. If transposed from axis `dense`, it holds whole blocks."""
        strides = [0] * len(self.sizes)
        for axis in reversed(loops):
            is_blocked = dense is not None and axis in (dense, self.vector)
            strides[axis] = size
            size *= rounded_up(self.tiles[axis], self.target.lanes if is_blocked else 1)
            if axis == self.vector:
                size = padded_row(size)
        return strides, size

    def _lanes(self) -> int:
        body, target = self.body, self.target
        if self.style is Style.COLUMNS:
            if self.sizes[self.vector] == 1:
                return 1
            # A tile of 2 or 4 vectors goes in one turn, so that their accumulators overlap.
            lanes = rounded_up(self.tiles[self.vector], target.lanes)
            is_light = target.has_masks and body.arithmetic <= _LIGHT_COLUMNS
            pays = is_light and lanes in (32, 64) and self.elements >= WIDE_ELEMENTS
            return lanes if pays else target.lanes
        if body.accumulations:
            return target.lanes
        return pointwise_lanes(body, target)

    def _wide(self, lanes: int) -> int:
        """The lanes of a second loop without masks, or 0 for none.

        Masks cost instructions, and keep some processors from prefetching.
        """
        length = self.tiles[self.vector]
        if self.elements < WIDE_ELEMENTS or length < 2 * lanes or lanes == 1:
            return 0
        vectors = vectors_a_turn(self.body, self.target)
        most = min(PADDING, length if self.style is Style.COLUMNS else length // 2)
        if self.reach is Reach.STREAM and self._is_narrow():
            # What this loop leaves over does not stream, so it takes a cache line at a time.
            most = 64 // min([self.body.terms[n].dtype.itemsize for n in self.body.stores])
        while vectors > 1 and vectors * lanes > most:
            vectors //= 2
        return vectors * lanes

    def _is_narrow(self) -> bool:
        """Whether tiles cut rows in memory so short that prefetching must go across them."""
        is_cut = self.tiles[self.vector] < min(self.sizes[self.vector], _LONG_RUN)
        return self.transposes and is_cut and self.reach is not Reach.CACHE

    def _block(self) -> int:
        """How many rows a wide tile of columns reads at a time."""
        is_wide = self.tiles[self.vector] > _UNBLOCKED_COLUMNS and not self.staged
        if is_wide and self.style is Style.COLUMNS and self.nest.order is Order.LANES:
            strides = [x.strides[self.outer] for x in self.operands if x.strides[self.vector]]
            share_cache_sets = any(stride and stride % 256 == 0 for stride in strides)
            if share_cache_sets or self.reach is not Reach.CACHE:
                return _BANKED_ROWS
        if self.body.batched:
            return BATCH
        if not is_wide:
            return self.sizes[self.outer]
        return 64 if self.reach is Reach.CACHE else 16


def pointwise_lanes(body: KernelBody, target: Processor) -> int:
    return max(target.vector_bytes // min(body.widest, 4), 8 if body.widest <= 4 else 4)


def vectors_a_turn(body: KernelBody, target: Processor) -> int:
    """How many vectors of the body the registers have room for."""
    has_registers = target.has_masks and len(body.find({"Literal"})) <= _MOST_LITERALS
    arithmetic = body.arithmetic - body.arithmetic_per_row * bool(body.along)
    has_room_for_four = arithmetic <= _FOUR_VECTORS and has_registers
    return 4 if has_room_for_four else 2 if arithmetic <= _TWO_VECTORS else 1


def transposed_lanes(itemsize: int, target: Processor) -> int:
    """The side of the blocks that a transposing copy takes."""
    return target.lanes // 2 if itemsize == 8 else target.lanes


def padded_row(size: int) -> int:
    """The bytes from one row of a tile to the next: odd lines, to fall in different cache sets."""
    return rounded_up(size, 64) | 64 if size >= _PADDED_ROW_BYTES else size


def rounded_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def _even(size: int, wanted: int, unit: int) -> int:
    """A tile size near `wanted`, rounded up to `unit`, that cuts `size` into near-equal parts."""
    count = max(1, size // max(wanted, unit))
    return min(size, rounded_up(-(-size // count), unit))


def at_most(size: int, wanted: int, unit: int) -> int:
    """As `_even`, but the tile exceeds `wanted` by less than a `unit`."""
    count = -(-size // max(wanted, unit))
    return min(size, rounded_up(-(-size // count), unit))
