"""The routing of tokens in a mixture of experts."""

from __future__ import annotations

from functools import partial
from typing import Any

from opgraph.ir import DType, Shape
from opgraph.ir import dtypes as dt
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.operation import NoApi, Operation, as_given, cast
from opgraph.pytorch.rules.npu.declare import (
    Arguments,
    Gradient,
    Operator,
    arguments_named,
    in_parts,
    named,
    refuse_given,
)

_SIGMOID = 1  # a norm_type


def _gating_top_k(op: Operation) -> Any:
    if op.get("input_ids") is not None and op.get("tid2eid") is not None:
        raise NoApi("aclnnMoeGatingTopKV2, which takes a table of experts, is not modelled")
    groups = "k_group group_count group_select_mode"
    weights = "renorm norm_type out_flag routed_scaling_factor eps"
    return named("MoeGatingTopK", f"x bias k {groups} {weights}", op)


def _init_routing_v2(op: Operation) -> Any:
    refuse_given(op, "x_dtype")
    op.arguments["active_expert_range"] = op["active_expert_range"] or (0, op["expert_num"])
    sizes = "active_num expert_capacity expert_num drop_pad_mode"
    modes = "expert_tokens_num_type expert_tokens_num_flag quant_mode active_expert_range"
    return named("MoeInitRoutingV3", f"x expert_idx scale offset {sizes} {modes} row_idx_type", op)


def _finalize_routing(op: Operation) -> Any:
    if op.get("k", 1) != 1:
        raise NoApi("aclnnMoeFinalizeRoutingV4, which takes k, is not modelled")
    rows, first, second, bias, scales, places, experts = op.values[:7]
    inputs = rows, places, first, second, bias, scales, experts, op.get("drop_pad_mode", 0)
    return op.call("MoeFinalizeRoutingV2", *inputs)


def _token_permute(op: Operation) -> Any:
    count = op.get("num_out_tokens", 0)
    return op.call("MoeTokenPermute", op.x, op["indices"], count, op["padded_mode"])


def _full(op: Operation, shape: Shape, number: int, dtype: DType = dt.float32) -> Any:
    return op.call("InplaceFillScalar", op.tracer.empty(shape, dtype), number)


def _row_sums(op: Operation, x: Traced) -> Any:
    return op.call("ReduceSum", x, [-1], True, dt.float32)


def _gating_top_k_backward(op: Operation) -> Any:
    in_parts(op, "npu_moe_gating_top_k_backward")
    weights, experts = op["x_norm"], cast(op["expertIdx"], dt.int64)
    grad = cast(op["grad_y"], dt.float32) * op["routed_scaling_factor"]
    if op["norm_type"] == _SIGMOID or op["renorm"]:  # the chosen weights were divided by their sum
        chosen = op.call("Gather", weights, 1, experts)
        total = _row_sums(op, chosen) + op["eps"]
        grad = (grad - _row_sums(op, grad * chosen) / total) / total
    grad = op.call("ScatterAdd", _full(op, weights.shape, 0), 1, experts, grad)
    if op["norm_type"] == _SIGMOID:
        return cast(op.call("SigmoidBackward", grad, weights), op["grad_y"].spec.dtype)
    return cast(op.call("SoftmaxBackward", grad, weights, 1), op["grad_y"].spec.dtype)


def _token_permute_grad(op: Operation) -> Any:
    """Each token's rows, summed."""
    in_parts(op, "npu_moe_token_permute_grad_v2")
    ones = _full(op, (op["tokens_size_0"], op["num_topK"]), 1)
    rows = op.x.reshape(op.x.shape[0], -1)
    summed = op.call("MoeTokenUnpermute", rows, op["sorted_indices"], ones)
    return summed.reshape(summed.shape[0], *op.x.shape[1:])


def _token_unpermute_grad(op: Operation) -> Any:
    in_parts(op, "npu_moe_token_unpermute_grad_v2")
    rows, places, probs = arguments_named(op, "permuted_tokens sorted_indices probs")
    count, width, dtype = op["permuted_tokens_size_0"], op.x.shape[1], op.x.spec.dtype
    grad = cast(op.x, dt.float32).unsqueeze(1)
    places = op.call("ClampMax", places, count)  # a spare row serves the dropped slots
    if probs is None:
        by_slot, for_probs = grad, op.tracer.empty((0,), dtype)
    else:
        by_slot = grad * cast(probs, dt.float32).unsqueeze(2)
        taken = op.call("IndexSelect", op.call("ConstantPadNd", rows, [0, 0, 0, 1], 0), 0, places)
        products = grad * cast(taken, dt.float32).reshape(by_slot.shape)
        for_probs = cast(_row_sums(op, products).squeeze(2), probs.spec.dtype)
    slots = by_slot.reshape(places.shape[0], width)
    for_rows = op.call("IndexAdd", _full(op, (count + 1, width), 0), 0, places, slots, 1)
    return for_rows.leading(0, count).astype(dtype), for_probs


