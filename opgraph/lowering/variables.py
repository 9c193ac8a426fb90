"""Numbers that a compiled graph receives when it runs, so that a new value needs no compiling."""

from __future__ import annotations

import math
import operator
import struct
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from opgraph.ir import Input, TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.calls import TypedNumber

INTEGER_TYPES = frozenset({int, *(dtype.numpy.type for dtype in dt.INTEGERS)})
FLOAT_TYPES = frozenset({float, np.float16, np.float32, np.float64})
NUMBER_TYPES = INTEGER_TYPES | FLOAT_TYPES

ANY_ORDINAL = range(-(2**63), 2**63)
_NEGATABLE = range(1 - 2**63, 2**63)


def ordinal(number: Any) -> int:
    """An integer that orders numbers of one type, and differs wherever their bits do."""
    if type(number) in INTEGER_TYPES:
        return int(number)
    bits: int = struct.unpack("q", struct.pack("d", number))[0]
    return bits if bits >= 0 else bits ^ (2**63 - 1)


def only_ordinal(number: Any) -> range:
    return range(start := ordinal(number), start + 1)


def can_vary(number: Any) -> bool:
    """Lowerings may take a variable to be finite, and to fit its input even when negated."""
    if type(number) in FLOAT_TYPES:
        return math.isfinite(number)
    return type(number) in INTEGER_TYPES and int(number) in _NEGATABLE


class NeedsValue(Exception):
    """A variable was used in a way that only its value can answer."""

    def __init__(self, label: Hashable) -> None:
        self.label = label


class Placeholder:
    """Stands for a number, and raises `NeedsValue` where it is not merely passed along."""

    def __init__(self, label: Hashable, example: Any) -> None:
        self.label = label
        self.example = example

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.example)  # so that `isinstance` answers as it would for the number

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else NeedsValue(self.label)

    def _needs_value(self, *others: Any, **_: Any) -> Any:
        if others and getattr(type(others[0]), "__array_ufunc__", True) is None:
            return NotImplemented  # a traced tensor, whose reflected operator makes a call
        raise NeedsValue(self.label)


_BINARY = "add sub mul truediv floordiv mod divmod pow and or xor lshift rshift".split()  # noqa: SIM905
_OTHERS = (
    *("lt", "le", "eq", "ne", "ge", "gt", "neg", "pos", "abs", "invert", "round", "trunc"),
    *("bool", "int", "index", "float", "complex", "hash", "repr", "format", "array"),
)
for _name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS):
    setattr(Placeholder, f"__{_name}__", Placeholder._needs_value)


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Variable, Any], bool]:
    def method(self: Variable, other: Any) -> bool:
        self.stay_on_this_side_of(other)
        return compare(self.example, other)

    return method


class Variable(Placeholder):
    """An aclScalar's value as a graph input. `bounds` has the ordinals that the graph fits.

    A lowering may compare it with a number, which narrows the bounds.
    """

    def __init__(self, label: Hashable, example: int | float) -> None:
        super().__init__(label, example)
        self.is_float = isinstance(example, float)
        spec = TensorSpec((), dt.float64 if self.is_float else dt.int64)
        self.input = Input(spec=spec, name=f"scalar{label}")
        finite = range(ordinal(-sys.float_info.max), ordinal(math.inf))
        self.bounds = finite if self.is_float else _NEGATABLE

    @property
    def real(self) -> Variable:
        return self

    imag = 0

    def stay_on_this_side_of(self, limit: Any) -> None:
        if isinstance(limit, Placeholder) or limit == self.example:
            raise NeedsValue(self.label)
        if not math.isfinite(limit):
            return
        is_below, own = self.example < limit, ordinal(self.example)
        if self.is_float:
            nearest = ordinal(math.nextafter(limit, -math.inf if is_below else math.inf))
        else:
            nearest = math.ceil(limit) - 1 if is_below else math.floor(limit) + 1
        start, stop = self.bounds.start, self.bounds.stop
        if is_below:
            self.bounds = range(start, min(stop, max(nearest, own) + 1))
        else:
            self.bounds = range(max(start, min(nearest, own)), stop)

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __hash__ = Placeholder._needs_value


def bounds_of(values: Sequence[Any]) -> tuple[range, ...]:
    return tuple([x.bounds if type(x) is Variable else only_ordinal(x) for x in values])


def has_number(arg: Any) -> bool:
    """Whether a call's argument is an aclScalar of a kind that can become a variable."""
    return type(arg) is TypedNumber and type(arg.value) in (int, float)


def is_scalar_list(arg: Any) -> bool:
    return type(arg) is tuple and bool(arg) and type(arg[0]) is TypedNumber


def with_numbers(args: tuple[Any, ...], values: Iterator[Any]) -> tuple[Any, ...]:
    """A call's arguments with the next of `values` in each that has a number."""

    def replaced(arg: Any) -> Any:
        if is_scalar_list(arg):
            return with_numbers(arg, values)
        return TypedNumber(next(values), arg.dtype) if has_number(arg) else arg

    return tuple(map(replaced, args))
