"""Norms, activations, rotary embeddings and casts."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.operation import Operation, as_given, cast, reshaped
from opgraph.pytorch.rules.npu.declare import (
    Gradient,
    Operator,
    arguments_named,
    chosen,
    dtype_argument,
    named,
    refuse_given,
)

FRACTAL_NZ = 29  # ACL's number for the format
_ROTARY_MODES = {"half": 0, "interleave": 1, "quarter": 2, "interleave-half": 3}
_ROTARY_LAYOUTS = {"BSH": 1, "BSND": 1, "SBND": 2, "BNSD": 3, "TND": 4}


def _rotary_operands(op: Operation, names: str) -> list[Traced]:
    """In the dtype of `self`. The modelled API takes packed sequences only as a batch of one."""
    tensors = [cast(x, op["self"].spec.dtype) for x in arguments_named(op, names)]
    return [x.unsqueeze(0) for x in tensors] if op["self"].ndim == 3 else tensors


def _rotary_mul(op: Operation) -> Any:
    operands, mode = _rotary_operands(op, "self r1 r2"), chosen(op, "rotary_mode", _ROTARY_MODES)
    return reshaped(
        op.call("RotaryPositionEmbeddingV2", *operands, mode, op.get("rotate")), op.x.shape
    )


def _rotary_mul_backward(op: Operation) -> Any:
    operands = _rotary_operands(op, "grad r1 r2 self")
    mode = chosen(op, "rotary_mode", _ROTARY_MODES)
    gradients = op.call("RotaryPositionEmbeddingGrad", *operands, mode)
    return tuple(map(reshaped, gradients, [x.shape for x in arguments_named(op, "self r1 r2")]))


def _apply_rotary_pos_emb(op: Operation) -> Any:
    layout = chosen(op, "layout", _ROTARY_LAYOUTS)
    return op.call("ApplyRotaryPosEmbV2", *op.values[:4], layout, op.get("rotary_mode", "half"))


def _dtype_cast(op: Operation) -> Any:
    refuse_given(op, "input_dtype grad_dtype")
    dtype = dtype_argument(op, "dtype", op.x.spec.dtype)
    return op.x.astype(dtype) if op.keeps_values else cast(op.x, dtype)


def _format_cast(op: Operation) -> Any:
    """PyTorch's tensors carry no format, so the calls that follow take the result as ND."""
    refuse_given(op, "customize_dtype input_dtype")
    if op.keeps_values:
        return op.x.copy()
    if op["acl_format"] == FRACTAL_NZ:
        op.call("NpuFormatCast", op.x.contiguous())
    return op.x


OPERATORS = [
    Operator(
        "npu_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)",
        partial(as_given, "RmsNorm"),
        Gradient("self gamma", "npu_rms_norm_backward", {"dy": "grad", "rstd": "result1"}),
    ),
    Operator(
        "npu_rms_norm_backward(Tensor dy, Tensor self, Tensor gamma, Tensor rstd)"
        " -> (Tensor, Tensor)",
        partial(named, "RmsNormGrad", "dy self rstd gamma"),
    ),
    Operator(
        "npu_gemma_rms_norm(Tensor self, Tensor gamma, float epsilon=1e-06) -> (Tensor, Tensor)",
        partial(as_given, "GemmaRmsNorm"),
    ),
    Operator(
        "npu_add_rms_norm(Tensor x1, Tensor x2, Tensor gamma, float epsilon=1e-06)"
        " -> (Tensor, Tensor, Tensor)",
        partial(as_given, "AddRmsNorm"),
    ),
    Operator(
        "npu_swiglu(Tensor self, int dim=-1) -> Tensor",
        partial(as_given, "SwiGlu"),
        Gradient("self", "npu_swiglu_backward", {"grad_output": "grad"}),
    ),
    Operator(
        "npu_swiglu_backward(Tensor grad_output, Tensor self, int dim=-1) -> Tensor",
        partial(as_given, "SwiGluGrad"),
    ),
    *[
        Operator(
            f"{name}(Tensor self) -> Tensor",
            partial(as_given, "FastGelu"),
            Gradient("self", "npu_fast_gelu_backward", {"grad": "grad"}),
        )
        for name in ("npu_fast_gelu", "fast_gelu")
    ],
    Operator(
        "npu_fast_gelu_backward(Tensor grad, Tensor self) -> Tensor",
        partial(as_given, "FastGeluBackward"),
    ),
    Operator(
        "npu_gelu(Tensor self, *, str approximate='none') -> Tensor",
        partial(as_given, "GeluV2"),
        Gradient("self", "npu_gelu_backward", {"grad_output": "grad"}),
    ),
    Operator(
        "npu_gelu_backward(Tensor grad_output, Tensor self, *, str approximate='none') -> Tensor",
        partial(as_given, "GeluBackwardV2"),
    ),
    Operator(
        "npu_scaled_masked_softmax(Tensor x, Tensor mask, Scalar scale=1,"
        " bool fixed_triu_mask=False) -> Tensor",
        partial(as_given, "ScaledMaskedSoftmax"),
        Gradient("x", "npu_scaled_masked_softmax_backward", {"y_grad": "grad", "y": "result0"}),
    ),
    Operator(
        "npu_scaled_masked_softmax_backward(Tensor y_grad, Tensor y, Tensor mask, Scalar scale,"
        " bool fixed_triu_mask) -> Tensor",
        partial(as_given, "ScaledMaskedSoftmaxBackward"),
    ),
    Operator(
        "npu_rotary_mul(Tensor self, Tensor r1, Tensor r2, str rotary_mode='half',"
        " Tensor? rotate=None) -> Tensor",
        _rotary_mul,
        Gradient("self r1 r2", "npu_rotary_mul_backward", {"grad": "grad"}),
    ),
    Operator(
        "npu_rotary_mul_backward(Tensor grad, Tensor self, Tensor r1, Tensor r2,"
        " str rotary_mode='half') -> (Tensor, Tensor, Tensor)",
        _rotary_mul_backward,
    ),
    # torch_npu's own schema does not say that it writes, which would let export drop the call.
    Operator(
        "npu_apply_rotary_pos_emb(Tensor(a!) query, Tensor(b!) key, Tensor cos, Tensor sin,"
        " str layout='BSND', str rotary_mode='half') -> (Tensor(a!), Tensor(b!))",
        _apply_rotary_pos_emb,
    ),
    Operator(
        "npu_dtype_cast(Tensor self, int dtype, int? input_dtype=None) -> Tensor",
        _dtype_cast,
        Gradient(
            "self",
            "npu_dtype_cast_backward",
            {"grad": "grad", "dtype": lambda forward: forward["self"].dtype},
        ),
    ),
    Operator(
        "npu_dtype_cast_backward(Tensor grad, ScalarType dtype, int? grad_dtype=None,"
        " int? input_dtype=None) -> Tensor",
        _dtype_cast,
    ),
    Operator(
        "npu_format_cast(Tensor self, int acl_format, *, int? customize_dtype=None,"
        " int? input_dtype=None) -> Tensor",
        _format_cast,
        Gradient("self", None),
    ),
    # The stand-in's copies between the host and a card, which launch no kernel.
    *[
        Operator(
            f"{name}(Tensor self) -> Tensor",
            lambda op: op.x.copy() if op.keeps_values else op.x,
            Gradient("self", back, {"self": "grad"}),
            kernel=torch.clone,
        )
        for name, back in (("_to_card", "_to_host"), ("_to_host", "_to_card"))
    ],
]
