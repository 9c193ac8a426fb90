"""An API: a signature and a lowering. Every interface derives from this one declaration."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from opgraph.ir import GraphError, OpgraphError, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.cached import cached_property
from opgraph.ir.calls import ALLOCATE
from opgraph.ir.errors import NeedsFixedSize
from opgraph.ir.spec import ND
from opgraph.lowering.errors import NULL_POINTER, AclnnError, Meaningless, NotModelled, refusing_as
from opgraph.lowering.library_rules import SkippedCheck
from opgraph.lowering.operands import InOut, Out, Outs, Scalar, Tensor
from opgraph.lowering.signatures import c_types
from opgraph.lowering.signatures.parameters import ABSENT, REQUIRED, Parameter, Role, snake_case
from opgraph.spelling import did_you_mean


class WrongArguments(OpgraphError, TypeError):
    """A call does not fit the API's signature."""


class Stored(NamedTuple):
    parameter: Parameter
    destination: Value | None  # None if the call allocates it
    value: Value
    counted_axis: int | None = None  # along which the call fills only as much as it counts


# What a call with counted outputs stores last. CANN reports it as their new shapes.
COUNT = Parameter("count", c_types.TENSOR, Role.OUT, False, REQUIRED, None, ())


class Lowered(NamedTuple):
    stored: list[Stored]  # in C order
    library_refusal: AclnnError | None  # opgraph runs the call, but CANN would not


