"""Elementwise operators, with casts that keep PyTorch's values where CANN promotes otherwise."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from opgraph.ir import DType, Expr
from opgraph.ir import dtypes as dt
from opgraph.ir.calls import TypedNumber
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.promotion import promote_types
from opgraph.lowering.registry import all_apis
from opgraph.lowering.signatures.c_types import as_scalar
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import undone_on_error
from opgraph.pytorch.operation import NoApi, Operation, Rule, camel_case, cast

# torch_npu passes the target as `out` to these, and never calls their in-place forms.
_UNUSED_TWINS = {
    *("Addbmm", "Baddbmm", "BitwiseOrScalar", "BitwiseOrTensor", "XLogYTensor"),
    *("Ceil", "Neg", "Round", "Trunc"),
}


def compute(op: Operation, api: str, inputs: Sequence[Any], dtype: DType) -> Any:
    """Call `api` so that it works in `dtype`. It does the casts itself where it agrees."""
    if not op.keeps_values:
        return _into_result(op, api, inputs)
    with suppress(AclnnError), undone_on_error(op.tracer):
        agrees = _promoted_by_cann(inputs) is dtype
        return _in_place_if_possible(op, api, inputs if agrees else _all_as(inputs, dtype))
    try:
        with undone_on_error(op.tracer):
            return op.call(api, *_all_as(inputs, dtype))
    except AclnnError:
        if not dtype.is_half:
            raise
    return op.call(api, *_all_as(_all_as(inputs, dtype), dt.float32))


def _into_result(op: Operation, api: str, inputs: Sequence[Any]) -> Any:
    """As torch_npu calls `api`: on the operands as they are, and with PyTorch's result as `out`."""
    if inputs[0] is op.target and f"aclnnInplace{api}" in all_apis() and api not in _UNUSED_TWINS:
        return op.call(f"Inplace{api}", *inputs)
    if op.destination is not None:
        return op.call(api, *inputs, out=op.destination)
    with suppress(AclnnError, NoApi), undone_on_error(op.tracer):
        # Advice may change the dtype of an output only if the call allocates it.
        result = op.call(api, *inputs)
        if result.spec.dtype is not op.dtype:
            raise NoApi
        return result
    return op.call(api, *inputs, out=op.empty())


def _all_as(inputs: Sequence[Any], dtype: DType) -> list[Any]:
    return [cast(x, dtype) if isinstance(x, Traced) else x for x in inputs]


def _promoted_by_cann(inputs: Sequence[Any]) -> DType | None:
    promoted: DType | None
    promoted, *others = [x.spec.dtype for x in inputs if isinstance(x, Traced)]
    for other in others:
        promoted = promoted and promote_types(promoted, other)
    return promoted


def _in_place_if_possible(op: Operation, api: str, inputs: Sequence[Any]) -> Any:
    has_twin = f"aclnnInplace{api}" in all_apis()
    return op.call(f"Inplace{api}" if has_twin and inputs[0] is op.target else api, *inputs)


def direct(api: str, op: Operation) -> Any:
    """The API has the operator's arguments, and computes in the result's dtype."""
    return compute(op, api, op.values, op.dtype)


def _without_casts(api: str, op: Operation) -> Any:
    """The result's dtype says nothing about how the API computes."""
    return _in_place_if_possible(op, api, op.values)


def _operand_dtype(op: Operation) -> DType:
    """What PyTorch promotes the first two arguments to."""
    fakes = [0 if isinstance(x, torch.SymInt) else x for x in op.fakes.values()]
    return dt.as_dtype(torch.result_type(*fakes[:2]))


def binary(tensors: str, with_scalar: str | None, op: Operation, *extra: Any) -> Any:
    """A host scalar selects the scalar API."""
    x, y, *rest = op.values
    dtype = op.dtype
    if not isinstance(x, Traced):
        x = op.tensor(x, dtype)
    if not isinstance(y, Traced) and with_scalar is None:
        y = op.tensor(y, dtype)
    api = tensors if isinstance(y, Traced) else with_scalar
    return compute(op, str(api), [x, y, *(extra or rest)], dtype)


