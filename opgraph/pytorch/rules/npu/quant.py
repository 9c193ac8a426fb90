"""Quantization, and the quantized and grouped products."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from torch.utils import _pytree as pytree

from opgraph.ir import DType
from opgraph.ir import dtypes as dt
from opgraph.l0.helpers.packed import INT4_IN_INT32
from opgraph.lowering.signatures.parameters import ABSENT
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.operation import NoApi, Operation, cast
from opgraph.pytorch.rules.npu.declare import (
    Operator,
    arguments_named,
    dtype_argument,
    in_parts,
    refuse_given,
)

_ACL_CODES = {dt.int8: 2, dt.int4: 3, dt.int32: 3}  # int4 is asked for as the int32 that hold it
_GROUP_SCALES = "bias scale offset antiquant_scale antiquant_offset"
_ACTIVATIONS = "activation_input activation_quant_scale activation_quant_offset"


def _convert_to_int4pack(op: Operation) -> Any:
    """Eight of the last axis in each int32, the first in the lowest bits."""
    x = op.x
    if x.spec.dtype is not dt.int32 or not x.ndim or x.shape[-1] % INT4_IN_INT32 != 0:
        raise NoApi(f"weight is {x.spec}; expected int32, with rows of a multiple of 8")
    in_parts(op, "npu_convert_weight_to_int4pack")
    nibbles = x & 0xF
    placed = [nibbles[..., n::INT4_IN_INT32] << 4 * n for n in range(INT4_IN_INT32)]
    return reduce(operator.or_, placed)


def _level_code(op: Operation, name: str) -> int:
    dtype = dtype_argument(op, name, dt.int8)
    if dtype not in _ACL_CODES:
        raise NoApi(f"{name} is {dtype}; only int8 and quint4x2 are modelled")
    return _ACL_CODES[dtype]


def _quantize(op: Operation) -> Any:
    tensors = op.values[:3]
    if op["div_mode"]:
        return op.call("Quantize", *tensors, dtype_argument(op, "dtype", dt.int8), op["axis"])
    code, axis = _level_code(op, "dtype"), min(op["axis"], -1)
    return op.call("AscendQuantV3", *tensors, False, "round", code, axis)


def _dynamic_quant(op: Operation, *, has_offset: bool) -> Any:
    if op.get("quant_mode", "pertoken") != "pertoken" or op.get("dst_type_max"):
        raise NoApi("only quant_mode 'pertoken' is modelled, without dst_type_max")
    inputs = *arguments_named(op, "input smooth_scales group_index"), _level_code(op, "dst_type")
    results = op.call("DynamicQuantV2", *inputs, out=(None, None, None if has_offset else ABSENT))
    return results if has_offset else results[:2]


def _packed_scale(op: Operation, scale: Traced, offset: Traced | None) -> Traced:
    """As aclnnTransQuantParamV2: the scale's top 19 bits, the offset from bit 37, and bit 46."""
    if scale.spec.dtype is not dt.float32:
        raise NoApi(f"scale is {scale.spec.dtype}; expected float32")
    outside = op.tracer.location
    in_parts(op, "npu_trans_quant_param")
    word = cast(scale.view(dt.int32), dt.int64) & 0xFFFFE000 | 1 << 46
    if offset is not None:
        whole = cast(op.call("Clamp", op.call("Round", offset), -256, 255), dt.int64)
        word = word | (whole & 0x1FF) << 37
    op.tracer.location = outside
    return word


def _trans_quant_param(op: Operation) -> Any:
    if op.get("round_mode"):
        raise NoApi("only round_mode 0 is modelled")
    return _packed_scale(op, op["scale"], op["offset"])


def _call_for_dtype(op: Operation, api: str, inputs: Sequence[Any], dtype: DType) -> Any:
    """The outputs' dtype picks the kernel's mode. A first call, taken back, gives their shapes."""
    shaped = op.call(api, *inputs)
    op.tracer.steps.pop()
    outs = pytree.tree_map_only(Traced, lambda x: op.tracer.empty(x.shape, dtype), shaped)
    return op.call(api, *inputs, out=outs)


def _quant_matmul(op: Operation) -> Any:
    refuse_given(op, "x1_dtype x2_dtype pertoken_scale_dtype scale_dtype")
    x1, x2, scale, offset, row_scale = arguments_named(op, "x1 x2 scale offset pertoken_scale")
    dtype = dtype_argument(op, "output_dtype", dt.int8)
    is_a8w4 = (x1.spec.dtype, x2.spec.dtype) == (dt.int8, dt.int32)
    is_packed = dtype is not dt.int32 and (dtype is not dt.bfloat16 or is_a8w4)
    if scale.spec.dtype is dt.float32 and row_scale is None and is_packed:
        scale = _packed_scale(op, scale, offset)
    offsets = (None, None, offset) if is_a8w4 else (None, offset, None)
    group = sum(size << 16 * n for n, size in enumerate(reversed(op.get("group_sizes", ()))))
    inputs = x1, x2, row_scale, scale, op.get("y_scale"), *offsets, op["bias"], False, False, group
    return _call_for_dtype(op, "QuantMatmulV5", inputs, dtype)


