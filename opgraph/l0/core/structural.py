"""Core ops that need whole operands: Concat, Take, Argsort and MatMul."""

from __future__ import annotations

import enum

import numpy as np

from opgraph.ir import GraphError, Kind, Node, OpgraphError, Primitive, TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.dims import broadcast_shapes, format_shape
from opgraph.ir.graph import Array
from opgraph.l0.core.views import replaced
from opgraph.l0.declare import check_axes, common_dtype


class BadData(enum.Enum):
    """Why a definition refuses its operands. It tells the back end by an index out of range."""

    WEIGHTS = "Multinomial's weights must be finite, not negative, and in no row all 0"
    RANGE = "Histc takes its range from the elements, which must then be finite"
    GROUPS = "groupList must match the rows of the tensors in x"
    OFFSETS = "EmbeddingBag's offsets must not fall"

    @property
    def index(self) -> int:
        return 2**62 + list(BadData).index(self)


class IndexOutOfRange(OpgraphError, IndexError):
    """An index tensor points outside the tensor that it picks from."""

    @classmethod
    def at(cls, index: int, size: int) -> IndexOutOfRange:
        reasons = {reason.index: reason.value for reason in BadData}
        return cls(reasons.get(index, f"index {index} is outside an axis of size {size}"))


def _concat_rule(first: TensorSpec, *others: TensorSpec, axis: int) -> TensorSpec:
    check_axes([axis], first.ndim)
    length, across = first.shape[axis], replaced(first.shape, axis, 0)
    for other in others:
        if other.ndim != first.ndim or replaced(other.shape, axis, 0) != across:
            shapes = f"{format_shape(first.shape)} and {format_shape(other.shape)}"
            raise GraphError(f"{shapes} differ outside axis {axis}")
        length += other.shape[axis]
    return TensorSpec(replaced(first.shape, axis, length), common_dtype([first, *others], dt.ALL))


def _take_rule(x: TensorSpec, index: TensorSpec, *, axis: int) -> TensorSpec:
    common_dtype([index], dt.INDICES)
    check_axes([axis], x.ndim)
    if index.ndim != x.ndim:
        raise GraphError(f"the index has rank {index.ndim}; expected {x.ndim}")
    return TensorSpec(broadcast_shapes(replaced(x.shape, axis, 1), index.shape), x.dtype)


def check_indices(index: Array, size: int) -> None:
    outside = index[(index < 0) | (index >= size)]
    if outside.size:
        raise IndexOutOfRange.at(int(outside[0]), size)


def _take(x: Array, index: Array, *, axis: int) -> Array:
    check_indices(index, x.shape[axis])
    return np.take_along_axis(x, index, axis)


def _argsort_rule(x: TensorSpec, *, axis: int) -> TensorSpec:
    check_axes([axis], x.ndim)
    common_dtype([x], dt.REAL)
    return x.dense(dt.int64)


def _matmul_rule(x: TensorSpec, y: TensorSpec) -> TensorSpec:
    dtype = common_dtype([x, y], dt.FLOATS)
    if x.ndim < 2 or y.ndim < 2 or x.shape[-1] != y.shape[-2]:
        raise GraphError(f"cannot multiply {format_shape(x.shape)} by {format_shape(y.shape)}")
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return TensorSpec((*batch, x.shape[-2], y.shape[-1]), dtype)


Concat = Primitive(
    "Concat",
    Kind.OPAQUE,
    _concat_rule,
    lambda *xs, axis: np.concatenate(xs, axis),
    exact=True,
    doc="The operands joined along axis.",
)
Take = Primitive(
    "Take",
    Kind.OPAQUE,
    _take_rule,
    _take,
    exact=True,
    doc="NumPy's take_along_axis. An index outside [0, size) is an error.",
)
Argsort = Primitive(
    "Argsort",
    Kind.OPAQUE,
    _argsort_rule,
    lambda x, *, axis: np.argsort(x, axis, stable=True),
    widens=True,
    doc="The positions that sort x along axis: rising, stable, and with NaN last.",
)
# Dense copies keep NumPy's order of summation independent of layout.
MatMul = Primitive(
    "MatMul",
    Kind.CONTRACTION,
    _matmul_rule,
    lambda x, y: np.ascontiguousarray(x) @ np.ascontiguousarray(y),
    widens=True,
    doc="x @ y, with batch axes that broadcast.",
)

# Listed by name, because the modules that define most of them import this one.
_PICK_FROM_FIRST_OPERAND = frozenset({"Take", "GatherV2", "GatherElements", "IndexAiCore"})
_USE_ONLY_THE_SHAPE = frozenset({"ZerosLike", "OnesLike"})


def bytes_read(node: Node, operand_index: int) -> int:
    """How much of an operand a node with fixed sizes reads, counting each element at most once.

    A gather or a view reads no more elements than it gives.
    """
    op, whole = node.op, int(node.operands[operand_index].spec.nbytes)
    if op.name in _USE_ONLY_THE_SHAPE:
        return 0
    if operand_index == 0 and (op.kind is Kind.VIEW or op.name in _PICK_FROM_FIRST_OPERAND):
        return min(whole, int(node.result.spec.nbytes))
    return whole
