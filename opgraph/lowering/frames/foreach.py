"""The frame of the Foreach APIs: one function, applied to each member of some lists."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opgraph.ir import DType, Shape, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import format_shape, product
from opgraph.ir.limits import MAX_RANK
from opgraph.l0.core.views import narrow, reshaped
from opgraph.lowering.checks import require_length, require_size
from opgraph.lowering.errors import INVALID_PARAMETER, TILING_FAILED, Meaningless
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, Out, Outs, Scalar, Tensors
from opgraph.lowering.registry import api

MAX_LENGTH = 256
_TILED_RANK = 8  # the tiling checks it, with its own status, so these APIs declare any rank

_LONG_LIST = ExtraCheck(
    "Foreach*", f"has room for {MAX_LENGTH} tensors in a list", "foreach_tiling_def.h"
)
_SCALAR_DTYPE = ExtraCheck(
    "Foreach*",
    "wants a float64 scalar for floats and an int64 for integers, or one of the kernel's own type",
    "aclnn_foreach_*_v2.cpp, foreach_proto_utils.h",
)
_HANDWRITTEN = frozenset(
    f"aclnnForeach{name}"
    for name in (
        *("AddList", "AddcdivScalar", "AddcdivScalarList", "Copy", "DivList", "DivScalar"),
        *("LerpList", "LerpScalar", "MulList", "Sqrt"),
    )
)

Compute = Callable[..., Value]


def is_generated(name: str) -> bool:
    """Whether CANN generates the API from its operator, whose tiling then makes most checks."""
    return not (name.endswith("V2") or name in _HANDWRITTEN)


def kernel_scalar_dtype(dtype: DType) -> DType:
    """That of the one-element tensor in which a kernel takes a scalar."""
    return dt.int32 if dtype.is_integer else dt.float32 if dtype is dt.bfloat16 else dtype


def check_list(name: str, members: Tensors, status: int = TILING_FAILED) -> DType:
    """The one dtype of a list, which has neither too few members nor too many."""
    if not members:
        raise Meaningless(name, "is an empty list; expected a tensor in it")
    first = members[0]
    if len(members) > MAX_LENGTH:
        first.library_refuses(_LONG_LIST, f"has {len(members)} members", name)
    for member in members:
        if member.dtype is not first.dtype:
            member.refuse(f"is {member.dtype}; expected {first.name}'s {first.dtype}", status)
        if member.ndim > _TILED_RANK:
            member.refuse(f"has rank {member.ndim}; expected at most {_TILED_RANK}", status)
    return first.dtype


def take_outputs(out: Outs, count: int, dtype: DType, status: int = TILING_FAILED) -> list[Out]:
    """So many outputs of `dtype`. The library looks only at the first before its tiling."""
    if out.given is not None:
        require_length(out.name, out.given, count, status)
    members = out.take(count)
    members[0].require_dtype(dtype)
    for member in members:
        if member.dtype_or(dtype) is not dtype:
            member.refuse(f"is {member.dtype_or(dtype)}; expected {dtype}", status)
    return members


def store_flat(out: Out, result: Value, dtype: DType) -> None:
    """Tiling counts elements, so it takes an output of any shape that has enough of them."""
    shape: Shape = out.given.shape if out.given else result.shape
    size, room = result.spec.size, product(shape)
    if size != room:
        reason = f"has shape {format_shape(shape)}; expected {format_shape(result.shape)}"
        if isinstance(size, int) and isinstance(room, int) and size < room:
            out.meaningless(reason)
        out.refuse(reason, TILING_FAILED)
    out.store(reshaped(result, shape), Casts.ANY, allocate=dtype)


@dataclass(frozen=True)
class _Frame:
    name: str
    inputs: Mapping[str, str]  # the annotation of each
    compute: Compute
    special_case: Callable[[Scalar, DType], Compute | None] | None

    @property
    def status(self) -> int:
        return TILING_FAILED if is_generated(self.name) else INVALID_PARAMETER

    def lower(self, *operands: Any) -> None:
        *given, out = operands
        named = dict(zip(self.inputs, given, strict=True))
        lists = {name: x for name, x in named.items() if self.inputs[name] == "Tensors"}
        first = self._check_lists(lists)
        dtype, compute = first[0].dtype, self.compute
        outs = take_outputs(out, len(first), dtype, self.status)
        columns = [self._column(name, x, len(first), dtype) for name, x in named.items()]
        if self.special_case and (special := self.special_case(given[-1], dtype)):
            compute, columns = special, columns[:-1]
        for member, *values in zip(outs, *columns, strict=True):
            result = compute(*values)
            if not is_generated(self.name):
                member.require_shape(result.shape)
            store_flat(member, result, dtype)

    def _check_lists(self, lists: Mapping[str, Tensors]) -> Tensors:
        first = next(iter(lists.values()))
        for name, members in lists.items():
            require_length(name, members, len(first), self.status)
        for name, members in lists.items():
            if check_list(name, members, self.status) is not first[0].dtype:
                members[0].refuse(f"is {members[0].dtype}; expected {first[0].dtype}")
            for member, model in zip(members, first, strict=True):
                if member.shape != model.shape:
                    found, wanted = format_shape(member.shape), format_shape(model.shape)
                    reason = f"has shape {found}; expected {model.name}'s {wanted}"
                    member.refuse(reason, self.status)
        return first

    def _column(self, name: str, given: Any, count: int, dtype: DType) -> Sequence[Value]:
        """An input's value for each member, in the type that is computed in."""
        match self.inputs[name], name:
            case "Tensors", _:
                return [x.load().to(dtype.widened) for x in given]
            case "Scalars", _:
                require_length(name, given, count, self.status)
                return [self._scalar(x, dtype) for x in given]
            case "Scalar", "roundMode":
                return [given.load(dt.int8)] * count
            case "Scalar", _:
                return [self._scalar(given, dtype)] * count
            case "Tensor", "scalars":
                given.require(frozenset({dtype}))
                require_size(given, count, status=TILING_FAILED)
                row = reshaped(given.load().to(dtype.widened), (count,))
                return [reshaped(narrow(row, 0, index, 1), ()) for index in range(count)]
            case "Tensor", "roundMode":
                require_size(given, 1, status=TILING_FAILED)
                return [reshaped(given.load(), ())] * count
        given.require(frozenset({kernel_scalar_dtype(dtype)}))
        require_size(given, 1, status=TILING_FAILED)
        return [reshaped(given.load().to(dtype.widened), ())] * count

    def _scalar(self, scalar: Scalar, dtype: DType) -> Value:
        """The V2 APIs round a scalar to float16 for a float16 list, and the others do not."""
        scalar.require(dt.INTEGERS | dt.BOOL if dtype.is_integer else dt.REAL)
        held = kernel_scalar_dtype(dtype if self.name.endswith("V2") else dtype.widened)
        if scalar.dtype not in (held, dt.int64 if dtype.is_integer else dt.float64):
            scalar.library_refuses(_SCALAR_DTYPE, f"is {scalar.dtype}")
        return scalar.load(held).to(dtype.widened)


