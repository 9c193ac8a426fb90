"""Writes one LLVM function as text, already in SSA form, so that no optimizer need run."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from opgraph.backends.cpu.native.llvm import Processor

_BITS = {"half": 16, "float": 32, "double": 64, "ptr": 64}
_RARELY = '!prof !{!"branch_weights", i32 1, i32 1000}'


class Reg(NamedTuple):
    """An LLVM value: a vector, or with no lanes a scalar."""

    element: str
    lanes: int
    name: str

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    @property
    def bits(self) -> int:
        return _BITS.get(self.element) or int(self.element[1:])

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    def like(self, number: Reg | float) -> Reg:
        return number if isinstance(number, Reg) else constant(self.element, self.lanes, number)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


# A value of any dtype: one register, or a complex number's two.
Parts = tuple[Reg, ...]


def vector_type(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes else element


def constant(element: str, lanes: int, number: float) -> Reg:
    if element in ("float", "double"):
        text = "0x" + struct.pack(">d", number).hex()
    else:
        text = str(int(number) % (1 << int(element[1:])))
    return Reg(element, lanes, f"splat ({element} {text})" if lanes else text)


def integer(number: int) -> Reg:
    return constant("i64", 0, number)


def sequence(element: str, numbers: Iterable[int]) -> Reg:
    items = [f"{element} {number}" for number in numbers]
    return Reg(element, len(items), f"<{', '.join(items)}>")


class IRBuilder:
    def __init__(self, target: Processor) -> None:
        self.target = target
        self.declarations: set[str] = set()
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._serials = itertools.count()
        self._block = "entry"

    def text(self) -> str:
        """The module, whose function `kernel` takes a frame, and returns 0 unless it faults."""
        head = [*sorted(self.declarations), "define i64 @kernel(ptr %frame) nounwind {", "entry:"]
        return "\n".join([*head, *self._stack, *self._lines, "  ret i64 0", "}", ""])

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def emit(self, element: str, lanes: int, instruction: str) -> Reg:
        name = f"%v{next(self._serials)}"
        self._lines.append(f"  {name} = {instruction}")
        return Reg(element, lanes, name)

    def op(self, name: str, x: Reg, y: Reg | float) -> Reg:
        return self.emit(x.element, x.lanes, f"{name} {x}, {x.like(y).name}")

    def compare(self, predicate: str, x: Reg, y: Reg | float) -> Reg:
        kind = "fcmp" if x.is_float else "icmp"
        return self.emit("i1", x.lanes, f"{kind} {predicate} {x}, {x.like(y).name}")

    def select(self, condition: Reg, x: Reg | float, y: Reg) -> Reg:
        return self.emit(y.element, y.lanes, f"select {condition}, {y.like(x)}, {y}")

    def convert(self, how: str, x: Reg, element: str) -> Reg:
        if x.element == element:
            return x
        return self.emit(element, x.lanes, f"{how} {x} to {vector_type(element, x.lanes)}")

    def intrinsic(self, name: str, x: Reg, *others: Reg | float) -> Reg:
        operands = ", ".join([str(x.like(operand)) for operand in (x, *others)])
        return self.emit(x.element, x.lanes, f"call {x.type} @llvm.{name}({operands})")

    def shuffle(self, x: Reg, y: Reg, picks: Iterable[int]) -> Reg:
        picks = list(picks)
        if picks == list(range(x.lanes)):
            return x
        order = sequence("i32", picks)
        return self.emit(x.element, order.lanes, f"shufflevector {x}, {y}, {order}")

    def spread(self, x: Reg, lanes: int) -> Reg:
        """Broadcast a scalar, or a vector of one lane, to every lane."""
        if x.lanes == lanes or x.name.startswith("splat"):
            return x._replace(lanes=lanes)
        if x.element == "i1":  # LLVM would shuffle a mask anew, bit by bit, in every turn of a loop
            return self.compare("ne", self.spread(self.convert("sext", x, "i32"), lanes), 0)
        if not x.lanes:
            x = self.emit(x.element, 1, f"insertelement <1 x {x.element}> poison, {x}, i32 0")
        zeros = f"<{lanes} x i32> zeroinitializer"
        return self.emit(x.element, lanes, f"shufflevector {x}, {x.type} poison, {zeros}")

    def first_lane(self, x: Reg) -> Reg:
        return self.emit(x.element, 0, f"extractelement {x}, i32 0")

    def any_lane(self, mask: Reg) -> Reg:
        return self.emit("i1", 0, f"call i1 @llvm.vector.reduce.or({mask})")

    def offset(self, address: Reg, count: Reg | int, stride: Reg | int = 1) -> Reg:
        """`address` plus `count` times `stride` bytes."""
        count = integer(0).like(count)
        distance = count if stride == 1 else self.op("mul", count, stride)
        return self.emit("ptr", 0, f"getelementptr i8, {address}, {distance}")

    def load(self, element: str, lanes: int, address: Reg) -> Reg:
        return self.emit(element, lanes, f"load {vector_type(element, lanes)}, {address}, align 1")

    def reload(self, element: str, address: Reg) -> Reg:
        """Load a scalar here and now: LLVM may not move the load, or keep the value instead."""
        return self.emit(element, 0, f"load volatile {element}, {address}, align 1")

    def store(self, x: Reg, address: Reg) -> None:
        self.do(f"store {x}, {address}, align 1")

    def stack_space(self, size: int) -> Reg:
        name = f"%v{next(self._serials)}"
        self._stack.append(f"  {name} = alloca [{size} x i8], align 16")
        return Reg("ptr", 0, name)

    def spill(self, x: Reg) -> Reg:
        """The address of a copy of `x`."""
        address = self.stack_space(x.lanes * x.bits // 8)
        self.store(x, address)
        return address

    def _label(self, purpose: str) -> str:
        return f"{purpose}{next(self._serials)}"

    def _enter(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    def loop(
        self,
        stop: Reg,
        each: Callable[[Reg, list[Reg]], Sequence[Reg] | None],
        carried: Sequence[Reg] = (),
        step: Reg | int = 1,
        start: Reg | None = None,
        until: Callable[[list[Reg]], Reg] | None = None,
    ) -> list[Reg]:
        """A loop that counts up to below `stop`, and gives the last `carried` values.

        `each` writes a turn and gives the next values; `until` may end the loop on seeing them.
        Without a `start`, it counts from 0 and runs at least once.
        """
        before, head, after = self._block, self._label("loop"), self._label("done")
        if start:
            self.do(f"br {self.compare('slt', start, stop)}, label %{head}, label %{after}")
        else:
            self.do(f"br label %{head}")
        self._enter(head)
        first = [start or integer(0), *carried]
        phis_at = len(self._lines)
        phis = [self.emit(x.element, x.lanes, f"phi {x.type}") for x in first]
        results = list(each(phis[0], phis[1:]) or ())
        following = self.op("add nuw nsw", phis[0], step)
        again = self.compare("slt", following, stop)
        if until:
            again = self.select(until(results), 0, again)
        for line, (old, new) in enumerate(zip(first, [following, *results], strict=True), phis_at):
            self._lines[line] += f" [{old.name}, %{before}], [{new.name}, %{self._block}]"
        self.do(f"br {again}, label %{head}, label %{after}")
        last = self._block
        self._enter(after)
        if not start:
            return results
        return [
            self.emit(
                x.element, x.lanes, f"phi {x.type} [{x.name}, %{before}], [{y.name}, %{last}]"
            )
            for x, y in zip(carried, results, strict=True)
        ]

    def branch(
        self, condition: Reg, rare: Callable[[], Reg | None], usual: Callable[[], Reg | None]
    ) -> Reg | None:
        """Run `rare` if the condition holds and `usual` if not, and give what it gives."""
        labels, after = (self._label("rare"), self._label("usual")), self._label("join")
        self.do(f"br {condition}, label %{labels[0]}, label %{labels[1]}, {_RARELY}")
        arrivals = []
        for label, arm in zip(labels, (rare, usual), strict=True):
            self._enter(label)
            if result := arm():
                arrivals.append(f"[{result.name}, %{self._block}]")
            self.do(f"br label %{after}")
        self._enter(after)
        if result is None:
            return None
        return self.emit(result.element, result.lanes, f"phi {result.type} {', '.join(arrivals)}")

    def fault_if(self, condition: Reg, report: Callable[[], None]) -> None:
        fault, after = self._label("fault"), self._label("fine")
        self.do(f"br {condition}, label %{fault}, label %{after}, {_RARELY}")
        self._enter(fault)
        report()
        self.do("ret i64 1")
        self._enter(after)
