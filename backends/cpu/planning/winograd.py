"""3x3 convolutions by Winograd's F(2x2, 3x3): 16 multiplications for 4 results, instead of 36.

A task transforms filters and 4x4 patches of the image, takes a matrix product over the channels at
each of the 16 positions, and transforms those sums into results. Larger patches would save more,
but only with these does each result depend on its own window alone.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from opgraph.backends.cpu.body import KernelBody, copying
from opgraph.backends.cpu.codegen.frame import Style, Variant
from opgraph.backends.cpu.codegen.prefetcher import CACHE_LINE
from opgraph.backends.cpu.codegen.product import TILE_ROWS
from opgraph.backends.cpu.codegen.winograd import (
    FILTERS,
    PATCHES,
    RESULTS,
    Transform,
    transforming,
)
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.planning.grid import IN_SCRATCH, TaskGrid
from opgraph.backends.cpu.planning.nests import (
    BoundNest,
    Operand,
    SizesOf,
    dense_strides,
    temporary_along,
)
from opgraph.backends.cpu.planning.prefetches import Prefetch, tiles_of
from opgraph.backends.cpu.planning.product_tiles import TILE, UNEVEN, Stages, box
from opgraph.backends.cpu.planning.tasks import Axes, Loop, Task
from opgraph.backends.cpu.planning.tiling import at_most, padded_row, rounded_up
from opgraph.ir import Node
from opgraph.ir import dtypes as dt
from opgraph.l0.families.conv import Conv, ConvTranspose
from opgraph.passes.fusion.launches import Launch, Term

LEAST_CHANNELS, MOST_CHANNELS, LEAST_SIDE = 16, 2048, 6
CHAIN = 64  # channels that are transformed and summed at a time
_WIDTH = 64  # filters in a task
_MOST_KEPT = 128  # channels, up to which the transformed filters are kept for the next task
_PATCHES = (24, 48, 96)  # in the tasks that are weighed
_FILTER_COST = 12  # transforming a filter takes as long as multiplying it by so many patches
_SIZE = dt.float32.itemsize

# The convolution's axes, and then a task's others: a last and shorter chain of channels, the 16
# positions, and the task's patches in a row. In a task, CHANNEL is one chain.
FILTER, IMAGE, ROW, COLUMN, CHANNEL, DOWN, ACROSS, REST, POSITION, PATCH, _UNIT = range(11)
_PIXELS, _TAPS = (IMAGE, ROW, COLUMN), (DOWN, ACROSS)
_IN_NEST = IMAGE, FILTER, CHANNEL, DOWN, ACROSS, ROW, COLUMN  # the order of a launch's loops
_SUMS = TILE - 1  # the slot for stored sums
_STORE_SUMS = KernelBody(
    [Term("Load", dt.float32, (), TILE), Term("Store", dt.float32, (0,), _SUMS)]
)


def winograd_sizes(launch: Launch, sizes_of: SizesOf) -> list[int] | None:
    """The sizes of a convolution's axes, if it is one for this method. That follows from them."""
    owner = launch.accumulation.owner if launch.accumulation else None
    if not (launch.contraction and owner and owner.op in (Conv, ConvTranspose)):
        return None
    filters, windows = launch.contraction.operands
    steps = {*owner.attrs["strides"], *owner.attrs["dilations"], owner.attrs["groups"]}
    if filters.dtype is not dt.float32 or filters.shape[3:] != (3, 3) or steps != {1}:
        return None
    batch, _, channels, _, _, height, width = sizes_of(windows.shape)
    count = sizes_of(filters.shape)[1]
    is_deep = min(count, channels) >= LEAST_CHANNELS and channels <= MOST_CHANNELS
    is_large = min(height, width) >= LEAST_SIDE
    return [count, batch, height, width, channels, 3, 3] if is_deep and is_large else None


