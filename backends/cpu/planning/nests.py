"""Loop nests whose sizes and strides are numbers."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opgraph.backends.cpu.body import KernelBody
from opgraph.backends.cpu.native.runtime import WORKSPACE
from opgraph.ir import Shape

SizesOf = Callable[[Shape], tuple[int, ...]]  # puts in the named sizes


@dataclass(eq=False, slots=True)
class Region:
    """A block of memory: an argument, or a part of the workspace or of a thread's scratch."""

    base: int = WORKSPACE  # or SCRATCH, or an argument's number
    size: int = 0
    offset: int = 0
    is_cold: bool = False  # an input that the others push out of the caches between calls


class Operand(NamedTuple):
    """An offset into a region and a stride for each loop, in bytes. An Iota has no region."""

    region: Region | None
    offset: int
    strides: Sequence[int]

    @property
    def is_cold(self) -> bool:
        return self.region is not None and self.region.is_cold


class Order(enum.Enum):
    """How the elements of a row accumulate."""

    ANY = "every order gives the same result"
    LANES = "element j goes to lane j mod lanes, and the lanes are combined by halves"
    SEQUENTIAL = "one after another"


class BoundNest(NamedTuple):
    """A kernel's body in loops of known sizes."""

    body: KernelBody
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


def temporary_along(sizes: Sequence[int], axes: Sequence[int], itemsize: int) -> Operand:
    """A temporary that is dense along these loops, in this order, with stride 0 on the others."""
    dense = temporary([sizes[axis] for axis in axes], itemsize)
    strides = dict(zip(axes, dense.strides, strict=True))
    return dense._replace(strides=[strides.get(axis, 0) for axis in range(len(sizes))])
