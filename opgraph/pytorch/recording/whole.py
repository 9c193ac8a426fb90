"""The composite operators that a recording keeps whole, and torch_npu's derivatives of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from opgraph.pytorch.rules.attention import is_fused
from opgraph.pytorch.tensors import spec_of

aten = torch.ops.aten

Arguments = dict[str, Any]  # of the forward operator, by name
Derivative = Callable[[Any, Arguments, Sequence[bool]], tuple[Any, tuple[Any, ...], Arguments]]


class Whole(NamedTuple):
    # From the result's gradient, the arguments, and which leading ones need a gradient: the
    # backward operator and its arguments. Without one, PyTorch's derivatives of the parts stand.
    derivative: Derivative | None = None
    differentiable: int = 1  # how many leading arguments are
    # Whether it stays whole where autograd follows it.
    is_whole_with_gradient: Callable[[Arguments], bool] = lambda given: True
    # Whether it draws. The graph's own draws are not the ones that torch_npu's calls take.
    draws: Callable[[Arguments], bool] = lambda given: False
    # Whether torch_npu runs other parts than the CPU, which a rehearsal must then find.
    is_rehearsed: Callable[[Arguments], bool] = lambda given: False
    saves_state: bool = False  # its forward call keeps more than its operands for the derivative


def _matmul(gradient: Any, given: Arguments, needed: Sequence[bool]) -> Any:
    return aten.matmul_backward.default, (gradient, *given.values(), list(needed)), {}


def _attention(gradient: Any, given: Arguments, _needed: Sequence[bool]) -> Any:
    query, key, value, mask, prob, is_causal, scale, _ = given.values()
    operator = aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    args = gradient, query, key, value, None, None, prob, is_causal
    return operator, args, {"attn_mask": mask, "scale": scale}


def _is_unfused(given: Arguments) -> bool:
    query, key, value, mask = list(given.values())[:4]
    mask = None if mask is None else spec_of(mask)
    return not is_fused(spec_of(query), spec_of(key), spec_of(value), mask)


def _dropout(gradient: Any, given: Arguments, _needed: Sequence[bool]) -> Any:
    return aten.native_dropout_backward.default, (gradient, None, 1 / (1 - given["p"])), {}


_WITHOUT_DERIVATIVE = (
    # What these do depends on strides, which are not the CPU's on an NPU.
    *(aten.reshape.default, aten.contiguous.default),
    # torch_npu has kernels for these.
    *(aten.softmax.int, aten.log_sigmoid.default, aten.l1_loss.default, aten.cdist.default),
    *(aten.argsort.default, aten.argsort.stable, aten.isclose.default, aten.isfinite.default),
    *(aten.one_hot.default, aten.repeat_interleave.self_int),
)

WHOLE: dict[Any, Whole] = {
    **dict.fromkeys(_WITHOUT_DERIVATIVE, Whole()),
    aten.linear.default: Whole(is_whole_with_gradient=lambda given: False),
    aten.matmul.default: Whole(_matmul, differentiable=2),
    aten.scaled_dot_product_attention.default: Whole(
        _attention,
        differentiable=3,
        is_whole_with_gradient=lambda given: (
            not getattr(given["attn_mask"], "requires_grad", False)
        ),
        is_rehearsed=_is_unfused,
        draws=lambda given: given["dropout_p"] > 0,
        saves_state=True,
    ),
    aten.dropout.default: Whole(
        _dropout,
        is_whole_with_gradient=lambda given: given["p"] < 1,
        draws=lambda given: True,
        saves_state=True,
    ),
}