def winograd_steps(
    nest: BoundNest,
    stages: Stages,
    owner: Node,
    sizes: Sequence[int],
    target: Processor,
    threads: int,
) -> Iterator[BoundNest | TaskGrid]:
    """An image whose channels are not side by side is copied first.

    An epilogue that has split an axis, and cannot walk it as one, follows by itself.
    """
    pieces = _pieces(nest.sizes, sizes)
    operands = {
        slot: x._replace(strides=[x.strides[axes[-1]] if axes else 0 for axes in pieces])
        for slot, x in nest.operands.items()
    }
    reads = [operands[slot] for slot in stages.y.slots[:-1]]
    is_flipped = owner.op is ConvTranspose  # its windows run backwards
    reads = [_flipped(x) if is_flipped else x for x in reads]
    if not (stages.y.is_copy and reads[0].strides[CHANNEL] == _SIZE):
        shape = [1, sizes[IMAGE], sizes[ROW] + 2, sizes[COLUMN] + 2, sizes[CHANNEL], 1, 1]
        copy = temporary_along(shape, [*_PIXELS, CHANNEL], _SIZE)
        ends = dict(zip(stages.y.slots, [*reads, copy], strict=True))
        yield BoundNest(stages.y, shape, ends, (), nest.scalars)
        reads = [copy._replace(strides=[*copy.strides[:DOWN], *copy.strides[ROW:CHANNEL]])]
    after = []
    if not all(_can_join(x, pieces, nest.sizes) for x in nest.operands.values()):
        kept = [axis for n in (*_PIXELS, FILTER) for axis in pieces[n]]
        shape = [size if axis in kept else 1 for axis, size in enumerate(nest.sizes)]
        sums = temporary_along(shape, kept, _SIZE)
        after = [BoundNest(stages.epilogue, shape, {**nest.operands, TILE: sums}, (), nest.scalars)]
        strides = temporary_along(sizes, [*_PIXELS, FILTER], _SIZE).strides
        operands[_SUMS] = sums._replace(strides=strides)
        stages = stages._replace(epilogue=_STORE_SUMS)
    nest = nest._replace(sizes=sizes, operands=operands)
    yield _Tasks(nest, stages, reads[0], target, threads).grid(is_flipped)
    yield from after


def _pieces(loops: Sequence[int], sizes: Sequence[int]) -> list[list[int]]:
    """For each of the convolution's axes, the launch's long loops that it is split into."""
    long = (axis for axis, size in enumerate(loops) if size != 1)
    pieces: list[list[int]] = [[] for _ in sizes]
    for axis in _IN_NEST:
        while math.prod([loops[n] for n in pieces[axis]]) != sizes[axis]:
            pieces[axis].append(next(long))
    return pieces


def _can_join(x: Operand, pieces: Sequence[Axes], loops: Sequence[int]) -> bool:
    pairs = [pair for axes in pieces for pair in itertools.pairwise(axes)]
    return all(x.strides[outer] == loops[inner] * x.strides[inner] for outer, inner in pairs)


def _flipped(x: Operand) -> Operand:
    strides = [-stride if axis in _TAPS else stride for axis, stride in enumerate(x.strides)]
    return Operand(x.region, x.offset + 2 * (x.strides[DOWN] + x.strides[ACROSS]), strides)


