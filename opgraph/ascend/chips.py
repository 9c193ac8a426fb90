"""The chips that the launch model knows, and how users spell them."""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, replace

from opgraph.ir import OpgraphError
from opgraph.spelling import unknown


class UnknownChip(OpgraphError, ValueError):
    """A name is not that of a chip that opgraph models."""


class Core(enum.StrEnum):
    AI_CORE = "AI Core"
    AI_CPU = "AI CPU"
    DSA = "DSA"  # the 910B's random-number unit
    MEMCPY = "memcpy"  # a device copy, which CANN schedules like a kernel
    MISSING = "missing"  # the op has no kernel for the dtype, so the call is refused
    UNKNOWN = "unknown"


# By series, for the variants whose bandwidth CANN's tools do not give. The first two are a
# sibling's. The others are round figures for the memory of the 950DT, the 310P and the 910.
_ASSUMED_TIB_S = {"910B": 1.6, "A3": 1.6, "950": 3.6, "310P": 0.2, "910": 1.1}


@dataclass(frozen=True, eq=False)
class Chip:
    """One device, or one die of an A3. Counts and sizes are those of CANN's platform files."""

    name: str
    series: str  # "910B", "A3", "950", "310P" or "910"
    cube_cores: int
    vector_cores: int  # on the 910 and the 310P, each cube core has a vector unit too
    ai_cpus: int
    mhz: int
    l2_mib: int
    memory_gib: int | None  # None where CANN's files do not say
    bandwidth_tib_s: float | None

    @property
    def architecture(self) -> str:
        """The series whose branches CANN takes for this chip."""
        return "910B" if self.series == "A3" else self.series

    @property
    def is_910b(self) -> bool:
        """True for the A3 as well."""
        return self.architecture == "910B"

    @property
    def is_950(self) -> bool:
        return self.series == "950"

    @property
    def is_310p(self) -> bool:
        return self.series == "310P"

    @property
    def is_910(self) -> bool:
        return self.series == "910"

    @property
    def multiplies_float32(self) -> bool:
        """The matrix units of the 310P and the 910 take only float16."""
        return self.is_910b or self.is_950

    @property
    def cube_flops_per_us(self) -> int:
        """The float16 peak: each cube core multiplies two 16 by 16 matrices in a cycle."""
        return self.cube_cores * 2 * 16**3 * self.mhz

    @property
    def vector_units(self) -> int:
        return self.vector_cores + self.cube_cores * (self.is_310p or self.is_910)

    @property
    def memory_bytes_per_us(self) -> float:
        """The peak, which is an assumption where `bandwidth_tib_s` is None."""
        return (self.bandwidth_tib_s or _ASSUMED_TIB_S[self.series]) * 2**40 / 1e6

    def __repr__(self) -> str:
        return f"<Ascend {self.name}>"


# The first of a series lends its figures to the series' own name, and to variants not listed.
_VARIANTS = (
    Chip("910B3", "910B", 20, 40, 4, 1800, 192, 64, 1.6),
    Chip("910B1", "910B", 24, 48, 4, 1850, 192, 64, None),
    Chip("910B2", "910B", 24, 48, 4, 1800, 192, 64, 1.6),
    Chip("910B4", "910B", 20, 40, 4, 1500, 96, 32, 0.8),
    Chip("910_9382", "A3", 24, 48, 4, 1800, 192, 64, 1.6),
    Chip("910_9391", "A3", 24, 48, 4, 1850, 192, 64, None),
    Chip("950PR_9579", "950", 28, 56, 7, 1650, 128, 128, 1.4),
    Chip("950DT_9591", "950", 36, 72, 6, 1800, 128, 144, None),
    Chip("310P3", "310P", 8, 7, 16, 1060, 16, 22, None),
    Chip("910A", "910", 32, 0, 4, 1000, 32, None, None),
)
SERIES = {x.series: replace(x, name=x.series) for x in reversed(_VARIANTS)}
DEFAULT_CHIP = SERIES["910B"]

# Matched against a name in lower case, without "Ascend", "Atlas" and punctuation.
_SPELLINGS = {
    "910B": r"910b(\d(c|1)?)?|(\d00[it])?a2",
    "A3": r"91093(\d\d)?|910c|(\d00[it])?a3",
    "950": r"950((pr|dt)(95\w\w)?)?",
    "310P": r"310p\d?|300[iv](pro|duo)",
    "910": r"910(pro[ab]|premiuma)?",
}
SERIES_NAMES = tuple(_SPELLINGS)


def _plain(name: str) -> str:
    return re.sub(r"ascend|atlas|[\s_-]", "", name.lower())


def as_chip(given: Chip | str) -> Chip:
    """A chip by its series or variant, as in "910B", "Ascend910B3", "a2" or "Atlas 800I A3"."""
    if isinstance(given, Chip):
        return given
    plain = _plain(str(given))
    for chip in _VARIANTS:
        if plain in (_plain(chip.name), _plain(chip.name.partition("_95")[0])):
            return chip
    for series, pattern in _SPELLINGS.items():
        if re.fullmatch(pattern, plain):
            return SERIES[series]
    names = [*SERIES_NAMES, *(chip.name for chip in _VARIANTS)]
    spellings = [(prefix + name, name) for name in names for prefix in ("", "Ascend")]
    message = unknown("chip", given, SERIES_NAMES, spellings)
    raise UnknownChip(f"{message}, or a variant such as 910B4")
