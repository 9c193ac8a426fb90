"""The figures that reports, profiles and diffs share, for predicted and measured kernels alike."""

from __future__ import annotations

import enum
import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import NamedTuple, Protocol, TypeVar

from opgraph.ascend.chips import Core

_Key = TypeVar("_Key", bound=Hashable)

# Op types without their version. Identity is TensorMove on AI CPU.
GATHERS = frozenset({"Slice", "StridedSlice", "AsStrided", "Transpose", "BroadcastTo"})
_COPIES = GATHERS | {"ViewCopy", "TensorMove", "Identity", "Memcpy"}


class Role(enum.StrEnum):
    WORK = "work"
    CAST = "cast"
    COPY = "copy"
    FORMAT_CHANGE = "format change"  # a copy into or out of a private format


@lru_cache(maxsize=4096)
def unversioned(op: str) -> str:
    """An op type without a suffix such as V2, or the D of those that take constants."""
    return re.sub(r"(?<=[a-z])(V\d+)?D?$", "", op)


def kernel_role(name: str, op: str) -> Role:
    """Goes by names alone, since a profile has nothing else."""
    if op == "Cast":
        return Role.CAST
    if op == "TransData" or (op == "MemSet" and "TransData" in name):
        return Role.FORMAT_CHANGE
    return Role.COPY if unversioned(op) in _COPIES else Role.WORK


class Timed(Protocol):
    @property
    def role(self) -> Role: ...
    @property
    def core(self) -> Core: ...
    @property
    def duration_us(self) -> float: ...


class Runs(NamedTuple):
    """Some launches of one kernel."""

    role: Role
    core: Core
    launches: int
    duration_us: float  # of them all

    @classmethod
    def once(cls, kernel: Timed) -> Runs:
        return cls(kernel.role, kernel.core, 1, kernel.duration_us)


class Totals(NamedTuple):
    """Work, casts and copies add up to the whole. Format changes are among the copies."""

    kernels: int
    work: int
    casts: int
    copies: int
    format_changes: int
    ai_cpu: int | None  # None if any kernel's core is unknown
    duration_us: float
    work_us: float
    casts_us: float
    copies_us: float
    format_changes_us: float
    ai_cpu_us: float | None


def add_up(runs: Iterable[Runs]) -> Totals:
    """The sums are exact, so that the same kernels in another order give the same totals."""
    whole = list(runs)
    parts = (
        whole,
        [x for x in whole if x.role is Role.WORK],
        [x for x in whole if x.role is Role.CAST],
        [x for x in whole if x.role in (Role.COPY, Role.FORMAT_CHANGE)],
        [x for x in whole if x.role is Role.FORMAT_CHANGE],
        [x for x in whole if x.core is Core.AI_CPU],
    )
    counts = [sum(x.launches for x in part) for part in parts]
    times = [math.fsum(x.duration_us for x in part) for part in parts]
    totals = Totals._make([*counts, *times])
    if any(x.core is Core.UNKNOWN for x in whole):
        return totals._replace(ai_cpu=None, ai_cpu_us=None)
    return totals


def add_up_by(keyed: Iterable[tuple[_Key, Runs]]) -> dict[_Key, Totals]:
    """The totals for each key, those that take most time first."""
    groups: dict[_Key, list[Runs]] = defaultdict(list)
    for key, runs in keyed:
        groups[key].append(runs)
    totals = {key: add_up(group) for key, group in groups.items()}
    return dict(sorted(totals.items(), key=lambda pair: -pair[1].duration_us))
