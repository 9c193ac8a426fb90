"""Scatters, index writes and embedding bags."""

from __future__ import annotations

from functools import partial
from typing import Any

from opgraph.ir import TensorSpec, dims
from opgraph.ir import dtypes as dt
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.operation import NoApi, Operation, Rule, as_given, cast, reshaped
from opgraph.pytorch.rules.copies import writeable_copy
from opgraph.pytorch.rules.layers import indices_of

_REDUCE = {"sum": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}
_MEAN, _MAX = 1, 2  # an embedding bag's modes


def _plain_or_in_place(api: str, op: Operation, *others: Any) -> Any:
    if op.target is None:
        return op.call(api, op.x, *others, out=op.destination)
    return op.call(f"Inplace{api}", op.target, *others)


def _into_copy(api: str, op: Operation, *others: Any) -> Any:
    target = writeable_copy(op)
    return op.call(api, target, *others, out=target)


def _scatter_operands(op: Operation) -> list[Any]:
    """dim, index and the updates. PyTorch lets a 0-d tensor and a vector stand for each other."""

    def with_rank_of_self(x: Any) -> Any:
        if not isinstance(x, Traced) or x.ndim == op.x.ndim or x.spec.is_empty:
            return x
        if x.ndim == 0:
            return x.reshape((1,))
        if x.size != 1 and x is op["index"]:
            raise NoApi("the library takes no index with several elements for a 0-d tensor")
        return x[0]

    return [op["dim"], *map(with_rank_of_self, op.values[2:4])]


def _reduce(op: Operation) -> str:
    given: str = op.get("reduce", "none")
    return _REDUCE.get(given, given)


def _scatter(op: Operation) -> Any:
    api = "Scatter" if "src" in op.arguments else "ScatterValue"
    return _plain_or_in_place(api, op, *_scatter_operands(op), _reduce(op))


def _scatter_add(op: Operation) -> Any:
    return _into_copy("ScatterAdd", op, *_scatter_operands(op))


def _scatter_reduce(op: Operation) -> Any:
    call = _into_copy if op.destination is None else _plain_or_in_place
    return call("ScatterReduce", op, *_scatter_operands(op), _reduce(op), op["include_self"])


def _index_add(op: Operation) -> Any:
    return _into_copy("IndexAdd", op, *op.values[1:])


def _index_copy(op: Operation) -> Any:
    return _plain_or_in_place("IndexCopy", op, *op.values[1:])


def _index_fill(op: Operation) -> Any:
    dim, index, value = op.values[1:]
    if not isinstance(value, Traced):
        return _plain_or_in_place("IndexFill", op, dim, index, value)
    target = writeable_copy(op)
    whole = [op.whole_axis()] * (dim % max(op.x.ndim, 1))
    if not index.spec.is_empty:
        vector = reshaped(target, target.shape or (1,))
        op.call("IndexPutImpl", vector, [*whole, index], op.tensor(value, op.dtype))
    return target


def filling_mask(op: Operation) -> Traced | None:
    """The mask of `x[mask] = number`, with x's rank. PyTorch too fills by it."""
    *skipped, mask = op["indices"]
    if mask is None or mask.spec.dtype is not dt.bool_ or any(x is not None for x in skipped):
        return None
    if op["values"].size != 1 or op["accumulate"]:
        return None
    aligned: Traced = mask.reshape(mask.shape + (1,) * (op.x.ndim - len(skipped) - mask.ndim))
    return aligned


def put_by_indices(op: Operation) -> Traced:
    target, indices = writeable_copy(op), indices_of(op)
    # An empty index writes nothing, but the API would take it for `:`.
    if not any(index is not None and index.spec.is_empty for index in indices):
        indices = _empty_together(indices) if op.keeps_values else indices
        whole = op.whole_axis()
        indices = [whole if index is None else _as_index(index) for index in indices]
        op.call("IndexPutImpl", target, indices, op["values"], op["accumulate"])
    return target


def _empty_together(indices: list[Any]) -> list[Any]:
    """Indices of one shape, so that a named size of 0 cannot turn only some of them into `:`."""
    used = [index for index in indices if index is not None]
    if not any(x.spec.names for x in used) or any(x.spec.dtype not in dt.INDICES for x in used):
        return indices
    shape = dims.broadcast_shapes(*[x.shape for x in used])
    return [x if x is None or x.shape == shape else x.expand(shape) for x in indices]


def _as_index(index: Traced) -> Traced:
    return index.astype(dt.bool_) if index.spec.dtype is dt.uint8 else index


