"""Copies between NumPy arrays of any layout and tensors on the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from opgraph.backends.npu import abi
from opgraph.backends.npu.library import Library
from opgraph.backends.npu.placement import Placed, has_strides
from opgraph.ir.graph import Array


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
            self._tensor_in(stretch)[...] = array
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
        return array if self.is_contiguous else self._tensor_in(array).copy()

    def fill_with_zeros(self, base: int) -> None:
        """What lies between the tensor's elements stays."""
        if self.size:
            stretch = np.empty(self.size, np.uint8)
            self._copy(stretch.ctypes.data, base + self.start, abi.TO_HOST)
            self._tensor_in(stretch)[...] = 0
            self._copy(base + self.start, stretch.ctypes.data, abi.TO_DEVICE)

    def _tensor_in(self, stretch: Array) -> Array:
        size = self.dtype.itemsize
        strides = [stride * size for stride in self.spec.strides]
        first = (self.spec.offset - self.low) * size
        return np.ndarray(self.spec.shape, self.dtype, stretch.data, first, strides)

    def _copy(self, destination: int, source: int, kind: int) -> None:
        if status := self.library.aclrtMemcpy(destination, self.size, source, self.size, kind):
            self.library.fail("aclrtMemcpy", status)
