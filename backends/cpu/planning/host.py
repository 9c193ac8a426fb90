"""Steps that Python takes, on a plan's own memory: sorts, Fourier transforms and recurrences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from opgraph.backends.cpu.planning import sorting
from opgraph.backends.cpu.planning.nests import Operand, Region
from opgraph.backends.cpu.planning.recurrences import repeat_step
from opgraph.ir import DType, Node
from opgraph.ir.graph import Array
from opgraph.l0.helpers.recurrence import STEPS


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


def _fourier(x: Array, out: Array, normalized: bool, onesided: bool, return_complex: bool) -> None:
    transform = np.fft.rfft if onesided else np.fft.fft
    with np.errstate(all="ignore"):
        # With no factor to apply, NumPy goes through float64 and takes three times as long.
        norm: Any = "ortho" if normalized else "forward"
        spectrum = transform(x, axis=-2, norm=norm, out=out if return_complex else None)
        if not return_complex:
            out[..., 0], out[..., 1] = spectrum.real, spectrum.imag
        if not normalized:
            out *= x.shape[-2]


# By primitive. Each takes the operands, the result and the attributes.
_FUNCTIONS: dict[str, Callable[..., None]] = {
    "Argsort": sorting.stable_argsort,
    "PartialArgsort": sorting.partial_argsort,
    "OrderStatistic": sorting.order_statistic,
    "Lexsort": sorting.lexsort,
    "Fourier": _fourier,
}


def function_for(node: Node) -> Callable[..., None]:
    if node.op in STEPS:
        return partial(repeat_step, STEPS[node.op])
    return partial(_FUNCTIONS[node.op.name], **node.attrs)
