"""The words that a kernel is called with, and the choices that its code is specialized for.

A kernel's loops are, from the outside in: `outer` loops over independent rows, `inner` loops over
reduced axes, and the vector loop. Its frame holds

    the size of each loop; the address of its scratch; the length of a block of the first inner loop
    for each slot, an address and then a stride in bytes for each loop
    the scalars
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opgraph.backends.cpu.body import KernelBody
from opgraph.backends.cpu.codegen.builder import IRBuilder, Reg, integer

# The buffers in a kernel's scratch have this many elements to spare, and a multiple of it in all.
PADDING = 64
LIMIT_BYTES = 64  # which the bounds of a limited loop take at the start of the scratch

Addresses = dict[int, Reg]


class Style(enum.Enum):
    ROWS = "vectors lie along the last reduced axis, if any is reduced"
    COLUMNS = "vectors lie along a kept axis, and each lane accumulates by itself"
    TRANSPOSE = "a transposing copy between a tensor and a tile"
    PRODUCT = "a tile of a product stays in registers"
    WINOGRAD = "small squares of vectors are transformed in registers"
    SCATTER = "stores go where indices say"
    CHECK = "indices are compared with a bound"

    def saved(self, body: KernelBody, keeps: bool) -> Sequence[int]:
        """The terms that have a buffer in the scratch."""
        if self is Style.COLUMNS:
            return [*body.accumulations, *body.operands_of(body.batched)]  # and a batch's sum
        return body.worth_keeping if keeps else ()


class Reach(enum.Enum):
    CACHE = "the data is likely to be in a cache"
    MEMORY = "loads and stores are prefetched"
    STREAM = "loads are prefetched, and stores go past the caches"


class Variant(NamedTuple):
    style: Style
    outer: int
    inner: int
    lanes: int
    steps: tuple[int | None, ...]  # of each slot along the vector loop: see `access.Run`
    keeps: bool = False  # costly terms stay in row buffers between passes
    wide: int = 0  # the lanes of a second loop, without masks, that takes all but the ends
    reach: Reach = Reach.CACHE
    blocked: bool = False  # in COLUMNS, the first inner loop may be longer than a block
    banks: int = 1  # in COLUMNS, reduced element j goes to accumulator j mod banks
    short_blocks: bool = False  # in COLUMNS, a batch of float32 terms spans several blocks
    narrow: bool = False  # in ROWS, each row is a short piece of a longer one
    period: int = 0  # in TRANSPOSE, the length of the tensor's lines, if short and back to back
    ragged: bool = False  # in PRODUCT and WINOGRAD, an operand may end within a vector
    padded: bool = False  # there is only the `wide` loop, whose last turn may overshoot
    overlaps: bool = False  # the last vector is whole, and begins within the one before
    limited: int | None = None  # a loop whose first turn and end are the scratch's first two words


class Frame:
    """Reads a frame at the start of a kernel."""

    def __init__(self, b: IRBuilder, body: KernelBody, variant: Variant) -> None:
        self.b = b
        self._words = 0
        depth = variant.outer + variant.inner + 1
        self.sizes = [self._next("i64") for _ in range(depth)]
        self.scratch, self.block = self._next("ptr"), self._next("i64")
        self.addresses: Addresses = {}
        self.strides: dict[int, list[Reg]] = {}
        for slot in body.slots:
            self.addresses[slot] = self._next("ptr")
            self.strides[slot] = [self._next("i64") for _ in range(depth)]
        if variant.limited is not None:
            first, stop = [b.load("i64", 0, b.offset(self.scratch, 8 * n)) for n in range(2)]
            self.sizes[variant.limited] = b.intrinsic("smax", b.op("sub", stop, first), 1)
            self.addresses = self.moved(self.addresses, variant.limited, first)
            self.scratch = b.offset(self.scratch, LIMIT_BYTES)

    def _next(self, element: str) -> Reg:
        word = self.b.load(element, 0, self.scalar(0))
        self._words += 1
        return word

    def scalar(self, position: int) -> Reg:
        """The address of a scalar in the frame."""
        return self.b.offset(Reg("ptr", 0, "%frame"), 8 * (self._words + position))

    def moved(self, addresses: Addresses, loop: int, count: Reg) -> Addresses:
        """The addresses `count` turns further along a loop."""
        return {
            slot: self.b.offset(address, count, self.strides[slot][loop])
            for slot, address in addresses.items()
        }

    def loops(
        self,
        loops: range,
        addresses: Addresses,
        each: Callable[[Addresses, list[Reg]], Sequence[Reg] | None],
        carried: Sequence[Reg] = (),
        first: tuple[Reg, int] | None = None,
    ) -> list[Reg]:
        """Write these loops around `each`, which gets the addresses that a turn reaches.

        `first` gives the first loop another end, and a step. With a step, it may not run at all.
        """
        if not loops:
            return list(each(addresses, list(carried)) or ())

        def turn(count: Reg, carried: list[Reg]) -> list[Reg]:
            return self.loops(loops[1:], self.moved(addresses, loops[0], count), each, carried)

        stop, step = first or (self.sizes[loops[0]], 1)
        return self.b.loop(stop, turn, carried, step, integer(0) if step > 1 else None)
