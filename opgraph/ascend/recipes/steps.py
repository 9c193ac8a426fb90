"""What recipes are written with, beside the l0 primitives.

Kernels launch in the order in which they are written, if an output depends on them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, overload

from opgraph.ascend.reasons import Reason
from opgraph.ir import DType, Kind, Node, Primitive, TensorSpec, Value
from opgraph.ir.dims import broadcast_shapes
from opgraph.ir.dtypes import bool_, int32
from opgraph.l0.core.casts import Cast
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.layout import BroadcastTo, Empty, Transpose, ViewCopy, filled
from opgraph.lowering.operands import Out


@dataclass(frozen=True)
class Details:
    """What a recipe can say about a kernel. These are the keywords of `launch`."""

    reason: Reason = Reason.WORK
    cause: str = ""  # follows the name of the tensor that it reads or stores: "is cast, since..."
    undecided: str = ""  # what CANN's source leaves open about it
    name: str = ""  # "Function_OpType" in the profiler, if not the table's
    memset: bool = False  # a MemSet clears its first output beforehand
    after: Sequence[Value] = ()  # results of earlier kernels that nothing reads, such as a check's
    flops: int = 0
    bytes_read: int | None = None  # if not all of its operands
    bytes_written: int | None = None  # if not all of its results
    attrs: Mapping[str, Any] = field(default_factory=dict)  # for the op's rule in the table
    like: Node | None = None  # an l0 node that supplies the flops, bytes read and attrs


class _Unlisted(Primitive):
    """A primitive that graph text, rewrite rules and back ends cannot name."""

    def __post_init__(self) -> None:
        pass


# A kernel that computes no values here. Its operands are those that it reads, then `details.after`.
Launch = _Unlisted("Launch", Kind.OPAQUE, lambda *_, op, outputs, details: outputs)


@overload
def launch(
    op: str, *operands: Value, out: Value | TensorSpec | None = None, **details: Any
) -> Value: ...
@overload
def launch(
    op: str, *operands: Value, out: Sequence[Value | TensorSpec], **details: Any
) -> tuple[Value, ...]: ...
def launch(op: str, *operands: Value, out: Any = None, **details: Any) -> Any:
    """A kernel of any op in the table. `out` gives its results' shapes and dtypes.

    By default it has one result, like its first operand. See `Details` for the keywords.
    """
    is_single = not isinstance(out, Sequence)
    outputs = [operands[0] if out is None else out] if is_single else out
    specs = [(x.spec if isinstance(x, Value) else x).dense() for x in outputs]
    said = Details(**details)
    results = Launch.results(*operands, *said.after, op=op, outputs=specs, details=said)
    return results[0] if is_single else results


def launch_as(op: str, node: Node, **details: Any) -> tuple[Value, ...]:
    """A kernel of `op` with the operands, results and work of an l0 node."""
    return launch(op, *node.operands, out=node.results, like=node, **details)


def cast(x: Value, dtype: DType, why: str, reason: Reason = Reason.INPUT_DTYPE) -> Value:
    """A Cast with a cause of its own, unless `x` has that dtype. `why` follows "since"."""
    if x.dtype is dtype:
        return x
    cause = f"is cast from {x.dtype} to {dtype}, since {why}"
    return launch("Cast", x, out=x.spec.dense(dtype), reason=reason, cause=cause)


def bool_as(dtype: DType, x: Value) -> Value:
    """`x`, cast if it is bool."""
    return cast(x, dtype, "the kernel takes no bool") if x.dtype is bool_ else x


def as_int32(index: Value) -> Value:
    return cast(index, int32, "the kernel takes only int32 indices")


def _transposed(x: Value, order: Sequence[int], why: str) -> Value:
    node, cause = Transpose(x, order=tuple(order)).node, f"is transposed, since {why}"
    return launch_as("Transpose", node, reason=Reason.FORMAT, cause=cause)[0]


def transpose(x: Value, order: Sequence[int], why: str) -> Value:
    """A Transpose that the working kernel needs, unless no axis moves. `why` follows "since"."""
    return x if list(order) == sorted(order) else _transposed(x, order, why)


def swap_axes(x: Value, first: int, second: int, why: str, always: bool = False) -> Value:
    """A Transpose that swaps two axes. With `always`, it is launched even if they are the same."""
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return (_transposed if always else transpose)(x, order, why)


def broadcast_to_an_axis(x: Value) -> Value:
    """A kernel that gives a 0-d tensor an axis, where CANN does not just view it so."""
    return x if x.ndim else BroadcastTo(x, shape=(1,))


def broadcast_all(*values: Value) -> Sequence[Value]:
    """If the shapes differ, a BroadcastTo of each, even of one that has the common shape."""
    if len({x.shape for x in values}) == 1:
        return values
    shape = broadcast_shapes(*[x.shape for x in values])
    return [BroadcastTo(x, shape=shape) for x in values]


def spec_of(out: Out) -> TensorSpec:
    """In a recipe, an output that the call allocates has the spec that the lowering gave it."""
    assert out.given is not None
    return out.given


def store(out: Out | None, result: Value) -> None:
    """Cast and ViewCopy into an output, without the lowering's checks. A null one is skipped."""
    if out is not None:
        spec = spec_of(out)
        out.stored = ViewCopy(Cast(reshaped(result, spec.shape), dtype=spec.dtype), out=spec)


def store_each(outs: Iterable[Out | None], results: Iterable[Value]) -> None:
    for out, result in zip(outs, results, strict=True):
        store(out, result)


def store_together(*pairs: tuple[Out, Value]) -> None:
    """`store` for several outputs, with all Casts before the first ViewCopy."""
    results = [Cast(reshaped(x, spec_of(out).shape), dtype=spec_of(out).dtype) for out, x in pairs]
    for (out, _), result in zip(pairs, results, strict=True):
        out.stored = ViewCopy(result, out=spec_of(out))


def fill(*outs: Out) -> None:
    """A Fill for each output, in its own dtype."""
    for out in outs:
        store(out, filled(0, spec_of(out).dtype, spec_of(out).shape))


def leave(out: Out) -> None:
    """Launch nothing for an output."""
    spec, given = spec_of(out), out.destination
    out.stored = Empty(shape=spec.shape, dtype=spec.dtype) if given is None else given
