"""Pairs measured kernels with predicted ones, so that measured times get lines and modules."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from opgraph.ascend import Core, Kernel, Launches
from opgraph.ascend.model.results import Place
from opgraph.ascend.model.totals import Runs, Totals, add_up, add_up_by, unversioned
from opgraph.ir.cached import cached_property
from opgraph.profiles.kernels import ProfileError, Signature
from opgraph.profiles.rows import NONE, Indices, Numbering, per_row
from opgraph.profiles.search import find_runs

if TYPE_CHECKING:
    from opgraph.profiles.profile import Profile

_Key = TypeVar("_Key", bound=Hashable)


@dataclass(frozen=True, eq=False, repr=False)
class Alignment:
    """Totals cover the whole profile, and so all `runs` of the program."""

    profile: Profile
    launches: Launches
    runs: int
    predicted: Indices  # for each measured kernel, its index in `launches.kernels`, or -1

    @cached_property
    def measured_us(self) -> list[float | None]:
        """For each of `launches.kernels`, its mean measured time; None if nothing matched it."""
        counts = self._counts
        times = np.bincount(self.predicted + 1, self.profile.rows["duration"], len(counts) + 1)
        return [us / n if n else None for us, n in zip(times[1:].tolist(), counts, strict=True)]

    @property
    def matched(self) -> Totals:
        return add_up(runs for _, _, runs in self._pairs)

    @property
    def lines(self) -> dict[Place, Totals]:
        return self.totals_by(lambda kernel: kernel.place)

    @property
    def modules(self) -> dict[str, Totals]:
        return self.totals_by(lambda kernel: self.launches.module_name(kernel.origin))

    def totals_by(self, key: Callable[[Kernel], _Key]) -> dict[_Key, Totals]:
        """The measured totals under a key of the predicted kernels, the costliest first."""
        return add_up_by((key(kernel), runs) for kernel, _, runs in self._pairs)

    @property
    def unexpected(self) -> dict[str, Totals]:
        """The measured kernels that match no predicted one, by name."""
        unmatched = self.profile.runs_in(self.predicted == NONE)
        return add_up_by((kernel.name, runs) for kernel, runs in unmatched)

    @property
    def missing(self) -> dict[Kernel, int]:
        """The predicted kernels that some runs lack, and how many do."""
        counted = zip(self.launches.kernels, self._counts, strict=True)
        return {x: self.runs - n for x, n in counted if n < self.runs and is_profiled(x)}

    @property
    def other_sizes(self) -> dict[Kernel, Signature]:
        """The pairs whose results differ in size, as when the program was given other shapes."""
        return {
            kernel: measured
            for kernel, measured, _ in self._pairs
            if measured.outputs
            and kernel.outputs
            and {x.size for x in measured.outputs}.isdisjoint(int(x.size) for x in kernel.outputs)
        }

    @cached_property
    def _counts(self) -> list[int]:
        counts = np.bincount(self.predicted + 1, minlength=len(self.launches.kernels) + 1)
        return list(map(int, counts[1:]))

    @cached_property
    def _pairs(self) -> list[tuple[Kernel, Signature, Runs]]:
        rows, signatures = self.profile.rows[self.predicted != NONE], self.profile.signatures
        codes = self.predicted[self.predicted != NONE] * len(signatures) + rows["signature"]
        distinct, numbers, counts = np.unique(codes, return_inverse=True, return_counts=True)
        times = np.bincount(numbers, rows["duration"])
        pairs = []
        for code, count, us in zip(distinct.tolist(), counts.tolist(), times.tolist(), strict=True):
            predicted, signature = divmod(code, len(signatures))
            measured = signatures[signature]
            runs = Runs(measured.role, measured.core, count, us)
            pairs.append((self.launches.kernels[predicted], measured, runs))
        return pairs

    def __repr__(self) -> str:
        matched = f"{self.matched.kernels:,} of {len(self.predicted):,} kernels"
        return f"<Alignment of {matched}, in {self.runs:,} runs>"


def is_profiled(kernel: Kernel) -> bool:
    """The profiler lists no device memcpy among the kernels."""
    return kernel.core is not Core.MEMCPY


def align(profile: Profile, launches: Launches) -> Alignment:
    """Kernels pair by their order and op type. APIs and versions of an op vary with CANN's."""
    letters = Numbering[str]()
    program = np.array(
        [letters[unversioned(x.op)] if is_profiled(x) else NONE for x in launches.kernels], np.int32
    )
    measured = per_row(
        profile.signatures, profile.rows, lambda x: letters.get(unversioned(x.op), NONE)
    )
    expected = np.count_nonzero(program != NONE)
    # Ops that only one side has cannot pair, and would only blur the search.
    rows = np.flatnonzero(measured != NONE)
    kernels = np.flatnonzero(np.isin(program, measured[rows]))
    predicted, runs = np.full(len(measured), NONE, np.int64), 0
    for in_program, in_profile in _runs(program[kernels], measured[rows]):
        if 2 * len(in_program) >= expected:
            predicted[rows[in_profile]] = kernels[in_program]
            runs += 1
    if not runs:
        raise ProfileError(
            f"{profile.files[0]} is not a profile of this program: no stretch of it has even half"
            f" of the program's {expected:,} predicted kernels in their order"
        )
    return Alignment(profile, launches, runs, predicted)


def _runs(program: Indices, measured: Indices) -> Iterator[Indices]:
    if len(program):
        yield from find_runs(*("".join(map(chr, side.tolist())) for side in (program, measured)))