def _weight_quant_matmul(op: Operation) -> Any:
    refuse_given(op, "weight_dtype")
    if (scale := op["quant_scale"]) is not None:
        is_float = scale.spec.dtype is dt.float32
        word = _packed_scale(op, scale, op["quant_offset"]) if is_float else scale
        op.arguments["quant_scale"] = word.view(dt.uint64) if word.spec.dtype is dt.int64 else word
    if op.get("inner_precise") == 1:
        return op.call("WeightQuantBatchMatmulV3", *op.values[:9])
    return op.call("WeightQuantBatchMatmulV2", *op.values[:8])


def _grouped_matmul(op: Operation) -> Any:
    refuse_given(op, "x_dtype weight_dtype scale_dtype per_token_scale_dtype")
    if op["group_type"] is None:
        raise NoApi("group_type is None; expected -1 for no groups, or the axis that they divide")
    tensors = arguments_named(
        op, f"x weight {_GROUP_SCALES} per_token_scale group_list {_ACTIVATIONS}"
    )
    modes = [
        op.get(name, 0) for name in ("split_item", "group_type", "group_list_type", "act_type")
    ]
    inputs = *tensors, *modes, op.get("tuning_config")
    return list(_call_for_dtype(op, "GroupedMatmulV5", inputs, _product_dtype(op))[0])


def _grouped_matmul_by_list(op: Operation) -> Any:
    inputs = *arguments_named(op, f"x weight {_GROUP_SCALES} group_list"), op.get("split_item", 0)
    return list(_call_for_dtype(op, "GroupedMatmul", inputs, _product_dtype(op)))


def _product_dtype(op: Operation) -> DType:
    if not op["x"]:
        raise NoApi("x holds no tensors; expected at least one")
    return dtype_argument(op, "output_dtype", op["x"][0].spec.dtype)


def _grouped_schema(name: str, group_list: str, rest: str) -> str:
    def lists(names: str) -> str:
        return ", ".join(f"Tensor[]? {name}=None" for name in names.split())

    return (
        f"{name}(Tensor[] x, Tensor[] weight, *, {lists(f'{_GROUP_SCALES} per_token_scale')},"
        f" {group_list}? group_list=None, {lists(_ACTIVATIONS)}, int? split_item=0,"
        f" int? group_type=None, int? group_list_type=0, int? act_type=0, {rest}) -> Tensor[]"
    )


_DYNAMIC = (
    "Tensor input, *, Tensor? smooth_scales=None, Tensor? group_index=None, int? dst_type=None,"
    " str quant_mode='pertoken', float dst_type_max=0."
)
OPERATORS = [
    Operator(
        "npu_quantize(Tensor self, Tensor scales, Tensor? zero_points, int dtype, int axis=1,"
        " bool div_mode=True) -> Tensor",
        _quantize,
    ),
    Operator(
        f"npu_dynamic_quant({_DYNAMIC}) -> (Tensor, Tensor)",
        partial(_dynamic_quant, has_offset=False),
    ),
    Operator(
        f"npu_dynamic_quant_asymmetric({_DYNAMIC}) -> (Tensor, Tensor, Tensor)",
        partial(_dynamic_quant, has_offset=True),
    ),
    Operator(
        "npu_convert_weight_to_int4pack(Tensor weight, int inner_k_tiles=0) -> Tensor",
        _convert_to_int4pack,
    ),
    Operator(
        "npu_trans_quant_param(Tensor scale, Tensor? offset=None, int? round_mode=0) -> Tensor",
        _trans_quant_param,
    ),
    Operator(
        "npu_quant_matmul(Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None,"
        " Tensor? pertoken_scale=None, Tensor? bias=None, int? output_dtype=None,"
        " int? x1_dtype=None, int? x2_dtype=None, int? pertoken_scale_dtype=None,"
        " int? scale_dtype=None, int[]? group_sizes=None, Tensor? y_scale=None) -> Tensor",
        _quant_matmul,
    ),
    Operator(
        "npu_weight_quant_batchmatmul(Tensor x, Tensor weight, Tensor antiquant_scale,"
        " Tensor? antiquant_offset=None, Tensor? quant_scale=None, Tensor? quant_offset=None,"
        " Tensor? bias=None, int antiquant_group_size=0, int inner_precise=0,"
        " int? weight_dtype=None) -> Tensor",
        _weight_quant_matmul,
    ),
    Operator(
        _grouped_schema(
            "npu_grouped_matmul",
            "Tensor",
            "int[]? tuning_config=None, int? output_dtype=None, int? x_dtype=None,"
            " int? weight_dtype=None, int? scale_dtype=None, int? per_token_scale_dtype=None",
        ),
        _grouped_matmul,
    ),
    Operator(
        _grouped_schema("npu_grouped_matmul.List", "int[]", "ScalarType? output_dtype=None"),
        _grouped_matmul_by_list,
    ),
]
