"""The backward operators of layers, the losses over classes, and windows as columns.

torch.export cannot capture the steps of a shared batch norm, so they have no rules.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from opgraph.ir import Shape, dims
from opgraph.ir import dtypes as dt
from opgraph.l0.families.pool import mask_shape
from opgraph.lowering.apis.pool import pool_window
from opgraph.lowering.checks import REDUCTIONS
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.operation import NoApi, Operation, Rule, as_given, camel_case, cast
from opgraph.pytorch.rules.layers import PADS, averaging_of, per_axis, window_of


def _class_weights(op: Operation) -> Any:
    x, weight = op["self"], op["weight"]
    classes = x.shape[min(1, x.ndim - 1)]
    return op.ones((classes,), x.spec.dtype) if weight is None else weight


def _nll_loss(api: str, op: Operation) -> Any:
    x, target, reduction = op.x, op["target"], op["reduction"]
    if x.ndim == 1 and op.keeps_values:  # PyTorch gives one sample's total weight, unreduced too
        target, reduction = target.reshape(()), reduction or REDUCTIONS.index("sum")
    loss, total = op.call(api, x, target, _class_weights(op), reduction, op["ignore_index"])
    return loss, op.call("InplaceZero", total) if op.keeps_values and not reduction else total


def _nll_loss_backward(api: str, op: Operation) -> Any:
    grad, x, target, _, *others = op.values
    target = target.reshape(()) if x.ndim == 1 and target.ndim else target
    return op.call(api, grad, x, target, _class_weights(op), *others)


def _log_sigmoid_forward(op: Operation) -> Any:
    """CANN's gradient does not read the buffer, which PyTorch's CPU kernels fill and use."""
    buffer = op.spec_of(op.fake_result[1])
    if op.keeps_values and buffer.shape == op.shape:
        return op.call("LogSigmoid", op.x), op.call("Exp", op.call("Neg", op.call("Abs", op.x)))
    return op.call("LogSigmoidForward", op.x)[0], op.tracer.empty(buffer.shape, op.dtype)


def _matmul_backward(op: Operation) -> Any:
    """torch_npu's derivative of `matmul`. The engine sums a gradient over the axes broadcast."""
    grad, x, y, needed = op.values
    left, right = x, y
    if y.ndim == 1:
        right, grad = y.unsqueeze(-1), grad.unsqueeze(-1)
    if x.ndim == 1:
        left, grad = x.unsqueeze(0), grad.unsqueeze(-2)
    of_y = _summed_to(op, _right_gradient(op, grad, left, right), right) if needed[1] else None
    of_x = _summed_to(op, _left_gradient(op, grad, left, right), left) if needed[0] else None
    return of_x, of_y


def _is_one_matrix(x: Traced) -> bool:
    return all(size == 1 for size in x.shape[:-2])


def _rows(x: Traced) -> Traced:
    return x.reshape(dims.product(x.shape[:-1]), x.shape[-1])


def _left_gradient(op: Operation, grad: Traced, left: Traced, right: Traced) -> Any:
    if not _is_one_matrix(left) or right.ndim == 2:
        return op.call("Matmul", grad, right.mT)
    factor = _rows(right.mT)
    by_row = grad.permute(grad.ndim - 2, *range(grad.ndim - 2), grad.ndim - 1).contiguous()
    return op.call("Matmul", by_row.reshape(grad.shape[-2], factor.shape[0]), factor)


def _right_gradient(op: Operation, grad: Traced, left: Traced, right: Traced) -> Any:
    if not _is_one_matrix(right) or left.ndim == 2:
        return op.call("Matmul", left.mT, grad)
    return op.call("Matmul", _rows(left).T, _rows(grad))


def _summed_to(op: Operation, gradient: Traced, like: Traced) -> Any:
    shape = (1,) * (gradient.ndim - like.ndim) + like.shape
    pairs = enumerate(zip(gradient.shape, shape[-gradient.ndim :], strict=True))
    axes = [axis for axis, (size, wanted) in pairs if size != wanted]
    return op.call("ReduceSum", gradient, axes, True, gradient.spec.dtype) if axes else gradient


def _float32_vectors(op: Operation, api: str, inputs: list[Any], shape: Shape) -> Any:
    """torch_npu has the gradients of the weight and bias computed in float32, and casts them."""
    if op.keeps_values:
        return op.call(api, *inputs)
    vectors = [op.tracer.empty(shape, dt.float32) if is_on else None for is_on in inputs[-1][1:]]
    return op.call(api, *inputs, out=(None, *vectors))


def _layer_norm_backward(op: Operation) -> Any:
    inputs, shape = op.values, tuple(op["normalized_shape"])
    for position, fill in (5, op.ones), (6, op.zeros):
        if inputs[position] is None and not op.keeps_values:
            inputs[position] = fill(shape, op["input"].spec.dtype)
    return _float32_vectors(op, "LayerNormBackward", inputs, shape)


def _group_norm_backward(op: Operation) -> Any:
    """PyTorch takes float32 statistics beside a half input, and CANN only one dtype."""
    inputs, dtype = op.values, op["mean"].spec.dtype
    if op.keeps_values:
        inputs[:2] = [cast(x, dtype) for x in inputs[:2]]
    return op.call("GroupNormBackward", *inputs)


