"""Objects that keep tensors in their attributes, as key-value caches do, seen as nested dicts."""

from __future__ import annotations

import copy
import enum
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from opgraph.ir.structure import rebuilt
from opgraph.lowering.tracing.arrays import is_tensor

# Integers that a model advances in Python. Each travels as the rows of a tensor without columns,
# so that a graph checks it, or takes any value of it, just as it does a size.
COUNTERS = frozenset({"cumulative_length"})  # of transformers' sliding windows

Tree = dict[Any, Any]


def is_state_object(given: Any) -> bool:
    if isinstance(given, tuple | list | dict | enum.Enum | ModuleType) or callable(given):
        return False
    is_number = hasattr(type(given), "__int__")  # a symbolic size too
    return hasattr(given, "__dict__") and not (is_number or is_tensor(given))


def _counter_array(count: int) -> Any:
    return np.empty((count, 0), np.float32)


def tensors_of(state: Any, counter: Callable[[int], Any] = _counter_array) -> Tree:
    """Its tensors and counters, under their attribute names, keys and list positions."""

    def pick(key: Any, item: Any) -> Any:
        if is_tensor(item):
            return item
        return counter(item) if key in COUNTERS and item is not None else None

    return _picked(state, pick, {})


def fixed_numbers_of(state: Any) -> Tree:
    """The numbers that a graph takes as constants. Flags are left out: setting up changes them."""

    def pick(key: Any, item: Any) -> Any:
        return item if type(item) in (int, float) and key not in COUNTERS else None

    return _picked(state, pick, {})


def with_tensors(state: Any, tensors: Any) -> Any:
    """A copy of `state` that holds `tensors`, which are laid out as `tensors_of` gives them."""
    if not isinstance(tensors, dict):
        return tensors.shape[0] if type(state) is int else tensors
    members = list(state) if isinstance(state, tuple) else copy.copy(state)
    slots = vars(members) if is_state_object(members) else members
    for key, member in tensors.items():
        slots[key] = with_tensors(slots[key], member)
    return rebuilt(state, members) if isinstance(state, tuple) else members


def _picked(holder: Any, pick: Callable[[Any, Any], Any], seen: dict[int, Tree]) -> Tree:
    if id(holder) not in seen:
        seen[id(holder)], found = {}, {}  # which is what a member that leads back here gets
        for key, member in _members(holder):
            if (leaf := pick(key, member)) is not None:
                found[key] = leaf
            elif branch := _picked(member, pick, seen):
                found[key] = branch
        seen[id(holder)] = found
    return seen[id(holder)]


def _members(holder: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(holder, tuple | list):
        return enumerate(holder)
    if isinstance(holder, Mapping):
        return holder.items()
    return vars(holder).items() if is_state_object(holder) else ()
