"""Compares two programs or profiles, and says which figures grew."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

from opgraph.ascend import Chip, Kernel, Launches
from opgraph.ascend.model.results import Place
from opgraph.ascend.model.totals import Runs, Totals, add_up, add_up_by
from opgraph.ascend.prediction import written_launches
from opgraph.ir import Graph, OpgraphError
from opgraph.profiles.alignment import Alignment, align, is_profiled
from opgraph.profiles.pairing import pair_lines
from opgraph.profiles.profile import Profile
from opgraph.sources import AS_THEY_STAND
from opgraph.spelling import did_you_mean

_Key = TypeVar("_Key", bound=Hashable)
Figures = dict[str, float | None]  # the fields of Totals

# The names that a guard takes, and their fields.
FIGURES = {
    "kernels": "kernels",
    "casts": "casts",
    "copies": "copies",
    "ai-cpu": "ai_cpu",
    "time": "duration_us",
}


@dataclass(frozen=True)
class Side:
    """A program or a profile. A profile has lines and modules only if it was aligned."""

    is_measured: bool
    totals: Totals
    ops: dict[str, Totals]
    steps: int | None  # that the totals cover
    launches: Launches | None = None
    lines: dict[Place, Totals] = field(default_factory=dict)
    modules: dict[str, Totals] = field(default_factory=dict)
    code: dict[Place, str] = field(default_factory=dict)
    unknown_calls: Counter[str] = field(default_factory=Counter)  # refused and opaque calls


class Change(NamedTuple, Generic[_Key]):
    key: _Key
    old: Figures
    new: Figures

    def growth(self, figure: str) -> float:
        """0 for an unknown figure, and for the rounding in a sum or in a mean over steps."""
        old, new = self.old[figure], self.new[figure]
        return 0 if old is None or new is None or math.isclose(old, new) else new - old


class LinePair(NamedTuple):
    old: Place | None
    new: Place | None


@dataclass(frozen=True, repr=False)
class Diff:
    old: Side
    new: Side

    @property
    def is_per_step(self) -> bool:
        """Otherwise a side does not say how many steps it holds, and each is taken whole."""
        return bool(self.old.steps and self.new.steps)

    @property
    def totals(self) -> Change[str]:
        return self._change("all", self.old.totals, self.new.totals)

    @property
    def ops(self) -> list[Change[str]]:
        return self._changes(self.old.ops, self.new.ops)

    @property
    def modules(self) -> list[Change[str]]:
        return self._changes(self.old.modules, self.new.modules) if self.has_lines else []

    @property
    def has_lines(self) -> bool:
        return bool(self.old.launches and self.new.launches)

    @property
    def lines(self) -> list[Change[LinePair]]:
        old, new = self.old, self.new
        if not (old.launches and new.launches):
            return []
        was = pair_lines(old.launches.kernels, new.launches.kernels, old.code, new.code)
        now = {before: after for after, before in was.items()}
        return self._changes(
            {LinePair(place, now.get(place)): totals for place, totals in old.lines.items()},
            {LinePair(was.get(place), place): totals for place, totals in new.lines.items()},
        )

    def failures(self, *figures: str, tolerance: float = 0.0) -> list[str]:
        """A sentence for each named figure that grew. Time may grow by `tolerance` percent.

        A refused or opaque call that is new fails too, since its cost is unknown.
        A figure that a side cannot give raises an error.
        """
        if not 0 <= tolerance < math.inf:
            raise OpgraphError(f"the tolerance is {tolerance}; expected a percentage of 0 or more")
        totals, failures = self.totals, []
        for name in known_figures(figures):
            old, new = self._comparable(name)
            allowed = old * tolerance / 100 if name == "time" else 0
            if totals.growth(FIGURES[name]) > allowed:
                unit = " us" * (name == "time")
                failures.append(f"{name} grew from {old:,.10g}{unit} to {new:,.10g}{unit}")
        added = self.new.unknown_calls - self.old.unknown_calls
        return failures + [f"{call} is new, and its cost is unknown" for call in added]

    def _comparable(self, name: str) -> tuple[float, float]:
        if name == "time" and self.old.is_measured != self.new.is_measured:
            raise OpgraphError("time cannot be guarded: one side is measured, and one estimated")
        old, new = self.totals.old[FIGURES[name]], self.totals.new[FIGURES[name]]
        if old is None or new is None:
            which, side = ("old", self.old) if old is None else ("new", self.new)
            cause = (
                "profile does not give every kernel's core; profile at level 1 or above"
                if side.is_measured
                else "program has a kernel whose core is unknown; see opgraph launches"
            )
            raise OpgraphError(f"{name} cannot be guarded: the {which} {cause}")
        return old, new

    def _change(self, key: _Key, old: Totals, new: Totals) -> Change[_Key]:
        return Change(key, self._figures(old, self.old), self._figures(new, self.new))

    def _figures(self, totals: Totals, side: Side) -> Figures:
        figures: Figures = totals._asdict()
        if self.is_per_step and side.steps and side.steps > 1:
            return {name: x and x / side.steps for name, x in figures.items()}
        return figures

    def _changes(
        self, old: Mapping[_Key, Totals], new: Mapping[_Key, Totals]
    ) -> list[Change[_Key]]:
        """What changed, with the largest change in time first."""
        nothing = add_up(())
        pairs = (self._change(x, old.get(x, nothing), new.get(x, nothing)) for x in {**new, **old})
        changes = [change for change in pairs if any(map(change.growth, Totals._fields))]
        return sorted(changes, key=lambda change: -abs(change.growth("duration_us")))


def known_figures(names: Iterable[str]) -> list[str]:
    """Each name may be several, with commas between them."""
    words = [word.strip().lower().replace("_", "-") for name in names for word in name.split(",")]
    for word in words or [""]:
        if word not in FIGURES:
            hint = did_you_mean(word, FIGURES) or f"; expected some of {','.join(FIGURES)}"
            raise OpgraphError(f"{word!r} is not a figure{hint}")
    return list(dict.fromkeys(words))


def compare(
    old: Graph | Launches | Profile | Alignment,
    new: Graph | Launches | Profile | Alignment,
    chip: Chip | str = "910B",
    quote: tuple[bool, bool] = (False, False),
) -> Diff:
    """Compare graphs, as written, or profiles. A profile beside a graph is aligned with it.

    `quote` says for each side that its source files are still as they were when it was traced.
    """
    sides = [_predicted(side, chip) for side in (old, new)]
    programs = [side for side in sides if isinstance(side, Launches)]
    made = []
    for side, is_quoted in zip(sides, quote, strict=True):
        if isinstance(side, Profile) and programs:
            side = align(side, programs[0])
        if isinstance(side, Launches):
            kernels = [x for x in side.kernels if len(programs) == 2 or is_profiled(x)]
            found = _program_side(side, kernels)
        else:
            found = _profile_side(side)
        code = {place: AS_THEY_STAND.line(*place) for place in found.lines if is_quoted}
        made.append(replace(found, code=code))
    return Diff(*made)


def _predicted(side: Any, chip: Chip | str) -> Launches | Profile | Alignment:
    if isinstance(side, Graph):
        return written_launches(side, None, chip)
    if isinstance(side, Launches | Profile | Alignment):
        return side
    raise OpgraphError(
        f"compare takes graphs or profiles, not a {type(side).__name__};"
        " see og.trace, og.parse and og.read_profile"
    )


def _program_side(launches: Launches, kernels: list[Kernel]) -> Side:
    runs = [(kernel, Runs.once(kernel)) for kernel in kernels]
    unknown_calls = Counter(
        f"{'an opaque' if call.is_opaque else 'a refused'} call to {call.api}"
        for call in launches.calls
        if call.is_opaque or call.refusal
    )
    return Side(
        is_measured=False,
        totals=add_up(x for _, x in runs),
        ops=add_up_by((kernel.op, x) for kernel, x in runs),
        steps=1,
        launches=launches,
        lines=add_up_by((kernel.place, x) for kernel, x in runs),
        modules=add_up_by((launches.module_name(kernel.origin), x) for kernel, x in runs),
        unknown_calls=unknown_calls,
    )


def _profile_side(side: Profile | Alignment) -> Side:
    if isinstance(side, Profile):
        return Side(True, side.totals, side.ops, side.steps and side.steps * side.devices)
    profile = side.profile
    return Side(
        True, profile.totals, profile.ops, side.runs, side.launches, side.lines, side.modules
    )
