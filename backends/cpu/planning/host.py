"""Steps that NumPy takes, on a plan's own memory: sorts, and the products that go to BLAS."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from opgraph.backends.cpu.planning.nests import Operand, Region
from opgraph.ir import DType
from opgraph.ir.graph import Array

_PANEL_BYTES = 2**24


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


def multiply(x: Array, y: Array, out: Array) -> None:
    """np.matmul, kept from its special cases, which round differently or copy too much."""
    if (
        x.shape[-2] == y.shape[-1]
        and x.strides[-2:] == y.strides[:-3:-1]
        and np.may_share_memory(x, y)
    ):
        y = y.copy()  # NumPy has another routine for a matrix times its own transpose
    # NumPy would copy a misaligned factor whole, and transpose it on the way.
    columns = y.shape[-1]
    width = -(-columns // (1 if y.flags.aligned else -(-y.nbytes // _PANEL_BYTES)))
    with np.errstate(all="ignore"):
        for start in range(0, columns, width):
            panel = y[..., start : start + width]
            panel = panel if y.flags.aligned else panel.copy(order="K")
            np.matmul(x, panel, out=out[..., start : start + width])
