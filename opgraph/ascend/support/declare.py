"""Declares how an API differs on a chip. What has no entry is as on the 910B, and documented.

APIs are named without `aclnn`, and an in-place twin shares its API's entries. The A3 follows the
910B.
"""

from __future__ import annotations

import enum
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

from opgraph.ascend.kernels.table import dtype_set
from opgraph.ir import dtypes as dt

OLDER = "310P 910"  # the chips before the 910B

Key: TypeAlias = tuple[str, str]  # an API's C name, and an architecture
# Takes a lowering's inputs and then its outputs. It may refuse one, or change its dtype.
Adjustment: TypeAlias = Callable[..., None]


class Gap(enum.Enum):
    """Why an API cannot be relied on."""

    ABSENT = "the library refuses every call"
    UNLISTED = "the docs do not list the chip"
    UNLISTED_BUT_BUILT = "the docs do not list the chip, but CANN ships the API's kernel for it"


class DTypeChange(NamedTuple):
    """One parameter's dtypes, against those of its declaration."""

    takes: dt.DTypes = frozenset()
    refuses: dt.DTypes = frozenset()
    unlisted: dt.DTypes = frozenset()  # the library's checks pass them, but the docs omit them


GAPS: dict[Key, Gap] = {}
DTYPE_CHANGES: dict[Key, dict[str, DTypeChange]] = defaultdict(dict)  # by parameter
ADJUSTMENTS: dict[Key, Adjustment] = {}


def _keys(apis: str, chips: str) -> Iterator[Key]:
    names = [name if name.startswith("acl") else f"aclnn{name}" for name in apis.split()]
    return itertools.product(names, chips.split())


def lacks(chips: str, *, absent: str = "", unlisted: str = "", built: str = "") -> None:
    """Declare APIs that these chips are not promised. `built` ones are unlisted too; see `Gap`."""
    for apis, gap in zip((absent, unlisted, built), Gap, strict=True):
        for key in _keys(apis, chips):
            assert key not in GAPS, f"{key} is declared twice"
            GAPS[key] = gap


def dtypes(
    apis: str, chips: str, names: str, *, takes: str = "", refuses: str = "", unlisted: str = ""
) -> None:
    """Declare how the dtypes of the parameters with these `names` differ. See `DTypeChange`."""
    change = DTypeChange(*map(dtype_set, (takes, refuses, unlisted)))
    for key, name in itertools.product(_keys(apis, chips), names.split()):
        assert name not in DTYPE_CHANGES[key], f"{name} of {key} is declared twice"
        DTYPE_CHANGES[key][name] = change


def adjusts(apis: str, chips: str) -> Callable[[Adjustment], Adjustment]:
    """Declare a function that sees a call's operands before its lowering does."""

    def declare(function: Adjustment) -> Adjustment:
        ADJUSTMENTS.update(dict.fromkeys(_keys(apis, chips), function))
        return function

    return declare
