"""The kernel that multiplies: a tile of the result stays in registers while the depth goes by.

It knows no fused work, so all products of one dtype share it. Its loops are over a batch, the rows,
the depth and the columns, and its slots are those of `body.multiplying`:

    X        read where it lies, at the sum of a row's offset and a depth's offset
    Y        packed, with the columns side by side and room for whole vectors
    SUMS     laid out like Y; with `ragged`, a line may end within a vector
    ROWS, DEPTHS   the two tables of offsets, in bytes
    AHEAD    several slots, for memory that later calls need

An element of X is broadcast, unless its step is 1: then each column has its own, as each channel
does in a depthwise convolution. The scalars are the depth that SUMS already holds, and then those
of the `Prefetcher`, whose turn is `UNROLLED` depths of a whole tile.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from opgraph.backends.cpu.body import DEPTHS, ROWS, SUMS, KernelBody, X, Y
from opgraph.backends.cpu.codegen import access
from opgraph.backends.cpu.codegen.access import Run, Span
from opgraph.backends.cpu.codegen.builder import IRBuilder, Reg, constant, integer, vector_type
from opgraph.backends.cpu.codegen.casts import element_of
from opgraph.backends.cpu.codegen.frame import Addresses, Frame, Variant
from opgraph.backends.cpu.codegen.prefetcher import Prefetcher
from opgraph.backends.cpu.native.llvm import Processor
from opgraph.ir import DType
from opgraph.ir import dtypes as dt
from opgraph.passes.fusion.launches import DIFFERENCES

CHAIN = 128  # products that are summed one after another, before their sum joins the total
UNROLLED = 4
_BATCH, _ROW, _DEPTH = range(3)


# A tile's sums, a line of Y and an element of X must all fit in the vector registers. Its vectors,
# by their bytes and whether the processor is an x86-64:
_TILE_VECTORS = {
    (64, True): 4,  # AVX-512 has 32 registers
    (32, True): 2,  # AVX2 has 16
    (16, True): 2,  # SSE2 has 16, and needs one for each product
    (16, False): 4,  # aarch64 has 32
}
TILE_ROWS, _LOW_TILE_ROWS = 6, 4


def tile_vectors(target: Processor) -> int:
    return _TILE_VECTORS[target.vector_bytes, target.is_x86]


def _multiply(b: IRBuilder, x: Reg, y: Reg, total: Reg) -> Reg:
    return b.intrinsic("fmuladd", x, y, total)


def _square_difference(b: IRBuilder, x: Reg, y: Reg, total: Reg) -> Reg:
    difference = b.op("fsub", x, y)
    return _multiply(b, difference, difference, total)


def _halves(b: IRBuilder, x: Reg, element: str) -> Reg:
    return b.emit(element, 2 * x.lanes, f"bitcast {x} to {vector_type(element, 2 * x.lanes)}")


def _dot_int16(b: IRBuilder, x: Reg, y: Reg, total: Reg) -> Reg:
    """LLVM knows this as pmaddwd and an addition, or with VNNI as vpdpwssd."""
    products = b.op("mul", *[b.convert("sext", _halves(b, z, "i16"), "i32") for z in (x, y)])
    even, odd = [b.shuffle(products, products, range(n, products.lanes, 2)) for n in (0, 1)]
    return b.op("add", total, b.op("add", even, odd))


def _dot_bfloat16(b: IRBuilder, x: Reg, y: Reg, total: Reg) -> Reg:
    x, y = _halves(b, x, "bfloat"), _halves(b, y, "bfloat")
    call = f"call {total.type} @llvm.x86.avx512bf16.dpbf16ps.512({total}, {x}, {y})"
    return b.emit("float", total.lanes, call)


class _Step(NamedTuple):
    """Adds one depth's term to a sum."""

    write: Callable[[IRBuilder, Reg, Reg, Reg], Reg]
    is_one_instruction: bool  # or else it needs the spare register, which unrolling would spill


# By the detail of `body.multiplying`.
_STEPS: dict[str | DType | None, _Step] = {
    None: _Step(_multiply, True),
    DIFFERENCES: _Step(_square_difference, False),
    dt.int8: _Step(_dot_int16, False),
    dt.bfloat16: _Step(_dot_bfloat16, True),
}


