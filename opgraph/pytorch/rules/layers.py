"""Products, norms, convolution, pooling, padding, joining and indexing."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from opgraph.ir import dims
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import Window
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.operation import (
    Operation,
    Rule,
    as_given,
    camel_case,
    cast,
    leading,
    reshaped,
    wanted_results,
)
from opgraph.pytorch.rules.elementwise import direct

_WITHOUT_PRODUCTS = 2  # cdist's compute mode that never uses a matrix product


def _linear(op: Operation) -> Any:
    """As PyTorch splits it: one call where the batch folds into rows, and otherwise two."""
    x, weight, bias = op.values
    if bias is None:
        return op.call("Matmul", x, weight.T)
    if weight.ndim == 2 and bias.ndim == 1 and (x.ndim == 2 or x.spec.is_contiguous):
        rows = reshaped(x, (dims.product(x.shape[:-1]), x.shape[-1]))
        return reshaped(op.call("Addmm", bias, rows, weight.T), op.shape)
    return op.call("InplaceAdd", op.call("Matmul", x, weight.T), bias)


def _addmv(op: Operation) -> Any:
    return op.call("Addmv", *op.values[:3], op["alpha"], op["beta"])


def _layer_norm(op: Operation) -> Any:
    return wanted_results(op, leading(5, "LayerNorm", op))


def _rms_norm(op: Operation) -> Any:
    weight = op["weight"]
    if weight is None:
        weight = op.ones(op["normalized_shape"], op.dtype)
    eps = op.get("eps", 2.0 ** (1 - op.dtype.widened.precision))
    return op.call("RmsNorm", op.x, weight, eps)[0]


def _group_norm(op: Operation) -> Any:
    sizes = *op.x.shape[:2], dims.product(op.x.shape[2:])
    factors = op["weight"], op["bias"]
    return op.call("GroupNorm", op.x, *factors, *sizes, op["num_groups"], op["eps"])[0]


def _batch_norm(op: Operation) -> Any:
    return op.call("BatchNorm", *op.values[:8])[0]


def _native_batch_norm(op: Operation) -> Any:
    is_training = op.get("training", False)
    result, mean, spread = op.call(
        "BatchNorm", *op.values[:5], is_training, op["momentum"], op["eps"]
    )
    if is_training and op.keeps_values:  # CANN saves the variance where PyTorch has 1 / deviation
        spread = op.call("Rsqrt", op.call("Adds", spread, op["eps"]))
    return result, mean, spread


def per_axis(given: Any, rank: int) -> list[Any]:
    """The 910B refuses one value for several axes."""
    values = [given] if isinstance(given, int) else list(given)
    return values * rank if len(values) == 1 else values


def _convolution(transposed: bool, op: Operation) -> Any:
    x, weight, bias = op.values[:3]
    rank = weight.ndim - 2
    stride, dilation = per_axis(op["stride"], rank), per_axis(op["dilation"], rank)
    padding = op["padding"]
    x = x if x.ndim == weight.ndim else x.unsqueeze(0)
    if isinstance(padding, str):
        spans = [(taps - 1) * gap for taps, gap in zip(weight.shape[2:], dilation, strict=True)]
        spans = spans if padding == "same" else [0] * rank
        padding = [span // 2 for span in spans]
        if any(span % 2 for span in spans):
            extra = [side for span in reversed(spans) for side in (0, span % 2)]
            x = op.call("ConstantPadNd", x, extra, 0)
    geometry = stride, per_axis(padding, rank), dilation, op.get("transposed", transposed)
    extra = per_axis(op.get("output_padding", 0), rank)
    return op.call("Convolution", x, weight, bias, *geometry, extra, op["groups"])


def window_of(op: Operation, rank: int) -> list[list[Any]]:
    given = op["kernel_size"], op["stride"] or op["kernel_size"], op["padding"]
    return [per_axis(item, rank) for item in given]


def averaging_of(op: Operation, rank: int) -> list[Any]:
    options = op["ceil_mode"], op["count_include_pad"], op.get("divisor_override", 0)
    return [*window_of(op, rank), *options]


def _counted_as_in_torch(op: Operation, pooled: Traced) -> Traced:
    """In ceil mode, PyTorch's number of windows is a formula for sizes like the example's only."""
    pairs = zip(pooled.shape, op.shape, strict=True)
    equations = [f"{ours} == {theirs}" for ours, theirs in pairs if ours != theirs]
    op.conditions += equations
    return pooled.window(Window.whole(op.shape)) if equations else pooled


def _max_pool(api: str, rank: int, op: Operation) -> Any:
    dilation = per_axis(op["dilation"], rank)
    results = op.call(api, op.x, *window_of(op, rank), dilation, op["ceil_mode"])
    if isinstance(op.fake_result, torch.Tensor):
        return _counted_as_in_torch(op, results[0])
    return [_counted_as_in_torch(op, result) for result in results]


def _avg_pool(rank: int, op: Operation) -> Any:
    return _counted_as_in_torch(op, op.call(f"AvgPool{rank}d", op.x, *averaging_of(op, rank)))


def _max_pool1d(op: Operation) -> Any:
    kernel, stride, padding = window_of(op, 1)
    window = [1, *kernel], [1, *stride], [0, *padding], [1, *per_axis(op["dilation"], 1)]
    return op.call("MaxPool2dWithMask", op.x.unsqueeze(-2), *window, op["ceil_mode"])[0]


def _pad(op: Operation) -> Any:
    if op.get("mode", "constant") == "constant":
        return op.call("ConstantPadNd", op.x, op["pad"], op.get("value", 0))
    stem = {"reflect": "Reflection", "replicate": "Replication", "circular": "Circular"}[op["mode"]]
    api = f"{stem}Pad{len(op['pad']) // 2}d"
    if api == "CircularPad1d":
        return op.call("CircularPad2d", op.x.unsqueeze(-2), [*op["pad"], 0, 0])
    return op.call(api, op.x, op["pad"])


def _join(api: str, op: Operation) -> Any:
    tensors: list[Traced] = op["tensors"]
    if len({x.spec.dtype for x in tensors}) > 1:  # PyTorch promotes 0-d tensors otherwise
        tensors = [cast(x, op.dtype) for x in tensors]
    return op.call(api, tensors, op["dim"])


def _repeat_interleave(op: Operation) -> Any:
    if op["dim"] is None:
        return op.call("RepeatInterleaveInt", op.x, op["repeats"], op.result.size)
    size = op.result.shape[op["dim"]]
    return op.call("RepeatInterleaveIntWithDim", op.x, op["repeats"], op["dim"], size)


def indices_of(op: Operation) -> list[Any]:
    """With None for `:`, but for those at the end."""
    indices = list(op["indices"])
    while indices[-1] is None:
        indices.pop()
    return indices


def _index(op: Operation) -> Any:
    given = indices_of(op)
    indices = [x if x is None or x.spec.dtype in dt.INDICES else cast(x, dt.bool_) for x in given]
    has_mask = any(index is not None and index.spec.dtype is dt.bool_ for index in indices)
    if not has_mask and op.result.is_empty:
        return op.empty()
    whole = op.whole_axis()
    return op.call("Index", op.x, [whole if index is None else index for index in indices])


def _cdist(op: Operation) -> Any:
    return op.call("Cdist", *op.values[:3], _WITHOUT_PRODUCTS)


def _cdist_backward(op: Operation) -> Any:
    """The engine sums the gradient over the axes that x1 was broadcast along."""
    grad, *points = op.values[:3]
    shapes = [(*grad.shape[:-2], *x.shape[-2:]) for x in points]
    x1, x2 = (
        x if x.shape == shape else x.expand(shape).contiguous()
        for x, shape in zip(points, shapes, strict=True)
    )
    return op.call("CdistBackward", grad, x1, x2, op["cdist"], op["p"])


def _solved(op: Operation, b: Traced, a: Traced, upper: bool) -> Any:
    batch = dims.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (x.expand(*batch, *x.shape[-2:]) for x in (a, b))
    has_unit_diagonal, copy = op["unitriangular"], a.copy()
    if has_unit_diagonal and op.keeps_values:  # CANN multiplies the diagonal by 0, also a NaN
        eye = op.call("Eye", *a.shape[-2:], out=op.tracer.empty(a.shape[-2:], dt.bool_))
        a, has_unit_diagonal = op.call("InplaceMaskedFillScalar", copy, eye, 1), False
    options = upper, False, has_unit_diagonal
    return op.call(
        "TriangularSolve", b, a, *options, out=(None, None if op.keeps_values else copy)
    )[0]


def _solve_triangular(op: Operation) -> Any:
    a, b, upper = op.values[:3]
    return _solved(op, b, a, upper) if op["left"] else _solved(op, b.mT, a.mT, not upper).mT


_PRODUCTS = {"matmul": "Matmul", "mm": "Mm", "bmm": "BatchMatMul", "mv": "Mv", "dot": "Dot"}
_PRODUCTS |= {name: name.title() for name in ("addmm", "baddbmm", "addbmm", "addr")}
PADS = [f"{stem}_pad{rank}d" for stem in ("reflection", "replication") for rank in (1, 2, 3)]
_ADAPTIVE = [f"adaptive_{kind}_pool{rank}d" for kind in ("avg", "max") for rank in (2, 3)]
_NAMESAKES = ("flip", "roll", "repeat", "index_select", *PADS, *_ADAPTIVE)
_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d", "convolution", "_convolution")

RULES: dict[str, Rule] = {
    **{name: partial(direct, api) for name, api in _PRODUCTS.items()},
    **{name: partial(as_given, camel_case(name)) for name in _NAMESAKES},
    **dict.fromkeys(_CONVOLUTIONS, partial(_convolution, False)),
    **{f"conv_transpose{rank}d": partial(_convolution, True) for rank in (1, 2, 3)},
    **dict.fromkeys(("layer_norm", "native_layer_norm"), _layer_norm),
    **dict.fromkeys(
        ("native_batch_norm", "_native_batch_norm_legit_no_training"), _native_batch_norm
    ),
    **dict.fromkeys(("pad", "constant_pad_nd"), _pad),
    **dict.fromkeys(("cat", "concat", "concatenate"), partial(_join, "Cat")),
    **dict.fromkeys(("index.Tensor", "_unsafe_index"), _index),
    **dict.fromkeys(("cdist", "_cdist_forward"), _cdist),
    "linear": _linear,
    "addmv": _addmv,
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "native_group_norm": partial(as_given, "GroupNorm"),
    "batch_norm": _batch_norm,
    "_adaptive_avg_pool2d": partial(as_given, "AdaptiveAvgPool2d"),
    "_adaptive_avg_pool3d": partial(as_given, "AdaptiveAvgPool3d"),
    "avg_pool2d": partial(_avg_pool, 2),
    "avg_pool3d": partial(_avg_pool, 3),
    "max_pool1d": _max_pool1d,
    "max_pool2d": partial(_max_pool, "MaxPool2dWithMask", 2),
    "max_pool2d_with_indices": partial(_max_pool, "MaxPool2dWithIndices", 2),
    "max_pool3d": partial(_max_pool, "MaxPool3dWithArgmax", 3),
    "max_pool3d_with_indices": partial(_max_pool, "MaxPool3dWithArgmax", 3),
    "stack": partial(_join, "Stack"),
    "repeat_interleave.self_int": _repeat_interleave,
    "embedding": partial(leading, 2, "Embedding"),
    "gather": partial(leading, 3, "Gather"),
    "linalg_solve_triangular": _solve_triangular,
    "triangular_solve": partial(as_given, "TriangularSolve"),
    "_pdist_forward": partial(as_given, "Pdist"),
    "_cdist_backward": _cdist_backward,
}
