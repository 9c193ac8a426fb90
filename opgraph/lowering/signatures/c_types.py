"""The C types that parameters have. Each row says all that opgraph knows about one."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from opgraph.ir import Dim, DType, Expr
from opgraph.ir import dtypes as dt
from opgraph.ir.calls import TypedNumber
from opgraph.lowering.variables import Placeholder

C_TYPES: dict[str, CType] = {}  # by annotation


@dataclass(frozen=True, eq=False)
class CType:
    name: str  # as CANN's headers spell it
    annotations: tuple[str, ...]  # those that declare a lowering's parameter to have this type
    hint: str  # the type hint in the API's Python signature
    expected: str  # what a refusal says is accepted
    # Brings a Python value into the form that lowerings get. It raises TypeError, ValueError or
    # OverflowError for a value that does not fit.
    convert: Callable[[Any], Any] = lambda given: given
    example: Any = 1  # for a call that the user gave no arguments for
    passed_as: Any = ctypes.c_void_p
    member: CType | None = None  # of an array, which aclCreate<Name> makes

    def __post_init__(self) -> None:
        C_TYPES.update(dict.fromkeys(self.annotations, self))

    def __repr__(self) -> str:
        return self.name

    @property
    def is_pointer(self) -> bool:
        return self.passed_as in (ctypes.c_void_p, ctypes.c_char_p)


def as_scalar(given: Any) -> TypedNumber:
    """A NumPy scalar keeps its dtype; a Python number is bool, int64, float64 or complex128."""
    match given:
        case TypedNumber():
            return given
        case Placeholder():
            return TypedNumber(given, as_scalar(given.example).dtype)
        case np.generic() | np.ndarray(ndim=0):
            dtype = dt.as_dtype(given.dtype)
            return TypedNumber(dtype.convert(given.item()), dtype)
        case bool():
            return TypedNumber(given, dt.bool_)
        case int() if given > dt.int64.max:
            return TypedNumber(_as_integer(dt.uint64, given), dt.uint64)
        case int() | Expr():
            return TypedNumber(_as_integer(dt.int64, given), dt.int64)
        case float():
            return TypedNumber(given, dt.float64)
        case complex():
            return TypedNumber(given, dt.complex128)
    raise TypeError


def _as_integer(dtype: DType, given: Any) -> Dim:
    if isinstance(given, Expr):
        return given
    number = int(operator.index(given))
    if not dtype.min <= number <= dtype.max:
        raise OverflowError
    return number


def _as_seed(given: Any) -> TypedNumber:
    """A signed or unsigned integer's 64 bits, held as an aclScalar is so that they can vary."""
    scalar = as_scalar(given)
    if not scalar.dtype.is_integer:
        raise TypeError
    if type(scalar.value) is Placeholder:
        return scalar
    return TypedNumber((operator.index(scalar.value) + 2**63) % 2**64 - 2**63, dt.int64)


def _as_real(dtype: DType, given: Any) -> Any:
    scalar = as_scalar(given)
    if scalar.dtype.is_complex:
        raise TypeError
    return dtype.convert(scalar.value)


def _as_rate(given: Any) -> TypedNumber:
    """A real number, held as an aclScalar is so that it can vary."""
    scalar = as_scalar(given)
    if type(scalar.value) is Placeholder:
        return scalar
    return TypedNumber(_as_real(dt.float64, scalar), dt.float64)


def _as_bool(given: Any) -> bool:
    if as_scalar(given).value not in (0, 1):
        raise ValueError
    return bool(given)


def _as_dtype(given: Any) -> DType:
    if given is None:
        raise TypeError
    return dt.as_dtype(given)


def _as_text(given: Any) -> str:
    return str.strip(given).lower()


def _integer(annotation: str, dtype: DType) -> CType:
    name, convert = f"{dtype}_t", partial(_as_integer, dtype)
    expected, passed_as = f"an integer that fits {name}", getattr(ctypes, f"c_{dtype}")
    return CType(name, (annotation,), "int", expected, convert, passed_as=passed_as)


def _seed(annotation: str, plain: CType) -> CType:
    expected = "an integer of 64 bits"
    return CType(plain.name, (annotation,), "int", expected, _as_seed, passed_as=plain.passed_as)


def _real(name: str, annotation: str, dtype: DType) -> CType:
    convert, passed_as = partial(_as_real, dtype), getattr(ctypes, f"c_{name}")
    return CType(name, (annotation,), "float", "a real number", convert, passed_as=passed_as)


def array(name: str, annotation: str, member: CType, members: str) -> CType:
    """An array of numbers, which lowerings get as a tuple. One value stands for itself."""

    def convert(given: Any) -> tuple[Any, ...]:
        return tuple(map(member.convert, given if np.iterable(given) else [given]))

    hint, expected = f"{member.hint} | Sequence[{member.hint}]", f"a sequence of {members}"
    return CType(name, (annotation,), hint, expected, convert, (member.example,), member=member)


INT64 = _integer("int", dt.int64)
INT32 = _integer("Int32", dt.int32)
INT8 = _integer("Int8", dt.int8)
UINT64 = _integer("UInt64", dt.uint64)
SEEDS = _seed("Seed", INT64), _seed("UnsignedSeed", UINT64)  # also for a draw's offset
DOUBLE = _real("double", "float", dt.float64)
FLOAT = _real("float", "Float32", dt.float32)
RATE = CType(FLOAT.name, ("Rate",), FLOAT.hint, FLOAT.expected, _as_rate, passed_as=FLOAT.passed_as)
PLAIN_OPERANDS = (*SEEDS, RATE)  # plain numbers in C, which lowerings get as scalars
BOOL = CType("bool", ("bool",), "bool", "True or False", _as_bool, False, ctypes.c_bool)
TEXT = CType("char*", ("str",), "str", "text", _as_text, "", ctypes.c_char_p)
# Text that the library compares letter for letter, such as "PA_NZ".
KEYWORD = CType("char*", ("Keyword",), "str", "text", str.strip, "", ctypes.c_char_p)
DTYPE = CType("aclDataType", ("DType",), "DType", "a dtype", _as_dtype, dt.float32, ctypes.c_int)
SCALAR = CType("aclScalar", ("Scalar",), "Scalar", "a number", as_scalar)
INT_ARRAY = array("aclIntArray", "Ints", INT64, "integers")
BOOL_ARRAY = array("aclBoolArray", "Bools", BOOL, "bools")
FLOAT_ARRAY = array("aclFloatArray", "Floats", FLOAT, "real numbers")
SCALAR_LIST = array("aclScalarList", "Scalars", SCALAR, "numbers")
TENSOR = CType("aclTensor", ("Tensor", "InOut", "Out", "Argument"), "Tensor", "a tensor")
TENSOR_LIST = CType(
    "aclTensorList", ("Tensors", "InOuts", "Outs"), "Sequence[Tensor]", "a list of tensors"
)
