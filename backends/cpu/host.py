"""The two steps that NumPy takes: large matrix products, for its BLAS, and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from opgraph.backends.cpu.loops import Loops, Operand, Region, dense_strides, temporary
from opgraph.backends.cpu.program import copying, multiplying
from opgraph.ir import DType
from opgraph.ir.graph import Array

# Up to this many multiplications BLAS has code of its own for each layout, with other last bits.
_UNPACKED_PRODUCT = 2**20
_PANEL_BYTES = 2**24


class Tensor(NamedTuple):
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

    def dense(self, shape: tuple[int, ...]) -> Tensor:
        """The same memory, which is dense, in this shape."""
        strides = dense_strides(shape, self.dtype.itemsize)
        return Tensor(self.operand._replace(strides=strides), shape, self.dtype)

    def is_dense(self) -> bool:
        dense = dense_strides(self.shape, self.dtype.itemsize)
        axes = zip(self.shape, self.operand.strides, dense, strict=True)
        return all(size == 1 or stride == wanted for size, stride, wanted in axes)


class HostCall(NamedTuple):
    function: Callable[..., None]
    tensors: Sequence[Tensor]

    @property
    def regions(self) -> list[Region | None]:
        return [tensor.operand.region for tensor in self.tensors]

    def run(self, address_of: Callable[[Region], int]) -> None:
        self.function(*[tensor.array(address_of) for tensor in self.tensors])


def argsort(x: Tensor, out: Tensor, axis: int) -> Iterator[HostCall]:
    def sort(x: Array, out: Array) -> None:
        out[...] = np.argsort(x, axis, stable=True)

    yield HostCall(sort, [x, out.dense(out.shape)])


def matmul(x: Tensor, y: Tensor, out: Tensor) -> Iterator[Loops | HostCall]:
    """BLAS takes the products whose operands it packs, after which their layout changes no bit."""
    rows, depth, columns = x.shape[-2], *y.shape[-2:]
    is_one_product = math.prod(y.shape[:-2]) == 1 and math.prod(x.shape[:-2]) > 1
    if is_one_product:
        rows = math.prod(x.shape[:-1])
    if min(rows, depth, columns) == 1 or rows * depth * columns <= _UNPACKED_PRODUCT:
        yield _as_reduction(x, y, out)
        return
    ready = []
    for tensor, must_be_dense in (x, is_one_product), (y, False):
        if not (tensor.is_dense() if must_be_dense else _suits_blas(tensor)):
            copy = temporary(tensor.shape, tensor.dtype.itemsize)
            yield Loops(copying(tensor.dtype), tensor.shape, {0: tensor.operand, 1: copy})
            tensor = tensor._replace(operand=copy)
        ready.append(tensor)
    x, y = ready
    if is_one_product:
        x, out = x.dense((rows, depth)), out.dense((rows, columns))
        y = Tensor(y.operand._replace(strides=y.operand.strides[-2:]), y.shape[-2:], y.dtype)
    yield HostCall(_multiply, [x, y, out.dense(out.shape)])


def _as_reduction(x: Tensor, y: Tensor, out: Tensor) -> Loops:
    """Loops over the batch, the rows, the depth and the columns."""
    *batch, rows, columns = out.shape
    operands = {}
    for slot, (tensor, unused) in enumerate([(x, 2), (y, 0), (out, 1)]):
        strides = [s * (n > 1) for s, n in zip(tensor.operand.strides, tensor.shape, strict=True)]
        strides = [0] * (len(out.shape) - len(strides)) + strides
        strides.insert(len(batch) + unused, 0)
        operands[slot] = tensor.operand._replace(strides=strides)
    sizes = [*batch, rows, x.shape[-1], columns]
    return Loops(multiplying(out.dtype), sizes, operands, reduced=[len(batch) + 1])


def _suits_blas(matrix: Tensor) -> bool:
    itemsize = matrix.dtype.itemsize
    (rows, columns), (down, across) = matrix.shape[-2:], matrix.operand.strides[-2:]
    by_rows = across == itemsize and down >= columns * itemsize
    return by_rows or (down == itemsize and across >= rows * itemsize)


def _multiply(x: Array, y: Array, out: Array) -> None:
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
