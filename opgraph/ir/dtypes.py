"""The element types. They are opgraph's own objects because ml_dtypes is slow to import."""

from __future__ import annotations

import importlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgraph.ir.cached import cached_property
from opgraph.ir.errors import GraphError
from opgraph.spelling import did_you_mean

Number = bool | int | float | complex


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. There is one object for each, so `is` compares them."""

    name: str
    kind: str  # NumPy's letter: b, i, u, f or c
    itemsize: int  # on the host, where an int4 has a byte to itself
    precision: int = 0  # significant bits of a float, or of each part of a complex number
    max_exponent: int = 0  # finite values are below 2 ** max_exponent

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is bfloat16 or self in QUANTIZED:
            importlib.import_module("ml_dtypes")  # registers them with NumPy
        return np.dtype(self.name)

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "f"

    @cached_property
    def is_complex(self) -> bool:
        return self.kind == "c"

    @cached_property
    def is_half(self) -> bool:
        return self.is_float and self.itemsize == 2

    @property
    def bits(self) -> int:
        return 4 if self is int4 else 8 * self.itemsize

    @property
    def has_infinities(self) -> bool:
        return bool(self.precision) and self is not float8_e4m3fn

    @property
    def min_exponent(self) -> int:
        """The smallest normal value is 2 ** min_exponent."""
        return (2 if self.has_infinities else 3) - self.max_exponent

    @property
    def widened(self) -> DType:
        """The type in which one primitive computes on this type."""
        return float32 if self.is_half else self

    @property
    def real(self) -> DType:
        return {complex64: float32, complex128: float64}.get(self, self)

    @cached_property
    def max(self) -> int | float:
        """The largest finite value."""
        if self.precision:
            unused = 1 if self.has_infinities else 2  # without infinities, the last code is NaN
            return math.ldexp(1 - unused * 2.0**-self.precision, self.max_exponent)
        return 1 if self is bool_ else (1 << (self.bits - (self.kind == "i"))) - 1

    @cached_property
    def min(self) -> int | float:
        """The most negative finite value."""
        if self.precision:
            return -self.max
        return -self.max - 1 if self.kind == "i" else 0

    def convert(self, number: Number) -> Number:
        """What a Cast to this type makes of `number`."""
        if self is bool_:
            return number != 0
        if self.is_complex:
            return complex(self._round(number.real), self._round(number.imag))
        real = number.real
        if self.is_float:
            return self._round(real)
        low = int(self.min)
        if isinstance(real, float):
            return 0 if math.isnan(real) else int(max(low, min(self.max, real)))
        return (real - low) % (1 << self.bits) + low

    def _round(self, number: int | float) -> float:
        if isinstance(number, int):
            number = round_half_even(number, abs(number).bit_length() - self.precision)
        elif self.precision < 53 and abs(number) < 2.0**self.max_exponent:
            last_place = max(math.frexp(number)[1], self.min_exponent + 1) - self.precision
            rounded = math.ldexp(round(math.ldexp(number, -last_place)), last_place)
            number = math.copysign(rounded, number)
        if abs(number) > self.max:
            return (math.inf if number > 0 else -math.inf) if self.has_infinities else math.nan
        return float(number)


def round_half_even(integer: int, dropped_bits: int) -> int:
    if dropped_bits <= 0:
        return integer
    kept_is_odd = (integer >> dropped_bits) & 1
    return (integer + (1 << (dropped_bits - 1)) - 1 + kept_is_odd) >> dropped_bits << dropped_bits


bool_ = DType("bool", "b", 1)
int8 = DType("int8", "i", 1)
int16 = DType("int16", "i", 2)
int32 = DType("int32", "i", 4)
int64 = DType("int64", "i", 8)
uint8 = DType("uint8", "u", 1)
uint16 = DType("uint16", "u", 2)
uint32 = DType("uint32", "u", 4)
uint64 = DType("uint64", "u", 8)
float16 = DType("float16", "f", 2, 11, 16)
bfloat16 = DType("bfloat16", "f", 2, 8, 128)
float32 = DType("float32", "f", 4, 24, 128)
float64 = DType("float64", "f", 8, 53, 1024)
complex64 = DType("complex64", "c", 8, 24, 128)
complex128 = DType("complex128", "c", 16, 53, 1024)
float8_e4m3fn = DType("float8_e4m3fn", "f", 1, 4, 9)
float8_e5m2 = DType("float8_e5m2", "f", 1, 3, 16)
int4 = DType("int4", "i", 1)

DTypes = frozenset[DType]

BOOL = frozenset({bool_})
SIGNED = frozenset({int8, int16, int32, int64})
WIDE_UNSIGNED = frozenset({uint16, uint32, uint64})
COMMON_INTEGERS = SIGNED | {uint8}
INTEGERS = COMMON_INTEGERS | WIDE_UNSIGNED
INDICES = frozenset({int32, int64})
HALVES = frozenset({float16, bfloat16})
CORE_FLOATS = HALVES | {float32}  # the float types of AI Core
FLOATS = CORE_FLOATS | {float64}
COMPLEX = frozenset({complex64, complex128})
INEXACT = FLOATS | COMPLEX
REAL = BOOL | INTEGERS | FLOATS
NUMERIC = INTEGERS | INEXACT
ALL = REAL | COMPLEX
# What most APIs accept: no uint16, uint32 or uint64.
COMMON = ALL - WIDE_UNSIGNED
COMMON_REAL = COMMON - COMPLEX
COMMON_WHOLE = COMMON_INTEGERS | BOOL
# These are only stored, moved and cast. They are in no set above, so an API has to name them.
FLOAT8 = frozenset({float8_e4m3fn, float8_e5m2})
QUANTIZED = FLOAT8 | {int4}

ORDERED = (
    *(float32, float16, bfloat16, float64),
    *(int8, int16, int32, int64, uint8, uint16, uint32, uint64),
    *(bool_, complex64, complex128),
)
KNOWN = (*ORDERED, float8_e4m3fn, float8_e5m2, int4)

_BY_NAME = {dtype.name: dtype for dtype in KNOWN} | {
    **dict.fromkeys(("half", "fp16", "f16"), float16),
    **dict.fromkeys(("bf16", "bfp16"), bfloat16),
    **dict.fromkeys(("float", "single", "fp32", "f32"), float32),
    **dict.fromkeys(("double", "fp64", "f64"), float64),
    **{f"{dtype.kind}{dtype.bits}": dtype for dtype in INTEGERS},
    **{"short": int16, "int": int32, "long": int64, "bool_": bool_},
    **{"cfloat": complex64, "cdouble": complex128},
}
_PREFIXES = ("torch.", "numpy.", "np.", "acl_", "dt_")
_BY_SCALAR_TYPE: dict[type, DType] = {}  # a cache, since np.dtype.name takes microseconds


class UnknownDType(GraphError):
    """opgraph has no such dtype, though CANN may: it also has hifloat8, float4 and others."""


def as_dtype(given: object) -> DType:
    """The dtype for a name as CANN, PyTorch or NumPy spell it, or for their dtype objects."""
    if isinstance(given, DType):
        return given
    if isinstance(given, type):
        given = np.dtype(given)
    if isinstance(given, np.dtype):
        if given.type not in _BY_SCALAR_TYPE:
            _BY_SCALAR_TYPE[given.type] = as_dtype(given.name)
        return _BY_SCALAR_TYPE[given.type]
    name = str(given).strip().lower()
    for prefix in _PREFIXES:
        name = name.removeprefix(prefix)
    if name not in _BY_NAME:
        spellings = [(spelling, dtype.name) for spelling, dtype in _BY_NAME.items()]
        hint = did_you_mean(name, (), spellings) or f"; expected {describe(ALL | QUANTIZED)}"
        raise UnknownDType(f"unknown dtype {given!r} is not modelled{hint}")
    return _BY_NAME[name]


def in_order(dtypes: DTypes) -> list[DType]:
    return [dtype for dtype in KNOWN if dtype in dtypes]


def describe(dtypes: DTypes) -> str:
    """A set of dtypes as a phrase: `float32, float16 or bfloat16`."""
    *others, last = (dtype.name for dtype in in_order(dtypes))
    return f"{', '.join(others)} or {last}" if others else last
