"""Finds the runs of a program in a long profile. Both are strings, with a letter for a kernel."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from rapidfuzz.distance import LCSseq

from opgraph.profiles.rows import Indices

# A later span goes first only if it saves an edit for every so many rows that it lies later.
# Otherwise, in a program of like layers, spans would start at any layer that avoids some noise.
_ROWS_PER_EDIT = 3


def matches(first: str, second: str) -> Indices:
    """A longest common subsequence, as two rows: its indices in the first and in the second."""
    blocks = LCSseq.editops(first, second).as_matching_blocks()
    return np.hstack([np.array([[x.a], [x.b]]) + np.arange(x.size) for x in blocks])


def find_runs(program: str, profile: str) -> Iterator[Indices]:
    """The `matches` of each run, in order. The time is linear in the profile's length."""
    match = lru_cache(maxsize=64)(lambda stretch: matches(program, stretch))
    spans = _spans(program, profile)
    previous_end = 0
    for number, (begin, end, distance) in enumerate(spans):
        next_begin = spans[number + 1][0] if number + 1 < len(spans) else len(profile)
        pairs = match(profile[begin:end])
        # A span leaves out the program's first or last kernels if extra ones stand next to them.
        wide_begin = max(previous_end, begin - 2 * distance)
        wide_pairs = match(profile[wide_begin : min(next_begin, end + 2 * distance)])
        if wide_pairs.size > pairs.size:
            begin, pairs = wide_begin, wide_pairs
        previous_end = begin + int(pairs[1, -1]) + 1
        yield pairs + np.array([[0], [begin]])


def _spans(program: str, profile: str) -> list[tuple[int, int, int]]:
    """Stretches that do not overlap and differ from the program by at most half its length.

    Each is its begin, its end and its edit distance.
    """
    limit = len(program) // 2
    forward, backward = _Pattern(program), _Pattern(program[::-1])
    distances = np.fromiter(forward.distances(profile, is_anchored=False), np.int32, len(profile))
    padded = np.pad(distances, 1, constant_values=limit + 1)
    is_minimum = (distances <= np.minimum(padded[:-2], padded[2:])) & (distances <= limit)
    ends = np.flatnonzero(is_minimum) + 1
    ranks = _ROWS_PER_EDIT * distances[ends - 1] + ends
    candidates = list(zip(ranks.tolist(), ends.tolist(), strict=True))
    heapq.heapify(candidates)

    @lru_cache(maxsize=64)
    def closest_suffix(stretch: str) -> tuple[int, int]:
        found = backward.distances(stretch[::-1], is_anchored=True)
        return min((distance, length) for length, distance in enumerate(found, 1))

    taken, spans = bytearray(len(profile)), []
    while candidates:
        rank, end = heapq.heappop(candidates)
        expected = (rank - end) // _ROWS_PER_EDIT
        earliest = max(0, end - len(program) - expected)
        earliest = max(earliest, taken.rfind(1, earliest, end) + 1)
        distance = len(program) - (end - earliest)  # at least, if other spans left little room
        if distance <= expected:
            distance, length = closest_suffix(profile[earliest:end])
            if distance <= expected:
                taken[end - length : end] = b"\1" * length
                spans.append((end - length, end, distance))
                continue
        if distance <= limit:
            heapq.heappush(candidates, (_ROWS_PER_EDIT * distance + end, end))
    return sorted(spans)


class _Pattern:
    """Myers's bit-parallel edit distance, with a bit for each letter of the pattern."""

    def __init__(self, pattern: str) -> None:
        self.length = len(pattern)
        self.places: dict[str, int] = defaultdict(int)
        for index, letter in enumerate(pattern):
            self.places[letter] |= 1 << index

    def distances(self, text: str, is_anchored: bool) -> Iterator[int]:
        """To each prefix of the text if anchored, and else to the closest stretch ending there."""
        every, last = (1 << self.length) - 1, self.length - 1
        # Where the distance rises and falls: down a column of the usual table, and across a row.
        rises_down, falls_down, distance = every, 0, self.length
        for letter in text:
            equal = self.places[letter] | falls_down
            same = ((((equal & rises_down) + rises_down) ^ rises_down) | equal) & every
            rises_across = falls_down | (every ^ (same | rises_down))
            falls_across = rises_down & same
            distance += (rises_across >> last) - (falls_across >> last)
            rises_across = rises_across << 1 | is_anchored
            rises_down = (falls_across << 1 | (every ^ (same | rises_across))) & every
            falls_down = rises_across & same
            yield distance
