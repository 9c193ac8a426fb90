"""The native way into a plan, for calls that were made before.

Reading one array's address from Python takes longer than a small kernel. So entry.ll describes
the arguments as a key of bytes: arrays by layout and overlap, numbers by type, and other objects by
identity. It finds a shortcut under that key whose bounds hold the numbers, allocates the results
and runs the plan. Where there is none, it returns the key, and the caller takes the checked path.

A torch tensor gives its layout through DLPack's C exchange API, and what DLPack leaves out through
its own methods. So nothing here depends on how PyTorch lays out its objects.
"""

from __future__ import annotations

import functools
import struct
import sys
from collections.abc import Callable, Sequence
from ctypes import c_void_p, py_object
from typing import Any, NamedTuple

import numpy as np

from opgraph.backends.cpu.native.llvm import LOCK, MachineCode
from opgraph.backends.cpu.native.loader import load_permanently, python_function
from opgraph.backends.cpu.native.outputs import allocator
from opgraph.backends.cpu.native.torch_abi import describing_function
from opgraph.lowering.variables import FLOAT_TYPES, NUMBER_TYPES

MAX_ARRAYS = 1280  # among the arguments, and again among the results
MAX_POINTERS = 2048
FIXED = -1  # the owner of a pointer whose offset is its whole address
_NUMBERS = -2  # the owner of a pointer to one of the call's numbers
_NUMBER_BYTES = 16
NO_OBJECT = -1  # for a guard that takes none

Guard = tuple[Callable[..., Any], int]

_TYPES = {"NDARRAY": np.ndarray, "TUPLE": tuple, "LIST": list, "DICT": dict, "INT": int}


class Shortcut(NamedTuple):
    """What entry.ll needs to run a plan.

    It numbers objects: the arrays among the arguments in order, then those that it allocates.
    """

    # The plan's function and context, whether to release the GIL, a count, and so many
    # (object, byte offset) pairs. None if there is no plan to run.
    words: bytes | None
    makers: tuple[tuple[Callable[..., Any], tuple[Any, ...]], ...] = ()  # each allocates an array
    # An object's number, a tuple of such, or a list of a function and its argument; or else itself.
    returns: Any = None
    keeps: Any = None  # what the addresses in the key and the words belong to
    # Functions and the numbers of their objects, in order. One that gives a true value refuses.
    guards: tuple[Guard, ...] = ()


def entry_constants() -> dict[str, Any]:
    cases = [
        f"i64 {id(kind)}, label %{'float' if kind in FLOAT_TYPES else 'integer'}"
        for kind in NUMBER_TYPES
    ]
    types: dict[str, Any] = {name: id(kind) for name, kind in _TYPES.items()}
    return dict(
        MAX_WORDS=12288,
        MAX_NUMBERS=512,
        MAX_ARRAYS=MAX_ARRAYS,
        MAX_OBJECTS=2 * MAX_ARRAYS,
        MAX_POINTERS=MAX_POINTERS,
        NUMBERS=_NUMBERS,
        NONE=id(None),
        NUMBER_CASES="\n".join(cases),
        **types,
    )


@functools.cache
def _module() -> MachineCode:
    return load_permanently("entry.ll", **entry_constants())


def _address(symbol: str) -> int:
    with LOCK:  # a second copy of the code would not know PyTorch
        return _module().address(symbol)


@functools.cache
def torch_types() -> tuple[type, ...]:
    """The classes of tensors that the entry reads from now on: none without the exchange API.

    A subclass may mean anything by its memory, so the entry knows it only by identity.
    """
    torch = sys.modules["torch"]
    if not (describe := describing_function(torch)):
        return ()
    storage, types = torch.UntypedStorage, (torch.Tensor, torch.nn.Parameter)
    objects = torch.Tensor.untyped_storage, storage.data_ptr, storage.nbytes, *types
    for kept in objects:
        python_function("Py_IncRef", None, py_object)(kept)
    words: list[Any] = [describe, *map(id, objects)]
    (c_void_p * len(words)).from_address(_address("torch"))[:] = words
    return types


def entry_for(table: dict[Any, Any]) -> Callable[..., Any]:
    """A built-in function that serves calls from `table`, of (bounds, Shortcut) pairs by key."""
    new = python_function("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)
    function: Callable[..., Any] = new(_address("method"), table, None)
    return function


def number_pointer(position: int) -> tuple[int, int]:
    """The owner and offset of a call's number, which lies there as an int64 or a float64."""
    return _NUMBERS, position * _NUMBER_BYTES


def packed_bounds(bounds: Sequence[range]) -> bytes:
    return b"".join([struct.pack("qq", span[0], span[-1]) for span in bounds])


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


def calling(function: Callable[[tuple[Any, ...]], Any], given: int) -> Shortcut:
    """The shortcut that runs no plan, and gives what `function` makes of the call's tensors."""
    return Shortcut(None, returns=[function, tuple(range(given))])