def _index_put(op: Operation) -> Any:
    if (mask := filling_mask(op)) is None:
        return put_by_indices(op)
    return op.call("InplaceMaskedFillTensor", writeable_copy(op), mask, op["values"].reshape(()))


def _in_place(api: str, op: Operation) -> Any:
    return op.call(api, writeable_copy(op), *op.values[1:])


def _as_uint64(padding_index: Any) -> Any:
    """The API's parameter is unsigned, and PyTorch has -1 for no padding."""
    return padding_index % 2**64


def _embedding_dense_backward(op: Operation) -> Any:
    grad, indices, rows, padding, by_frequency = op.values
    return op.call("EmbeddingDenseBackward", grad, indices, rows, _as_uint64(padding), by_frequency)


def _embedding_bag(op: Operation) -> Any:
    """PyTorch's CPU kernel leaves some of its counts out, or gives them a spare last element."""

    def like(result: Traced, wanted: TensorSpec) -> Any:
        if result.shape == wanted.shape:
            return result
        if wanted.is_empty or not op.keeps_values:
            return op.tracer.empty(wanted.shape, wanted.dtype)
        return op.call("ConstantPadNd", result, [0, 1], 0)

    return list(map(like, op.call("EmbeddingBag", *op.values), map(op.spec_of, op.fake_result)))


def _of_each_bag(op: Operation, rows: Traced) -> Any:
    """For each index, its bag's row. PyTorch's CPU kernel may leave `offset2bag` empty."""
    offsets, (count,) = cast(op["offsets"], dt.int64), op["indices"].shape
    begun = op.zeros((count + 1,), dt.int64)
    op.call("IndexAdd", begun, 0, offsets, op.zeros(offsets.shape, dt.int64) + 1, 1, out=begun)
    bags = op.call("Cumsum", begun[:count], 0, dt.int64) - 1
    return op.call("Embedding", op.call("ConstantPadNd", rows, [0, 0, 0, 1], 0), bags)


def _embedding_bag_backward(op: Operation) -> Any:
    if op["sparse"] or op["scale_grad_by_freq"]:
        raise NoApi("a gradient that is sparse or scaled by frequency is not modelled")
    grad = cast(op.x, op.dtype.widened)
    if grad.spec.is_empty or op["indices"].spec.is_empty:
        return op.zeros(op.shape, op.dtype)
    sizes = op["bag_size"][: grad.shape[0], None]
    if op["mode"] == _MAX:
        table, rows = op.zeros(op.shape, grad.spec.dtype), op["maximum_indices"][: grad.shape[0]]
        grad = op.call("InplaceMaskedFillScalar", grad.copy(), sizes == 0, 0)
        return op.call("ScatterAdd", table, 0, op.call("ClampMin", rows, 0), grad, out=table)
    grad = _of_each_bag(op, grad / op.call("ClampMin", sizes, 1) if op["mode"] == _MEAN else grad)
    if op["per_sample_weights"] is not None:
        grad = grad * op["per_sample_weights"][:, None]
    padding = _as_uint64(op["padding_idx"])
    return op.call("EmbeddingDenseBackward", grad, op["indices"], op.shape[0], padding, False)


def _sample_weights_backward(op: Operation) -> Any:
    wide = op.dtype.widened
    terms = _of_each_bag(op, cast(op.x, wide)) * op.call("Embedding", op["weight"], op["indices"])
    sums = op.call("ReduceSum", terms, [1], False, wide)
    return op.call("InplaceMaskedFillScalar", sums, op["indices"] == op["padding_idx"], 0)


RULES: dict[str, Rule] = {
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "scatter_reduce": _scatter_reduce,
    "index_add": _index_add,
    "index_copy": _index_copy,
    "index_fill": _index_fill,
    **dict.fromkeys(("index_put", "_index_put_impl", "_unsafe_index_put"), _index_put),
    "masked_scatter": partial(_in_place, "InplaceMaskedScatter"),
    "put": partial(_in_place, "InplacePut"),
    "embedding_renorm": partial(_in_place, "EmbeddingRenorm"),
    "embedding_dense_backward": _embedding_dense_backward,
    **dict.fromkeys(("_embedding_bag", "_embedding_bag_forward_only"), _embedding_bag),
    "_embedding_bag_backward": _embedding_bag_backward,
    "_embedding_bag_per_sample_weights_backward": _sample_weights_backward,
    "take": partial(as_given, "Take"),
    "histc": partial(as_given, "Histc"),
    "max_unpool2d": partial(as_given, "MaxUnpool2d"),
    "max_unpool3d": partial(as_given, "MaxUnpool3d"),
}
