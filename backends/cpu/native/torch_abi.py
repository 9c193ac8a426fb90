"""DLPack's C exchange API, through which entry.ll reads torch tensors, if it is as that assumes."""

from __future__ import annotations

import ctypes
import os
from ctypes import c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint32, c_void_p, py_object
from typing import Any

from opgraph.backends.cpu.native.loader import python_function

_CAPSULE_NAME = b"dlpack_exchange_api"
_MAJOR_VERSION = 1  # within one, the table only grows at its end
_CPU, _SIGNED = 1, 0


class _Table(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("unread", c_void_p * 4),
        ("describe", c_void_p),  # dltensor_from_py_object_no_sync, which may be null
    )


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_int64),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("dtype", c_uint8 * 4),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_int64),
    )


def describing_function(torch: Any) -> int | None:
    """The address of the function that fills in a DLTensor. It must get a sample right."""
    if os.name == "nt":  # PyTorch's errors walk the stack by tables that generated code lacks
        return None
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if not python_function("PyCapsule_IsValid", c_int, py_object, c_char_p)(capsule, _CAPSULE_NAME):
        return None
    open_capsule = python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
    table = _Table.from_address(open_capsule(capsule, _CAPSULE_NAME))
    if table.major != _MAJOR_VERSION or not table.describe:
        return None
    sample = torch.empty((3, 5, 7), dtype=torch.int16, device="cpu")[1:, 1:, ::2]
    return int(table.describe) if _describes(table.describe, sample) else None


def _describes(function: int, sample: Any) -> bool:
    """Each check reads only memory that the checks before it have shown to be there."""
    seen = _Tensor()
    try:
        status = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)(function)(sample, ctypes.byref(seen))
    except RuntimeError:  # under torch.func.grad, even a new tensor has no memory of its own
        return False
    return bool(
        (status, seen.data + seen.byte_offset, seen.ndim) == (0, sample.data_ptr(), sample.ndim)
        and (seen.device[0], seen.dtype[0], seen.dtype[1]) == (_CPU, _SIGNED, 8 * sample.itemsize)
        and seen.shape[: sample.ndim] == list(sample.shape)
        and seen.strides[: sample.ndim] == list(sample.stride())
    )