class _Chain(NamedTuple):
    """The part of the depth that is being summed."""

    start: Reg
    stop: Reg


class Product:
    def __init__(self, b: IRBuilder, body: KernelBody, variant: Variant) -> None:
        self.b = b
        self.variant = variant
        self.frame = Frame(b, body, variant)
        _, self.rows, self.depth, self.columns = self.frame.sizes
        self.done = b.load("i64", 0, self.frame.scalar(0))
        self.prefetcher = Prefetcher(b, self.frame, 1)
        self.dtype = body.accesses[X].dtype
        _, self.sums_dtype, _, detail = body.terms[body.find({"Contract"})[0]]
        self.combine = _STEPS[detail]
        self.sum_element = "i32" if detail is dt.int8 else element_of(self.sums_dtype)
        self.element = element_of(self.dtype)
        self.vectors = tile_vectors(b.target)
        # Low tiles take the last rows, so that few are wasted: 8 rows are 4 + 4, not 6 + 4.
        even = b.op("and", b.op("add", self.rows, 1), -2)
        left = b.op("urem", even, TILE_ROWS)
        low = b.select(b.compare("eq", left, 2), 2 * _LOW_TILE_ROWS, left)
        self.high_rows = b.intrinsic("smax", b.op("sub", even, low), 0)

    def write(self) -> None:
        self.frame.loops(range(_BATCH, _ROW), self.frame.addresses, self.write_matrix)

    def write_matrix(self, matrix: Addresses, _: object) -> None:
        """A chain's panel of Y stays in the nearest cache while all the rows pass it."""
        b = self.b

        def chain(start: Reg, _: object) -> None:
            part = _Chain(start, b.intrinsic("umin", b.op("add", start, CHAIN), self.depth))

            def panel(column: Reg, _: object) -> None:
                self.write_panel(matrix, part, column, self.vectors)

            b.loop(self.columns, panel, step=self.vectors * self.variant.lanes)

        self.clear_margin(matrix[Y])
        b.loop(self.depth, chain, step=CHAIN)

    def clear_margin(self, y: Reg) -> None:
        """Zero the rest of each line's last vector, since a stray subnormal there would be slow."""
        b, lanes = self.b, self.variant.lanes
        used = b.op("and", self.columns, lanes - 1)
        last = b.offset(y, b.op("sub", self.columns, used), self.dtype.itemsize)
        is_used = access.mask(b, Span(lanes, used))

        def line(depth: Reg, _: object) -> None:
            place = b.offset(last, depth, self.frame.strides[Y][_DEPTH])
            vector = b.load(self.element, lanes, place)
            b.store(b.select(is_used, vector, vector.like(0)), place)

        b.loop(b.select(b.compare("eq", used, 0), 0, self.depth), line, start=integer(0))

    def write_panel(self, matrix: Addresses, chain: _Chain, column: Reg, most: int) -> None:
        """The fewest vectors, up to `most`, that hold the columns from `column` on."""
        b, lanes = self.b, self.variant.lanes

        def strips() -> None:
            last = b.op("add", column, (most - 1) * lanes)
            ragged = access.span_at(b, last, self.columns, lanes)._replace(is_often_partial=True)
            spans = [*[Span(lanes)] * (most - 1), ragged if self.variant.ragged else Span(lanes)]

            def strip(height: int, row: Reg, _: object) -> None:
                self.write_tile(matrix, chain, row, column, spans, height)

            high, low = TILE_ROWS, _LOW_TILE_ROWS
            b.loop(self.high_rows, partial(strip, high), step=high, start=integer(0))
            b.loop(self.rows, partial(strip, low), step=low, start=self.high_rows)

        if most == 1:
            strips()
            return
        is_narrower = b.compare("ule", b.op("sub", self.columns, column), (most - 1) * lanes)
        b.branch(is_narrower, partial(self.write_panel, matrix, chain, column, most - 1), strips)

    def write_tile(
        self,
        matrix: Addresses,
        chain: _Chain,
        row: Reg,
        column: Reg,
        spans: Sequence[Span],
        height: int,
    ) -> None:
        """Rows past the last repeat it."""
        b, strides = self.b, self.frame.strides
        x, y = [b.offset(matrix[slot], column, self.dtype.itemsize) for slot in (X, Y)]
        x = x if self.variant.steps[X] else matrix[X]
        last = b.op("sub", self.rows, 1)
        numbers = [b.op("add", row, n) for n in range(height)]
        sure = TILE_ROWS - 1 if height == TILE_ROWS else 1  # rows that exist
        numbers[sure:] = [b.intrinsic("umin", number, last) for number in numbers[sure:]]
        lines = [b.offset(x, self.look_up(ROWS, number)) for number in numbers]

        def steps(count: int, depth: Reg, carried: list[Reg]) -> list[Reg]:
            y, *sums = carried
            if count == UNROLLED:
                self.prefetcher.turn()
            for ahead in range(count):
                offset = self.look_up(DEPTHS, b.op("add", depth, ahead))
                sums = self.step([b.offset(line, offset) for line in lines], y, spans, sums)
                y = b.offset(y, strides[Y][_DEPTH])
            return [y, *sums]

        zeros = [constant(self.sum_element, self.variant.lanes, 0)] * (height * len(spans))
        carried, start = [b.offset(y, chain.start, strides[Y][_DEPTH]), *zeros], chain.start
        if (height, len(spans)) == (TILE_ROWS, self.vectors) and self.combine.is_one_instruction:
            even = b.op("and", chain.stop, -UNROLLED)
            carried = b.loop(even, partial(steps, UNROLLED), carried, UNROLLED, start)
            start = even
        _, *sums = b.loop(chain.stop, partial(steps, 1), carried, start=start)
        corner = b.offset(matrix[SUMS], column, self.sums_dtype.itemsize)
        sums = [b.convert("sitofp", total, element_of(self.sums_dtype)) for total in sums]
        lines = [b.offset(corner, number, strides[SUMS][_ROW]) for number in numbers]
        self.add_to_totals(lines, sums, spans, chain)

    def look_up(self, table: int, number: Reg) -> Reg:
        return self.b.load("i64", 0, self.b.offset(self.frame.addresses[table], number, 8))

    def vector(self, line: Reg, number: int) -> Reg:
        """The address of a vector in a line of columns."""
        return self.b.offset(line, number * self.variant.lanes * self.dtype.itemsize)

    def step(self, xs: Sequence[Reg], y: Reg, spans: Sequence[Span], sums: list[Reg]) -> list[Reg]:
        """Add one depth's products to the sums, which are listed row by row."""
        b, lanes, old, new = self.b, self.variant.lanes, iter(sums), []
        factors = [b.load(self.element, lanes, self.vector(y, n)) for n in range(len(spans))]
        for x in xs:
            if self.variant.steps[X]:
                size = self.dtype.itemsize
                runs = [Run(self.vector(x, n), self.dtype, 1, size) for n in range(len(spans))]
                elements = [access.load(b, *pair)[0] for pair in zip(runs, spans, strict=True)]
            else:
                # `reload` keeps the loads in order, or LLVM may put two steps of one sum together.
                elements = [b.spread(b.reload(self.element, x), lanes)] * len(spans)
            for pair in zip(elements, factors, strict=True):
                new.append(self.combine.write(b, *pair, next(old)))
        return new

    def add_to_totals(
        self, lines: Sequence[Reg], sums: Sequence[Reg], spans: Sequence[Span], chain: _Chain
    ) -> None:
        b, size = self.b, self.sums_dtype.itemsize
        places = [
            (Run(b.offset(line, n * span.lanes * size), self.sums_dtype, 1, size), span)
            for line in lines
            for n, span in enumerate(spans)
        ]

        def store(totals: Sequence[Reg]) -> None:
            for total, place in zip(totals, places, strict=True):
                access.store(b, *place, (total,))

        def add() -> None:
            """Loads come first, since a row and its repeats share their place."""
            pairs = zip(sums, places, strict=True)
            store([b.op("fadd", access.load(b, *place)[0], x) for x, place in pairs])

        b.branch(b.compare("eq", b.op("add", self.done, chain.start), 0), partial(store, sums), add)
