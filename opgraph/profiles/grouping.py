"""Which kernels make one call, where the file does not say.

A call gathers and casts its inputs, does its work, and casts and stores the result. So a run of
kernels that are named for one API is cut where that order starts again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from opgraph.ascend.model.totals import GATHERS, unversioned
from opgraph.profiles.kernels import Signature
from opgraph.profiles.rows import NONE, Indices, Numbering, per_row

_AFTER_WORK = frozenset({"Cast", "TransData", "Transpose", "ViewCopy"})
_HELPERS = GATHERS | _AFTER_WORK | {"MemSet"}


def group_calls(signatures: list[Signature], rows: NDArray[np.void]) -> Indices:
    """The call of each row. The rows are in the order of their starts, and so are the calls."""
    calls = rows["call"].astype(np.int64)
    open_rows = np.flatnonzero(calls == NONE)
    open_rows = open_rows[np.argsort(rows["stream"][open_rows], kind="stable")]
    starts_call = _call_starts(signatures, rows[open_rows])
    calls[open_rows] = calls.max(initial=NONE) + np.cumsum(starts_call)
    _, first_rows, numbers = np.unique(calls, return_index=True, return_inverse=True)
    ranks: Indices = np.argsort(np.argsort(first_rows)).astype(np.int32)[numbers]
    return ranks


def _call_starts(signatures: list[Signature], rows: NDArray[np.void]) -> NDArray[np.bool_]:
    apis = Numbering[str]()
    api = per_row(signatures, rows, lambda kernel: apis[kernel.api])
    starts: NDArray[np.bool_] = np.diff(api, prepend=NONE) != 0
    starts |= np.diff(rows["stream"], prepend=NONE) != 0
    edges = np.append(np.flatnonzero(starts), len(rows))
    is_long = np.diff(edges) > 1

    @lru_cache(maxsize=4096)  # layers and steps repeat their runs
    def cut(run: bytes) -> list[bool]:
        return list(_cut([signatures[number] for number in np.frombuffer(run, np.int32)]))

    numbers = rows["signature"]
    for begin, end in zip(edges[:-1][is_long], edges[1:][is_long], strict=True):
        starts[begin:end] = cut(numbers[begin:end].tobytes())
    return starts


def _cut(run: Sequence[Signature]) -> Iterator[bool]:
    """For each kernel of a run, whether it starts a call."""
    if not run[0].api:
        return iter([True, *(kernel.op != "MemSet" for kernel in run[:-1])])
    if any(map(_is_working, run)):
        return _cut_around_work(run)
    return _cut_copies(run)


def _is_working(kernel: Signature) -> bool:
    return unversioned(kernel.op) not in _HELPERS


def _reads(kernel: Signature, earlier: Signature) -> bool:
    """Whether it may read the earlier one's result. Without shapes, it always may."""
    made = {(x.size, x.dtype) for x in earlier.outputs}
    return not (made and kernel.inputs) or any((x.size, x.dtype) in made for x in kernel.inputs)


def _cut_copies(run: Sequence[Signature]) -> Iterator[bool]:
    """A copy or a cast launches each type of kernel once, and ends with its ViewCopy if any."""
    yield True
    ops = {run[0].op}
    for earlier, kernel in pairwise(run):
        starts = kernel.op in ops or earlier.op == "ViewCopy" or not _reads(kernel, earlier)
        ops = {kernel.op} if starts else ops | {kernel.op}
        yield starts


def _cut_around_work(run: Sequence[Signature]) -> Iterator[bool]:
    """Between two calls' working kernels, the first call keeps those that finish its result."""
    working = [index for index, kernel in enumerate(run) if _is_working(kernel)]
    tail = Counter(kernel.op for kernel in run[working[-1] + 1 :])
    starts = {0}
    done = {_job(run[working[0]])}
    for last, following in pairwise(working):
        job = _job(run[following])
        if job not in done and any(_reads(x, run[last]) for x in run[last + 1 : following + 1]):
            done.add(job)  # a further stage of the same call
            continue
        done = {job}
        end = last + 1
        while end < following and _finishes(run[end], run[last:end], tail):
            end += 1
        starts.add(end)
    return (index in starts for index in range(len(run)))


def _job(kernel: Signature) -> str:
    """Kernels that an API picks between, such as Mul and Muls, have one job."""
    return unversioned(kernel.op).removeprefix("Batch").removesuffix("s")


def _finishes(kernel: Signature, so_far: Sequence[Signature], tail: Counter[str]) -> bool:
    """Whether it converts or stores the result of `so_far`, a working kernel and what followed.

    It could as well prepare the next call's input. So `tail`, the ops after the run's last
    working kernel, which can prepare nothing, shows how many casts and transposes to expect.
    """
    expected = tail[kernel.op] or kernel.op in ("ViewCopy", "TransData")
    if kernel.op not in _AFTER_WORK or sum(x.op == kernel.op for x in so_far) >= expected:
        return False
    return any(_reads(kernel, earlier) for earlier in so_far)
