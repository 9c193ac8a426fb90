"""Which of a program's arguments share memory with one that it writes."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from opgraph.ir import TensorSpec
from opgraph.ir.graph import Array
from opgraph.lowering.arrays import address, is_plain
from opgraph.lowering.errors import TraceError

_MAX_WORK: Any = 100_000  # deciding overlap exactly is NP-complete


class Place(NamedTuple):
    """An argument lives in the input of argument `leader`; `view` is as in `Argument`."""

    leader: int
    view: TensorSpec | None = None


def overlap(a: Array, b: Array) -> bool:
    try:
        return bool(np.shares_memory(a, b, _MAX_WORK))
    except np.exceptions.TooHardError:
        return True


def same_tensor(a: Array, b: Array) -> bool:
    if a is b:
        return True
    same_layout = (a.dtype, a.shape, a.strides) == (b.dtype, b.shape, b.strides)
    return same_layout and address(a) == address(b)


def overlaps_among(arrays: Sequence[Array]) -> tuple[tuple[int, int, int], ...]:
    """The distances that, with their layouts, settle how these arrays overlap."""
    groups = _touching(dict(enumerate(arrays))) if len(arrays) > 1 else []
    return tuple(
        sorted(
            (first, other, address(arrays[other]) - address(arrays[first]))
            for first, *others in groups
            for other in others
        )
    )


def place_arguments(arrays: Sequence[Array | None], written: Collection[int]) -> tuple[Place, ...]:
    """Give arguments inputs so that no written input overlaps another. None is a spec."""
    places = [Place(index) for index in range(len(arrays))]
    known = {index: array for index, array in enumerate(arrays) if array is not None}
    tangled = set()
    for index in sorted(known.keys() & written):
        twins = [index]
        for other, array in known.items():
            if other != index and overlap(known[index], array):
                if same_tensor(known[index], array):
                    twins.append(other)
                else:
                    tangled.add(index)
        for twin in twins:
            places[twin] = Place(min(twins))
    for group in _touching(known) if tangled else ():
        if tangled.intersection(group):
            for index, view in zip(group, _views([known[i] for i in group]), strict=True):
                places[index] = Place(group[0], view)
    return tuple(places)


def _touching(arrays: dict[int, Array]) -> list[list[int]]:
    """Groups whose address ranges chain. A storage is stored whole, gaps included."""
    groups: list[list[int]] = []
    end = 0
    for (low, high), index in sorted((byte_bounds(x), i) for i, x in arrays.items() if x.size):
        if low >= end:
            groups.append([])
        groups[-1].append(index)
        end = max(end, high)
    return [sorted(group) for group in groups]


def _views(arrays: list[Array]) -> list[TensorSpec]:
    lows, highs = zip(*map(byte_bounds, arrays), strict=True)
    start, size = min(lows), arrays[0].itemsize
    for array in arrays:
        if array.dtype != arrays[0].dtype or not is_plain(array) or (address(array) - start) % size:
            raise TraceError(
                "a written argument overlaps another of a different dtype, byte order or"
                " alignment, which a graph cannot express; pass a copy of one"
            )
    storage = (max(highs) - start) // size
    return [
        TensorSpec(
            x.shape, x.dtype, [s // size for s in x.strides], (address(x) - start) // size, storage
        )
        for x in arrays
    ]
