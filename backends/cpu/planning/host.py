"""Steps that NumPy takes, on a plan's own memory: sorts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from opgraph.backends.cpu.planning.nests import Operand, Region
from opgraph.ir import DType
from opgraph.ir.graph import Array


class HostArray(NamedTuple):
    """An array in a plan's memory, whose address is known only when the plan runs."""

    operand: Operand
    shape: tuple[int, ...]
    dtype: DType

    def array(self, address_of: Callable[[Region], int]) -> Array:
        region, offset, strides = self.operand
        assert region
        interface = {
            "data": (address_of(region) + offset, False),
            "shape": self.shape,
            "strides": tuple(strides),
            "typestr": self.dtype.numpy.str,
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


class HostCall(NamedTuple):
    function: Callable[..., None]
    tensors: Sequence[HostArray]

    @property
    def regions(self) -> list[Region | None]:
        return [tensor.operand.region for tensor in self.tensors]

    def run(self, address_of: Callable[[Region], int]) -> None:
        self.function(*[tensor.array(address_of) for tensor in self.tensors])
