"""Finds a profile's files, and tells their kind from their content."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from opgraph.file_kinds import PROFILES, require_kind
from opgraph.profiles.kernels import ProfileError
from opgraph.profiles.profile import Profile
from opgraph.profiles.rows import Rows
from opgraph.profiles.tables import read_table
from opgraph.profiles.traces import read_trace

# What is read in a folder: the first of these that it holds. The tables have shapes.
_PATTERNS = ("kernel_details*.csv", "op_summary*.csv", "trace_view*.json")
_LISTED = 8  # files that a message names


def read_profile(path: str | os.PathLike[str]) -> Profile:
    """Read kernel_details.csv, op_summary_*.csv, trace_view.json or the profiler's folder."""
    path, rows = Path(path), Rows()
    require_kind(path, "a profile", *PROFILES, error=ProfileError)
    try:
        files = _files_in(path) if path.is_dir() else [path]
        for file in files:
            _read_file(file, rows)
    except OSError as error:
        raise ProfileError(f"cannot read {error.filename or path}: {error.strerror}") from None
    if not rows.start:
        raise ProfileError(f"{path} holds no kernels")
    return Profile.from_rows(files, rows)


def _files_in(folder: Path) -> list[Path]:
    """One file, or the slices that msprof cuts a long table into."""
    files = list(_visible_files(folder))
    matches = ([x for x in files if fnmatch(x.name.lower(), pattern)] for pattern in _PATTERNS)
    found = sorted(next(filter(None, matches), []), key=_with_numbers_in_order)
    if not found:
        raise ProfileError(
            f"{folder} holds no {', '.join(_PATTERNS[:-1])} or {_PATTERNS[-1]};"
            " if it is the profiler's raw data, export that as text first"
        )
    slices = [re.match(r"op_summary_slice_(\d+)", file.name.lower()) for file in found]
    numbers = {int(match[1]) for match in slices if match}
    are_slices = len(numbers) == len(found) and len({file.parent for file in found}) == 1
    if len(found) > 1 and not are_slices:
        names = [str(file.relative_to(folder)) for file in found[:_LISTED]]
        raise ProfileError(
            f"{folder} holds {len(found)} profiles; name one of them:"
            f" {', '.join(names)}{', ...' * (len(found) > _LISTED)}"
        )
    if gaps := [x + 1 for x in sorted(numbers)[:-1] if x + 1 not in numbers]:
        raise ProfileError(f"{found[0].parent} lacks op_summary_slice_{gaps[0]}")
    return found


def _visible_files(folder: Path) -> Iterator[Path]:
    """Jupyter keeps a copy of each file that it opens, in a hidden folder."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (Path(parent, name) for name in names)


def _with_numbers_in_order(path: Path) -> str:
    """A key that sorts slice 10 after slice 9."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))


def _read_file(path: Path, rows: Rows) -> None:
    if path.exists() and not path.is_file():
        raise ProfileError(f"{path} is a pipe or a device; save the profile as a file")
    with open(path, "rb") as stream:
        head = stream.read(4096)
    opening = head.decode("utf-8-sig", errors="ignore").lstrip()[:1]
    try:
        if b"\0" in head:  # as in UTF-16
            raise UnicodeError
        if opening in ("[", "{"):
            read_trace(path, rows, is_wrapped=opening == "{")
        else:
            read_table(path, rows)
    except UnicodeError:
        raise ProfileError(f"{path} is not UTF-8 text; save it as UTF-8") from None
