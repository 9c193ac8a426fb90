"""Memory for results. Page faults on fresh memory cost as much as a simple kernel does.

Large results are ordinary arrays that own their data. Only when NumPy frees one is its memory
kept for the next, so no live array ever sees memory being reused.
"""

from __future__ import annotations

import contextvars
import functools
import math
import mmap
from collections.abc import Callable
from ctypes import c_void_p, py_object
from typing import Any

import numpy as np

from opgraph.backends.cpu.native.loader import load_permanently, python_function
from opgraph.backends.cpu.native.python_abi import abi_matches, numpy_function
from opgraph.ir.graph import Array

KEPT_BYTES = 256 * 2**20
_LARGE = 128 * 2**10  # from here on, malloc gives memory back to the system
_SET_HANDLER = 304  # PyDataMem_SetHandler's place in NumPy's C API


def outputs_constants() -> dict[str, Any]:
    advice = getattr(mmap, "MADV_HUGEPAGE", None)  # only Linux has it
    call = f"call i32 @madvise(ptr %made, i64 %size, i32 {advice})"
    return {
        "KEPT_BYTES": KEPT_BYTES,
        "HUGE_ALIGNMENT": 2**21 if advice else 64,
        "ASK_FOR_HUGE_PAGES": call if advice else "",
    }


@functools.cache
def _reusing() -> contextvars.Context:
    """A context in which NumPy allocates through outputs.ll."""
    module = load_permanently("outputs.ll", **outputs_constants())
    new_capsule = python_function("PyCapsule_New", py_object, c_void_p, c_void_p, c_void_p)
    set_handler = numpy_function(_SET_HANDLER, py_object, py_object)
    context = contextvars.Context()
    handler = new_capsule(module.address("handler"), module.address("capsule_name"), None)
    context.run(set_handler, handler)
    return context


_empty_fresh = np.empty


def _empty_reusing(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return _reusing().copy().run(np.empty, shape, dtype)  # one thread at a time enters a context


def allocator(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[..., Array]:
    """The function, like np.empty, that allocates a result of this size."""
    is_large = math.prod(shape) * dtype.itemsize >= _LARGE
    return _empty_reusing if is_large and abi_matches() else _empty_fresh


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    return allocator(shape, dtype)(shape, dtype)
