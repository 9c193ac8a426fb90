"""A scalar that changes becomes a run-time input, and gives the bits that a constant would."""

import math
import random
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opgraph as og
from opgraph import aclnn
from opgraph.driver import eager, jit
from opgraph.lowering.variables import NeedsValue, Variable, ordinal
from tests.arrays import Maker, assert_same_bits

make = Maker()

CALLS = {
    "adds": lambda x, n: aclnn.adds(x, n),
    "add, alpha": lambda x, n: aclnn.add(x, x, alpha=n),
    "sub, alpha": lambda x, n: aclnn.sub(x, x[::-1], n),
    "muls": lambda x, n: aclnn.muls(x, n),
    "divs": lambda x, n: aclnn.divs(x, n),
    "floor_divides": lambda x, n: aclnn.floor_divides(x, n),
    "gt_scalar": lambda x, n: aclnn.gt_scalar(x, n),
    "le_scalar": lambda x, n: aclnn.le_scalar(x, n),
    "pow": lambda x, n: aclnn.pow_tensor_scalar(x, n),
    "clamp": lambda x, n: aclnn.clamp(x, n, 50),
    "hardtanh": lambda x, n: aclnn.hardtanh(x, n, 50),
    "threshold": lambda x, n: aclnn.threshold(x, n, n),
    "addcmul": lambda x, n: aclnn.addcmul(x, x, x, n),
    "leaky_relu": lambda x, n: aclnn.leaky_relu(x, n),
    "softplus": lambda x, n: aclnn.softplus(x, n, 20),
    "fill": lambda x, n: aclnn.inplace_fill_scalar(x.copy(), n),
}
FLOATS = [0.3, 0.7, 0.1, 1.0, 2.0, -0.0, 0.0, -1.5, 0.5, 1e-8, 7e4, 1e300, math.inf, math.nan, 0.2]
INTEGERS = [5, 7, 1, 0, 2, -3, 300, 2**24 + 1, 2**40, -(2**63), 2**63, 6]


def outcome(function, *args):
    try:
        return function(*args)
    except og.AclnnError as error:
        return str(error)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int8"])
@pytest.mark.parametrize("name", CALLS)
def test_a_variable_gives_what_a_constant_gives(name, dtype):
    call, x = CALLS[name], make(19, dtype=dtype)
    jitted = og.jit(call)
    for number in *FLOATS, *INTEGERS, *map(np.float32, FLOATS[:5]):
        fixed = outcome(lambda x, n: og.compile(og.trace(call, x, n))(x), x, number)
        for function in call, jitted:
            got = outcome(function, x, number)
            if isinstance(fixed, str):
                assert got == fixed
            else:
                assert_same_bits(got, fixed, f"{number!r}")


@pytest.fixture
def slow_calls(monkeypatch):
    """Collects the calls that did not take the native entry."""
    calls = []
    for holder, name in (eager.Invocation, "__init__"), (jit.Jitted, "_checked"):
        real = getattr(holder, name)
        monkeypatch.setattr(holder, name, lambda *a, real=real: calls.append(a) or real(*a))
    return calls


@pytest.mark.parametrize("kind", [float, np.float32, np.float64, int])
@pytest.mark.parametrize("name", CALLS)
def test_new_numbers_run_natively(name, kind, slow_calls):
    draws, x = random.Random(0), make(23)
    for function in CALLS[name], og.jit(CALLS[name]):
        for count in range(16):
            if count == 8:
                slow_calls.clear()
            function(x, kind(draws.uniform(4, 49)))
        assert not slow_calls


def test_a_schedule_runs_natively_from_an_argument_or_from_outside(slow_calls):
    config = types.SimpleNamespace(decay=0.0, steps=1)

    def step(p, g, rate):
        for _ in range(config.steps):
            p -= rate * g + p * config.decay
        return (p > rate), 1 - p, rate / p

    jitted, ours, theirs, g = og.jit(step), np.ones(4), np.ones(4), make(4, dtype="float64")
    for count in range(30):
        if count == 10:
            slow_calls.clear()
        rate, config.decay = 0.1 * np.cos(count / 20), count / 1000
        for got, expected in zip(jitted(ours, g, rate), step(theirs, g, rate), strict=True):
            assert_same_bits(got, expected)
    assert not slow_calls


def test_a_number_that_the_function_computes_with_compiles_no_more_graphs(monkeypatch):
    compiled, real = [], eager.Compiled.__init__
    monkeypatch.setattr(
        eager.Compiled, "__init__", lambda *a, **k: compiled.append(a) or real(*a, **k)
    )
    jitted, x = og.jit(lambda x, t: x[t % 2] / (1 - 0.9**t)), make(2, 3, dtype="float64")
    for t in range(1, 30):
        assert_same_bits(jitted(x, t), x[t % 2] / (1 - 0.9**t))
    assert len(compiled) == 4


def test_the_two_phases_take_new_numbers(slow_calls):
    x, out = make(5), np.empty(5, np.float32)
    for count in range(2, 20):
        if count == 10:
            slow_calls.clear()
        size, executor = aclnn.aclnnMulsGetWorkspaceSize(x, count / 4, out)
        aclnn.aclnnMuls(np.empty(size, np.uint8), size, executor, None)
        assert_same_bits(out, x * np.float32(count / 4))
    assert not slow_calls


FINITE = st.floats(allow_nan=False, allow_infinity=False)
INT64 = st.integers(1 - 2**63, 2**63 - 1)


@given(st.tuples(FINITE, FINITE) | st.tuples(INT64, INT64), st.floats() | INT64, st.integers(-2, 2))
def test_a_comparison_holds_throughout_the_bounds(pair, limit, step):
    example, other = pair
    variable = Variable("x", example)
    try:
        answers = variable < limit, variable > limit, variable == limit
    except NeedsValue:
        assert example == limit
        return
    near = [other]
    if math.isfinite(limit):
        is_float = isinstance(example, float)
        near += (
            [math.nextafter(limit, step * 1e308), float(limit)] if is_float else [int(limit) + step]
        )
    assert ordinal(example) in variable.bounds
    for number in near:
        if ordinal(number) in variable.bounds:
            assert (number < limit, number > limit, number == limit) == answers


def test_a_dicts_keys_are_not_taken_for_the_scalar():
    x = np.zeros(1, np.float32)
    for count in range(12):
        value = 3.5 + count // 3  # a repeated value is what takes the native entry
        assert aclnn.constant_pad_nd(x, {1: None, 0: None}, value).tolist() == [value, 0]
