"""Operators on each element."""

from __future__ import annotations

import functools
from functools import partial
from typing import Any

from opgraph.ir import dtypes as dt
from opgraph.ir.errors import Unsupported
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import.operation import RULES, Operation, rule
from opgraph.onnx_import.sizes import aligned
from opgraph.onnx_import.values import Known

_SAME_NAME = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Floor Log
    Log1p Mish Neg Reciprocal Round Sign Sin Sinh Sqrt Tan"""
# The API, then the attributes that it takes after the tensors.
_APIS = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"Bitwise{name}": f"Bitwise{name}Tensor" for name in ("And", "Or", "Xor")},
    **{name: f"Logical{name}" for name in ("And", "Or", "Xor", "Not")},
    **{"Elu": "Elu alpha", "Gelu": "GeluV2 approximate", "HardSwish": "Hardswish"},
    **{"LeakyRelu": "LeakyRelu alpha", "Where": "SWhere"},
    **{"Celu": "Celu alpha", "Selu": "Elu alpha gamma"},
}
# The API for two tensors, and the one for a constant on the right.
_BINARY = {
    **{name: (name, f"{name}s") for name in ("Add", "Sub", "Mul", "Div")},
    "Equal": ("EqTensor", "EqScalar"),
    "Less": ("LtTensor", "LtScalar"),
    "LessOrEqual": ("LeTensor", "LeScalar"),
    "Greater": ("GtTensor", "GtScalar"),
    "GreaterOrEqual": ("GeTensor", "GeScalar"),
    "Pow": ("PowTensorTensor", "PowTensorScalar"),
}
_VARIADIC = {"Sum": "Add", "Mean": "Add", "Max": "Maximum", "Min": "Minimum"}


def _same_operands(api: str, attributes: list[str], op: Operation) -> Any:
    return op.call(api, *aligned(*op.tensors), *[op[name] for name in attributes])


for _name, _row in _APIS.items():
    RULES[_name] = partial(_same_operands, _row.split()[0], _row.split()[1:])


def _is_float_number(given: Any) -> bool:
    is_number = isinstance(given, Known) and not (given.is_named or given.shape)
    return is_number and given.dtype in dt.FLOATS


@rule("Add Sub Mul Equal Less LessOrEqual Greater GreaterOrEqual")
def binary(op: Operation) -> Any:
    (with_tensor, with_scalar), other = _BINARY[op.name], op.inputs[1]
    if _is_float_number(other) and other.dtype is op.inputs[0].spec.dtype:
        return op.call(with_scalar, op.x, other.array[()])
    return op.call(with_tensor, *aligned(*op.tensors))


@rule("Div")
def divide(op: Operation) -> Any:
    return _quotient(op, *aligned(*op.tensors)) if op.dtype.is_integer else binary(op)


def _quotient(op: Operation, x: Traced, y: Traced) -> Any:
    """Toward zero."""
    if x.spec.dtype is not dt.uint64:
        return op.call("DivMod", x, y, "trunc")
    # Half the dividend fits int64. Twice its quotient is the whole one's, or one less.
    half = op.call("RightShift", x, op.filled(1, dt.uint64)).to(dt.int64)
    divisor = y.to(dt.int64)
    estimate = op.where(divisor > 0, op.call("DivMod", half, divisor, "trunc") * 2, 0)
    rest = (x.to(dt.int64) - estimate * divisor).to(dt.uint64)
    return estimate + ((rest >= y) & (divisor != 0)).to(dt.int64)


@rule("Mod")
def modulo(op: Operation) -> Any:
    x, y = aligned(*op.tensors)
    if op.dtype is dt.uint64:
        divisor = y.to(dt.int64)
        return op.where(divisor != 0, x.to(dt.int64) - _quotient(op, x, y) * divisor, 0)
    if op.dtype.is_integer and op.dtype.itemsize < 4:
        x, y = x.to(dt.int32), y.to(dt.int32)
    return op.call("FmodTensor" if op["fmod"] else "RemainderTensorTensor", x, y)


@rule("Pow")
def power(op: Operation) -> Any:
    dtypes = {x.spec.dtype for x in op.inputs}
    if len(dtypes) == 1:
        return binary(op)
    common = dt.int64 if all(dtype.is_integer for dtype in dtypes) else dt.float64
    if op.dtype.is_float and dt.float64 not in dtypes:
        common = dt.float32
    return op.call("PowTensorTensor", *[x.to(common) for x in aligned(*op.tensors)])


@rule("Sum Mean Max Min")
def variadic(op: Operation) -> Any:
    total = functools.reduce(partial(op.call, _VARIADIC[op.name]), aligned(*op.tensors))
    return total / len(op.inputs) if op.name == "Mean" else total


@rule("BitShift")
def shift(op: Operation) -> Any:
    api = op.choice("direction", {"LEFT": "LeftShift", "RIGHT": "RightShift"})
    return op.call(api, *aligned(*op.tensors))


@rule("Softplus")
def softplus(op: Operation) -> Any:
    """ONNX's definition overflows."""
    if op.dtype is dt.float64:
        return op.call("LogAddExp", op.x, op.filled(0, op.dtype))
    return op.call("Softplus", op.x)


