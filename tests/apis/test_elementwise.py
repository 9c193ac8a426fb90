"""Hard values for the elementwise APIs, by exact arithmetic or as PyTorch eager gives them."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opgraph as og
from opgraph import aclnn
from opgraph.ir import dtypes as dt
from tests.arrays import assert_same_bits

INTEGERS = dt.in_order(dt.COMMON_INTEGERS)
reference_call = partial(og.call, backend="numpy")


@pytest.fixture(params=["numpy", "cpu"])
def backend(request):
    return request.param


@pytest.fixture
def call(backend):
    return partial(og.call, backend=backend)


def test_mixed_comparisons_use_the_promoted_type(call):
    x, y = np.int32([2049, 2051, 2054]), np.float16([2048, 2052, 2052])
    assert call("aclnnGtTensor", x, y).tolist() == [False, False, True]
    assert call("aclnnGtTensor", np.uint8([200, 3]), np.int8([-56, -1])).tolist() == [True, True]


def test_bools_compare_and_select(call):
    x, y = np.bool_([1, 1, 0, 0]), np.bool_([1, 0, 1, 0])
    assert call("aclnnGtTensor", x, y).tolist() == [False, True, False, False]
    assert call("aclnnSWhere", y[:2], x[:2], x[2:]).tolist() == [True, False]


def test_nearly_neutral_scalars_count(backend):
    reciprocal = og.jit(lambda x: 1 / (x + 1e-9), backend=backend)
    assert_same_bits(reciprocal(np.float32([0])), np.float32([1e9]))
    scaled = og.jit(lambda x: aclnn.maximum(x * 1.000005, x * -1.000005), backend=backend)
    assert_same_bits(scaled(np.float32([1e6])), np.float32([1000005]))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_never_traps(call, dtype):
    least = np.iinfo(dtype).min
    x, y = np.array([7, -7, least, -7, 7], dtype), np.array([0, 0, -1, 2, -2], dtype)
    assert call("aclnnFloorDivide", x, y).tolist() == [0, 0, least, -4, -4]
    assert call("aclnnDivMod", x, y, "trunc").tolist() == [0, 0, least, -3, -3]
    assert call("aclnnRemainderTensorTensor", x, y).tolist() == [0, 0, 0, 1, -1]
    assert call("aclnnFmodTensor", x, y).tolist() == [0, 0, 0, -1, 1]


def test_floor_division_is_of_the_exact_quotient(call):
    x, y = np.array([1.0, -0.0, 0.5, -1.0]), np.array([0.1, 3.0, -np.inf, -4.0])
    expected = [a // b for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    assert_same_bits(call("aclnnFloorDivide", x, y), np.array(expected))


def wrapped_power(base, exponent, dtype):
    if exponent < 0 and abs(base) != 1:
        return 0
    return dtype.convert(pow(base, abs(exponent), 1 << dtype.bits))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_powers_wrap(call, dtype):
    draw = partial(np.random.default_rng(0).integers, dtype.min, dtype.max, 40, dtype.numpy)
    small = np.arange(max(dtype.min, -3), 12).astype(dtype.numpy)
    bits = (1 << np.arange(dtype.bits - 1)).astype(dtype.numpy)
    x, y = np.meshgrid(np.concatenate([small, draw()]), np.concatenate([small, bits, draw()]))
    expected = [wrapped_power(int(a), int(b), dtype) for a, b in zip(x.flat, y.flat, strict=True)]
    assert call("aclnnPowTensorTensor", x, y).ravel().tolist() == expected


@pytest.mark.parametrize("dtype", [dt.int16, dt.int32, dt.int64])
def test_gcd_of_fibonacci_numbers_takes_the_most_steps(call, dtype):
    numbers = [0, 1]
    while sum(numbers[-2:]) <= dtype.max:
        numbers.append(sum(numbers[-2:]))
    x, y = np.meshgrid(*[np.array([*numbers, -numbers[-1], dtype.min], dtype.numpy)] * 2)
    expected = [dtype.convert(math.gcd(a, b)) for a, b in zip(x.flat, y.flat, strict=True)]
    assert call("aclnnGcd", x, y).ravel().tolist() == expected


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from([dt.int32, dt.int64]))
def test_floor_division_is_pythons(data, dtype):
    numbers = st.integers(dtype.min + 1, dtype.max)
    a, b = data.draw(numbers), data.draw(numbers.filter(bool))
    x, y = np.array(a, dtype.numpy), np.array(b, dtype.numpy)
    found = [reference_call(api, x, y) for api in ("FloorDivide", "RemainderTensorTensor")]
    assert tuple(found) == divmod(a, b)


@pytest.mark.parametrize("dtype", dt.in_order(dt.FLOATS))
def test_nan_has_a_sign_bit(call, dtype):
    x = np.float32([np.nan, -np.nan]).astype(dtype.numpy)
    assert call("aclnnSignbit", x).tolist() == [False, True]


def test_bounds_outside_an_integer_type_saturate(call):
    assert call("aclnnClamp", np.uint8([0, 200]), -5, 300).tolist() == [0, 200]


def test_one_element_may_change_rank_in_a_remainder(call):
    out = call("aclnnRemainderTensorTensor", np.float32([-1]), np.float32([3]), out=np.empty(()))
    assert out == 2


@pytest.mark.parametrize(
    ("api", "inputs", "message"),
    [
        ("aclnnAdd", ("int32[2]", "int32[2]", 0.5), "alpha is float64"),
        ("aclnnSub", ("bool[2]", "bool[2]"), "no subtraction"),
        ("aclnnInplaceMuls", ("int32[2]", 0.5), "selfRef is int32"),
        ("aclnnDivMod", ("complex64[2]", "float32[2]", "floor"), "promote to complex64"),
        ("aclnnPowTensorScalar", ("int32[2]", -1), "exponent is -1"),
        ("aclnnPowTensorScalar", ("int8[2]", 300), "outside the range of int8"),
        ("aclnnClamp", ("float32[2]",), "both null"),
        ("aclnnInplaceMaskedFillScalar", ("float32[2]", "bool[3,2]", 0), "mask has shape"),
    ],
)
def test_refusals_name_the_argument(api, inputs, message):
    with pytest.raises(og.AclnnError, match=message):
        og.lower(api, *inputs)
