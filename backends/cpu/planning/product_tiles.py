"""Cuts a contraction into tasks for the kernel that multiplies.

A task takes a tile of the result through the whole depth. One factor is packed, and the tasks down
a column of tiles share that copy. The other is read where it lies, unless it is computed or badly
strided. The sums pass through the scratch to the epilogue. Either factor may take either part,
since no bit depends on it.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opgraph.backends.cpu.body import SUMS, KernelBody
from opgraph.backends.cpu.codegen.prefetcher import CACHE_LINE
from opgraph.backends.cpu.codegen.product import CHAIN, TILE_ROWS, tile_vectors
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.native.runtime import WORKSPACE
from opgraph.backends.cpu.planning.grid import TaskGrid
from opgraph.backends.cpu.planning.nests import BoundNest, Operand
from opgraph.backends.cpu.planning.prefetches import Prefetch, tiles_of
from opgraph.backends.cpu.planning.tasks import FIRST_CACHE, SECOND_CACHE, Axes, Task
from opgraph.backends.cpu.planning.tiling import THREAD_WORK, at_most, rounded_up

TILE = -1  # the slot where a stage meets the kernel that multiplies

_WIDTHS, _HEIGHTS = (32, 64, 128, 256), (24, 48, 96, 192, 768)  # of the tiles that are weighed
_MOST_ROWS = 192  # for which one task may take all the rows
_LEAST_PREFETCHED = 2**16  # bytes of an operand
_PREFETCHING_ROWS = 17  # fewer are multiplied before much of Y's next chain has been prefetched
_FEW_TASKS = 16
_BATCH_PRODUCTS = 2**14  # small matrices share a task up to this many multiplications
# In rough cycles: a task; and an element that is fetched from the second cache, or from beyond.
_TASK, _NEAR, _FAR = 600, 0.08, 0.2
_NEW_PAGE = 40  # a line of a factor that starts far from the one before
_LATENCY = 4  # of a multiplication
_NARROW = 0.5  # a depth of a narrow tile, which is not unrolled and prefetches nothing
_CROSSING = 0.25  # an element of an intermediate, if threads do not keep to their shares
_COPIED = 0.35  # an element of a factor, on its way to the scratch
UNEVEN = 0.2  # of a task, which a thread waits at the end even if each has as many


class Stages(NamedTuple):
    """Bodies that store each factor in slot TILE, multiply, and load the product from TILE."""

    x: KernelBody
    y: KernelBody
    product: KernelBody
    epilogue: KernelBody


class _Roles(NamedTuple):
    """The nest's axes, in the order of the tasks. Y moves along no row."""

    batch: Axes
    columns: Axes
    rows: Axes
    depth: Axes


def tiled_product(nest: BoundNest, stages: Stages, target: Processor, threads: int) -> TaskGrid:
    swapped = stages._replace(x=stages.y, y=stages.x)
    grids = [
        _Tiling(nest, order, roles, target, threads).grid()
        for order in (stages, swapped)
        for roles in _choices(nest, order)
    ]
    return min(grids, key=lambda grid: grid.work)


def _choices(nest: BoundNest, stages: Stages) -> Iterator[_Roles]:
    """The columns are the axes along which X stays still, or else one along which it is dense."""
    long = [axis for axis, size in enumerate(nest.sizes) if size > 1]
    depth = [axis for axis in long if axis in nest.reduced]
    kept = [axis for axis in long if axis not in depth]
    x, y = [[nest.operands[slot] for slot in body.slots[:-1]] for body in stages[:2]]

    def roles(columns: Axes) -> _Roles:
        others = [axis for axis in kept if axis not in columns]
        rows = [axis for axis in others if not _moves(y, axis)]
        return _Roles([axis for axis in others if axis not in rows], columns, rows, depth)

    yield roles([axis for axis in kept if not _moves(x, axis)])
    if stages.x.is_copy and all(_moves(x, axis) for axis in kept):
        yield from [roles([axis]) for axis in kept if x[0].strides[axis] == stages.x.itemsizes[0]]