@rule("Expm1")
def expm1(op: Operation) -> Any:
    x = op.x
    if op.dtype is not dt.float64:
        return op.call("Expm1", x)
    near_zero = op.call("Sinh", x / 2) * op.call("Exp", x / 2) * 2
    return op.where(abs(x) < 1, near_zero, op.call("Exp", x) - 1)


@rule("Relu Sigmoid Tanh")
def activation(op: Operation) -> Any:
    return activated(op, op.name, op.x)


def activated(op: Operation, api: str, x: Traced) -> Any:
    """aclnnRelu and aclnnTanh take no float64."""
    if x.spec.dtype is not dt.float64 or api == "Sigmoid":
        return op.call(api, x)
    if api == "Relu":
        return op.call("ClampMin", x, 0)
    x = op.call("Clamp", x, -20, 20)  # beyond which tanh rounds to 1
    return op.call("Sinh", x) / op.call("Cosh", x)


@rule("Clip")
def clip(op: Operation) -> Any:
    """Where the bounds cross, the upper one holds."""
    bounds = [op.get("min"), op.get("max")]
    if op.version < 11:
        return op.call("Clamp", op.x, *bounds)
    if bounds[0] is None and bounds[1] is None:
        return op.x
    if all(x is None or _is_float_number(x) for x in bounds):
        return op.call("Clamp", op.x, *[x and x.array[()] for x in bounds])
    return op.call("ClampTensor", op.x, op.optional("min"), op.optional("max"))


@rule("IsNaN")
def is_nan(op: Operation) -> Any:
    return op.call("NeTensor", x := op.x, x)


@rule("IsInf")
def is_inf(op: Operation) -> Any:
    signs = bool(op["detect_negative"]), bool(op["detect_positive"])
    api = {(True, True): "IsInf", (True, False): "IsNegInf", (False, True): "IsPosInf"}.get(signs)
    return op.call(api, op.x) if api else op.filled(False, dt.bool_, op.x.shape)


@rule("Cast")
def cast(op: Operation) -> Any:
    return converted(op, op.x)


def converted(op: Operation, x: Traced) -> Traced:
    """`x` in the operator's dtype. A cast to float8 saturates unless the node says otherwise."""
    if op.dtype in dt.FLOAT8 and op.get("saturate", 1):
        wide = x if x.spec.dtype in dt.FLOATS else x.to(dt.float32)
        x = op.call("Clamp", wide, op.dtype.min, op.dtype.max)
    return x.to(op.dtype)


@rule("BitCast")
def bit_cast(op: Operation) -> Any:
    return op.x.contiguous().view(op.dtype)


@rule("Dropout")
def dropout(op: Operation) -> Any:
    if any(op.numbers("training_mode")) and any(op.numbers("ratio", [0.5])):
        raise Unsupported("in training it draws random numbers")
    return op.x, op.filled(1, dt.bool_, op.x.shape) if op.wants(1) else None
