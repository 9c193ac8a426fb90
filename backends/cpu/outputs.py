"""Memory for results. Page faults on fresh memory cost as much as a simple kernel does.

Large results are ordinary arrays that own their data. Only when NumPy frees one is its memory
kept for the next, so no live array ever sees memory being reused.
"""

from __future__ import annotations

import contextvars
import functools
import importlib
import math
from collections.abc import Callable
from ctypes import PYFUNCTYPE, c_char_p, c_size_t, c_void_p, py_object
from typing import Any

import numpy as np

from opgraph.ir.graph import Array

from .handwritten import load_for_good, python_function

KEPT_BYTES = 256 * 2**20
_LARGE = 128 * 2**10  # from here on, malloc gives memory back to the system
_SET_HANDLER = 304  # PyDataMem_SetHandler's place in NumPy's C API


@functools.cache
def _reusing() -> contextvars.Context:
    """A context in which NumPy allocates through outputs.ll."""
    module = load_for_good("outputs.ll", KEPT_BYTES=KEPT_BYTES)
    new_capsule = python_function("PyCapsule_New", py_object, c_void_p, c_void_p, c_void_p)
    open_capsule = python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
    api = open_capsule(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    set_handler = PYFUNCTYPE(py_object, py_object)(
        (c_size_t * (_SET_HANDLER + 1)).from_address(api)[_SET_HANDLER]
    )
    context = contextvars.Context()
    handler = new_capsule(module.address("handler"), module.address("capsule_name"), None)
    context.run(set_handler, handler)
    return context


def _empty_reusing(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return _reusing().copy().run(np.empty, shape, dtype)  # one thread at a time enters a context


def allocator(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[..., Array]:
    return _empty_reusing if math.prod(shape) * dtype.itemsize >= _LARGE else np.empty


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return allocator(shape, dtype)(shape, dtype)
