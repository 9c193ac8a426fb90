"""Copies between NumPy arrays of any layout and tensors on the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from opgraph.backends.npu import abi
from opgraph.backends.npu.fractal import from_tiles, storage_shape, to_tiles
from opgraph.backends.npu.library import Library
from opgraph.backends.npu.placement import Placed, has_strides
from opgraph.backends.packing import packed, unpacked_int4
from opgraph.ir import TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.ir.graph import Array
from opgraph.ir.spec import ND


class Transfer:
    """One memcpy of the stretch of storage that a tensor spans. The host does any rearranging."""

    def __init__(self, library: Library, placed: Placed) -> None:
        self.library = library
        self.spec: Any = placed.spec
        self.dtype = placed.spec.dtype.numpy
        self.is_contiguous = placed.spec.is_contiguous
        self.low, high = self.spec.bounds
        self.start = placed.start + int(self.low) * self.dtype.itemsize
        self.size = (high - self.low) * self.dtype.itemsize

    def upload(self, base: int, array: Array) -> None:
        if not self.size:
            return
        if not (array.flags.c_contiguous if self.is_contiguous else has_strides(array, self.spec)):
            stretch = np.zeros(self.size, np.uint8)
            self.tensor_in(stretch)[...] = array
            array = stretch
        self._copy(base + self.start, array.ctypes.data, abi.TO_DEVICE)

    def download(self, base: int) -> Array:
        """A new C-contiguous array."""
        if self.is_contiguous:
            array = np.empty(self.spec.shape, self.dtype)
        else:
            array = np.empty(self.size, np.uint8)
        if self.size:
            self._copy(array.ctypes.data, base + self.start, abi.TO_HOST)
        return array if self.is_contiguous else self.tensor_in(array).copy()

    def fill_with_zeros(self, base: int) -> None:
        """What lies between the tensor's elements stays."""
        if self.size:
            stretch = np.empty(self.size, np.uint8)
            self._copy(stretch.ctypes.data, base + self.start, abi.TO_HOST)
            self.tensor_in(stretch)[...] = 0
            self._copy(base + self.start, stretch.ctypes.data, abi.TO_DEVICE)

    def tensor_in(self, stretch: Array) -> Array:
        size = self.dtype.itemsize
        strides = [stride * size for stride in self.spec.strides]
        first = (self.spec.offset - self.low) * size
        return np.ndarray(self.spec.shape, self.dtype, stretch.data, first, strides)

    def _copy(self, destination: int, source: int, kind: int) -> None:
        if status := self.library.aclrtMemcpy(destination, self.size, source, self.size, kind):
            self.library.fail("aclrtMemcpy", status)


class TiledTransfer(Transfer):
    """For FRACTAL_NZ, which the host converts to and from."""

    def __init__(self, library: Library, placed: Placed) -> None:
        self.logical = placed.spec
        tiles = TensorSpec(storage_shape(placed.spec), placed.spec.dtype)
        super().__init__(library, Placed(placed.start, tiles))

    def upload(self, base: int, array: Array) -> None:
        super().upload(base, to_tiles(array, self.logical))

    def download(self, base: int) -> Array:
        return from_tiles(super().download(base), self.logical)


class Int4Transfer(Transfer):
    """For int4, which has a byte to itself on the host and half a byte on the device."""

    def __init__(self, library: Library, placed: Placed) -> None:
        if placed.spec.offset != 0:
            raise Unsupported(f"npu takes no int4 tensor at an offset, as in {placed.spec}")
        self.logical = Transfer(library, placed)
        pairs = TensorSpec([(self.logical.size + 1) // 2], dt.uint8)
        super().__init__(library, Placed(placed.start, pairs))

    def upload(self, base: int, array: Array) -> None:
        if self.size:
            stretch = np.zeros(self.logical.size, array.dtype)
            self.logical.tensor_in(stretch.view(np.uint8))[...] = array
            super().upload(base, packed(stretch))

    def download(self, base: int) -> Array:
        stretch = unpacked_int4(super().download(base), [int(self.logical.size)])
        return self.logical.tensor_in(stretch.view(np.uint8)).copy()


def transfer_for(library: Library, placed: Placed) -> Transfer:
    if placed.spec.format != ND:
        return TiledTransfer(library, placed)
    return (Int4Transfer if placed.spec.dtype is dt.int4 else Transfer)(library, placed)
