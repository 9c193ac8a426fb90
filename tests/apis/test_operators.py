"""Every Python operator of a traced tensor gives PyTorch's values."""

import operator

import numpy as np
import pytest
import torch

import opgraph as og
from tests.arrays import Maker, assert_close

ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
BITWISE = ["and", "or", "xor", "lshift", "rshift"]


def check(function, *arrays):
    """Compares the results, and the arguments after the call."""
    tensors = [torch.from_numpy(array.copy()) for array in arrays]
    arrays = [array.copy() for array in arrays]
    actual = og.jit(function, backend="numpy")(*arrays)
    for got, wanted in zip([actual, *arrays], [function(*tensors), *tensors], strict=True):
        assert_close(got, wanted.numpy())


def operands(name):
    """A tensor, a second tensor and numbers."""
    make = Maker()
    integers = make(3, 5, low=1, high=7, dtype="int32")
    yield integers, make(5, low=1, dtype="int8"), [3] if name in BITWISE else [3, 2.5]
    if name not in BITWISE:
        floats = make(3, 5, low=0.1)
        floats[0, :2] = 0.1, 3
        yield floats, make(5, low=1, dtype="float16"), [3, 0.1, -2.5]


@pytest.mark.parametrize("name", ARITHMETIC + COMPARISONS + BITWISE)
def test_binary(name):
    apply = getattr(operator, f"__{name}__")
    for x, y, numbers in operands(name):
        check(apply, x, y)
        for number in numbers:
            check(lambda x, number=number: apply(x, number), x)
            check(lambda x, number=number: apply(number, x), x)


@pytest.mark.parametrize("name", ARITHMETIC + BITWISE)
def test_in_place(name):
    apply = getattr(operator, f"__i{name}__")
    *_, (x, y, numbers) = operands(name)
    check(apply, x, y)
    for number in numbers:
        check(lambda x, number=number: apply(x, number), x)


@pytest.mark.parametrize("apply", [operator.neg, operator.abs, operator.invert])
def test_unary(apply):
    check(apply, np.int32([-3, 0, 7]))


@pytest.mark.parametrize("apply", [operator.matmul, operator.imatmul])
def test_matrix_product(apply):
    make = Maker()
    x, y = make(3, 4), make(4, 4)
    expected = torch.from_numpy(x) @ torch.from_numpy(y)
    assert_close(og.jit(apply, backend="numpy")(x, y), expected.numpy())
