"""The native way into a plan, for calls that were made before.

Reading one array's address from Python takes longer than a small kernel. So entry.ll describes
the arguments as bytes (types, values, layouts and overlaps, but no addresses), looks that key up
in a dict of shortcuts, allocates the results and runs the plan. Where the dict has no shortcut,
it returns the key, and the caller takes the checked way and may then add one.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from ctypes import c_void_p, py_object
from typing import Any, NamedTuple

import numpy as np

from opgraph.ir import DType

from .handwritten import load_for_good, python_function
from .outputs import allocator

MAX_ARRAYS = 128  # among the arguments, and again among the results
MAX_POINTERS = 1024
FIXED = -1  # the owner of a pointer whose offset is its whole address

_TYPES = {
    "NDARRAY": np.ndarray,
    "TUPLE": tuple,
    "LIST": list,
    "DICT": dict,
    "INT": int,
    "BOOL": bool,
    "FLOAT": float,
    "NONE_TYPE": type(None),
    "STR": str,
    "TYPE": type,
    "DTYPE": DType,
    "NUMPY_DTYPE": np.dtype,
    "NUMPY_NUMBER": np.number,
}


class Shortcut(NamedTuple):
    """Objects are numbered: the arrays among the arguments in order, then those allocated."""

    # The plan's function, context and weight, a count, and so many (object, byte offset) pairs.
    # An int instead is the whole answer.
    words: bytes | int
    makers: tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...] = ()
    returns: Any = None  # tuples of object numbers; anything else stands for itself
    keeps: Any = None  # what the addresses in the key and the words belong to


@functools.cache
def _method() -> int:
    limits = {"MAX_WORDS": 2048, "MAX_ARRAYS": MAX_ARRAYS, "MAX_POINTERS": MAX_POINTERS}
    types = {name: id(kind) for name, kind in _TYPES.items()}
    module = load_for_good("entry.ll", MAX_OBJECTS=2 * MAX_ARRAYS, **limits, **types)
    return module.address("method")


def entry_for(table: dict[Any, Any]) -> Callable[..., Any]:
    """A built-in function that serves calls from `table`."""
    new = python_function("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)
    function: Callable[..., Any] = new(_method(), table, None)
    return function


def shortcut(
    plan: Any,
    given: int,
    inputs: Sequence[tuple[int, int]],
    returns: Any,
    workspace: int | None = None,
) -> Shortcut | None:
    """The shortcut to a plan, unless it has steps in Python or too many tensors.

    There are `given` arrays among the arguments, and `workspace` may number one of them.
    """
    made = list(plan.results)
    pointers = [*inputs, *((given + index, 0) for index in range(len(made)))]
    if workspace is None and plan.workspace_size:
        workspace = given + len(made)
        made.append(((plan.workspace_size,), np.dtype(np.uint8)))
    pointers.append((FIXED if workspace is None else workspace, 0))
    if plan.native is None or len(made) > MAX_ARRAYS or len(pointers) > MAX_POINTERS:
        return None
    words = [*plan.native, plan.heavy, len(pointers), *(word for pair in pointers for word in pair)]
    makers = tuple((allocator(*result), result) for result in made)
    return Shortcut(struct.pack(f"{len(words)}q", *words), makers, returns, plan)