@dataclass(frozen=True, eq=False)
class Api:
    name: str
    parameters: tuple[Parameter, ...]  # phase 1's, without the size and the executor
    body: Callable[..., None]
    family: str
    torch: str  # the nearest PyTorch function
    summary: str
    max_rank: int = 8
    twin_of: Api | None = None
    omits_zeros_if_empty: bool = False  # given an empty input, CANN leaves the output as it was
    example: str = ""  # command-line arguments, where none can be guessed from the signature
    # Arrays for which a bare integer stands for one on each spatial axis of the first tensor.
    per_axis: tuple[str, ...] = ()
    copies: str = ""  # the input, if the API only casts or copies it
    returns_if_empty: SkippedCheck | None = None  # the library does, before it checks anything
    # CANN picks the kernel, and with it the rounding, by the tensors' layouts and dtypes.
    layout_sensitive: bool = False
    # Of a matrix product: the inputs whose last axis is the result's last axis.
    column_operands: tuple[str, ...] = ()
    only_nd: bool = False  # it refuses the formats by which torch_npu labels ranks 3 to 5
    private_formats: tuple[str, ...] = ()  # the tensors that may have a format other than ND
    infinity_as_minus_one: str = ""  # a float whose infinity some releases of CANN take as -1
    null_statuses: Mapping[str, int] = field(default_factory=dict)  # where it is not 161001
    # For an output that the caller of the C function must size from data. It takes a tracer and
    # the arguments, records the calls that find the size, and gives the call's own arguments.
    measures: Callable[..., Sequence[Any]] | None = None

    @cached_property
    def python_name(self) -> str:
        stem = self.name.removeprefix("acl").removeprefix("nn")  # aclStft has no nn
        stem = stem.replace("Sampler2D", "Sampler2d").replace("Sampler3D", "Sampler3d")
        return snake_case(stem).replace("x_log_y", "xlogy").replace("r_relu", "rrelu")

    @cached_property
    def inputs(self) -> tuple[Parameter, ...]:
        return tuple(item for item in self.parameters if item.role is not Role.OUT)

    @cached_property
    def outputs(self) -> tuple[Parameter, ...]:
        return tuple(item for item in self.parameters if item.role is Role.OUT)

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(f'{p.ctype} {p.name}' for p in self.parameters)})"

    def arrange(
        self, inputs: Sequence[Any], keywords: Mapping[str, Any], out: Any = None
    ) -> tuple[Any, ...]:
        """A Python call's arguments in C order, with defaults, and ALLOCATE for missing outputs."""
        if len(inputs) > len(self.inputs):
            count = f"{len(self.inputs)} inputs, not {len(inputs)} (outputs go in out=)"
            raise WrongArguments(f"{self.signature} takes {count}")
        given = {item.name: value for item, value in zip(self.inputs, inputs, strict=False)}
        if out is not None:
            outs = out if len(self.outputs) > 1 else [out]
            if not isinstance(outs, tuple | list) or len(outs) != len(self.outputs):
                raise WrongArguments(f"{self.signature} has {len(self.outputs)} outputs for out=")
            given.update(zip([item.name for item in self.outputs], outs, strict=True))
        for keyword, value in keywords.items():
            name = self.parameter(keyword).name
            if name in given:
                raise WrongArguments(f"{self.signature} got {name} twice")
            given[name] = value
        args = []
        for item in self.parameters:
            value = given.get(item.name, item.default)
            if item.role is Role.OUT and (value is REQUIRED or value is None):
                value = ALLOCATE
            elif value is ABSENT:
                value = None
            elif value is REQUIRED:
                raise WrongArguments(f"{self.signature} needs {item.name}")
            args.append(value)
        return tuple(args)

    def parameter(self, keyword: str) -> Parameter:
        for item in self.parameters:
            if item.answers_to(keyword):
                return item
        hint = did_you_mean(keyword, [item.name for item in self.parameters])
        raise WrongArguments(f"{self.signature} has no parameter {keyword!r}{hint}")

    def convert(self, args: Sequence[Any], tensor: Callable[[str, Any], Any]) -> tuple[Any, ...]:
        """Check for nulls, then bring C-order arguments into their one form.

        Each tensor becomes `tensor(its name, it)`.
        """
        if len(args) != len(self.parameters):
            count = f"{len(self.parameters)} arguments, not {len(args)}"
            raise WrongArguments(f"{self.signature} takes {count}")

        def convert_one(item: Parameter, arg: Any) -> Any:
            if arg is ALLOCATE and item.role is not Role.OUT:
                raise AclnnError(item.name, "is an input, which the call cannot allocate")
            if not item.is_tensor or arg is None or arg is ALLOCATE:
                return item.convert(arg)
            if item.ctype is c_types.TENSOR:
                return tensor(item.name, arg)
            if not isinstance(arg, tuple | list):
                found = type(arg).__name__
                raise AclnnError(item.name, f"is a {found}; expected {item.ctype.expected}")
            return tuple([tensor(f"{item.name}_{i}", member) for i, member in enumerate(arg)])

        with refusing_as(self.name):
            for item, arg in zip(self.parameters, args, strict=True):
                status = self.null_statuses.get(item.name, NULL_POINTER)
                item.check_not_null(tuple(arg) if isinstance(arg, list) else arg, status)
            converted = tuple(map(convert_one, self.parameters, args))
        return tuple(self._spread(args, converted)) if self.per_axis else converted

    def _spread(self, args: Sequence[Any], converted: Sequence[Any]) -> Iterator[Any]:
        axes = max(1, converted[0].ndim - 2)
        for item, given, arg in zip(self.parameters, args, converted, strict=True):
            yield arg * axes if item.name in self.per_axis and not np.iterable(given) else arg

    def lower(self, args: Sequence[Any]) -> Lowered:
        """Check converted arguments, whose tensors are values, and build the call's l0 nodes."""
        refusals: list[AclnnError] = []
        try:
            operands = [
                self._operand(item, item.name, arg, refusals)
                for item, arg in zip(self.parameters, args, strict=True)
            ]
            self.body(*operands)
        except AclnnError as error:
            refusal = refusals[0] if refusals and isinstance(error, Meaningless) else error
            if rule := self._early_return(args):
                refusal = Meaningless(error.argument, rule.explain(error.reason))
            refusal.api = self.name
            raise refusal from None
        except (NeedsFixedSize, NotModelled) as error:
            raise type(error)(f"{self.name}: {error}") from None
        except GraphError as error:  # a primitive's type rule found what no check named
            raise AclnnError("", str(error), api=self.name) from None
        if self._early_return(args):
            refusals.clear()
        for refusal in refusals:
            refusal.api = self.name
        return Lowered(list(self._stored(args, operands)), refusals[0] if refusals else None)

    def _early_return(self, args: Sequence[Any]) -> SkippedCheck | None:
        """The rule by which the library accepts the call unchecked, if there is one."""
        pairs = zip(self.parameters, args, strict=True)
        read = (arg for item, arg in pairs if item.is_tensor and item.role is not Role.OUT)
        is_early = self.returns_if_empty and any(tensor.spec.is_empty for tensor in read)
        return self.returns_if_empty if is_early else None

    def _operand(self, item: Parameter, name: str, arg: Any, refusals: list[AclnnError]) -> Any:
        if arg is None:
            return None
        if arg is ALLOCATE:
            return (Out if item.ctype is c_types.TENSOR else Outs)(name, refusals, None)
        if isinstance(arg, tuple) and (item.is_tensor or item.ctype is c_types.SCALAR_LIST):
            members = [self._operand(item, f"{name}[{i}]", x, refusals) for i, x in enumerate(arg)]
            return Outs(name, refusals, members) if item.role is Role.OUT else members
        dtype = arg if item.ctype is c_types.DTYPE else getattr(arg, "dtype", None)
        if dtype is not None and dtype not in (accepted := item.dtypes or dt.ALL):
            raise AclnnError(name, f"is {dtype}; expected {dt.describe(accepted)}")
        if item.ctype in (c_types.SCALAR, c_types.SCALAR_LIST, *c_types.PLAIN_OPERANDS):
            return Scalar(name, refusals, arg.value, arg.dtype)
        if not item.is_tensor:
            return arg
        if arg.ndim > self.max_rank:
            raise AclnnError(name, f"has rank {arg.ndim}; expected at most {self.max_rank}")
        if arg.spec.format != ND and item.name not in self.private_formats:
            raise NotModelled(f"{name} in {arg.spec.format} is not modelled")
        if item.role is Role.OUT:
            return Out(name, refusals, arg.spec)
        return (Tensor if item.role is Role.IN else InOut)(name, refusals, arg)

    def _stored(self, args: Sequence[Any], operands: list[Any]) -> Iterator[Stored]:
        count = None
        for item, arg, operand in zip(self.parameters, args, operands, strict=True):
            members = operand.members if isinstance(operand, Outs) else operand
            is_list = isinstance(members, list)
            for index, out in enumerate(members if is_list else [operand]):
                if isinstance(out, Out) and out.stored is not None:
                    destination = None if arg is ALLOCATE else arg[index] if is_list else arg
                    axis, count = out.counted or (None, count)
                    yield Stored(item, destination, out.stored, axis)
        if count is not None:
            yield Stored(COUNT, None, count)

    def package(self, parameters: Sequence[Parameter], outputs: Sequence[Any]) -> Any:
        """What the Python function returns, given each stored tensor and its parameter.

        That is the outputs, or else the target of an in-place API; several make a tuple.
        An absent output, which is null or which the call does not store, is None.
        """
        returned: list[Any] = []
        for item in self.outputs or [p for p in self.parameters if p.role is Role.INOUT]:
            members = [x for owner, x in zip(parameters, outputs, strict=True) if owner is item]
            returned += [tuple(members)] if item.ctype is c_types.TENSOR_LIST else members or [None]
        return returned[0] if len(returned) == 1 else tuple(returned)
