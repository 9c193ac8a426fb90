"""Which of a program's arguments share memory with one that it writes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from opgraph.ir import TensorSpec
from opgraph.ir.graph import Array
from opgraph.lowering.errors import TraceError
from opgraph.lowering.tracing.arrays import address, is_plain

_MAX_WORK: Any = 100_000  # deciding overlap exactly is NP-complete


class SharedInput(NamedTuple):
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


def overlapping_pairs(
    arrays: dict[int, Array], written: Collection[int]
) -> Iterator[tuple[int, int]]:
    """Each written array with each other that it overlaps. Only near ones are compared."""
    for group in _touching(arrays):
        members = [arrays[index] for index in group]
        writes = tuple([number for number, index in enumerate(group) if index in written])
        if writes and len(group) > 1:
            start = address(members[0])
            layouts = tuple([(address(x) - start, x.itemsize, x.shape, x.strides) for x in members])
            yield from ((group[a], group[b]) for a, b in _pairs_within(layouts, writes))


@functools.lru_cache(maxsize=256)
def _pairs_within(layouts: tuple[Any, ...], writes: tuple[int, ...]) -> list[tuple[int, int]]:
    """Cached, as interleaved arrays, such as a matrix's columns, must be compared pair by pair."""
    # Arrays with these layouts at a made-up address. Their elements are never read.
    # They are strings, since NumPy 2.1 crashes on raw bytes without a description.
    interfaces = [
        {"data": (2**48 + offset, True), "typestr": f"|S{size}", "shape": shape, "strides": strides}
        for offset, size, shape, strides in layouts
    ]
    members = [np.asarray(SimpleNamespace(__array_interface__=fields)) for fields in interfaces]
    pairs = itertools.product(writes, range(len(members)))
    return [(a, b) for a, b in pairs if a != b and overlap(members[a], members[b])]


def place_arguments(
    arrays: Sequence[Array | None], written: Collection[int]
) -> tuple[SharedInput, ...]:
    """Give arguments inputs so that no written input overlaps another. None is a spec."""
    places = [SharedInput(index) for index in range(len(arrays))]
    known = {index: array for index, array in enumerate(arrays) if array is not None}
    tangled = set()
    for index, other in overlapping_pairs(known, set(written)) if written else ():
        if same_tensor(known[index], known[other]):
            places[index] = SharedInput(min(places[index].leader, other))
            places[other] = SharedInput(min(places[other].leader, places[index].leader))
        else:
            tangled.add(index)
    for group in _touching(known) if tangled else ():
        if tangled.intersection(group):
            for index, view in zip(group, _views([known[i] for i in group]), strict=True):
                places[index] = SharedInput(group[0], view)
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
