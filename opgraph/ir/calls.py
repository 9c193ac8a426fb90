"""What the `args` attribute of a Call node holds, beside plain numbers, text, dtypes and None."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

from opgraph.ir.dims import Expr, substitute
from opgraph.ir.dtypes import DType

ALLOCATE: Final = ...  # an output that the call allocates


@dataclass(frozen=True)
class Slot:
    """A tensor argument: the node's operand at `index`."""

    index: int


@dataclass(frozen=True)
class TypedNumber:
    """An aclScalar: a host value, rounded to its dtype. It may also be a named dimension."""

    value: Any
    dtype: DType

    def at(self, sizes: Mapping[str, int]) -> TypedNumber:
        return TypedNumber(substitute(self.value, sizes), self.dtype)

    def to(self, dtype: DType) -> TypedNumber:
        is_named = isinstance(self.value, Expr)
        return TypedNumber(self.value if is_named else dtype.convert(self.value), dtype)

    def survives(self, dtype: DType) -> bool:
        """Whether `dtype` is known to hold the value exactly."""
        return not isinstance(self.value, Expr) and dtype.convert(self.value) == self.value


def exact_key(attr: Any) -> Any:
    """Equal only for the same types and bits, so not for 1 and True, or for nan and -nan."""
    kind = type(attr)
    if kind is Slot:
        return kind, attr.index
    if kind is float or kind is complex:
        return kind, struct.pack("dd", attr.real, attr.imag)
    if kind is TypedNumber:
        return attr.dtype, exact_key(attr.value)
    if kind is dict:
        return tuple([(name, exact_key(member)) for name, member in attr.items()])
    return tuple(map(exact_key, attr)) if isinstance(attr, tuple | list) else (kind, attr)


def fill_slots(args: tuple[Any, ...], operands: Any) -> tuple[Any, ...]:
    """`args` with each slot, also in a tensor list, replaced by its operand."""

    def fill(arg: Any) -> Any:
        if isinstance(arg, Slot):
            return operands[arg.index]
        return fill_slots(arg, operands) if isinstance(arg, tuple) else arg

    return tuple(map(fill, args))


def make_slots(args: tuple[Any, ...], tensor_type: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """The reverse of `fill_slots`: arguments with slots, and the tensors that they stand for."""
    tensors: list[Any] = []
    return _with_slots(args, tensor_type, tensors), tensors


def _with_slots(arg: Any, tensor_type: Any, tensors: list[Any]) -> Any:
    # Not a recursive closure, whose reference cycle would keep the tensors alive.
    if isinstance(arg, tensor_type):
        tensors.append(arg)
        return Slot(len(tensors) - 1)
    if isinstance(arg, tuple):
        return tuple([_with_slots(member, tensor_type, tensors) for member in arg])
    return arg
