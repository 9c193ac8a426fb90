"""Declares the rows and rules of the kernel table, and looks kernels up in it."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from opgraph.ascend.chips import Chip, Core
from opgraph.ir import TensorSpec
from opgraph.ir import dtypes as dt

_EVERY_CHIP = "910B 950 310P 910"
_GROUPS = {"floats": dt.CORE_FLOATS, "ints": dt.INTEGERS, "any": dt.ALL, "float8": dt.FLOAT8}
_GROUPS |= {"c64": frozenset({dt.complex64}), "c128": frozenset({dt.complex128})}


class Row(NamedTuple):
    """One op on one architecture. See `row`."""

    dtypes: dt.DTypes
    ai_core: str
    ai_cpu: str | None
    refused: dt.DTypes
    by: int


class Request(NamedTuple):
    """An op that is about to be launched."""

    chip: Chip
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    attrs: Mapping[str, Any]  # its l0 node's, or what its recipe gave


class Choice(NamedTuple):
    """A kernel. In what a rule returns, the fields left out come from the op's row."""

    name: str = ""  # "Function_OpType", or "OpType" alone for a kernel with a bare name
    core: Core | None = None
    undecided: str = ""  # what CANN's source leaves open


Rule: TypeAlias = Callable[[Request], Choice | None]

ON_AI_CORE, ON_AI_CPU = Choice(core=Core.AI_CORE), Choice(core=Core.AI_CPU)

_ROWS: dict[str, dict[str, Row]] = {}
_RULES: dict[str, Rule] = {}


@cache
def dtype_set(text: str) -> dt.DTypes:
    """From words such as "f16" and "i64", "floats" (those of AI Core), "ints" and "any"."""
    return frozenset().union(*[_GROUPS.get(x) or {dt.as_dtype(x)} for x in text.split()])


def row(
    ops: str,
    dtypes: str,
    *,
    chips: str = _EVERY_CHIP,
    on: Mapping[str, str] | None = None,
    ai_core: str = "{op}AiCore_{op}",
    ai_cpu: str | None = "{op}AiCpu_{op}",
    refused: str = "",
    by: int = 0,
) -> None:
    """Declare that these ops run `dtypes` on AI Core, and all but the `refused` on AI CPU.

    `on` gives the dtypes of chips that differ; the A3 follows the 910B. `ai_core` and `ai_cpu` are
    the kernels' names, "Function_OpType". The dtype that counts is that of input number `by`, or
    with -1 the output's. A later row with `chips` replaces an earlier one on those chips.
    """
    own = {chip: text for names, text in (on or {}).items() for chip in names.split()}
    for op in ops.split():
        names = ai_core.format(op=op), ai_cpu and ai_cpu.format(op=op)
        assert op not in _ROWS or chips != _EVERY_CHIP, f"{op} has two rows"
        for chip in chips.split():
            made = Row(dtype_set(own.get(chip, dtypes)), *names, dtype_set(refused), by)
            _ROWS.setdefault(op, {})[chip] = made


def always_ai_core(ops: str, name: str = "{op}_{op}") -> None:
    """Declare the row of ops that have one kernel, on AI Core, for whatever their APIs accept."""
    row(ops, "any", ai_core=name, ai_cpu=None)


def rule(*ops: str) -> Callable[[Rule], Rule]:
    """Declare what decides these ops' kernels beside the dtype. None from it follows the row."""

    def declare(function: Rule) -> Rule:
        for op in ops:
            assert op not in _RULES, f"{op} has two rules"
            _RULES[op] = function
        return function

    return declare


@cache
def all_rows() -> Mapping[str, Mapping[str, Row]]:
    """By op and architecture. The families load on first use."""
    package = importlib.import_module(__package__)
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{__package__}.{module.name}")
    return _ROWS


def ai_core_dtypes(op: str, chip: Chip) -> dt.DTypes:
    return all_rows()[op][chip.architecture].dtypes


def choose(op: str, request: Request) -> tuple[str, Core, str]:
    """The kernel's name without its API, its core, and what is uncertain about it."""
    found = all_rows().get(op, {}).get(request.chip.architecture)
    if found is None:
        return f"*_{op}", Core.UNKNOWN, "opgraph does not know which kernels CANN uses for this op"
    dtype = (*request.inputs, *request.outputs)[found.by].dtype
    name, core, note = (op in _RULES and _RULES[op](request)) or Choice()
    core = core or (Core.AI_CORE if dtype in found.dtypes else Core.AI_CPU)
    if core is Core.AI_CPU and (found.ai_cpu is None or dtype in found.refused):
        # With no kernel for any dtype, CANN may well reach the result by another op.
        core = Core.MISSING if found.dtypes or found.ai_cpu else Core.UNKNOWN
        note = f"this chip has no {op} kernel for {dtype}"
    if core in (Core.MISSING, Core.UNKNOWN):
        return f"*_{found.ai_core.rpartition('_')[2]}", core, note
    return name or (core is Core.AI_CPU and found.ai_cpu) or found.ai_core, core, note
