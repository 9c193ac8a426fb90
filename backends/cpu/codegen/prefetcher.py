"""Prefetches lists of runs of memory, a few lines at a time, from within a kernel's inner loop.

Each slot of AHEAD gives the first run of a list. The scalars are the turns of the loop from one
batch of lines to the next, and then `Runs` for each slot. The lists are taken one after another,
up to a length of 0.
"""

from __future__ import annotations

from typing import NamedTuple

from opgraph.backends.cpu.body import AHEAD
from opgraph.backends.cpu.codegen.builder import IRBuilder, Reg, integer
from opgraph.backends.cpu.codegen.frame import Frame

CACHE_LINE = 64
BATCH_BYTES = 4 * CACHE_LINE
NEVER = 2**62


class Runs(NamedTuple):
    """Evenly spaced runs of bytes."""

    length: int
    stride: int
    number: int
    are_written: bool = False


_LENGTH, _STRIDE, _NUMBER, _ARE_WRITTEN = range(len(Runs._fields))
# Its state: the turns until the next batch, the list, the run's number, and the place within it.
_WAIT, _LIST, _RUN, _DONE, _FIRSTS = range(5)


class Prefetcher:
    """All its words stay in memory, since the loop needs the registers."""

    def __init__(self, b: IRBuilder, frame: Frame, first_scalar: int) -> None:
        self.b = b
        self.period, self.lists = frame.scalar(first_scalar), frame.scalar(first_scalar + 1)
        self.state = b.stack_space(8 * (_FIRSTS + len(AHEAD)))
        firsts = [frame.addresses[slot] for slot in AHEAD]
        for word, x in enumerate([b.load("i64", 0, self.period), *[integer(0)] * 3, *firsts]):
            self.set(word, x)

    def get(self, word: int) -> Reg:
        return self.b.reload("i64", self.b.offset(self.state, 8 * word))

    def set(self, word: int, x: Reg) -> None:
        self.b.store(x, self.b.offset(self.state, 8 * word))

    def turn(self) -> None:
        wait = self.b.op("sub", self.get(_WAIT), 1)
        self.set(_WAIT, wait)
        self.b.branch(self.b.compare("eq", wait, 0), self.batch, lambda: None)

    def batch(self) -> None:
        b, number, run, done = self.b, self.get(_LIST), self.get(_RUN), self.get(_DONE)
        words = b.offset(self.lists, number, 8 * len(Runs._fields))
        runs = [b.load("i64", 0, b.offset(words, 8 * n)) for n in range(len(Runs._fields))]
        first = b.load("ptr", 0, b.offset(self.state, b.op("add", number, _FIRSTS), 8))
        start = b.offset(b.offset(first, run, runs[_STRIDE]), done)

        def lines(how: str) -> None:
            for line in range(0, BATCH_BYTES, CACHE_LINE):
                b.do(f"call void @llvm.prefetch({b.offset(start, line)}, {how}, i32 1)")

        is_written = b.compare("ne", runs[_ARE_WRITTEN], 0)
        b.branch(is_written, lambda: lines("i32 1, i32 3"), lambda: lines("i32 0, i32 2"))
        done = b.op("add", done, BATCH_BYTES)
        ends_run = b.compare("uge", done, runs[_LENGTH])
        run = b.op("add", run, b.convert("zext", ends_run, "i64"))
        ends_list = b.compare("eq", run, runs[_NUMBER])
        number = b.op("add", number, b.convert("zext", ends_list, "i64"))
        self.set(_DONE, b.select(ends_run, 0, done))
        self.set(_RUN, b.select(ends_list, 0, run))
        self.set(_LIST, number)
        left = b.load("i64", 0, b.offset(self.lists, number, 8 * len(Runs._fields)))
        self.set(_WAIT, b.select(b.compare("eq", left, 0), NEVER, b.reload("i64", self.period)))
