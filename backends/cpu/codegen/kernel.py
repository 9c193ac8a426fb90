"""The base of `Rows` and `Columns`: writes a body's terms, and the loops around them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from opgraph.backends.cpu.body import ACCUMULATIONS, KernelBody
from opgraph.backends.cpu.codegen import access, arithmetic
from opgraph.backends.cpu.codegen.access import ONE, Run, Span
from opgraph.backends.cpu.codegen.accumulators import Accumulator
from opgraph.backends.cpu.codegen.builder import IRBuilder, Parts, Reg, constant, integer, sequence
from opgraph.backends.cpu.codegen.frame import PADDING, Addresses, Frame, Reach, Style, Variant
from opgraph.passes.fusion.launches import Term

States = dict[int, Parts]  # of accumulations, by term


class Point(NamedTuple):
    """A place in the loops, and the terms known there."""

    addresses: Addresses
    values: dict[int, Parts]
    span: Span = ONE
    position: Reg = integer(0)  # along the vector loop

    def inside(self, addresses: Addresses) -> Point:
        return self._replace(addresses=addresses, values=dict(self.values))


class KernelWriter:
    def __init__(self, b: IRBuilder, body: KernelBody, variant: Variant) -> None:
        self.b = b
        self.body = body
        self.terms = body.terms
        self.variant = variant
        self.frame = Frame(b, body, variant)
        self.length = self.frame.sizes[-1]
        if variant.padded:
            self.length = b.op("and", b.op("add", self.length, variant.wide - 1), -variant.wide)
        self.inner_loops = range(variant.outer, variant.outer + variant.inner)
        self.steps = dict(zip(body.slots, variant.steps, strict=True))
        self.itemsizes = dict(zip(body.slots, body.itemsizes, strict=True))
        self.accumulators = {n: Accumulator(b, self.terms[n]) for n in body.accumulations}
        spanning = {slot for slot, step in self.steps.items() if step != 0}
        rows = variant.style is Style.ROWS
        self.spanning = body.moving(spanning, {"Scan"} if rows else ACCUMULATIONS)
        self.buffers: dict[int, Reg] = {}
        self.filled: set[int] = set()  # the terms that can be read from their buffers by now
        self.padded = b.op("and", b.op("add", self.length, 2 * PADDING - 1), -PADDING)
        address = self.frame.scratch
        for number in variant.style.saved(body, variant.keeps):
            self.buffers[number] = address
            address = b.offset(
                address, self.padded, variant.banks * self.terms[number].dtype.itemsize
            )

    def write(self) -> None:
        start = Point(self.frame.addresses, {})
        varying = self.body.moving(self.body.slots, ACCUMULATIONS)
        self.evaluate(range(len(self.terms)), start, skipped=varying)

        def row(addresses: Addresses, _: object) -> None:
            self.write_row(start.inside(addresses))

        self.frame.loops(range(self.variant.outer), start.addresses, row)

    def write_row(self, row: Point) -> None:
        raise NotImplementedError

    def scan(self, number: int, x: Parts, states: States) -> Parts:
        raise NotImplementedError

    def recall(self, number: int, at: Point) -> Parts:
        """Load a term that an earlier pass saved in the scratch."""
        return access.load(self.b, self.buffer(number, at), Span(at.span.lanes))

    def buffer(self, number: int, at: Point) -> Run:
        dtype = self.terms[number].dtype
        return Run(self.b.offset(self.buffers[number], at.position, dtype.itemsize), dtype)

    def evaluate(
        self,
        targets: Iterable[int],
        at: Point,
        skipped: Container[int] = (),
        states: States | None = None,
    ) -> None:
        for number in self.body.needed(targets, self.filled.union(at.values)):
            if number in at.values or number in skipped or number in self.body.rare:
                continue
            term = self.terms[number]
            if number in self.filled:
                at.values[number] = self.recall(number, at)
            elif term.op == "Scan":
                assert states is not None
                at.values[number] = self.scan(number, self.entering(number, at), states)
            else:
                at.values[number] = self.compute(term, at)

    def operand(self, number: int, at: Point) -> Parts:
        return tuple([self.b.spread(part, at.span.lanes) for part in at.values[number]])

    def entering(self, number: int, at: Point) -> Parts:
        """An accumulation's operand, in the form that its accumulator holds."""
        return self.accumulators[number].enter(self.operand(self.terms[number].operands[0], at))

    def compute(self, term: Term, at: Point) -> Parts:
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

    def select_rare(self, term: Term, at: Point) -> Reg:
        """SelectRare as a branch, so that its rare operand costs nothing unless a lane picks it."""
        b = self.b
        (picks,), (usual,) = [self.operand(operand, at) for operand in term.operands[::2]]

        def mixed() -> Reg:
            inside = at.inside(at.addresses)
            for number in self.body.needed(term.operands[1:2], at.values):
                if number not in inside.values:
                    inside.values[number] = self.compute(self.terms[number], inside)
            return b.select(picks, self.operand(term.operands[1], inside)[0], usual)

        return b.branch(b.any_lane(picks), mixed, lambda: usual) or usual

    def run(self, term: Term, at: Point) -> Run:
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

    def serve(self, targets: Sequence[int], at: Point, states: States, masked: bool) -> States:
        """Feed the Reduces among `targets` and make the Stores, after every load."""
        states = dict(states)
        self.evaluate(self.body.operands_of(targets), at, states=states)
        for number in targets:
            term = self.terms[number]
            if term.op == "Store":
                x = self.operand(term.operands[0], at)
                access.store(
                    self.b, self.run(term, at), at.span, x, self.variant.reach is Reach.STREAM
                )
                continue
            old = states[number]
            new = self.accumulators[number].fed(old, self.entering(number, at))
            if masked and at.span.active:
                used = access.mask(self.b, at.span)
                new = tuple([self.b.select(used, *pair) for pair in zip(new, old, strict=True)])
            states[number] = new
        return states

    def accumulations_of(self, targets: Sequence[int]) -> list[int]:
        return self.body.find({"Scan"}) + [n for n in targets if self.terms[n].op == "Reduce"]

    def in_batch(self, states: States, walk: Callable[[States], States]) -> States:
        """Run `walk` with fresh float32 sums for the batched Reduces, and add those to `states`."""
        totals = {n: states[n] for n in self.body.batched if n in states}
        empty = {n: (constant("float", total.lanes, 0),) for n, (total,) in totals.items()}
        states = walk(states | empty)
        return states | {
            n: self.accumulators[n].with_batch(x, states[n]) for n, x in totals.items()
        }

    def along_vectors(
        self,
        at: Point,
        states: States,
        each: Turn,
        start: Reg | None = None,
        stop: Reg | None = None,
    ) -> States:
        """The vector loop from `start` to `stop`: wide turns without masks, and then the rest."""
        b, wide, stop = self.b, self.variant.wide, stop or self.length
        if wide:
            first = start or integer(0)
            start = b.op("add", first, b.op("and", b.op("sub", stop, first), -wide))
            states = self.vector_loop(at, states, each, first, start, wide)
        if self.variant.padded:
            return states
        return self.vector_loop(at, states, each, start, stop)

    def loop(
        self,
        states: States,
        each: Callable[[Reg, States], States],
        start: Reg | None,
        stop: Reg,
        step: int,
        until: Callable[[list[Reg]], Reg] | None = None,
    ) -> States:
        def turn(position: Reg, carried: list[Reg]) -> list[Reg]:
            return _flat(each(position, _shaped(carried, states)))

        return _shaped(self.b.loop(stop, turn, _flat(states), step, start, until), states)

    def vector_loop(
        self, at: Point, states: States, each: Turn, start: Reg | None, stop: Reg, wide: int = 0
    ) -> States:
        lanes = wide or self.variant.lanes

        def turn(position: Reg, states: States) -> States:
            if self.variant.overlaps and not wide:
                position = self.b.intrinsic("smin", position, self.b.op("sub", stop, lanes))
            is_whole = wide or self.variant.overlaps
            span = Span(lanes) if is_whole else access.span_at(self.b, position, stop, lanes)
            return each(Point(at.addresses, dict(at.values), span, position), states)

        def is_settled(carried: list[Reg]) -> Reg:
            (number,) = states
            return self.accumulators[number].is_settled(carried[0])

        may_stop = wide and states and self.body.may_stop_early
        return self.loop(states, turn, start, stop, lanes, is_settled if may_stop else None)

    def prefetch(self, at: Point, distance: Callable[[int], Reg | int]) -> None:
        """Prefetch each operand that is walked, `distance(slot)` bytes ahead."""
        if self.variant.reach is Reach.CACHE or (self.variant.wide and at.span.active):
            return
        wanted = ("Load",) if self.variant.reach is Reach.STREAM else ("Load", "Store")
        for term in self.body.accesses:
            if term.op in wanted and (term.detail in self.body.along or not self.body.along):
                access.prefetch(self.b, self.run(term, at), at.span, distance(term.detail))

    def along_inner(
        self, at: Point, states: States, each: Turn, first: tuple[Reg, int] | None = None
    ) -> States:
        def turn(addresses: Addresses, carried: list[Reg]) -> list[Reg]:
            return _flat(each(at.inside(addresses), _shaped(carried, states)))

        last = self.frame.loops(self.inner_loops, at.addresses, turn, _flat(states), first)
        return _shaped(last, states)


Turn = Callable[[Point, States], States]


def _flat(states: States) -> list[Reg]:
    return [part for state in states.values() for part in state]


def _shaped(parts: Sequence[Reg], like: States) -> States:
    remaining = iter(parts)
    return {number: tuple([next(remaining) for _ in state]) for number, state in like.items()}