def foreach(
    name: str,
    torch: str,
    signature: str,
    formula: str,
    compute: Compute,
    dtypes: dt.DTypes,
    special_case: Callable[[Scalar, DType], Compute | None] | None = None,
) -> None:
    """Declare aclnnForeach<name>, whose inputs are as in "x1 x2 alpha:Scalar": lists by default.

    `compute` takes a value of each input, and never sees a half type. For some values of the last
    input, `special_case` gives a function of the others.
    """
    words = (word.partition(":") for word in signature.split())
    inputs = {parameter: kind or "Tensors" for parameter, _, kind in words}
    frame = _Frame(f"aclnnForeach{name}", inputs, compute, special_case)

    def body(*operands: Any) -> None:
        frame.lower(*operands)

    body.__annotations__ = {**inputs, "out": "Outs"}
    lists = [parameter for parameter, kind in inputs.items() if kind == "Tensors"]
    modes = {dt.int8, dt.int64} if inputs.get("roundMode") == "Scalar" else {dt.int8}
    examples = {"Tensors": "f32[4,4]{strides=[1,4]}+f32[3]", "Scalars": "1.0,2.0"}
    examples |= {"Tensor": "f32[1]", "Scalar": "2.0", "scalars:Tensor": "f32[2]"}
    examples |= {"roundMode:Tensor": "int8[1]", "roundMode:Scalar": "1"}
    api(
        frame.name,
        f"_foreach_{torch}",
        {" ".join([*lists, "out"]): dtypes, "roundMode": frozenset(modes)},
        family="foreach",
        summary=f"{formula}, for each tensor of a list.",
        max_rank=MAX_RANK,
        example=" ".join(examples.get(f"{x}:{kind}", examples[kind]) for x, kind in inputs.items()),
    )(body)
