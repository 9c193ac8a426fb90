"""Argument rules that many APIs share. Each refusal names the argument and the rule."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager

from opgraph.ir import Dim, DType, Expr, GraphError, Shape
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import REQUIRED, falls_below
from opgraph.ir.dims import broadcast_shapes, format_shape
from opgraph.lowering.errors import (
    INVALID_PARAMETER,
    NULL_POINTER,
    AclnnError,
    EmptyAxis,
    Meaningless,
)
from opgraph.lowering.library_rules import SkippedCheck
from opgraph.lowering.operands import Out, Scalar, Tensor
from opgraph.lowering.promotion import promote_types, promote_with_scalar

REDUCTIONS = ("none", "mean", "sum")


def promote(*operands: Tensor | Scalar, accepted: dt.DTypes = dt.ALL) -> DType:
    """The type to compute in. Scalars follow the documented rule for scalars."""
    first, *others = sorted(operands, key=lambda operand: isinstance(operand, Scalar))
    dtype = first.dtype
    for other in others:
        rule = promote_with_scalar if isinstance(other, Scalar) else promote_types
        promoted = rule(dtype, other.dtype)
        if promoted is None:
            other.refuse(f"is {other.dtype}, which does not promote with {first.name}'s {dtype}")
        dtype = promoted
    if dtype not in accepted:
        names = " and ".join(operand.name for operand in operands)
        raise AclnnError(names, f"promote to {dtype}; expected {dt.describe(accepted)}")
    return dtype


def broadcast(first: Tensor | Scalar, *others: Tensor | Scalar) -> Shape:
    shape = first.shape
    for other in others:
        try:
            shape = broadcast_shapes(shape, other.shape)
        except GraphError:
            found, wanted = format_shape(other.shape), format_shape(shape)
            other.refuse(f"has shape {found}, which does not broadcast with {wanted}")
    return shape


def broadcast_batches(left: Tensor, right: Tensor) -> Shape:
    """The common shape of all axes but the matrices'."""
    try:
        return broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except GraphError:
        found = format_shape(right.shape)
        right.refuse(f"has shape {found}, whose batch does not broadcast with {left.name}'s")


def require_shape(tensor: Tensor, shape: Shape, whose: str = "") -> None:
    if tensor.shape != shape:
        wanted = f"{whose}'s {format_shape(shape)}" if whose else format_shape(shape)
        tensor.refuse(f"has shape {format_shape(tensor.shape)}; expected {wanted}")


def same_shape(first: Tensor, *others: Tensor) -> Shape:
    for other in others:
        require_shape(other, first.shape, first.name)
    return first.shape


def same_dtype(first: Tensor, *others: Tensor) -> DType:
    for other in others:
        if other.dtype is not first.dtype:
            other.refuse(f"is {other.dtype}; expected {first.name}'s {first.dtype}")
    return first.dtype


def require_rank(tensor: Tensor, low: int, high: int | None = None) -> None:
    high = low if high is None else high
    if not low <= tensor.ndim <= high:
        wanted = low if low == high else f"{low} to {high}"
        tensor.refuse(f"has rank {tensor.ndim}; expected {wanted}")


def require_at_least(name: str, count: Dim, least: int = 0) -> None:
    if falls_below(count, least):
        raise AclnnError(name, f"is {count}; expected at least {least}")


def require_length(name: str, given: Sized, count: int, status: int = INVALID_PARAMETER) -> None:
    if len(given) != count:
        raise AclnnError(name, f"has length {len(given)}; expected {count}", status)


def require_size(tensor: Tensor, size: Dim, why: str = "", status: int = INVALID_PARAMETER) -> None:
    if tensor.spec.size != size:
        reason = f"has {tensor.spec.size} elements; expected {size}{why and ', ' + why}"
        tensor.refuse(reason, status)


def require_no_larger(index: Tensor, other: Tensor, but_for: int | None = None) -> None:
    """For tensors of one rank, where 0-d counts as [1]."""
    for axis, (used, size) in enumerate(zip(index.shape or (1,), other.shape or (1,), strict=True)):
        if axis != but_for and falls_below(size, used):
            found, whole = format_shape(index.shape), format_shape(other.shape)
            where = "" if but_for is None else "outside dim, "
            index.refuse(f"has shape {found}; {where}expected at most {other.name}'s {whole}")


def masked_outputs(
    name: str, mask: Sequence[bool], status: int = NULL_POINTER, **outputs: Out | None
) -> list[Out | None]:
    """The outputs, with None for those that `mask` turns off. A null one that is on is `status`."""
    require_length(name, mask, len(outputs))
    for is_on, (output, out) in zip(mask, outputs.items(), strict=True):
        if is_on and out is None:
            raise AclnnError(output, f"is null; expected an aclTensor, as {name} asks", status)
    return [out if is_on else None for is_on, out in zip(mask, outputs.values(), strict=True)]


def has_empty_axis(sizes: Iterable[Dim]) -> bool:
    """Whether a size is 0. For a named size the answer is no, and the graph then requires that."""
    return any(falls_below(size, 1) for size in sizes)


def is_special_size(size: Dim, least: Dim) -> bool:
    """Whether `size` is below `least`, where such a size is not refused but lowers another way.

    For a named size the answer is no, and the graph refuses to run at the sizes that say yes.
    """
    margin = size - least
    if isinstance(margin, Expr):
        REQUIRED.note(margin)
        return False
    return margin < 0


def require_places(index: Tensor, size: Dim) -> None:
    """Refuse to write by `index` along an empty axis, where no kernel would run to check it."""
    if size == 0 and not index.is_empty:
        raise EmptyAxis(index.name, "is not empty, but the axis that it indexes is")


def wrap_axis(name: str, dim: int, ndim: int) -> int:
    """`dim` counted from the front. A 0-d tensor takes 0 and -1."""
    rank = max(ndim, 1)
    if not -rank <= dim < rank:
        raise AclnnError(name, f"is {dim}; expected {-rank} to {rank - 1} for rank {ndim}")
    return dim % rank


def wrap_axes(name: str, dims: Sequence[int] | None, ndim: int) -> tuple[int, ...]:
    """The axes to reduce over, sorted. No `dims` means all axes, of which a 0-d tensor has none."""
    axes = [wrap_axis(name, dim, ndim) for dim in dims or ()]
    if len(set(axes)) < len(axes):
        raise AclnnError(name, f"is {list(dims or ())}; expected each axis at most once")
    return tuple(sorted(axes) if axes and ndim else range(ndim))


@contextmanager
def unchecked(rule: SkippedCheck, applies: bool) -> Iterator[None]:
    """Checks that the library skips if `rule` applies.

    `og.check` then accepts a call that fails them, but the call does not run.
    """
    try:
        yield
    except AclnnError as error:
        if applies:
            raise Meaningless(error.argument, rule.explain(error.reason)) from None
        raise


def require_broadcasts_to(tensor: Tensor, shape: Shape) -> None:
    trailing = zip(reversed(tensor.shape), reversed(shape), strict=False)
    if tensor.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in trailing):
        found, wanted = format_shape(tensor.shape), format_shape(shape)
        tensor.refuse(f"has shape {found}, which does not broadcast to {wanted}")
