"""A measured kernel and call, and what a kernel's name and cells say."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from opgraph.ascend.chips import Core
from opgraph.ascend.model.totals import Role, kernel_role
from opgraph.ir import OpgraphError
from opgraph.ir.dtypes import UnknownDType, as_dtype

CORES = {
    **dict.fromkeys(("AI_CORE", "AI_VECTOR_CORE", "MIX_AIC", "MIX_AIV"), Core.AI_CORE),
    "AI_CPU": Core.AI_CPU,
    "DSA_SQE": Core.DSA,
}
_API_PREFIX = "acl"  # aclnn, but for a few such as aclStft
COLLECTIVE_PREFIX = "hcom_"
_COLLECTIVE_CORES = ("HCCL", "COMMUNICATION")
_MISSING = ("", "N/A", "#N/A", "NA", "NAN", "NULL", "NONE", "-")  # as spreadsheets write it too


class ProfileError(OpgraphError, ValueError):
    """A file is not a profile that opgraph can read, or does not fit the question asked of it."""


class Operand(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    format: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


class Cells(NamedTuple):
    """What a profile says of a kernel besides its times. All but the name may be empty."""

    name: str
    op: str = ""
    core: str = ""
    input_shapes: str = ""
    input_dtypes: str = ""
    input_formats: str = ""
    output_shapes: str = ""
    output_dtypes: str = ""
    output_formats: str = ""


@dataclass(frozen=True, slots=True)
class Signature:
    """What all launches of one kernel on one set of shapes have in common."""

    name: str
    op: str
    core: Core
    api: str  # that the name gives; empty for a kernel of the aclop path or of graph mode
    role: Role
    is_collective: bool
    inputs: tuple[Operand, ...]  # empty where the profile has no shapes
    outputs: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class MeasuredKernel(Signature):
    start_us: float
    duration_us: float

    def __repr__(self) -> str:
        return f"<{self.name} on {self.core}: {self.duration_us} us>"


class MeasuredCall(NamedTuple):
    api: str
    kernels: tuple[MeasuredKernel, ...]

    @property
    def duration_us(self) -> float:
        return math.fsum(kernel.duration_us for kernel in self.kernels)


def read_signature(written: Iterable[str]) -> Signature:
    """Raises ValueError, with the cause, for cells that describe no kernel."""
    cells = Cells(*map(_cleaned, written))
    if not cells.name:
        raise ValueError("the kernel has no name")
    if cells.name.lower() in ("total", "grand total"):
        raise ValueError("it is a row of totals; remove it")
    name, core = cells.name, cells.core.upper()
    op = cells.op or _op_in(name)
    return Signature(
        name,
        op,
        CORES.get(core, Core.UNKNOWN),
        _api_in(name, op),
        kernel_role(name, op),
        core in _COLLECTIVE_CORES or name.startswith(COLLECTIVE_PREFIX),
        _operands(cells.input_shapes, cells.input_dtypes, cells.input_formats),
        _operands(cells.output_shapes, cells.output_dtypes, cells.output_formats),
    )


def _cleaned(cell: str) -> str:
    return "" if cell.strip().upper() in _MISSING else cell.strip()


def _op_in(name: str) -> str:
    """The op type, for a profile that gives only names."""
    if name.startswith(_API_PREFIX):
        return name.rpartition("_")[2]
    if name.startswith("atomic_memset"):
        return "MemSet"
    # The aclop path and graph mode number their kernels: Cast66, GatherV282, trans_Cast_5.
    words = re.findall(r"(?<![^_/])([A-Z][^\W_]*?(?:V\d|(?<!\d)))\d*(?![^_/])", name)
    return str(words[-1]) if words else name


def _api_in(name: str, op: str) -> str:
    if name.startswith(_API_PREFIX):
        return name.partition("_")[0]
    return f"aclnn{name}" if name == op and re.fullmatch("[A-Z][A-Za-z0-9]*", name) else ""


@lru_cache(maxsize=4096)
def _operands(shapes: str, dtypes: str, formats: str) -> tuple[Operand, ...]:
    if not dtypes:
        return ()
    cells = shapes.strip('"').split(";"), dtypes.split(";"), formats.split(";")
    return tuple(
        Operand(_shape(shape), _dtype(dtype), layout.removeprefix("FORMAT_"))
        for shape, dtype, layout in zip_longest(*cells, fillvalue="")
    )


def _shape(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(","))) if text.strip() else ()
    except ValueError:
        raise ValueError(f"{text!r} is not a shape; expected a form such as 4096,64") from None


def _dtype(name: str) -> str:
    with suppress(UnknownDType):
        return as_dtype(name).name
    return name.removeprefix("DT_").lower()
