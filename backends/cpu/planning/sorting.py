"""Stable orderings by NumPy's vectorised sort and partition, which give no positions."""

from __future__ import annotations

import math
import threading

import numpy as np

from opgraph.backends.cpu.native.outputs import allocate
from opgraph.backends.cpu.native.runtime import get_num_threads
from opgraph.ir.graph import Array
from opgraph.l0.core.structural import check_indices

PACKED_ELEMENTS = 2048  # below which packing costs more than it saves
PACKED_LENGTH = 16  # of the axis, likewise
THREADED_ELEMENTS = 2**17
FEW_KEYS = 8  # up to here, a pass for each key is quicker than comparing whole rows
# With the next bit set, such words are normal float64 values in the same order, which sort faster.
_WORD_BITS = 61


def stable_argsort(x: Array, out: Array, axis: int) -> None:
    """Sorts words that hold a key above its position, so that no two are equal."""
    length = x.shape[axis]
    # NumPy's own radix sort serves narrow types.
    if x.size < PACKED_ELEMENTS or length < PACKED_LENGTH or x.itemsize < 4:
        out[...] = np.argsort(x, axis, stable=True)
        return
    keys, out = np.moveaxis(_keys(x), axis, -1), np.moveaxis(out, axis, -1)
    position_bits, words = (length - 1).bit_length(), allocate(out.shape, np.dtype(np.int64))
    low, high = (keys.min(), keys.max()) if x.itemsize > 4 else (-(2**31), 2**32)
    lost_bits = max(0, (int(high) - int(low)).bit_length() + position_bits - _WORD_BITS)
    np.subtract(keys, low, out=words, dtype=np.int64, casting="unsafe")  # which may wrap
    if lost_bits:
        np.right_shift(words.view(np.uint64), lost_bits, out=words.view(np.uint64))
    words <<= position_bits
    words |= np.arange(2**_WORD_BITS, 2**_WORD_BITS + length)
    _sort_rows(words.view(np.float64), get_num_threads())
    np.bitwise_and(words, 2**position_bits - 1, out=out)
    if lost_bits:
        words >>= position_bits
        _break_ties(out, keys, words[..., 1:] == words[..., :-1])


def _sort_rows(rows: Array, threads: int) -> None:
    """Gives half of the rows, or the lower half of a lone row, to another thread."""
    if threads < 2 or rows.size < THREADED_ELEMENTS:
        rows.sort()
        return
    rows = rows.squeeze()
    if rows.ndim == 1:
        rows.partition(len(rows) // 2)
    lower, upper = np.split(rows, [len(rows) // 2])
    helper = threading.Thread(target=_sort_rows, args=(lower, threads // 2))
    helper.start()
    _sort_rows(upper, threads - threads // 2)
    helper.join()


def _break_ties(order: Array, keys: Array, ties: Array) -> None:
    """Sorts again, by their whole keys, the neighbours that agreed in the bits that fitted."""
    is_tied = np.zeros(order.shape, bool)
    is_tied[..., 1:] = ties
    is_tied[..., :-1] |= ties
    tied = np.flatnonzero(is_tied)
    places = np.unravel_index(tied, order.shape)
    picks = order[places]
    order[places] = picks[np.lexsort((keys[(*places[:-1], picks)], tied // order.shape[-1]))]


def _keys(x: Array) -> Array:
    """Integers in the order of `x`."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.itemsize}")
    largest = np.iinfo(bits.dtype).max
    keys: Array = bits & largest
    keys *= (bits >> (8 * x.itemsize - 1)) | 1  # -0 and +0 get one key
    keys[np.isnan(x)] = largest
    return keys


def order_statistic(x: Array, rank: Array, out: Array, axis: int) -> None:
    check_indices(rank, x.shape[axis])
    rows = np.moveaxis(x, axis, -1).copy()
    if (first := rank.min()) == rank.max():
        rows.partition(first)
    else:
        rows.sort()
    out[...] = np.take_along_axis(np.moveaxis(rows, -1, axis), rank, axis)


def lexsort(x: Array, out: Array) -> None:
    if x.dtype.kind == "f" and (is_nan := np.isnan(x)).any():
        x = np.where(np.logical_or.accumulate(is_nan, 1), np.nan, x)
    if x.shape[1] <= FEW_KEYS:
        stable_argsort(x[:, -1], out, 0)
        by_column = np.empty_like(out)
        for column in x.T[-2::-1]:
            stable_argsort(column[out], by_column, 0)
            out[...] = out[by_column]
        return
    # Unsigned and with the high byte first, rows compare as strings, only up to a difference.
    keys = _keys(x)
    strings = keys.astype(f">u{x.itemsize}", order="C").view(np.uint8)
    if keys.dtype.kind == "i":
        strings[:, :: x.itemsize] ^= 0x80
    out[...] = np.argsort(strings.view(f"S{strings.shape[1]}")[:, 0], stable=True)


def partial_argsort(x: Array, out: Array, k: int, axis: int, descending: bool) -> None:
    """Sorts only the elements that reach a bound: the kth best among the bests of some groups."""
    x = np.moveaxis(x.view(np.uint8) if x.dtype.kind == "b" else x, axis, -1)
    rows = x.reshape(-1, length := x.shape[-1])
    groups = 2 * math.isqrt(k * length)
    grouped = rows[:, : length // groups * groups].reshape(len(rows), -1, groups)
    bests = (np.maximum if descending else np.fmin).reduce(grouped, 1)  # NaN counts as the largest
    bests.sort()
    falls_short = rows < bests[:, -k, None] if descending else rows > bests[:, k - 1, None]
    row, place = np.divmod(np.flatnonzero(~falls_short), length)
    keys = _keys(rows[row, place])
    # Each row's candidates in a row of their own, filled up with what sorts after them.
    starts = np.searchsorted(row, np.arange(len(rows)))
    slot = np.arange(len(row)) - starts[row]
    candidates = np.full((len(rows), slot.max() + 1), np.iinfo(keys.dtype).max, keys.dtype)
    candidates[row, slot] = ~keys if descending else keys
    stable_argsort(candidates, order := np.empty(candidates.shape, np.int64), 1)
    np.moveaxis(out, axis, -1)[...] = place[starts[:, None] + order[:, :k]].reshape(
        *x.shape[:-1], k
    )
