"""Reads kernel_details.csv and op_summary_*.csv, also after a spreadsheet has saved them."""

from __future__ import annotations

import csv
import re
from array import array
from collections.abc import Callable, Iterator
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from opgraph.ir.limits import MAX_TABLE_LINE_LENGTH, MAX_TITLE_LINES
from opgraph.profiles.kernels import Cells, ProfileError
from opgraph.profiles.rows import NONE, Rows

# Each column's headers: torch_npu's, then msprof's where that differs.
_HEADERS = {
    "name": ("Name", "Op Name"),
    "start": ("Start Time(us)", "Task Start Time(us)"),
    "duration": ("Duration(us)", "Task Duration(us)"),
    "op": ("Type", "OP Type"),
    "core": ("Accelerator Core", "Task Type"),
    "input_shapes": ("Input Shapes",),
    "input_dtypes": ("Input Data Types",),
    "input_formats": ("Input Formats",),
    "output_shapes": ("Output Shapes",),
    "output_dtypes": ("Output Data Types",),
    "output_formats": ("Output Formats",),
    "device": ("Device_id",),
    "stream": ("Stream ID",),
    "task": ("Task ID",),
    "step": ("Step Id",),
}
_REQUIRED = ("name", "start", "duration")
# The profiler's other tables, by a header that only they have.
_OTHER_TABLES = {
    "API Name": "api_statistic.csv, which counts the host's calls",
    "Host Self Duration(us)": "operator_details.csv, which lists PyTorch's operators",
}
_TASK_ID_WRAP = 1 << 15  # a task's ID falls by more than this when the counter starts again


class _Layout(NamedTuple):
    delimiter: str
    header: list[str]
    columns: dict[str, int]
    line: int  # the header's


def read_table(path: Path, rows: Rows) -> None:
    with open(path, encoding="utf-8-sig", newline="") as stream:
        lines = _lines(stream, path)
        layout = _read_header(lines, path)
        reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True)
        first = len(rows.start)
        try:
            tasks = _read_rows(reader, layout, rows)
        except (UnicodeError, ProfileError):
            raise
        except (ValueError, csv.Error) as error:
            raise ProfileError(f"{path}: line {layout.line + reader.line_num}: {error}") from None
    if _has_lost_its_order(rows.start[first:], rows.stream[first:], tasks):
        raise ProfileError(
            f"{path}: the rows were reordered and their start times rounded, as a spreadsheet"
            " does, so the order of the kernels is lost; use the profiler's own file"
        )


def _lines(stream: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(MAX_TABLE_LINE_LENGTH + 1), ""), 1):
        if len(line) > MAX_TABLE_LINE_LENGTH:
            limit = f"the limit of {MAX_TABLE_LINE_LENGTH:,} characters"
            raise ProfileError(f"{path}: line {number}: longer than {limit} for a table")
        yield line


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header).lower()


def _read_header(lines: Iterator[str], path: Path) -> _Layout:
    column_of = {_plain(text): column for column, texts in _HEADERS.items() for text in texts}
    nearest: dict[str, int] = {}
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES + 1), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [cell.strip() for cell in cells]
            plain = list(map(_plain, header))
            known = [(column_of[x], index) for index, x in enumerate(plain) if x in column_of]
            columns = dict(known)
            if all(column in columns for column in _REQUIRED):
                if len(columns) < len(known):
                    twice = next(header[index] for x, index in known if columns[x] != index)
                    raise ProfileError(f"{path}: line {number}: there are two columns {twice}")
                return _Layout(delimiter, header, columns, number)
            for sign, table in _OTHER_TABLES.items():
                if _plain(sign) in plain:
                    raise ProfileError(
                        f"{path} is the profiler's {table} and has no row for each kernel;"
                        " give kernel_details.csv, op_summary_*.csv or trace_view.json"
                    )
            nearest = max(nearest, columns, key=len)
    lacking = (" or ".join(_HEADERS[x]) for x in _REQUIRED if x not in nearest)
    raise ProfileError(
        f"{path} is not a table of kernels, such as kernel_details.csv or op_summary_*.csv:"
        f" its first {MAX_TITLE_LINES + 1} lines have no column {', and no '.join(lacking)}"
    )


def _read_rows(reader: Iterator[list[str]], layout: _Layout, rows: Rows) -> array[int]:
    """Adds the rows, and returns their task IDs."""

    def cells(*columns: str) -> Callable[[list[str]], tuple[str, ...]]:
        """An absent column reads the empty cell that is appended to each row."""
        return itemgetter(*(layout.columns.get(column, -1) for column in columns))

    described, placed = cells(*Cells._fields), cells("device", "stream")
    numbered = cells("start", "duration", "task", "step")
    width = len(layout.header)
    starts, durations = (_Times(x, layout.delimiter != ",") for x in ("start time", "duration"))
    tasks = array("q")
    for row in reader:
        if len(row) != width:
            if not "".join(row).strip():
                continue
            if len(row) < width or "".join(row[width:]).strip():
                raise ValueError(f"the header has {width} cells, and this row {len(row)}")
        row.append("")
        start, duration, task, step = numbered(row)
        try:
            times = starts.read(start), durations.read(duration)
        except ValueError:
            if not "".join(row).strip() or [cell.strip() for cell in row[:width]] == layout.header:
                continue  # an empty row, or the header again where two files were joined
            raise
        rows.add(described(row), placed(row), *times)
        rows.steps.add(step)
        tasks.append(int(task) if task.isdecimal() and len(task) < 19 else NONE)
    return tasks


class _Times:
    """Reads a column. It may have 6.7 or 6,7, but with both, 1.234 could mean two things."""

    def __init__(self, what: str, allows_comma: bool) -> None:
        self.what, self.allows_comma = what, allows_comma
        self.examples: dict[str, str] = {}

    def read(self, text: str) -> float:
        try:
            number = float(text.replace(",", ".") if self.allows_comma else text)
        except ValueError:
            raise ValueError(
                f"the {self.what} is {text.strip()!r}; expected microseconds as a plain number,"
                " such as 1899.98"
            ) from None
        if self.allows_comma:
            self.examples.update((mark, text.strip()) for mark in ".," if mark in text)
            if len(self.examples) > 1:
                raise ValueError(
                    f"the times mix {' and '.join(self.examples.values())};"
                    " save them without thousands separators"
                )
        return number


def _has_lost_its_order(start: array[float], stream: array[int], task: array[int]) -> bool:
    """Rows that start at the same time stay in the file's order, which their IDs must confirm."""
    order = np.lexsort((start, stream))
    starts, streams, tasks = (np.asarray(column)[order] for column in (start, stream, task))
    fall = -np.diff(tasks)
    is_tied = (np.diff(starts) == 0) & (np.diff(streams) == 0) & (tasks[1:] != NONE)
    return bool(np.any(is_tied & (fall > 0) & (fall < _TASK_ID_WRAP)))
