"""Whether this Python and NumPy lay out their objects as entry.ll and outputs.ll assume.

Where they do not, calls take the checked path and NumPy allocates the results.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import sys
import sysconfig
from ctypes import c_char, c_char_p, c_int32, c_int64, c_uint, c_void_p, py_object
from typing import Any

import numpy as np

from opgraph.backends.cpu.native.loader import python_function
from opgraph.backends.cpu.native.probe import obstacle

# NumPy keeps each function's place in its C API for as long as it keeps this version.
_NUMPY_ABI_VERSION = 0x02000000


class _Object(ctypes.Structure):
    _fields_ = (("count", c_int64), ("type", c_void_p))


class _Array(ctypes.Structure):
    _fields_ = (
        ("header", _Object),
        ("data", c_void_p),
        ("ndim", c_int32),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("base", c_void_p),
        ("dtype", c_void_p),
        ("flags", c_int32),
    )


class _Descriptor(ctypes.Structure):
    _fields_ = (
        ("header", _Object),
        ("scalar_type", c_void_p),
        ("kind_and_code", c_char * 2),
        ("byte_order", c_char),
        ("unread", c_char * 13),
        ("itemsize", c_int64),
    )


@functools.cache
def abi_matches() -> bool:
    """Whether native code can run, and safely read Python's and NumPy's objects.

    Each check reads only memory that the checks before it have shown to be there.
    """
    return (
        not obstacle()
        and _is_cpython_with_gil()
        and _object_header_matches()
        and _arrays_match()
        and _descriptors_match()
        and _numpy_abi_version() == _NUMPY_ABI_VERSION
    )


def numpy_function(place: int, result: Any, *parameters: Any) -> Any:
    """A function of NumPy's C API, by its place in the table."""
    open_capsule = python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
    table = open_capsule(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    address = (ctypes.c_size_t * (place + 1)).from_address(table)[place]
    return ctypes.PYFUNCTYPE(result, *parameters)(address)


def _is_cpython_with_gil() -> bool:
    """Only the GIL guards the entry's borrowed references, and the blocks that outputs.ll keeps."""
    return sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")


def _object_header_matches() -> bool:
    is_as_large = ctypes.sizeof(c_void_p) == 8 and object.__basicsize__ == ctypes.sizeof(_Object)
    return is_as_large and _Object.from_address(id(None)).type == id(type(None))


def _arrays_match() -> bool:
    if np.ndarray.__basicsize__ < ctypes.sizeof(_Array):
        return False
    array = np.empty((3, 5, 7), np.int16)[::-1, 1:, ::2]
    seen = _Array.from_address(id(array))
    return bool(
        (seen.data, seen.ndim, seen.flags) == (array.ctypes.data, array.ndim, array.flags.num)
        and (seen.base, seen.dtype) == (id(array.base), id(array.dtype))
        and seen.shape[: array.ndim] == list(array.shape)
        and seen.strides[: array.ndim] == list(array.strides)
    )


def _descriptors_match() -> bool:
    if np.dtype.__basicsize__ < ctypes.sizeof(_Descriptor):
        return False
    dtype = np.dtype(np.complex128).newbyteorder()  # whose size is not its alignment
    seen = _Descriptor.from_address(id(dtype))
    expected = (id(dtype.type), dtype.byteorder.encode(), dtype.itemsize)
    return (seen.scalar_type, seen.byte_order, seen.itemsize) == expected


def _numpy_abi_version() -> int:
    return int(numpy_function(0, c_uint)())  # every version of NumPy has this function first
