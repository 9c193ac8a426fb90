"""A profile's rows as columns of numbers, so that a row takes a few dozen bytes."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from opgraph.profiles.kernels import Signature, read_signature

Indices = NDArray[np.signedinteger[Any]]
Times = NDArray[np.float64]
_Item = TypeVar("_Item", bound=Hashable)

NONE = -1  # in a column of numbers that stand for something
ROW = np.dtype(
    [
        ("signature", "i4"),
        ("stream", "i4"),
        ("call", "i4"),  # NONE unless the file itself says which call launched the kernel
        ("start", "f8"),  # rounded to a quarter of a microsecond, which still orders kernels
        ("duration", "f8"),
    ]
)


class Numbering(dict[_Item, int], Generic[_Item]):
    """Gives each new key the next number."""

    def __missing__(self, key: _Item) -> int:
        self[key] = number = len(self)
        return number


class _Signatures(dict[tuple[str, ...], int]):
    """Numbers the kernels by their cells, which are parsed only when first seen."""

    def __init__(self) -> None:
        self.distinct = Numbering[Signature]()

    def __missing__(self, cells: tuple[str, ...]) -> int:
        self[cells] = number = self.distinct[read_signature(cells)]
        return number


@dataclass
class Rows:
    """What the readers fill, in the order of the file."""

    signatures: _Signatures = field(default_factory=_Signatures)
    streams: Numbering[tuple[Any, ...]] = field(default_factory=Numbering)  # device and stream
    steps: set[str] = field(default_factory=set)  # that the profiler marked
    call_apis: list[str] = field(default_factory=list)  # by the number in the column `call`
    signature: array[int] = field(default_factory=lambda: array("i"))
    stream: array[int] = field(default_factory=lambda: array("i"))
    call: array[int] = field(default_factory=lambda: array("i"))
    start: array[float] = field(default_factory=lambda: array("d"))
    duration: array[float] = field(default_factory=lambda: array("d"))

    def add(self, cells: tuple[str, ...], stream: tuple[Any, ...], start: float, us: float) -> None:
        if not (0 <= us < np.inf and -np.inf < start < np.inf):
            raise ValueError(f"a kernel cannot start at {start} and take {us} us")
        self.signature.append(self.signatures[cells])
        self.stream.append(self.streams[stream])
        self.call.append(NONE)
        self.start.append(start)
        self.duration.append(us)

    def table(self) -> NDArray[np.void]:
        table = np.empty(len(self.start), ROW)
        for name in ROW.names or ():
            table[name] = getattr(self, name)
        return table


def per_row(
    signatures: list[Signature], rows: NDArray[np.void], number: Callable[[Signature], int]
) -> Indices:
    """A number for each row, computed once for each signature."""
    numbers: Indices = np.array(list(map(number, signatures)), np.int32)[rows["signature"]]
    return numbers