def _choices(forward: Arguments) -> Any:
    return forward["indices"].shape[1] if forward["indices"].ndim > 1 else 1


_THREE = "(Tensor, Tensor, Tensor)"
_UNPERMUTE_OPTIONS = "Tensor? probs=None, bool padded_mode=False, int[]? restore_shape=None"
OPERATORS = [
    Operator(
        f"npu_moe_gating_top_k_softmax(Tensor x, Tensor? finished=None, int k=1) -> {_THREE}",
        partial(as_given, "MoeGatingTopKSoftmax"),
    ),
    Operator(
        "npu_moe_gating_top_k(Tensor x, int k, *, Tensor? bias=None, Tensor? input_ids=None,"
        " Tensor? tid2eid=None, int k_group=1, int group_count=1, int group_select_mode=0,"
        " int renorm=0, int norm_type=0, bool out_flag=False, float routed_scaling_factor=1.,"
        f" float eps=1e-20) -> {_THREE}",
        _gating_top_k,
        Gradient(
            "x",
            "npu_moe_gating_top_k_backward",
            {"x_norm": "result2", "grad_y": "grad", "expertIdx": "result1"},
        ),
    ),
    Operator(
        "npu_moe_gating_top_k_backward(Tensor x_norm, Tensor grad_y, Tensor expertIdx, *,"
        " int renorm=0, int norm_type=0, float routed_scaling_factor=1., float eps=1e-20)"
        " -> Tensor",
        _gating_top_k_backward,
    ),
    Operator(
        "npu_moe_compute_expert_tokens(Tensor sorted_expert_for_source_row, int num_expert)"
        " -> Tensor",
        partial(as_given, "MoeComputeExpertTokens"),
    ),
    Operator(
        "npu_moe_init_routing(Tensor x, Tensor row_idx, Tensor expert_idx, SymInt active_num)"
        f" -> {_THREE}",
        partial(as_given, "MoeInitRouting"),
    ),
    Operator(
        "npu_moe_init_routing_v2(Tensor x, Tensor expert_idx, *, Tensor? scale=None,"
        " Tensor? offset=None, SymInt active_num=-1, int expert_capacity=-1, int expert_num=-1,"
        " int drop_pad_mode=0, int expert_tokens_num_type=0, bool expert_tokens_num_flag=False,"
        " int quant_mode=-1, int[2] active_expert_range=[], int row_idx_type=0, int? x_dtype=None)"
        " -> (Tensor, Tensor, Tensor, Tensor)",
        _init_routing_v2,
    ),
    Operator(
        "npu_moe_token_permute(Tensor tokens, Tensor indices, SymInt? num_out_tokens=None,"
        " bool padded_mode=False) -> (Tensor, Tensor)",
        _token_permute,
        Gradient(
            "tokens",
            "npu_moe_token_permute_grad_v2",
            {
                "grad_permuted_tokens": "grad",
                "sorted_indices": "result1",
                "tokens_size_0": lambda forward: forward["tokens"].shape[0],
                "tokens_dtype": lambda forward: forward["tokens"].dtype,
                "num_topK": _choices,
            },
        ),
    ),
    Operator(
        "npu_moe_token_permute_grad_v2(Tensor grad_permuted_tokens, Tensor sorted_indices,"
        " SymInt tokens_size_0, ScalarType tokens_dtype, int num_topK, bool padded_mode=False)"
        " -> Tensor",
        _token_permute_grad,
    ),
    Operator(
        "npu_moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices,"
        f" {_UNPERMUTE_OPTIONS}) -> Tensor",
        partial(as_given, "MoeTokenUnpermute"),
        Gradient(
            "permuted_tokens probs",
            "npu_moe_token_unpermute_grad_v2",
            {
                "grad_unpermuted_tokens": "grad",
                "permuted_tokens_size_0": lambda forward: forward["permuted_tokens"].shape[0],
                "permuted_tokens_dtype": lambda forward: forward["permuted_tokens"].dtype,
            },
        ),
    ),
    Operator(
        "npu_moe_token_unpermute_grad_v2(Tensor grad_unpermuted_tokens, Tensor sorted_indices,"
        f" SymInt permuted_tokens_size_0, ScalarType permuted_tokens_dtype, {_UNPERMUTE_OPTIONS},"
        " Tensor? permuted_tokens=None) -> (Tensor, Tensor)",
        _token_unpermute_grad,
    ),
    Operator(
        "npu_moe_finalize_routing(Tensor expanded_permuted_rows, Tensor? skip1, Tensor? skip2,"
        " Tensor? bias, Tensor? scales, Tensor expanded_src_to_dst_row,"
        " Tensor? export_for_source_row, int? drop_pad_mode=0, int? k=1) -> Tensor",
        _finalize_routing,
    ),
]