def _batch_norm_backward(op: Operation) -> Any:
    inputs = op.values
    if op["train"] and op.keeps_values:  # CANN takes the variance where PyTorch has 1 / deviation
        rstd = cast(op["save_invstd"], dt.float32)
        inputs[6] = op.call("Subs", op.call("Reciprocal", op.call("Mul", rstd, rstd)), op["eps"])
    return _float32_vectors(op, "BatchNormBackward", inputs, op["input"].shape[1:2])


def _convolution_backward(op: Operation) -> Any:
    grad, x, weight, _, stride, padding, dilation, transposed, extra, *others = op.values
    rank = weight.ndim - 2
    geometry = [per_axis(given, rank) for given in (stride, padding, dilation)]
    extra = per_axis(extra if transposed else 0, rank)
    inputs = grad, x, weight, [grad.shape[1]], *geometry, transposed, extra, *others
    return op.call("ConvolutionBackward", *inputs, *([] if op.keeps_values else ["use_hf32"]))


def _narrow_indices(op: Operation) -> Traced:
    """On an NPU the forward pass gives int32 already."""
    indices: Traced = op["indices"]
    return cast(indices, dt.int32) if op.keeps_values else op.tracer.empty(indices.shape, dt.int32)


def _max_pool_backward(rank: int, op: Operation) -> Any:
    grad, x = op.values[:2]
    geometry = *window_of(op, rank), per_axis(op["dilation"], rank), op["ceil_mode"]
    if rank == 3:
        return op.call("MaxPool3dWithArgmaxBackward", grad, x, _narrow_indices(op), *geometry)
    if op.keeps_values:
        wide = [cast(tensor, tensor.spec.dtype.widened) for tensor in (grad, x)]
        return op.call("MaxPool2dWithIndicesBackward", *wide, _narrow_indices(op), *geometry)
    kernel, stride, padding, dilation = map(tuple, geometry[:4])
    sliding = pool_window(2, op["ceil_mode"], dilation, kernel=kernel, stride=stride, pad=padding)
    mask = op.tracer.empty(mask_shape(x.shape, sliding), dt.int8)  # the forward pass's `indices`
    return op.call("MaxPool2dWithMaskBackward", grad, x, mask, *geometry)


def _adaptive_max_pool3d_backward(op: Operation) -> Any:
    return op.call("AdaptiveMaxPool3dBackward", *op.values[:2], _narrow_indices(op))


def _avg_pool_backward(rank: int, op: Operation) -> Any:
    return op.call(f"AvgPool{rank}dBackward", *op.values[:2], *averaging_of(op, rank))


def _columns(api: str, op: Operation) -> Any:
    return op.call(api, op.x, *[per_axis(given, 2) for given in op.values[1:]])


def _unfold_backward(op: Operation) -> Any:
    grad, sizes, dim, size, step = op.values
    if not sizes:
        raise NoApi("aclnnUnfoldGrad takes no 0-d input")
    return op.call("UnfoldGrad", grad, sizes, dim % len(sizes), size, step)


_NAMESAKES = (
    *[f"{name}_backward" for name in PADS],
    *("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward"),
    *("adaptive_avg_pool3d_backward", "adaptive_max_pool2d_backward"),
    *("conv_tbc", "conv_tbc_backward"),
)


def _ctc_loss(op: Operation) -> Any:
    """CANN pads the forward variables' last axis."""
    loss, alpha = as_given("CtcLoss", op)
    return loss, alpha[..., : 2 * max(op["target_lengths"]) + 1]


RULES: dict[str, Rule] = {
    **{name: partial(as_given, camel_case(name)) for name in _NAMESAKES},
    "nll_loss_forward": partial(_nll_loss, "NLLLoss"),
    "nll_loss2d_forward": partial(_nll_loss, "NLLLoss2d"),
    "nll_loss_backward": partial(_nll_loss_backward, "NLLLossBackward"),
    "nll_loss2d_backward": partial(_nll_loss_backward, "NLLLoss2dBackward"),
    "multilabel_margin_loss_forward": partial(as_given, "MultilabelMarginLoss"),
    "_ctc_loss.default": _ctc_loss,
    "_ctc_loss_backward.default": partial(as_given, "CtcLossBackward"),
    "log_sigmoid_forward": _log_sigmoid_forward,
    "log_sigmoid_backward": partial(as_given, "LogSigmoidBackward"),
    "matmul_backward": _matmul_backward,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_group_norm_backward": _group_norm_backward,
    "native_batch_norm_backward": _batch_norm_backward,
    "convolution_backward": _convolution_backward,
    **{f"max_pool{n}d_with_indices_backward": partial(_max_pool_backward, n) for n in (2, 3)},
    **{f"avg_pool{n}d_backward": partial(_avg_pool_backward, n) for n in (2, 3)},
    "adaptive_max_pool3d_backward": _adaptive_max_pool3d_backward,
    "im2col": partial(_columns, "Im2col"),
    "col2im": partial(_columns, "Im2colBackward"),
    "unfold_backward": _unfold_backward,
}
