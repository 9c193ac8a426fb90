"""The two kernels of a Scatter."""

from __future__ import annotations

from collections.abc import Callable

from opgraph.backends.cpu.body import KernelBody
from opgraph.backends.cpu.codegen import access, arithmetic
from opgraph.backends.cpu.codegen.access import ONE, Run, Span
from opgraph.backends.cpu.codegen.builder import IRBuilder, Reg, integer
from opgraph.backends.cpu.codegen.frame import Addresses, Frame, Variant
from opgraph.passes.fusion.scatters import INDICES, PICKS, TARGET, UPDATES


class _IndexedKernel:
    def __init__(self, b: IRBuilder, body: KernelBody, variant: Variant) -> None:
        self.b = b
        self.body = body
        self.variant = variant
        self.frame = Frame(b, body, variant)

    def scalar(self, position: int) -> Reg:
        return self.b.load("i64", 0, self.frame.scalar(position))

    def write(self) -> None:
        frame = self.frame
        frame.loops(range(self.variant.outer), frame.addresses, lambda row, _: self.write_row(row))

    def write_row(self, row: Addresses) -> None:
        raise NotImplementedError

    def along_row(self, each: Callable[[Reg, Span], None]) -> None:
        """Whole vectors without masks, or `wide` single elements a turn, and then the rest."""
        b, lanes, length = self.b, self.variant.lanes, self.frame.sizes[-1]
        if lanes == 1 and not self.variant.wide:
            b.loop(length, lambda at, _: each(at, ONE))
            return
        step = self.variant.wide or lanes

        def turn(at: Reg, _: object) -> None:
            for first in range(0, step, lanes):
                each(b.op("add", at, first), Span(lanes))

        whole = b.op("and", length, -step)
        b.loop(whole, turn, step=step, start=integer(0))
        rest = Span(lanes, b.op("sub", length, whole)) if lanes > 1 else ONE
        b.loop(length, lambda at, _: each(at, rest), step=lanes, start=whole)

    def run(self, slot: int, start: Reg, position: Reg) -> Run:
        dtype, step = self.body.accesses[slot].dtype, self.variant.steps[slot]
        stride = self.frame.strides[slot][-1] if step is None else step * dtype.itemsize
        return Run(self.b.offset(start, position, stride), dtype, step, stride)

    def picks(self, slot: int, row: Addresses, position: Reg, span: Span) -> Reg:
        (picks,) = access.load(self.b, self.run(slot, row[slot], position), span)
        return self.b.convert("sext", picks, "i64")

    def check(self, picks: Reg, bound: Reg, row: Addresses) -> None:
        """Fault at an index outside the bound. The last slot takes the report."""
        b, skips, fault = self.b, self.body.terms[-1].detail, row[self.body.slots[-1]]
        outside = b.compare("sge" if skips else "uge", picks, b.spread(bound, picks.lanes))

        def report() -> None:
            bits = b.emit(f"i{picks.lanes}", 0, f"bitcast {outside} to i{picks.lanes}")
            lane = b.intrinsic("cttz", bits, Reg("i1", 0, "false"))
            b.store(b.emit("i64", 0, f"extractelement {picks}, {lane}"), fault)
            b.store(bound, b.offset(fault, 8))

        b.fault_if(b.any_lane(outside), report)


class Check(_IndexedKernel):
    """Only checks. Lanes past the end hold 0, which is in range if any index can be."""

    def write_row(self, row: Addresses) -> None:
        bound = self.scalar(0)
        self.along_row(lambda at, span: self.check(self.picks(INDICES, row, at, span), bound, row))


class Scatter(_IndexedKernel):
    """Its slots and scalars are as in `scatter_launches`. A vector has one index."""

    def __init__(self, b: IRBuilder, body: KernelBody, variant: Variant) -> None:
        super().__init__(b, body, variant)
        self.combine, self.skips = body.terms[2].detail
        self.stride, self.bound, self.gather_stride = map(self.scalar, range(3))
        self.gathers = len(body.find({"Load"})) == 3
        index_slots = (INDICES, PICKS) if self.gathers else (INDICES,)
        self.has_one_index_a_row = all(variant.steps[slot] == 0 for slot in index_slots)

    def write_row(self, row: Addresses) -> None:
        def whole_row(updates: Reg, target: Reg) -> None:
            self.along_row(lambda at, span: self.put(updates, target, at, span))

        def element(at: Reg, span: Span) -> None:
            self.at_index(row, at, lambda updates, target: self.put(updates, target, at, span))

        if self.has_one_index_a_row:
            self.at_index(row, integer(0), whole_row)
        else:
            self.along_row(element)

    def at_index(self, row: Addresses, position: Reg, write: Callable[[Reg, Reg], None]) -> None:
        """Call `write` with the rows of updates and target that the indices at `position` give."""
        b, updates, picks = self.b, row[UPDATES], self.picks(INDICES, row, position, ONE)
        if self.body.find({"Check"}):
            self.check(picks, self.bound, row)
        if self.gathers:
            gathered = b.first_lane(self.picks(PICKS, row, position, ONE))
            updates = b.offset(updates, gathered, self.gather_stride)
        pick = b.first_lane(picks)
        target = b.offset(row[TARGET], pick, self.stride)
        if not self.skips:
            write(updates, target)
        elif self.combine == "set" and not self.has_one_index_a_row:
            # A branch for each element would often be mispredicted, so skipped ones go to a sink.
            sink = self.run(TARGET, b.stack_space(16), b.op("sub", integer(0), position)).address
            choice = f"select {b.compare('slt', pick, 0)}, {sink}, {target}, !unpredictable !{{}}"
            write(updates, b.emit("ptr", 0, choice))
        else:
            b.branch(b.compare("slt", pick, 0), lambda: None, lambda: write(updates, target))

    def put(self, updates: Reg, target: Reg, position: Reg, span: Span) -> None:
        b = self.b
        read, place = self.run(UPDATES, updates, position), self.run(TARGET, target, position)
        new = tuple([b.spread(part, span.lanes) for part in access.load(b, read, span)])
        if read.dtype is not place.dtype:
            new = arithmetic.apply(b, "Cast", [new], read.dtype, place.dtype)
        if self.combine != "set":
            old, op = access.load(b, place, span), arithmetic.COMBINES[self.combine]
            new = arithmetic.apply(b, op, [old, new], place.dtype, place.dtype)
        access.store(b, place, span, new)
