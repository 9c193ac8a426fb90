"""Loop nests whose sizes and strides are numbers."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opgraph.backends.cpu.program import Program
from opgraph.backends.cpu.runtime import WORKSPACE


@dataclass(eq=False, slots=True)
class Region:
    """Memory that is found from one base when the plan runs."""

    base: int = WORKSPACE  # or the place of a data pointer
    size: int = 0
    offset: int = 0


class Operand(NamedTuple):
    """All in bytes. Without a region, its address is a mere number."""

    region: Region | None
    offset: int
    strides: Sequence[int]


class Order(enum.Enum):
    """How the elements of a row accumulate."""

    ANY = "it does not show in the bits"
    LANES = "element j goes to lane j mod lanes, and the lanes are combined by halves"
    SEQUENTIAL = "one after another"


class Loops(NamedTuple):
    program: Program
    sizes: Sequence[int]
    operands: dict[int, Operand]  # by slot
    reduced: Sequence[int] = ()
    scalars: Sequence[int] = ()
    order: Order = Order.ANY


def dense_strides(shape: Sequence[int], itemsize: int) -> list[int]:
    strides = [itemsize] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return strides


def temporary(shape: Sequence[int], itemsize: int) -> Operand:
    return Operand(Region(size=math.prod(shape) * itemsize), 0, dense_strides(shape, itemsize))