def _sum(api: str, rounding: dt.DTypes, op: Operation) -> Any:
    """For the `rounding` types `api` rounds alpha and its product, so those go through float32."""
    if not op.dtype.is_half or op["alpha"] == 1:
        return binary(api, f"{api}s", op)
    x, y, alpha = op.values
    x, dtype = op.tensor(x, op.dtype), dt.float32 if op.dtype in rounding else op.dtype
    if isinstance(y, Traced):
        return compute(op, api, [x, cast(y, op.dtype), alpha], dtype)
    return compute(op, f"{api}s", [x, as_scalar(y).to(op.dtype), alpha], dtype)


def _scaling(tensors: str, with_scalar: str, op: Operation) -> Any:
    """PyTorch multiplies or divides a half type by a 0-d tensor without rounding that first."""
    x, y = op.values[:2]
    if op.dtype.is_half and isinstance(y, Traced) and not y.ndim and y.spec.dtype is not op.dtype:
        return compute(op, tensors, [cast(x, op.dtype), cast(y, dt.float32)], dt.float32)
    return binary(tensors, with_scalar, op)


def _multiply(op: Operation) -> Any:
    """aclnnMuls would round the scalar to float16, which PyTorch does not."""
    x, y = op.values
    if op.dtype is not dt.float16 or isinstance(y, Traced) or as_scalar(y).survives(dt.float16):
        return _scaling("Mul", "Muls", op)
    wide = cast(op.tensor(x, op.dtype), dt.float32)
    return op.call("Muls", wide, y, out=op.empty() if op.target is None else op.target)


def _keep_divisor_wide(op: Operation) -> None:
    """PyTorch does not round a divisor to a half type. Nor does CANN, if it is a float32 scalar."""
    if op.dtype.is_half and not isinstance(op["other"], Traced):
        op.arguments["other"] = as_scalar(op["other"]).to(dt.float32)


def _floor_divide(op: Operation) -> Any:
    _keep_divisor_wide(op)
    return binary("FloorDivide", "FloorDivides", op)


def _divide(op: Operation) -> Any:
    _keep_divisor_wide(op)
    mode = op.arguments.pop("rounding_mode", None)
    return binary("DivMod", "DivMods", op, mode) if mode else _scaling("Div", "Divs", op)


def _either_scalar(first: str, second: str, neither: str, op: Operation) -> Any:
    if isinstance(op.values[0], Traced):
        return binary(neither, second, op)
    return direct(first, op)


def _compare(stem: str, op: Operation) -> Any:
    x, y = op.values
    dtype = _operand_dtype(op)
    if isinstance(y, Traced):
        return compute(op, f"{stem}Tensor", [x, y], dtype)
    number = as_scalar(y) if isinstance(y, Expr) else TypedNumber(dtype.convert(y), dtype)
    return compute(op, f"{stem}Scalar", [x, number], dtype)


def _logical(api: str, op: Operation) -> Any:
    """Each operand counts as true or false on its own, before any promotion."""
    if len({x.spec.dtype for x in op.values}) > 1:
        return compute(op, api, [cast(x, dt.bool_) for x in op.values], dt.bool_)
    return _without_casts(api, op)


def _where(op: Operation) -> Any:
    condition, x, y = op.values
    return op.call("SWhere", condition, op.tensor(x, op.dtype), op.tensor(y, op.dtype))


def _clamp(op: Operation) -> Any:
    bounds = op.get("min"), op.get("max")
    form = "Tensor" if any(isinstance(bound, Traced) for bound in bounds) else ""
    if len(op.values) == 2:
        return direct(f"Clamp{'Min' if 'min' in op.arguments else 'Max'}{form}", op)
    return direct(f"Clamp{form}", op)


def _relu6(op: Operation) -> Any:
    return compute(op, "Hardtanh", [op.x, 0, 6], op.dtype)


def _square(op: Operation) -> Any:
    return compute(op, "PowTensorScalar", [op.x, 2], op.dtype)


def _lerp(op: Operation) -> Any:
    return direct("Lerp" if isinstance(op["weight"], Traced) else "Lerps", op)


def _logit(op: Operation) -> Any:
    return compute(op, "Logit", [op.x, op.get("eps", -1.0)], op.dtype)


def _nan_to_num(op: Operation) -> Any:
    if op.dtype not in dt.CORE_FLOATS:
        raise NoApi(f"aclnnNanToNum's replacements are float32, and the tensor is {op.dtype}")
    fills = op.get("nan", 0.0), op.get("posinf", op.dtype.max), op.get("neginf", op.dtype.min)
    return compute(op, "NanToNum", [op.x, *fills], op.dtype)


def _rounding(api: str, op: Operation) -> Any:
    return op.x.copy() if op.dtype.is_integer else direct(api, op)


