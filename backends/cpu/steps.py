"""The steps of a scheduled graph, and the buffers between them. Sizes may still be named."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from opgraph.backends.cpu.indexing import Index, Position, flattened
from opgraph.backends.cpu.program import Program
from opgraph.ir import Dim, DType, Node, Shape


@dataclass(eq=False)
class Buffer:
    """An input with its caller's strides, or a dense result or intermediate."""

    shape: Shape
    dtype: DType
    argument: int | None = None  # its place among the inputs, then the results


class Access(NamedTuple):
    buffer: Buffer | None  # None for an Iota
    positions: Index
    flat: bool = False  # the index is one row-major position

    def position(self) -> Position:
        """In row-major order."""
        assert self.buffer
        return self.positions[0] if self.flat else flattened(self.positions, self.buffer.shape)


class TakenStride(NamedTuple):
    """A scalar: the stride of a slot along the axis after the last, where a Take's index walks."""

    slot: int


@dataclass(eq=False)
class Step:
    accesses: list[Access]
    written: set[int]  # positions in `accesses`
    group: int | None

    def reads(self, buffer: Buffer) -> list[Access]:
        numbered = enumerate(self.accesses)
        return [x for slot, x in numbered if x.buffer is buffer and slot not in self.written]

    def slot_writing(self, buffer: Buffer) -> int | None:
        return next((slot for slot in self.written if self.accesses[slot].buffer is buffer), None)

    @property
    def may_fail(self) -> bool:
        return False


@dataclass(eq=False)
class Nest(Step):
    """Loops around a program, whose slots are the accesses."""

    program: Program
    sizes: Shape
    reduced: tuple[int, ...] = ()  # or scanned
    scalars: tuple[Dim | TakenStride, ...] = ()
    sequential: bool = False  # it accumulates strictly element by element

    @property
    def may_fail(self) -> bool:
        return bool(self.program.find({"Take"}))


@dataclass(eq=False)
class HostStep(Step):
    """A MatMul or Argsort. It accesses its operands, then its result, each by its own axes."""

    node: Node


@dataclass
class Schedule:
    inputs: list[Buffer]
    steps: list[Step]
    fault: Buffer  # where a Take leaves the index that it refuses, and the bound

    @cached_property
    def flattened_inputs(self) -> list[Buffer]:
        """Those reached by row-major position, which takes a copy unless they are dense."""
        return [buffer for buffer in self.inputs if buffer in self._flattened]

    @cached_property
    def written(self) -> set[Buffer | None]:
        return {step.accesses[slot].buffer for step in self.steps for slot in step.written}

    @cached_property
    def staging(self) -> set[Buffer | None]:
        """The intermediates that host steps read, and whose layout nothing relies on."""
        hosts = [step for step in self.steps if isinstance(step, HostStep)]
        read = {access.buffer for step in hosts for access in step.accesses[:-1]}
        written = {step.accesses[-1].buffer for step in hosts}
        return {x for x in read - written - self._flattened if x and x.argument is None}

    @cached_property
    def _flattened(self) -> set[Buffer | None]:
        return {access.buffer for step in self.steps for access in step.accesses if access.flat}
