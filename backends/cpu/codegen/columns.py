"""Kernels whose vectors lie along a kept axis, so that each lane accumulates by itself."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from opgraph.backends.cpu.body import BATCH
from opgraph.backends.cpu.codegen import access
from opgraph.backends.cpu.codegen.access import Run, Span
from opgraph.backends.cpu.codegen.builder import Parts, Reg, integer
from opgraph.backends.cpu.codegen.kernel import KernelWriter, Point, States

_PREFETCH_BYTES, _BANK_PREFETCH_BYTES = 1024, 256


class Columns(KernelWriter):
    """Takes the reduced axes in blocks, so that it reads memory along a few rows at a time.

    The accumulators wait in the scratch between blocks. With as many banks of them as `Rows` has
    lanes, and a batch to a block, both give the same bits.
    """

    def write_row(self, row: Point) -> None:
        for targets in self.body.passes:
            self.write_pass(targets, row)
        if stores := self.body.final_stores:
            self.evaluate(self.body.operands_of(stores), row, skipped=self.spanning)
            self.along_vectors(row, {}, lambda at, _: self.serve(stores, at, {}, masked=False))

    def write_pass(self, targets: Sequence[int], row: Point) -> None:
        skipped = self.spanning | self.body.moving_along
        self.evaluate(self.body.operands_of(targets), row, skipped)
        reduces = [number for number in targets if self.terms[number].op == "Reduce"]
        if self.variant.banks > 1 and reduces:
            banks = self.variant.banks
            self.b.loop(integer(banks), lambda bank, _: self.write_bank(targets, row, bank, banks))
            self.vector_loop(row, {}, lambda at, _: self.join_banks(reduces, at), None, self.length)
        else:
            self.write_bank(targets, row, integer(0), 1)
        self.filled.update(reduces)

    def write_bank(self, targets: Sequence[int], row: Point, bank: Reg, step: int) -> None:
        """Accumulate every `step`th reduced element from number `bank` on; there may be none."""
        b, loop = self.b, self.inner_loops[0]
        length = b.op("sub", self.frame.sizes[loop], bank)
        block_length = b.op("mul", self.frame.block, step)
        unfinished = [n for n in self.body.batched if n in targets and self.variant.short_blocks]

        def element(at: Point, states: States) -> States:
            self.prefetch(at, lambda _: _PREFETCH_BYTES if step == 1 else _BANK_PREFETCH_BYTES)
            return self.serve(targets, at, states, masked=False)

        def block(start: Reg, _: object) -> None:
            stop = b.intrinsic("smin", b.op("sub", length, start), block_length)
            batch = b.op("and", start, -BATCH * step)  # where it starts

            def vector(at: Point, _: States) -> States:
                self.evaluate(self.body.operands_of(targets), at, self.body.moving_along)
                runs = {n: self.in_bank(n, at, bank) for n in self.accumulations_of(targets)}
                states = {n: self.resume(n, run, at, start) for n, run in runs.items()}
                walk = partial(self.along_inner, at, each=element, first=(stop, step))
                for number in unfinished:
                    runs[number] = self.batch_sum(number, at)
                    (old,) = access.load(b, runs[number], Span(at.span.lanes))
                    states[number] = (b.select(b.compare("eq", start, batch), 0, old),)
                for number, state in (
                    walk(states) if unfinished else self.in_batch(states, walk)
                ).items():
                    access.store(b, runs[number], Span(at.span.lanes), state)
                return {}

            addresses = self.frame.moved(row.addresses, loop, b.op("add", start, bank))
            self.along_vectors(row.inside(addresses), {}, vector)
            if unfinished:
                end = b.intrinsic("smin", b.op("add", batch, BATCH * step), length)
                is_done = b.compare("sge", b.op("add", start, block_length), end)
                b.branch(
                    is_done, partial(self.add_batches, unfinished, row, bank, batch), lambda: None
                )

        # A pass that only stores has one bank, so a block that spans all banks may not hold it.
        if self.variant.blocked or step < self.variant.banks:
            b.loop(length, block, step=block_length)
        else:
            block(integer(0), None)

    def batch_sum(self, number: int, at: Point) -> Run:
        """Where a batch's float32 sum waits between short blocks."""
        return super().buffer(self.terms[number].operands[0], at)

    def add_batches(self, reduces: Sequence[int], row: Point, bank: Reg, start: Reg) -> None:
        def vector(at: Point, _: States) -> States:
            for number in reduces:
                run, whole = self.in_bank(number, at, bank), Span(at.span.lanes)
                batch = access.load(self.b, self.batch_sum(number, at), whole)
                total = self.resume(number, run, at, start)
                access.store(self.b, run, whole, self.accumulators[number].with_batch(total, batch))
            return {}

        self.vector_loop(row, {}, vector, None, self.length)

    def join_banks(self, reduces: Sequence[int], at: Point) -> States:
        whole = Span(at.span.lanes)
        for number in reduces:
            runs = [self.in_bank(number, at, integer(n)) for n in range(self.variant.banks)]
            states = [access.load(self.b, run, whole) for run in runs]
            while half := len(states) // 2:
                states = list(map(self.accumulators[number].combine, states[:half], states[half:]))
            access.store(self.b, runs[0], whole, states[0])
        return {}

    def buffer(self, number: int, at: Point) -> Run:
        return super().buffer(number, at)._replace(dtype=self.accumulators[number].dtype)

    def in_bank(self, number: int, at: Point, bank: Reg) -> Run:
        position = self.b.op("add", at.position, self.b.op("mul", self.padded, bank))
        return self.buffer(number, at._replace(position=position))

    def resume(self, number: int, run: Run, at: Point, position: Reg) -> Parts:
        """An accumulator's state at the start of a block: fresh, or as the last block left it."""
        start = self.accumulators[number].start(at.span.lanes)
        if not self.variant.blocked:
            return start
        is_first = self.b.compare("eq", position, 0)
        pairs = zip(start, access.load(self.b, run, Span(at.span.lanes)), strict=True)
        return tuple([self.b.select(is_first, *pair) for pair in pairs])

    def recall(self, number: int, at: Point) -> Parts:
        return self.accumulators[number].leave(super().recall(number, at))

    def scan(self, number: int, x: Parts, states: States) -> Parts:
        states[number] = self.accumulators[number].combine(states[number], x)
        return self.accumulators[number].leave(states[number])
