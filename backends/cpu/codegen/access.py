"""Loads and stores of vectors. None touches a byte outside the elements that it is asked for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from opgraph.backends.cpu.codegen.builder import (
    IRBuilder,
    Parts,
    Reg,
    constant,
    integer,
    sequence,
    vector_type,
)
from opgraph.backends.cpu.codegen.casts import element_of
from opgraph.ir import DType
from opgraph.ir import dtypes as dt


class Span(NamedTuple):
    """The lanes of a vector, of which the first `active`, or all, are in use."""

    lanes: int
    active: Reg | None = None
    is_often_partial: bool = False  # so a mask is quicker than a test for whether it needs one

    @property
    def used(self) -> Reg:
        return self.active or integer(self.lanes)


ONE = Span(1)


class Run(NamedTuple):
    """Evenly spaced elements. `step` is their spacing in elements, if the code may rely on it."""

    address: Reg
    dtype: DType
    step: int | None = 1
    stride: Reg | int = 0  # in bytes


def span_at(b: IRBuilder, position: Reg, stop: Reg, lanes: int) -> Span:
    return (
        Span(lanes, b.intrinsic("umin", b.op("sub", stop, position), lanes)) if lanes > 1 else ONE
    )


def mask(b: IRBuilder, span: Span, repeat: int = 1, pattern: int = -1) -> Reg:
    """True for the lanes in use, each `repeat` times, where the bits of `pattern` allow."""
    lanes = span.lanes * repeat
    if not b.target.has_masks:
        count = b.spread(b.convert("trunc", b.op("mul", span.used, repeat), "i32"), lanes)
        return b.compare("sgt", count, sequence("i32", range(lanes)))
    count = b.convert("zext", b.op("mul", span.used, repeat), f"i{max(lanes, 64)}")
    if lanes < 64:
        bits = b.op("sub", b.op("shl", count.like(1), count), 1)
    else:
        bits = b.op("lshr", count.like(-1), b.op("sub", count.like(lanes), count))
    bits = b.op("and", bits, pattern)
    bits = b.convert("trunc", bits, f"i{lanes}")
    return b.emit("i1", lanes, f"bitcast {bits} to <{lanes} x i1>")


def load(b: IRBuilder, run: Run, span: Span) -> Parts:
    if run.step == 0:
        span = ONE
    return _unpacked(b, _load_raw(b, run, span), run.dtype)


def store(b: IRBuilder, run: Run, span: Span, x: Parts, streaming: bool = False) -> None:
    """With `streaming`, whole aligned vectors go past the caches."""
    raw = _packed(b, x, run.dtype)
    if not (streaming and run.step == 1 and span.active is None and span.lanes > 1):
        _store_raw(b, run, span, raw)
        return
    alignment = min(raw.lanes * raw.bits // 8, b.target.vector_bytes)
    misaligned = b.op("and", b.convert("ptrtoint", run.address, "i64"), alignment - 1)
    b.branch(
        b.compare("ne", misaligned, 0),
        lambda: _store_raw(b, run, span, raw),
        lambda: b.do(f"store {raw}, {run.address}, align {alignment}, !nontemporal !{{i32 1}}"),
    )


def prefetch(b: IRBuilder, run: Run, span: Span, distance: Reg | int, soon: bool = False) -> None:
    """Prefetch `distance` bytes ahead of the run. A prefetch never faults."""
    ahead = b.offset(run.address, distance)
    for line in range(0, span.lanes * run.dtype.itemsize * abs(run.step or 0), 64):
        b.do(f"call void @llvm.prefetch({b.offset(ahead, line)}, i32 0, i32 {2 + soon}, i32 1)")


def take(
    b: IRBuilder, run: Run, span: Span, picks: Reg, stride: Reg, bound: Reg, fault: Reg
) -> Parts:
    """Gather: each lane loads `picks * stride` bytes past its place. A pick >= `bound` faults."""

    def checked(address: Reg, pick: Reg) -> Reg:
        def report() -> None:
            place = b.convert("inttoptr", fault, "ptr")
            b.store(pick, place)
            b.store(bound, b.offset(place, 8))

        b.fault_if(b.compare("uge", pick, bound), report)
        return b.offset(address, pick, stride)

    if picks.lanes == 1:
        pick = b.convert("sext", b.first_lane(picks), "i64")
        return load(b, run._replace(address=checked(run.address, pick)), span)

    def locate(spilled: Reg, lane: Reg) -> Reg:
        pick = b.load("i64", 0, b.offset(spilled, lane, 8))
        return checked(b.offset(run.address, lane, run.stride), pick)

    def by_lanes() -> Reg:
        return _gather(
            b, run.dtype, span, partial(locate, b.spill(b.convert("sext", picks, "i64")))
        )

    def narrow(x: Reg) -> Reg:
        return b.spread(b.convert("trunc", x, "i32"), span.lanes)

    def at_once() -> Reg:
        steps = b.op("mul", sequence("i32", range(span.lanes)), narrow(stride.like(run.stride)))
        return _gather_near(b, run, b.op("add", steps, b.op("mul", narrow(picks), narrow(stride))))

    if span.active or run.dtype.is_complex:
        return _unpacked(b, by_lanes(), run.dtype)
    # Offsets of 32 bits are much quicker. Where they might overflow, no pick counts as near.
    across = b.op("mul", _magnitude(b, stride.like(run.stride)), span.lanes)
    reach = b.op("add", across, b.op("mul", b.intrinsic("umax", _magnitude(b, stride), 1), bound))
    near = b.select(b.compare("uge", reach, 2**31), 0, bound)
    near = b.spread(b.convert("trunc", near, picks.element), span.lanes)
    gathered = b.branch(b.any_lane(b.compare("uge", picks, near)), by_lanes, at_once)
    assert gathered
    return _unpacked(b, gathered, run.dtype)


def _magnitude(b: IRBuilder, x: Reg) -> Reg:
    return b.intrinsic("abs", x, Reg("i1", 0, "false"))


def _gather_near(b: IRBuilder, run: Run, offsets: Reg) -> Reg:
    """The elements that lie `offsets` bytes from the run's address."""
    element, lanes = _raw_type(run.dtype, offsets.lanes)
    if b.target.has_masks:
        addresses = b.emit("ptr", lanes, f"getelementptr i8, {run.address}, {offsets}")
        kind, every = vector_type(element, lanes), constant("i1", lanes, 1)
        return b.emit(
            element, lanes, f"call {kind} @llvm.masked.gather({addresses}, {every}, {kind} poison)"
        )
    # Offsets from 2 GiB further back have no sign to extend.
    origin, offsets = b.offset(run.address, -(2**31)), b.op("xor", offsets, 2**31)
    gathered = Reg(element, lanes, "poison")
    for lane in range(lanes):
        offset = b.emit("i32", 0, f"extractelement {offsets}, i32 {lane}")
        item = b.load(element, 0, b.offset(origin, b.convert("zext", offset, "i64")))
        gathered = b.emit(element, lanes, f"insertelement {gathered}, {item}, i32 {lane}")
    return gathered