def _tiles(sizes: Sequence[int], threads: int, lanes: int) -> list[int]:
    """The quickest tiles of filters and pixels, counting in products of a patch and a filter."""
    counts = [sizes[IMAGE], -(-sizes[ROW] // 2), -(-sizes[COLUMN] // 2)]
    width = at_most(sizes[FILTER], _WIDTH, lanes)

    def cost(tiles: Sequence[int]) -> float:
        down = math.prod([-(-n // m) for n, m in zip(counts, tiles, strict=True)])
        tasks = down * -(-sizes[FILTER] // width)
        each = rounded_up(math.prod(tiles), 2) + _FILTER_COST * (sizes[CHANNEL] > _MOST_KEPT) + 1
        return each * (-(-tasks // threads) + UNEVEN)

    images, rows, columns = min([box(counts, n, TILE_ROWS) for n in _PATCHES], key=cost)
    return [width, images, min(2 * rows, sizes[ROW]), min(2 * columns, sizes[COLUMN])]


class _Tasks:
    """Transformed values lie in the scratch as 16 matrices, one for each position."""

    def __init__(
        self, nest: BoundNest, stages: Stages, image: Operand, target: Processor, threads: int
    ) -> None:
        self.stages, self.scalars, self.channels = stages, nest.scalars, nest.sizes[CHANNEL]
        self.lanes = target.vector_bytes // _SIZE
        tiles = _tiles(nest.sizes, threads, self.lanes)
        self.squares = tiles[IMAGE], -(-tiles[ROW] // 2), -(-tiles[COLUMN] // 2)
        whole = [CHAIN, 3, 3, self.channels % CHAIN or 1, 16, math.prod(self.squares), 1]
        self.task = Task([*nest.sizes[:CHANNEL], *whole], [*tiles, *whole], target)

        def extended(x: Operand) -> Operand:
            return x._replace(strides=[*x.strides, x.strides[CHANNEL], 0, 0, 0])

        self.image = extended(image)
        self.operands = {slot: extended(x) for slot, x in nest.operands.items()}
        self.keeps = self.channels <= _MOST_KEPT and self.task.count(_PIXELS) != 1

    def grid(self, is_flipped: bool) -> TaskGrid:
        task, stages = self.task, self.stages
        patches, sums = self._by_patches([CHANNEL, REST]), self._by_patches([FILTER])
        tables = [task.offsets(patches, [axis]) for axis in (PATCH, CHANNEL)]
        taps = task.tile([[CHANNEL, *_TAPS], [FILTER]], _SIZE)
        taps = taps._replace(strides=[*taps.strides[:REST], taps.strides[CHANNEL], 0, 0, 0])
        task.are_prefetched = not self.keeps
        shared_from, filters = IMAGE if self.keeps else None, None
        for start in range(0, self.channels, CHAIN):
            chain = CHANNEL if start + CHAIN <= self.channels else REST
            if self.keeps or not filters:
                filters = self._matrices([CHANNEL, REST], [FILTER])
            reads = [_at(self.operands[slot], start) for slot in stages.x.slots[:-1]]
            groups = [chain, *_TAPS], [FILTER]
            task.pointwise(stages.x, [*reads, taps], groups, self.scalars, shared_from)
            square = _flipped(taps) if is_flipped else taps
            self._transform(FILTERS, (square, filters), [chain, _UNIT, _UNIT, FILTER], shared_from)
            self._transform(PATCHES, (_at(self.image, start), patches), [*_PIXELS, chain])
            loops = [POSITION], self._patches(), [chain], [FILTER]
            ahead = self._ahead(start + CHAIN)
            task.multiply(stages.product, [patches, filters, sums, *tables], loops, start, ahead)
        task.are_prefetched = False
        results = task.tile([_PIXELS, [FILTER]], _SIZE)
        sides = [*results.strides[:DOWN], *results.strides[ROW:CHANNEL], *results.strides[REST:]]
        self._transform(RESULTS, (sums, results._replace(strides=sides)), [*_PIXELS, FILTER])
        ends = [results if slot == TILE else self.operands[slot] for slot in stages.epilogue.slots]
        task.pointwise(stages.epilogue, ends, [_PIXELS, [FILTER]], self.scalars)
        task.work += 2 * math.prod(task.sizes[:CHANNEL]) * self.channels / self.lanes
        return task.grid()

    def _matrices(self, rows: Axes, columns: Axes) -> Operand:
        """Room for the 16. A side's axes are alternatives, of which the first is longest."""
        task = self.task
        line = rounded_up(task.tiles[columns[0]] * _SIZE, CACHE_LINE)
        size = padded_row(line * task.tiles[rows[0]])
        strides = dict.fromkeys(rows, line) | dict.fromkeys(columns, _SIZE)
        strides |= {POSITION: size, ACROSS: size, DOWN: 4 * size}
        along = [strides.get(axis, 0) for axis in range(len(task.sizes))]
        return Operand(IN_SCRATCH, task.reserve(16 * size), along)

    def _by_patches(self, columns: Axes) -> Operand:
        """Matrices with a row for each patch, which is two steps along an image's side."""
        x = self._matrices([PATCH], columns)
        strides = list(x.strides)
        image, row, column = dense_strides(self.squares, strides[PATCH])
        strides[IMAGE:CHANNEL] = image, row // 2, column // 2
        return x._replace(strides=strides)

    def _patches(self) -> Loop:
        """One loop over the task's patches."""
        first = next(n for n, count in enumerate(self.squares) if count != 1)
        return Loop(_PIXELS[first], math.prod(self.squares[first + 1 :]), 2 if first else 1)

    def _transform(
        self, how: Transform, ends: Sequence[Operand], axes: Axes, shared_from: int | None = None
    ) -> None:
        *outer, vector = axes
        is_ragged = how is PATCHES and self.channels % self.lanes != 0
        variant = Variant(Style.WINOGRAD, 5, 0, self.lanes, (1, 1), ragged=is_ragged)
        loops = [Loop(axis) for axis in (*outer, *_TAPS, vector)]
        self.task.call(transforming(how), variant, loops, ends, 0, (), shared_from)

    def _ahead(self, done: int) -> list[Prefetch]:
        """What the calls after a chain's product read, and in the end what the epilogue writes."""
        task, stages, operands = self.task, self.stages, self.operands
        weights = tiles_of(stages.x, operands, [FILTER, CHANNEL, *_TAPS], task.tiles)[:1]
        weights = [] if self.keeps else weights
        patch = [*_PIXELS, CHANNEL, *_TAPS]
        image = tiles_of(copying(dt.float32), {0: self.image}, patch, task.tiles)
        if done < self.channels:
            return [x.moved(CHANNEL, done) for x in weights + image]
        if task.count(_PIXELS) == 1:
            weights = [y for x in weights for y in x.following([FILTER], task.counts, task.tiles)]
        else:
            image = [y for x in image for y in x.following(_PIXELS, task.counts, task.tiles)]
        return (
            tiles_of(stages.epilogue, operands, [FILTER, *_PIXELS], task.tiles)[:2]
            + weights
            + image
        )


def _at(x: Operand, channel: int) -> Operand:
    return x._replace(offset=x.offset + channel * x.strides[CHANNEL])
