"""Recipes for comparisons, and tests for special values."""

from __future__ import annotations

import math

from opgraph.ascend.chips import Chip
from opgraph.ascend.recipes.declare import Replacements, as_lowered, recipe
from opgraph.ascend.recipes.elementwise import cast_on_device, load_for, pointwise
from opgraph.ascend.recipes.promotion import (
    as_in_pytorch,
    as_tensors,
    by_kind,
    by_rank,
    nearly_survives,
)
from opgraph.ascend.recipes.steps import launch, launch_as, spec_of, store
from opgraph.ir import DType, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.sources import constant
from opgraph.l0.families.layout import filled
from opgraph.l0.families.reduce import ReduceAny
from opgraph.lowering.frames.elementwise import load
from opgraph.lowering.operands import Argument, Out, Scalar, Tensor

# What each kernel is given in place of bool.
_FOR_BOOL = {"Greater": dt.int8, "GreaterEqual": dt.int8, "Less": dt.uint8, "LessEqual": dt.float32}
_SIGNBIT_ON_950 = dt.FLOATS | dt.INDICES | {dt.int8, dt.uint8, dt.uint64}
_MANY_TEST_ELEMENTS = 10


def _older_scalar_dtype(op: str, self: Tensor, other: Scalar) -> DType:
    """Before the 950, the comparisons with a scalar follow three different rules."""
    if op in ("Equal", "NotEqual"):
        return self.dtype if self.dtype.is_complex else by_kind(self, other)
    if op in ("Greater", "GreaterEqual"):
        is_double = self.dtype.is_float and other.dtype is dt.float64
        fits = is_double and nearly_survives(other, self.dtype)
        return self.dtype if fits else as_tensors(self, other)
    if self.dtype.is_float:
        return self.dtype
    return dt.float32 if other.dtype is dt.float64 else as_tensors(self, other)


def _compared_dtype(chip: Chip, op: str, self: Tensor, other: Argument) -> DType:
    if isinstance(other, Tensor):
        dtype = by_rank(chip, self, other)
    elif chip.is_950:
        dtype = as_in_pytorch(self, other)
    else:
        dtype = _older_scalar_dtype(op, self, other)
    takes_bool = chip.is_950 and op == "LessEqual" and isinstance(other, Scalar)
    return _FOR_BOOL.get(op, dtype) if dtype is dt.bool_ and not takes_bool else dtype


def _comparison(op: str, *apis: str, reads_strides: bool = False) -> None:
    @recipe(*apis)
    def compare(chip: Chip, self: Tensor, other: Argument, out: Out) -> None:
        dtype = _compared_dtype(chip, op, self, other)
        x, y = (
            load_for(chip, op, dtype, x) if reads_strides else x.load(dtype) for x in (self, other)
        )
        is_converted = chip.is_950 or self.dtype.is_float or other.dtype is dt.float64
        if op == "Less" and isinstance(other, Scalar) and not is_converted:
            y = cast_on_device(other.load(), dtype)
        store(out, pointwise(op, x, y, dtype=dt.bool_))


_comparison("Equal", "aclnnEqTensor", "aclnnEqScalar")
_comparison("NotEqual", "aclnnNeTensor", "aclnnNeScalar")
_comparison("Greater", "aclnnGtTensor")
_comparison("Greater", "aclnnGtScalar", reads_strides=True)
_comparison("GreaterEqual", "aclnnGeTensor", reads_strides=True)
_comparison("GreaterEqual", "aclnnGeScalar")
_comparison("Less", "aclnnLtTensor", "aclnnLtScalar")
_comparison("LessEqual", "aclnnLeTensor", "aclnnLeScalar")


@recipe("aclnnEqual")
def equal(chip: Chip, self: Tensor, other: Tensor, out: Out) -> None:
    if self.shape != other.shape or self.is_empty:
        return store(out, filled(self.shape == other.shape, dt.bool_, (1,)))
    dtype = as_tensors(self, other)
    operands = load(dt.float32 if dtype is dt.bfloat16 else dtype, self, other)
    return store(out, launch("TensorEqual", *operands, out=spec_of(out)))


def _member_dtype(tensor: Tensor, scalar: Scalar) -> DType:
    return by_kind(tensor, scalar) if scalar.dtype.is_float else tensor.dtype


@recipe("aclnnIsInTensorScalar")
def is_in_scalar(chip: Chip, element: Tensor, test: Scalar, *, invert: bool, out: Out) -> None:
    dtype = as_in_pytorch(element, test) if chip.is_950 else _member_dtype(element, test)
    op = "NotEqual" if invert else "Equal"
    store(out, pointwise(op, *load(dtype, element, test), dtype=dt.bool_))


@recipe("aclnnIsInScalarTensor")
def is_in_tensor(chip: Chip, element: Scalar, tests: Tensor, *, invert: bool, out: Out) -> None:
    if tests.is_empty or (element.dtype.is_float and math.isnan(element.value)):
        return store(out, filled(invert, dt.bool_, (1,)))
    is_long = int(tests.spec.size) >= _MANY_TEST_ELEMENTS
    dtype = as_tensors(tests, element) if is_long else _member_dtype(tests, element)
    matches = pointwise("Equal", *load(dtype, tests, element), dtype=dt.bool_)
    found = ReduceAny(matches, axes=tuple(range(tests.ndim)), keepdims=False)
    return store(out, launch("LogicalNot", found) if invert else found)


def _all_false(self: Tensor, out: Out) -> Value:
    """A Fill, before which a strided input is gathered although nothing reads it."""
    return launch("Fill", constant(False, dt.bool_), out=spec_of(out), after=[self.load()])


@recipe("aclnnIsPosInf", "aclnnIsNegInf")
def is_one_infinity(chip: Chip, self: Tensor, out: Out) -> Replacements | None:
    if self.dtype.is_float:
        return as_lowered()
    store(out, _all_false(self, out))
    return None


@recipe("aclnnIsInf")
def is_inf(chip: Chip, x: Tensor) -> Replacements:
    if x.dtype in dt.CORE_FLOATS:
        return as_lowered()
    note = f"CANN's published operator takes no {x.dtype}, and the API's source is not published"
    op = "IsInf" if x.dtype.is_float else "Fill"
    return as_lowered(**{op: lambda node: launch_as(op, node, undecided=note)})


@recipe("aclnnSignbit")
def signbit(chip: Chip, self: Tensor, out: Out) -> None:
    """Only the 950 has a kernel for it. The others compare with zero."""
    if self.dtype is dt.bool_:
        result = _all_false(self, out)
    elif chip.is_950 and self.dtype in _SIGNBIT_ON_950:
        result = pointwise("Signbit", self.load(), dtype=dt.bool_)
    else:
        result = pointwise("Less", self.load(), constant(0, self.dtype), dtype=dt.bool_)
    store(out, result)