def box(sizes: Sequence[int], wanted: int, unit: int) -> tuple[int, ...]:
    """Tiles along these sizes, of about `wanted` elements; along one, a multiple of `unit`."""
    tiles: list[int] = []
    inner = 1
    for size in reversed(sizes):
        tiles.insert(0, at_most(size, max(wanted, unit) // inner, unit if inner == 1 else 1))
        inner *= size
    return tuple(tiles)


def _busiest(sizes: Sequence[int], tiles: Sequence[int], threads: int) -> float:
    """The busiest thread's share of the work. A short last tile counts if the tasks are few."""
    cuts = [(size, tile) for size, tile in zip(sizes, tiles, strict=True) if size != tile]
    tasks = math.prod([-(-size // tile) for size, tile in cuts])
    if threads == 1 or tasks > _FEW_TASKS:
        return -(-tasks // threads) / tasks
    parts = [[min(tile, size - at) / size for at in range(0, size, tile)] for size, tile in cuts]
    loads = [0.0] * threads
    for task in itertools.product(*parts):
        heapq.heapreplace(loads, loads[0] + math.prod(task))
    return max(loads)


def _moves(operands: Sequence[Operand], axis: int) -> bool:
    return any(operand.strides[axis] for operand in operands)


def _is_by_lines(operands: Sequence[Operand]) -> bool:
    """Whether a tile of these has a separate line in memory for each depth."""
    return any(abs(operand.strides[-2]) > CACHE_LINE for operand in operands)


class _Tiling:
    """Axes are numbered in the order of the roles, with those that can be one joined."""

    def __init__(
        self, nest: BoundNest, stages: Stages, roles: _Roles, target: Processor, threads: int
    ) -> None:
        self.stages, self.scalars, self.target, self.threads = stages, nest.scalars, target, threads
        self.dtype = stages.x.terms[-1].dtype
        self.lanes = target.vector_bytes // self.dtype.itemsize
        self.vectors = tile_vectors(target)
        used = {slot for body in (*stages[:2], stages.epilogue) for slot in body.slots} - {TILE}
        operands = {slot: nest.operands[slot] for slot in used}
        self.sizes: list[int] = []
        innermost: list[int] = []  # of the nest's axes that each one stands for
        numbered = []
        for axes in roles:
            first = len(self.sizes)
            for axis in axes:
                size = nest.sizes[axis]
                if len(self.sizes) > first and all(
                    x.strides[innermost[-1]] == size * x.strides[axis] for x in operands.values()
                ):
                    size *= self.sizes.pop()
                    innermost.pop()
                self.sizes.append(size)
                innermost.append(axis)
            numbered.append(range(first, len(self.sizes)))
        self.roles = _Roles(*numbered)
        # Three more axes: a chain, the shorter last chain, and one of size 1.
        self.sizes += CHAIN, self._count(self.roles.depth) % CHAIN or 1, 1
        innermost += innermost[-1:] * 2 if self.roles.depth else [0, 0]
        self.operands = {
            slot: x._replace(strides=[*[x.strides[axis] for axis in innermost], 0])
            for slot, x in operands.items()
        }
        self.x_reads = [self.operands[slot] for slot in stages.x.slots[:-1]]
        self.y_reads = [self.operands[slot] for slot in stages.y.slots[:-1]]
        self.can_slice = self._count(self.roles.depth) > 2 * CHAIN and all(
            y.strides[outer] == self.sizes[inner] * y.strides[inner]
            for outer, inner in itertools.pairwise(self.roles.depth)
            for y in self.y_reads
        )
        self.x_step = int(any(_moves(self.x_reads, axis) for axis in self.roles.columns))
        self.is_x_in_place = stages.x.is_copy and self._has_near_depths(self.x_reads[0])

    def grid(self) -> TaskGrid:
        batch, columns, rows, depth = self.roles
        cycles, tiles = self._best_tiles()
        task = Task(self.sizes, tiles, self.target)
        task.work += cycles
        x = self._x(task)
        result = self._result_in_place(task)
        sums = result or task.tile([batch, rows, columns], self.stages.product.itemsizes[SUMS])
        row_table, depth_table = task.offsets(x, rows), task.offsets(x, depth)
        others = [x for x in self._results(task) if not (result and x.runs.are_written)]
        others += self._next_rows(task)
        task.are_prefetched = self.can_slice and task.count(rows) == 1
        for start, along, y in self._packed(task):
            table = depth_table._replace(offset=depth_table.offset + 8 * start)
            stop = start + task.extent(along)
            ahead = self._next_panel(task, stop, along) + others * (stop == self._count(depth))
            operands, groups = [x, y, sums, row_table, table], [batch, rows, along, columns]
            task.multiply(self.stages.product, operands, groups, start, ahead)
        task.are_prefetched = False
        if not (result and self.stages.epilogue.is_copy):
            self._run(task, self.stages.epilogue, sums, [batch, rows, columns])
        return task.grid()

    def _result_in_place(self, task: Task) -> Operand | None:
        """The result, if the sums can go straight there, for the epilogue to finish in the cache.

        A shallow product is mostly stores, which then overlap with its multiplications.
        """
        batch, columns, rows, depth = self.roles
        epilogue = self.stages.epilogue
        _, dtype, _, slot = epilogue.terms[epilogue.stores[0]]
        result = self.operands[slot]
        is_shared = sum([x.region is result.region for x in self.operands.values()]) != 1
        is_cast = dtype is not self.stages.product.accesses[SUMS].dtype
        if is_shared or is_cast or self._count(depth) > CHAIN:
            return None
        loops = [task.loops(axes, [result]) for axes in (batch, rows, columns)]
        is_dense = [loop.stride(result) for loop in loops[-1]] == [dtype.itemsize]
        return result if is_dense and not any(x[1:] for x in loops) else None

    def _results(self, task: Task) -> list[Prefetch]:
        """What the task's own epilogue writes and reads, but for biases and the like."""
        batch, columns, rows, _ = self.roles
        tiles = tiles_of(self.stages.epilogue, self.operands, [*batch, *columns, *rows], task.tiles)
        large = [x for x in tiles if x.size * math.prod(task.counts) > _LEAST_PREFETCHED]
        return [x for x in large if any(_moves([x.first], axis) for axis in rows)][:2]

    def _next_rows(self, task: Task) -> list[Prefetch]:
        """X for the next task down, unless it has windows, which overlap this task's."""
        _, _, rows, depth = self.roles
        return [
            following
            for x in tiles_of(self.stages.x, self.operands, [*rows, *depth], task.tiles)[:1]
            if len(depth) == 1 and x.size * task.count(rows) > _LEAST_PREFETCHED
            for following in x.following(rows, task.counts, task.tiles)
        ]

    def _next_panel(self, task: Task, done: int, along: Axes) -> list[Prefetch]:
        """What the next copy of Y reads, shared among the tasks that come before that copy."""
        batch, columns, rows, depth = self.roles
        chain = len(self.sizes) - 3
        axes = [*batch, *columns, *(depth if along == depth else [chain])]
        tiles = tiles_of(self.stages.y, self.operands, axes, task.tiles)[:1]
        if done != self._count(depth):
            return [y.moved(chain, done) for y in tiles]
        return [
            following.shared(rows, task.counts, task.tiles)
            for y in tiles
            for following in y.following([*batch, *columns], task.counts, task.tiles)
        ]

    def _packed(self, task: Task) -> Iterator[tuple[int, Axes, Operand]]:
        """Pack Y for a column of tasks; or for this one alone, a chain at a time.

        After each copy, yields the depth at which it starts, its axes of depth, and the copy.
        """
        batch, columns, rows, depth = self.roles
        if not (self.can_slice and task.extent(rows) == self._count(rows)):
            y = task.tile([batch, depth, columns], self.dtype.itemsize)
            first_row = len(batch) + len(columns)
            self._run(task, self.stages.y, y, [batch, depth, columns], shared_from=first_row)
            yield 0, depth, y
            return
        whole, rest = len(self.sizes) - 3, len(self.sizes) - 2
        y = task.tile([batch, [whole], columns], self.dtype.itemsize)
        y = y._replace(strides=[*y.strides[:rest], y.strides[whole], 0])
        chains, left = divmod(self._count(depth), CHAIN)
        for axis, starts in (whole, range(chains)), (rest, [chains] * bool(left)):
            first, work = len(task.calls), task.work
            self._run(task, self.stages.y, y, [batch, [axis], columns])
            copies, task.calls[first:] = task.calls[first:], []
            task.work += (task.work - work) * (len(starts) - 1)
            for start in starts:
                task.calls += [call.moved(whole, start * CHAIN) for call in copies]
                yield start * CHAIN, [axis], y

    def _run(
        self,
        task: Task,
        body: KernelBody,
        tile: Operand,
        groups: Sequence[Axes],
        shared_from: int | None = None,
    ) -> None:
        operands = [tile if slot == TILE else self.operands[slot] for slot in body.slots]
        task.pointwise(body, operands, groups, self.scalars, shared_from)

    def _x(self, task: Task) -> Operand:
        """X where it lies, or else a tile of it, which keeps its nearest elements together."""
        batch, _, rows, depth = self.roles
        if self.is_x_in_place:
            return self.x_reads[0]
        reads = self.x_reads
        down, along = [
            sum([abs(x.strides[a]) for x in reads for a in y[-1:]]) for y in (rows, depth)
        ]
        is_short = task.extent(depth[-1:]) < self.lanes
        groups = [batch, depth, rows] if 0 < down < along or is_short else [batch, rows, depth]
        tile = task.tile(groups, self.dtype.itemsize)
        self._run(task, self.stages.x, tile, groups)
        return tile

    def _has_near_depths(self, x: Operand) -> bool:
        """Not if each step in depth needs another cache line, of which a few rows use little."""
        strides = [abs(x.strides[axis]) for axis in [*self.roles.depth, *self.roles.columns]]
        return min(filter(None, strides), default=0) < CACHE_LINE

    def _count(self, axes: Axes) -> int:
        return math.prod([self.sizes[axis] for axis in axes])

    def _best_tiles(self) -> tuple[float, list[int]]:
        """The quickest tiles, and their cycles."""
        batch, _, rows, depth = self.roles
        # A chain of X stays in the first cache while the panels pass. Windows overlap there.
        chain = min(self._count(depth), CHAIN) / self._count(depth[1:]) * self.dtype.itemsize
        fitting = [n for n in _HEIGHTS if n * chain <= FIRST_CACHE]
        heights = {self._box(rows, n, TILE_ROWS) for n in fitting}
        if self.can_slice and self._count(rows) <= _MOST_ROWS:
            heights.add(tuple([self.sizes[axis] for axis in rows]))
        choices = []
        for width, height in itertools.product(self._widths(), heights):
            tiles = [*width, *height, *[self.sizes[axis] for axis in depth]]
            last = self._box(batch[-1:], _BATCH_PRODUCTS // math.prod(tiles), 1)
            tiles = [*[1] * (len(batch) - 1), *last, *tiles, *self.sizes[-3:]]
            choices.append((self._cycles(tiles), tiles))
        return min(choices)

    def _widths(self) -> set[tuple[int, ...]]:
        """Whole panels; even shares for the threads; and all the columns of a tall result."""
        _, columns, rows, depth = self.roles
        count, panel = self._count(columns), self.vectors * self.lanes
        widths = {self._box(columns, n, panel) for n in _WIDTHS}
        shares = [-(-count // (n * self.threads)) for n in (1, 2, 3)]
        widths |= {
            self._box(columns, n, self.lanes) for n in shares if _WIDTHS[0] <= n <= _WIDTHS[-1]
        }
        fits = count * self._count(depth) * self.dtype.itemsize <= SECOND_CACHE
        if fits and self._count(rows) >= 2 * count:
            widths.add(self._box(columns, count, panel))
        return widths

    def _box(self, axes: Axes, wanted: int, unit: int) -> tuple[int, ...]:
        return box([self.sizes[axis] for axis in axes], wanted, unit)

    def _cycles(self, tiles: Sequence[int]) -> float:
        """Of all the threads, but for the epilogue and the first copy of each factor."""
        batch, columns, rows, depth = map(self._count, self.roles)
        _, width, height, _ = [math.prod([tiles[axis] for axis in axes]) for axes in self.roles]
        counts = [-(-size // tile) for size, tile in zip(self.sizes, tiles, strict=True)]
        batches, across, down, _ = [math.prod([counts[n] for n in axes]) for axes in self.roles]
        tasks, itemsize, chains = batches * across * down, self.dtype.itemsize, -(-depth // CHAIN)
        x_size = rows * depth if not self.x_step else rows * width
        x_cycles = _FAR if x_size * itemsize > SECOND_CACHE else _NEAR
        x_cycles *= 1 + (width < self.vectors * self.lanes)  # X is not prefetched then
        x_cycles = x_cycles * across + (0 if self.is_x_in_place else _COPIED * (across - 1))
        x_cycles += across * _NEW_PAGE / height * _is_by_lines(self.x_reads) * (not self.x_step)
        packed = CHAIN if self.can_slice and down == 1 else depth
        y_cycles = _FAR if packed * width * itemsize > SECOND_CACHE else _NEAR
        y_cycles *= down + 1
        if packed != depth and width > self.vectors * self.lanes:  # it outgrows the first cache
            y_cycles += _FAR
        if batch * depth * columns * itemsize > SECOND_CACHE:
            waits = 1 if packed == depth else 3 * (height < _PREFETCHING_ROWS)
            y_cycles += _FAR * waits + _NEW_PAGE / width * _is_by_lines(self.y_reads)
        passes = 1 if chains == 1 else 1.5 * (chains + 1)  # one chain goes straight to the result
        sums_cycles = _NEAR * passes * (height * width * itemsize > FIRST_CACHE)
        moving = x_size * x_cycles + depth * columns * y_cycles + rows * columns * sums_cycles
        strips = down * max(1, rounded_up(height, 2) / TILE_ROWS) * rows / (down * height)
        steps = (across - 1) * self._step(width) + self._step(columns - (across - 1) * width)
        cycles = batch * (strips * steps * (depth + 4 * chains) + moving) + tasks * _TASK
        cycles += self._crossing(counts)
        threads = min(self.threads, int(cycles) // THREAD_WORK + 1)
        repacks = min(tasks - batches * across, threads - math.gcd(batches * across, threads))
        cycles += repacks * depth * width * _COPIED
        waiting = UNEVEN * (threads - 1) / tasks
        return cycles * (threads * _busiest(self.sizes, tiles, threads) + waiting)

    def _crossing(self, counts: Sequence[int]) -> float:
        """The cycles to pass intermediates between processors' caches.

        There are none while each launch gives a thread the same share of their memory.
        """
        kept = [*self.roles.batch, *self.roles.columns, *self.roles.rows]
        cut = next((axis for axis in kept if counts[axis] != 1), None)
        reads = [
            (x.region.size, list(x.strides))
            for x in (*self.x_reads, *self.y_reads)
            if x.region and x.region.base == WORKSPACE
        ]
        if cut is None or not reads:
            return 0
        size, strides = max(reads)
        is_outermost = strides[cut] == max(strides[: len(kept)])
        return 0 if is_outermost else _CROSSING * (size / self.dtype.itemsize + self._count(kept))

    def _step(self, columns: int) -> float:
        """The cycles for one depth of a strip: two loads and two multiplications in each."""
        height, most = TILE_ROWS, self.vectors
        panels, left = divmod(-(-max(columns, 1) // self.lanes), most)

        def of_tile(vectors: int) -> float:
            loads = vectors + height * (vectors * 1.2 if self.x_step else 1)
            return max(_LATENCY, loads / 2, height * vectors / 2)

        return panels * of_tile(most) + (of_tile(left) + _NARROW if left else 0)
