"""Pointwise loops over rows shorter than a few vectors, such as pixels times a colour."""

from __future__ import annotations

import math
from collections.abc import Iterator

from opgraph.backends.cpu.layout import merged_axes
from opgraph.backends.cpu.loops import Loops, Operand, temporary
from opgraph.backends.cpu.program import copying

_LONGEST_ROW = 48
_LEAST_ELEMENTS = 2**14
_JOINED_ROWS = 64


def with_longer_rows(loops: Loops) -> Iterator[Loops]:
    """Where only a repeated row keeps rows from joining, write it out many times over."""
    program = loops.program
    is_candidate = not program.accumulations and math.prod(loops.sizes) >= _LEAST_ELEMENTS
    axes = merged_axes(loops)[0] if is_candidate else []
    if len(axes) != 2 or axes[1].size > _LONGEST_ROW:
        yield loops
        return
    (rows, downs), (columns, acrosses) = axes
    slots = list(zip(program.accesses, downs, acrosses, strict=True))
    repeated = [(term, down) for term, down, across in slots if down != across * columns]
    if any(term.op != "Load" or down for term, down in repeated):
        yield loops
        return
    bands, left = divmod(rows, _JOINED_ROWS)
    operands = {}
    for term, down, across in slots:
        region, offset, _ = loops.operands[term.detail]
        if down == across * columns:
            operands[term.detail] = Operand(region, offset, (down * _JOINED_ROWS, across))
            continue
        copy = temporary((_JOINED_ROWS, columns), term.dtype.itemsize)
        row = Operand(region, offset, (0, across))
        yield Loops(copying(term.dtype), (_JOINED_ROWS, columns), {0: row, 1: copy})
        operands[term.detail] = copy._replace(strides=(0, term.dtype.itemsize))
    yield loops._replace(sizes=(bands, _JOINED_ROWS * columns), operands=operands)
    if left:
        rest = {n: x._replace(offset=x.offset + bands * x.strides[0]) for n, x in operands.items()}
        yield loops._replace(sizes=(1, left * columns), operands=rest)
