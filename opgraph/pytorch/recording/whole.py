"""The composite operators that a recording keeps whole, and torch_npu's derivatives of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from opgraph.pytorch.decompose import attention_by_products
from opgraph.pytorch.recording.recorder import run_parts
from opgraph.pytorch.rules.attention import is_fused
from opgraph.pytorch.tensors import spec_of

aten = torch.ops.aten

Arguments = dict[str, Any]  # of the forward operator, by name
# From the result's gradient, the arguments, and which tensors among them need a gradient: the
# backward operator, with its positional and keyword arguments.
Derivative = Callable[[Any, Arguments, Sequence[bool]], tuple[Any, tuple[Any, ...], Arguments]]


class Whole(NamedTuple):
    """With neither a derivative nor a definition, PyTorch's derivatives of the parts stand."""

    derivative: Derivative | None = None
    definition: Callable[..., Any] | None = None  # whose parts, on meta tensors, are an NPU's
    draws: bool = False  # so only torch_npu's calls have it whole: a graph's draws take other APIs
    saves_state: bool = False  # its forward call keeps more than its operands for the derivative


def _matmul_backward(gradient: Any, given: Arguments, needed: Sequence[bool]) -> Any:
    return aten.matmul_backward.default, (gradient, *given.values(), list(needed)), {}


def _attention_backward(gradient: Any, given: Arguments, _needed: Sequence[bool]) -> Any:
    query, key, value, mask, prob, is_causal, scale, _ = given.values()
    operator = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    args = gradient, query, key, value, None, None, prob, is_causal
    return operator, args, {"attn_mask": mask, "scale": scale}


def _attention(given: Arguments, _has_gradient: bool) -> Whole:
    query, key, value, mask, prob, *_ = given.values()
    mask = None if mask is None else spec_of(mask)
    if is_fused(spec_of(query), spec_of(key), spec_of(value), mask):
        return Whole(_attention_backward, draws=prob > 0, saves_state=True)
    return Whole(definition=attention_by_products, saves_state=True)


def _dropout_backward(gradient: Any, given: Arguments, _needed: Sequence[bool]) -> Any:
    return aten.native_dropout_backward.default, (gradient, None, 1 / (1 - given["p"])), {}


def _dropout(given: Arguments, _has_gradient: bool) -> Whole | None:
    return Whole(_dropout_backward, draws=True, saves_state=True) if given["p"] < 1 else None


def _always(whole: Whole) -> Callable[[Arguments, bool], Whole]:
    return lambda given, has_gradient: whole


_WITHOUT_DERIVATIVE = (
    # What these do depends on strides, which are not the CPU's on an NPU.
    *(aten.reshape.default, aten.contiguous.default),
    # torch_npu has kernels for these.
    *(aten.softmax.int, aten.l1_loss.default, aten.cdist.default, aten.repeat_interleave.self_int),
    *(aten.argsort.default, aten.argsort.stable, aten.isclose.default, aten.isfinite.default),
    *(aten.stft.default, aten.lstm_cell.default, aten.prelu.default),
    aten.repeat_interleave.self_Tensor,
)

# From the arguments, and whether autograd follows the call: how it stays whole, or None.
WHOLE: dict[Any, Callable[[Arguments, bool], Whole | None]] = {
    **dict.fromkeys(_WITHOUT_DERIVATIVE, _always(Whole())),
    aten.linear.default: lambda given, has_gradient: None if has_gradient else Whole(),
    aten.one_hot.default: lambda given, _: Whole() if given["num_classes"] >= 0 else None,
    aten.matmul.default: _always(Whole(_matmul_backward)),
    aten.scaled_dot_product_attention.default: _attention,
    aten.dropout.default: _dropout,
    # The CPU would take oneDNN's own operator.
    aten.lstm.input: _always(Whole(None, partial(run_parts, aten.lstm.input), saves_state=True)),
}

# Composite operators that read these arguments' memory on the host, unseen by a dispatch mode.
READ_ON_HOST = {
    aten.tensor_split.tensor_indices_or_sections: ("tensor_indices_or_sections",),
    **dict.fromkeys(
        (aten.lstm.data, aten.gru.data, aten.rnn_tanh.data, aten.rnn_relu.data), ("batch_sizes",)
    ),
    aten._pad_packed_sequence.default: ("batch_sizes",),
}