def _abs(op: Operation) -> Any:
    return compute(op, "Abs", op.values, op.x.spec.dtype)


# The API is the operator's name in camel case.
_NAMESAKES = """
    acos acosh addcdiv addcmul asin asinh atan atan2 atanh bitwise_not celu cos cosh digamma elu erf
    erfc erfinv exp exp2 expm1 frac gcd glu hardshrink hardsigmoid hardswish hardtanh heaviside
    leaky_relu lgamma log log10 log1p log2 log_sigmoid maximum minimum mish neg prelu reciprocal
    relu rsqrt selu sigmoid sign silu sin sinc sinh softplus softshrink sqrt tan tanh threshold tril
    triu
    elu_backward hardshrink_backward hardsigmoid_backward hardswish_backward hardtanh_backward
    leaky_relu_backward mish_backward sigmoid_backward silu_backward softplus_backward
    softshrink_backward tanh_backward threshold_backward
"""
_RENAMED = {
    "logaddexp": "LogAddExp",
    "logaddexp2": "LogAddExp2",
    "max.other": "Maximum",
    "min.other": "Minimum",
    "sgn": "Sign",
    "round.decimals": "RoundDecimals",
    "gelu_backward": "GeluBackwardV2",
}
_WITHOUT_CASTS = {
    "isfinite": "IsFinite",
    "isinf": "IsInf",
    "isposinf": "IsPosInf",
    "isneginf": "IsNegInf",
    "isclose": "IsClose",
    "signbit": "Signbit",
    "angle": "AngleV2",
    "complex": "Complex",
    "polar": "Polar",
}
# The API for two tensors, and the one for a tensor and a host scalar.
_BINARY = {
    "fmod": ("FmodTensor", "FmodScalar"),
    "bitwise_and __and__": ("BitwiseAndTensor", "BitwiseAndScalar"),
    "bitwise_or __or__": ("BitwiseOrTensor", "BitwiseOrScalar"),
    "bitwise_xor __xor__": ("BitwiseXorTensor", "BitwiseXorScalar"),
    "bitwise_left_shift __lshift__": ("LeftShift", "LeftShifts"),
    "bitwise_right_shift __rshift__": ("RightShift", None),
}
# For a scalar first, a scalar second, and two tensors.
_EITHER_SCALAR = {
    "pow": ("PowScalarTensor", "PowTensorScalar", "PowTensorTensor"),
    "remainder": ("RemainderScalarTensor", "RemainderTensorScalar", "RemainderTensorTensor"),
    "xlogy": ("XLogYScalarSelf", "XLogYScalarOther", "XLogYTensor"),
}
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
LOGICAL = {f"logical_{name}": f"Logical{name.title()}" for name in ("and", "or", "xor", "not")}
_WHERE = ("self", "ScalarSelf", "ScalarOther", "Scalar")

RULES: dict[str, Rule] = {
    **{name: partial(direct, camel_case(name)) for name in _NAMESAKES.split()},
    **{name: partial(direct, api) for name, api in _RENAMED.items()},
    **{name: partial(_without_casts, api) for name, api in _WITHOUT_CASTS.items()},
    **{name: partial(binary, *apis) for names, apis in _BINARY.items() for name in names.split()},
    **{name: partial(_either_scalar, *apis) for name, apis in _EITHER_SCALAR.items()},
    **{name: partial(_compare, name.title()) for name in COMPARISONS},
    **{name: partial(_logical, api) for name, api in LOGICAL.items()},
    **{name: partial(_rounding, name.title()) for name in ("ceil", "floor", "round", "trunc")},
    **{f"where.{overload}": _where for overload in _WHERE},
    **dict.fromkeys(("clamp", "clip", "clamp_min", "clamp_max"), _clamp),
    **dict.fromkeys(("div", "true_divide"), _divide),
    "floor_divide": _floor_divide,
    "add": partial(_sum, "Add", frozenset({dt.bfloat16})),
    "sub": partial(_sum, "Sub", frozenset()),
    "rsub": partial(_sum, "Rsub", frozenset({dt.float16, dt.bfloat16})),
    "mul": _multiply,
    "abs": _abs,
    "gelu": partial(direct, "GeluV2"),
    "lerp": _lerp,
    "logit": _logit,
    "nan_to_num": _nan_to_num,
    "relu6": _relu6,
    "square": _square,
}
