"""How one of torch_npu's operators is declared, and what the rules for them share."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from opgraph.ir import DType
from opgraph.ir import dtypes as dt
from opgraph.pytorch.operation import NoApi, Operation, Rule

Arguments = dict[str, Any]  # PyTorch's, by the schema's names

# A dtype reaches an `int` parameter as its number among PyTorch's scalar types.
_NUMBERED = {
    **{0: torch.uint8, 1: torch.int8, 2: torch.int16, 3: torch.int32, 4: torch.int64},
    **{5: torch.float16, 6: torch.float32, 7: torch.float64, 11: torch.bool, 15: torch.bfloat16},
    **{12: torch.qint8, 13: torch.quint8, 14: torch.qint32, 16: torch.quint4x2},
}
_QUANTIZED = {
    torch.qint8: dt.int8,
    torch.quint8: dt.uint8,
    torch.qint32: dt.int32,
    torch.quint4x2: dt.int4,
}


@dataclass(frozen=True)
class Gradient:
    """The backward operator of an operator's first result. The others are not differentiable.

    `sources` says what each of its parameters takes: "grad" for the incoming gradient, the name of
    a forward argument, a result such as "result1", or a function of the forward arguments.
    Parameters that it leaves out take the forward argument of their name, if any.
    """

    inputs: str  # the forward arguments whose gradients it returns, in order
    operator: str | None  # None if the gradient passes through unchanged
    sources: Mapping[str, str | Callable[[Arguments], Any]] = field(default_factory=dict)
    not_modelled: str = ""  # the arguments for which only torch_npu has a gradient
    # Forward arguments that must be settled beforehand, so that both passes get the same.
    settle: Callable[[Arguments], Arguments] | None = None


class Operator(NamedTuple):
    schema: str
    rule: Rule
    gradient: Gradient | None = None
    tags: tuple[Any, ...] = ()
    kernel: Callable[..., Any] | None = None  # PyTorch's, for an operator that computes nothing

    @property
    def name(self) -> str:
        """With its overload, if it has one."""
        return self.schema.partition("(")[0]


def arguments_named(op: Operation, names: str) -> list[Any]:
    """A dash among the names stands for null."""
    return [None if name == "-" else op[name] for name in names.split()]


def named(api: str, names: str, op: Operation) -> Any:
    """The API takes the operator's arguments in this order."""
    return op.call(api, *arguments_named(op, names))


def chosen(op: Operation, name: str, codes: Mapping[str, int]) -> int:
    """The API's number for an argument that is a word."""
    if op[name] not in codes:
        raise NoApi(f"{name} is {op[name]!r}; expected {' or '.join(codes)}")
    return codes[op[name]]


def dtype_argument(op: Operation, name: str, default: DType) -> DType:
    given = op.get(name)
    if given is None:
        return default
    if isinstance(given, int) and given not in _NUMBERED:
        raise NoApi(f"{name} is the dtype numbered {given}, which is not modelled")
    given = _NUMBERED.get(given, given)
    return _QUANTIZED.get(given) or dt.as_dtype(given)


def refuse_given(op: Operation, names: str) -> None:
    """Arguments that only APIs or chips beyond the model take."""
    for name in names.split():
        if op.get(name) is not None:
            raise NoApi(f"{name} is given, which is not modelled")


def in_parts(op: Operation, name: str) -> None:
    """Mark the calls that follow as standing for one of torch_npu's whose API is not modelled."""
    op.tracer.location = dataclasses.replace(op.tracer.origin(), decomposed=f"npu::{name}")
