"""PyTorch's tensors and sizes in opgraph's terms, and back."""

from __future__ import annotations

from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import torch

from opgraph.ir import Dim, TensorSpec, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.errors import NeedsFixedSize, Unsupported
from opgraph.ir.graph import Array

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_FROM_DATA = "a size or a number depends on the data in a tensor"
# For PyTorch's symbols of sizes from data: the dimension that each stands for.
DATA_SIZES: ContextVar[dict[Any, Dim]] = ContextVar("data sizes")


def to_torch(array: Array) -> Any:
    """Without a copy."""
    dtype = dt.as_dtype(array.dtype)
    if dtype is dt.bfloat16 or dtype in dt.FLOAT8:  # PyTorch does not know NumPy's forms of these
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, dtype.name))
    if dtype is dt.int4:
        raise Unsupported("PyTorch has no int4 tensors; ask for eight in each int32")
    return torch.from_numpy(array)


def spec_of(fake: Any) -> TensorSpec:
    """The shape and dtype of a tensor of the exported program, in a buffer of its own."""
    if fake.layout is not torch.strided:
        raise Unsupported(f"a tensor has the layout {fake.layout}; only dense ones are modelled")
    return TensorSpec(map(number_of, fake.shape), fake.dtype)


def number_of(number: Any, is_stride: bool = False) -> Any:
    """A Python number, or a named dimension.

    PyTorch's strides have max(1, size) for the sake of empty tensors, where they do not matter.
    """
    if not isinstance(number, SYMBOLIC):
        return number
    expression = number.node.expr
    if not expression.free_symbols:
        return number.node.pytype(expression)
    if any(map(is_from_data, expression.free_symbols - DATA_SIZES.get({}).keys())):
        raise Unsupported(_FROM_DATA)
    if not isinstance(number, torch.SymInt):
        raise NeedsFixedSize(f"{expression} needs fixed sizes, as it is not a whole number")
    return as_dim(expression, number.node.shape_env, is_stride)


def is_from_data(symbol: Any) -> bool:
    return bool(symbol.name.startswith(("u", "zu")))


def as_dim(expression: Any, shape_env: Any, is_stride: bool = False) -> Dim:
    if expression.is_Integer:
        return int(expression)
    if expression in DATA_SIZES.get({}):
        return DATA_SIZES.get()[expression]
    if expression.is_Symbol and is_from_data(expression):
        raise Unsupported(_FROM_DATA)
    if expression.is_Symbol:
        return dims.named(symbol_name(expression, shape_env))
    if _is_rounded_quotient(expression):
        dividend, divisor = (as_dim(x, shape_env, is_stride) for x in expression.args[0].args)
        is_floor = type(expression).__name__ == "FloorToInt"
        return dividend // divisor if is_floor else -(-dividend // divisor)
    if scaled := _scaled_size(expression):
        size, numerator, denominator = scaled
        return as_dim(size, shape_env, is_stride) * numerator // denominator
    terms = [as_dim(term, shape_env, is_stride) for term in expression.args]
    match type(expression).__name__, terms:
        case "Add", _:
            return sum(terms)
        case "Mul", _:
            return dims.product(terms)
        case "Pow" | "PowByNatural", [base, int(exponent)] if exponent >= 0:
            return dims.product([base] * exponent)
        case "FloorDiv" | "CleanDiv", [dividend, divisor]:
            return dividend // divisor
        case "Mod" | "PythonMod", [dividend, divisor]:
            return dividend % divisor
        case "Max", [1, size] if is_stride:
            return size
        case "Max", _:
            return dims.maximum(*terms)
        case "Min", _:
            return dims.minimum(*terms)
        case "Abs", [size]:
            return abs(size)
    raise NeedsFixedSize(f"{expression} needs fixed sizes, as it is not integer arithmetic")


def _is_rounded_quotient(expression: Any) -> bool:
    """`math.floor(a / b)` or `math.ceil(a / b)` of two sizes."""
    kinds = [type(part).__name__ for part in (expression, *expression.args)]
    return kinds in (["FloorToInt", "IntTrueDiv"], ["CeilToInt", "IntTrueDiv"])


def exact_ratio(factor: float) -> tuple[int, int] | None:
    """A factor as a fraction, if it is positive and multiplies any size without rounding."""
    numerator, denominator = factor.as_integer_ratio()
    return (numerator, denominator) if 0 < numerator < 2**20 else None


def _scaled_size(expression: Any) -> tuple[Any, int, int] | None:
    """For `int(size * 1.5)`: the size, 3 and 2."""
    if type(expression).__name__ not in ("TruncToInt", "FloorToInt"):
        return None
    factor, rest = expression.args[0].as_coeff_Mul()
    ratio = exact_ratio(float(factor))
    is_size = type(rest).__name__ == "ToFloat" and rest.args[0].is_nonnegative
    return (rest.args[0], *ratio) if ratio and is_size else None


@lru_cache(maxsize=64)
def symbol_name(symbol: Any, shape_env: Any) -> str:
    """The name of the user's `torch.export.Dim`, or else PyTorch's own, such as s77."""
    for size, sources in shape_env.var_to_sources.items():
        declared = [shape_env.source_name_to_debug_name.get(source.name) for source in sources]
        if any(declared) and shape_env.replace(size).free_symbols == {symbol}:
            (name,) = dims.names_in([dims.as_dim(next(filter(None, declared)))])  # also of 2*n
            return name
    return str(symbol)


def stride_of(number: Any) -> Any:
    return number_of(number, is_stride=True)


def has_strides_of(spec: TensorSpec, fake: Any) -> bool:
    walks = zip(spec.shape, spec.strides, fake.stride(), strict=True)
    return spec.is_empty or all(n == 1 or ours == stride_of(theirs) for n, ours, theirs in walks)
