"""A program inside its loops. Each body is written once: masks take care of the tails."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from opgraph.backends.cpu.codegen import access, arithmetic
from opgraph.backends.cpu.codegen.access import ONE, Run, Span
from opgraph.backends.cpu.codegen.accumulators import SCAN_GROUP, Accumulator
from opgraph.backends.cpu.codegen.builder import Builder, Parts, Reg, integer, sequence
from opgraph.backends.cpu.codegen.frame import PADDING, Addresses, Frame, Style, Variant
from opgraph.backends.cpu.codegen.transpose import write_transpose
from opgraph.backends.cpu.llvm import Processor
from opgraph.backends.cpu.program import ACCUMULATIONS, Program, Term

States = dict[int, Parts]  # of accumulations, by term


def kernel_text(program: Program, variant: Variant, target: Processor) -> str:
    b = Builder(target)
    if variant.style is Style.TRANSPOSE:
        write_transpose(b, program, variant)
    else:
        (_Rows if variant.style is Style.ROWS else _Columns)(b, program, variant).write()
    if variant.streams and target.is_x86:
        b.do("call void @llvm.x86.sse.sfence()")
    return b.text()


class _Point(NamedTuple):
    """A place in the loops, and the terms known there."""

    addresses: Addresses
    values: dict[int, Parts]
    span: Span = ONE
    position: Reg = integer(0)  # along the vector loop

    def inside(self, addresses: Addresses) -> _Point:
        return self._replace(addresses=addresses, values=dict(self.values))


class _Kernel:
    def __init__(self, b: Builder, program: Program, variant: Variant) -> None:
        self.b = b
        self.program = program
        self.terms = program.terms
        self.variant = variant
        self.frame = Frame(b, program, variant)
        self.length = self.frame.sizes[-1]
        self.inner_loops = range(variant.outer, variant.outer + variant.inner)
        self.steps = dict(zip(program.slots, variant.steps, strict=True))
        self.itemsizes = dict(zip(program.slots, program.itemsizes, strict=True))
        self.accumulators = {n: Accumulator(b, self.terms[n]) for n in program.accumulations}
        spanning = {slot for slot, step in self.steps.items() if step != 0}
        rows = variant.style is Style.ROWS
        self.spanning = program.moving(spanning, {"Scan"} if rows else ACCUMULATIONS)
        self.buffers: dict[int, Reg] = {}
        self.filled: set[int] = set()  # the terms that can be read from their buffers by now
        padded = b.op("and", b.op("add", self.length, PADDING - 1), -PADDING)
        address = self.frame.scratch
        for number in variant.saved(program):
            self.buffers[number] = address
            address = b.offset(address, padded, self.terms[number].dtype.itemsize)

    def write(self) -> None:
        start = _Point(self.frame.addresses, {})
        varying = self.program.moving(self.program.slots, ACCUMULATIONS)
        self.evaluate(range(len(self.terms)), start, skipped=varying)

        def row(addresses: Addresses, _: object) -> None:
            self.write_row(start.inside(addresses))

        self.frame.loops(range(self.variant.outer), start.addresses, row)

    def write_row(self, row: _Point) -> None:
        raise NotImplementedError

    def scan(self, number: int, x: Parts, states: States) -> Parts:
        raise NotImplementedError

    def recall(self, number: int, at: _Point) -> Parts:
        return access.load(self.b, self.buffer(number, at), Span(at.span.lanes))

    def buffer(self, number: int, at: _Point) -> Run:
        dtype = self.terms[number].dtype
        return Run(self.b.offset(self.buffers[number], at.position, dtype.itemsize), dtype)

    def evaluate(
        self,
        targets: Iterable[int],
        at: _Point,
        skipped: Container[int] = (),
        states: States | None = None,
    ) -> None:
        for number in self.program.needed(targets, self.filled.union(at.values)):
            if number in at.values or number in skipped or number in self.program.rare:
                continue
            term = self.terms[number]
            if number in self.filled:
                at.values[number] = self.recall(number, at)
            elif term.op == "Scan":
                assert states is not None
                at.values[number] = self.scan(number, self.entering(number, at), states)
            else:
                at.values[number] = self.compute(term, at)

    def operand(self, number: int, at: _Point) -> Parts:
        return tuple([self.b.spread(part, at.span.lanes) for part in at.values[number]])

    def entering(self, number: int, at: _Point) -> Parts:
        return self.accumulators[number].enter(self.operand(self.terms[number].operands[0], at))

    def compute(self, term: Term, at: _Point) -> Parts:
        b = self.b
        match term.op:
            case "Literal":
                return arithmetic.literal(term.dtype, term.detail)
            case "Scalar":
                return access.load(b, Run(self.frame.scalar(term.detail), term.dtype), ONE)
            case "Load":
                return access.load(b, self.run(term, at), at.span)
            case "Index":
                return (self.index(self.run(term, at), at.span.lanes),)
            case "Take":
                picks, *scalars = [at.values[operand][0] for operand in term.operands]
                return access.take(
                    b, self.run(term, at), at.span, picks, *map(b.first_lane, scalars)
                )
            case "SelectRare":
                return (self.select_rare(term, at),)
        operands = [self.operand(operand, at) for operand in term.operands]
        if term.op == "Libm":
            return (arithmetic.call_libm(b, term.detail, [x for (x,) in operands], at.span.used),)
        return arithmetic.apply(
            b, term.op, operands, self.terms[term.operands[-1]].dtype, term.dtype
        )

    def select_rare(self, term: Term, at: _Point) -> Reg:
        """A branch, so that the rare operand costs nothing unless a lane picks it."""
        b = self.b
        (picks,), (usual,) = [self.operand(operand, at) for operand in term.operands[::2]]

        def mixed() -> Reg:
            inside = at.inside(at.addresses)
            for number in self.program.needed(term.operands[1:2], at.values):
                if number not in inside.values:
                    inside.values[number] = self.compute(self.terms[number], inside)
            return b.select(picks, self.operand(term.operands[1], inside)[0], usual)

        any_lane = b.emit("i1", 0, f"call i1 @llvm.vector.reduce.or({picks})")
        return b.branch(any_lane, mixed, lambda: usual) or usual

    def run(self, term: Term, at: _Point) -> Run:
        slot = term.detail
        step = self.steps[slot]
        stride = self.frame.strides[slot][-1] if step is None else step * self.itemsizes[slot]
        return Run(self.b.offset(at.addresses[slot], at.position, stride), term.dtype, step, stride)

    def index(self, run: Run, lanes: int) -> Reg:
        b = self.b
        first = b.convert("ptrtoint", run.address, "i64")
        if run.step == 0:
            return b.spread(first, 1)
        stride = b.spread(first.like(run.stride), lanes)
        return b.op(
            "add", b.spread(first, lanes), b.op("mul", sequence("i64", range(lanes)), stride)
        )

    def serve(self, targets: Sequence[int], at: _Point, states: States, masked: bool) -> States:
        """Feed the Reduces among `targets` and make the Stores, after every load."""
        states = dict(states)
        self.evaluate(self.program.operands_of(targets), at, states=states)
        for number in targets:
            term = self.terms[number]
            if term.op == "Store":
                x = self.operand(term.operands[0], at)
                access.store(self.b, self.run(term, at), at.span, x, self.variant.streams)
                continue
            old = states[number]
            new = self.accumulators[number].combine(old, self.entering(number, at))
            if masked:
                used = access.mask(self.b, at.span)
                new = tuple([self.b.select(used, *pair) for pair in zip(new, old, strict=True)])
            states[number] = new
        return states

    def accumulations_of(self, targets: Sequence[int]) -> list[int]:
        return self.program.find({"Scan"}) + [n for n in targets if self.terms[n].op == "Reduce"]

    def along_vectors(self, at: _Point, states: States, body: _Body) -> States:
        def turn(position: Reg, carried: list[Reg]) -> list[Reg]:
            span = access.span_at(self.b, position, self.length, self.variant.lanes)
            inside = _Point(at.addresses, dict(at.values), span, position)
            return _flat(body(inside, _shaped(carried, states)))

        return _shaped(self.b.loop(self.length, turn, _flat(states), self.variant.lanes), states)

    def along_inner(
        self, at: _Point, states: States, body: _Body, first_size: Reg | None = None
    ) -> States:
        def turn(addresses: Addresses, carried: list[Reg]) -> list[Reg]:
            return _flat(body(at.inside(addresses), _shaped(carried, states)))

        last = self.frame.loops(self.inner_loops, at.addresses, turn, _flat(states), first_size)
        return _shaped(last, states)


_Body = Callable[[_Point, States], States]


def _flat(states: States) -> list[Reg]:
    return [part for state in states.values() for part in state]


def _shaped(parts: Sequence[Reg], like: States) -> States:
    remaining = iter(parts)
    return {number: tuple([next(remaining) for _ in state]) for number, state in like.items()}


class _Rows(_Kernel):
    """Element j of a row, counted through all its reduced axes, accumulates in lane j mod lanes."""

    def write_row(self, row: _Point) -> None:
        if not self.program.accumulations:
            self.write_pass(self.program.stores, row)
            return
        for targets in self.program.passes:
            self.write_pass(targets, row)
        self.serve(self.program.final_stores, row, {}, masked=False)

    def write_pass(self, targets: Sequence[int], row: _Point) -> None:
        roots = self.program.operands_of(targets)
        self.evaluate(roots, row, skipped=self.spanning | self.program.moving_along)

        def vector(at: _Point, states: States) -> States:
            states = self.serve(targets, at, states, masked=True)
            for number in sorted(self.buffers.keys() & at.values.keys() - self.filled):
                if number in self.spanning:
                    whole = Span(at.span.lanes)
                    access.store(self.b, self.buffer(number, at), whole, self.operand(number, at))
                    self.filled.add(number)
            return states

        def stretch(at: _Point, states: States) -> States:
            self.evaluate(roots, at, skipped=self.spanning)
            states = self.along_vectors(at, states, vector)
            if self.inner_loops:
                return {n: self.accumulators[n].rotated(x, self.length) for n, x in states.items()}
            return states

        lanes = SCAN_GROUP if self.program.scans else self.variant.lanes
        first = {n: self.accumulators[n].start(lanes) for n in self.accumulations_of(targets)}
        for number, state in self.along_inner(row, first, stretch).items():
            if self.terms[number].op == "Reduce":
                accumulator = self.accumulators[number]
                row.values[number] = accumulator.leave(accumulator.across_lanes(state))

    def scan(self, number: int, x: Parts, states: States) -> Parts:
        running, states[number] = self.accumulators[number].scan_lanes(states[number], x)
        return self.accumulators[number].leave(running)


class _Columns(_Kernel):
    """It takes the reduced axes in blocks, so that it reads memory along a few rows at a time."""

    def write_row(self, row: _Point) -> None:
        for targets in self.program.passes:
            self.write_pass(targets, row)
            self.filled.update([n for n in targets if self.terms[n].op == "Reduce"])
        if stores := self.program.final_stores:
            self.evaluate(self.program.operands_of(stores), row, skipped=self.spanning)
            self.along_vectors(row, {}, lambda at, _: self.serve(stores, at, {}, masked=False))

    def write_pass(self, targets: Sequence[int], row: _Point) -> None:
        b, loop, whole = self.b, self.inner_loops[0], Span(self.variant.lanes)
        roots, along = self.program.operands_of(targets), self.program.moving_along
        self.evaluate(roots, row, skipped=self.spanning | along)

        def element(at: _Point, states: States) -> States:
            return self.serve(targets, at, states, masked=False)

        def block(start: Reg, _: object) -> None:
            size = b.intrinsic("umin", b.op("sub", self.frame.sizes[loop], start), self.frame.block)
            is_first = b.compare("eq", start, 0)

            def vector(at: _Point, _: States) -> States:
                self.evaluate(roots, at, skipped=along)
                states = {n: self.resume(n, at, is_first) for n in self.accumulations_of(targets)}
                for number, state in self.along_inner(at, states, element, size).items():
                    access.store(b, self.buffer(number, at), whole, state)
                return {}

            self.along_vectors(row.inside(self.frame.moved(row.addresses, loop, start)), {}, vector)

        b.loop(self.frame.sizes[loop], block, step=self.frame.block)

    def buffer(self, number: int, at: _Point) -> Run:
        return super().buffer(number, at)._replace(dtype=self.accumulators[number].dtype)

    def resume(self, number: int, at: _Point, is_first: Reg) -> Parts:
        pairs = zip(self.accumulators[number].start(at.span.lanes), super().recall(number, at))  # noqa: B905
        return tuple([self.b.select(is_first, *pair) for pair in pairs])

    def recall(self, number: int, at: _Point) -> Parts:
        return self.accumulators[number].leave(super().recall(number, at))

    def scan(self, number: int, x: Parts, states: States) -> Parts:
        states[number] = self.accumulators[number].combine(states[number], x)
        return self.accumulators[number].leave(states[number])