def _raw_type(dtype: DType, lanes: int) -> tuple[str, int]:
    return "i8" if dtype is dt.bool_ else element_of(dtype), lanes * (1 + dtype.is_complex)


def _unpacked(b: IRBuilder, raw: Reg, dtype: DType) -> Parts:
    if dtype.is_complex:
        return tuple([b.shuffle(raw, raw, range(part, raw.lanes, 2)) for part in (0, 1)])
    return (b.compare("ne", raw, 0) if dtype is dt.bool_ else raw,)


def _packed(b: IRBuilder, x: Parts, dtype: DType) -> Reg:
    if dtype.is_complex:
        lanes = x[0].lanes
        return b.shuffle(x[0], x[1], [n // 2 + n % 2 * lanes for n in range(2 * lanes)])
    return b.convert("zext", x[0], "i8") if dtype is dt.bool_ else x[0]


def _load_raw(b: IRBuilder, run: Run, span: Span) -> Reg:
    element, lanes = _raw_type(run.dtype, span.lanes)

    def whole() -> Reg:
        return b.load(element, lanes, run.address)

    def by_lanes() -> Reg:
        return _gather(b, run.dtype, span, lambda lane: b.offset(run.address, lane, run.stride))

    def masked(address: Reg, used: Reg) -> Reg:
        kind = vector_type(element, used.lanes)
        call = f"call {kind} @llvm.masked.load({address}, {used}, {kind} zeroinitializer)"
        return b.emit(element, used.lanes, call)

    def by_mask() -> Reg:
        return masked(run.address, mask(b, span, lanes // span.lanes))

    if span.lanes == 1 or (run.step == 1 and span.active is None):
        return whole()
    if run.step == 2:
        every_other = masked(run.address, mask(b, span, 2, pattern=(1 << 2 * lanes) // 3))
        return b.shuffle(every_other, every_other, range(0, 2 * lanes, 2))
    if run.step == -1:
        used = b.intrinsic("vector.reverse", mask(b, span))
        lowest = b.offset(run.address, (1 - lanes) * run.dtype.itemsize)
        return b.intrinsic("vector.reverse", masked(lowest, used))
    if run.step != 1:
        return by_lanes()
    partly = by_mask if b.target.can_mask(run.dtype.itemsize) else by_lanes
    if b.target.has_masks or (span.is_often_partial and partly is by_mask):
        return by_mask()
    loaded = b.branch(b.compare("ult", span.used, span.lanes), partly, whole)
    assert loaded
    return loaded


def _store_raw(b: IRBuilder, run: Run, span: Span, raw: Reg) -> None:
    def whole() -> None:
        b.store(raw, run.address)

    def by_mask() -> None:
        used = mask(b, span, raw.lanes // span.lanes)
        b.do(f"call void @llvm.masked.store({raw}, {run.address}, {used})")

    def by_lanes() -> None:
        spilled = b.spill(raw)

        def one_lane(lane: Reg, _: object) -> None:
            item = b.load(
                f"i{8 * run.dtype.itemsize}", 0, b.offset(spilled, lane, run.dtype.itemsize)
            )
            b.store(item, b.offset(run.address, lane, run.stride))

        b.loop(span.used, one_lane)

    if span.lanes == 1 or (run.step == 1 and span.active is None):
        whole()
    elif run.step != 1:
        by_lanes()
    elif b.target.has_masks:
        by_mask()
    else:
        partly = by_mask if b.target.can_mask(run.dtype.itemsize) else by_lanes
        b.branch(b.compare("ult", span.used, span.lanes), partly, whole)


def _gather(b: IRBuilder, dtype: DType, span: Span, locate: Callable[[Reg], Reg]) -> Reg:
    element, lanes = _raw_type(dtype, span.lanes)
    gathered = b.spill(Reg(element, lanes, "zeroinitializer"))

    def one_lane(lane: Reg, _: object) -> None:
        item = b.load(f"i{8 * dtype.itemsize}", 0, locate(lane))
        b.store(item, b.offset(gathered, lane, dtype.itemsize))

    b.loop(span.used, one_lane)
    return b.load(element, lanes, gathered)
