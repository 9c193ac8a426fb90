"""exp, and the functions that grow or decay as it does."""

from __future__ import annotations

import math

from opgraph.backends.cpu.math import fitted
from opgraph.backends.cpu.math.bits import (
    bits_of,
    exponent_bias,
    flip_sign,
    from_bits,
    less_multiple,
    nearest_whole,
    power_of_two,
)
from opgraph.backends.cpu.math.ops import MulAdd, ScaleF
from opgraph.backends.cpu.native.llvm import processor
from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.arithmetic import SelectV2
from opgraph.l0.core.transcendental import Polynomial
from opgraph.l0.helpers.floats import at_least, at_most

_LN_2 = math.log(2)


def _exp_near_zero(x: Value) -> Value:
    return Polynomial(x, coefficients=(1.0, 1.0, *fitted.EXP[x.dtype]))


def _times_power_of_two(near_one: Value, whole: Value, biased: Value) -> Value:
    """near_one * 2 ** whole, rounded once. `biased` holds `whole` plus twice the exponent bias."""
    if near_one.dtype is dt.float32 and processor().has_masks:
        return ScaleF(near_one, whole)
    half = biased >> 1  # two factors, each a normal number even if the result is not
    return near_one * power_of_two(half) * power_of_two(biased - half)


def _exp_in_range(x: Value, ln_2: tuple[float, ...]) -> Value:
    whole, biased = nearest_whole(x, 1 / _LN_2, 2 * exponent_bias(x.dtype))
    return _times_power_of_two(_exp_near_zero(less_multiple(x, whole, ln_2)), whole, biased)


def exp2(x: Value) -> Value:
    limit = x.dtype.max_exponent + x.dtype.precision
    x = at_least(at_most(x, limit), -limit)
    whole, biased = nearest_whole(x, 1, 2 * exponent_bias(x.dtype))
    return _times_power_of_two(_exp_near_zero((x - whole) * _LN_2), whole, biased)


def exp(x: Value) -> Value:
    limit = (x.dtype.max_exponent + x.dtype.precision) * _LN_2
    return _exp_in_range(at_least(at_most(x, limit), -limit), fitted.LN_2[x.dtype])


def exp_of_nonpositive(x: Value) -> Value:
    """A shorter exp for x up to 0, which gives 0 from half the least normal number down."""
    bias = exponent_bias(x.dtype)
    x = at_least(x, -bias * _LN_2)
    whole, biased = nearest_whole(x, 1 / _LN_2, bias)
    return _exp_near_zero(less_multiple(x, whole, fitted.LN_2[x.dtype])) * power_of_two(biased)


def _scaled_expm1(x: Value, shift: int, ln_2: tuple[float, ...]) -> Value:
    """expm1(x) * 2 ** shift, for an x at which that power of two times exp(x) is normal."""
    whole, biased = nearest_whole(x, 1 / _LN_2, exponent_bias(x.dtype) + shift)
    rest = less_multiple(x, whole, ln_2)
    small = MulAdd(rest * rest, Polynomial(rest, coefficients=fitted.EXP[x.dtype]), rest)
    scale = power_of_two(biased)
    return MulAdd(scale, small, scale - 2.0**shift)


def expm1(x: Value) -> Value:
    bounded = at_least(at_most(x, (x.dtype.max_exponent + 0.25) * _LN_2), -40)
    half = _scaled_expm1(bounded, -1, fitted.LN_2[x.dtype])
    return SelectV2(abs(x) < 2.0**-60, x, half + half)


def tanh(x: Value) -> Value:
    size = at_most(abs(x), 20)
    # One piece of ln 2 will do: tanh flattens faster than the error grows.
    grown = _scaled_expm1(size + size, 0, (_LN_2,))
    return flip_sign(grown / (grown + 2), bits_of(x))


def erf(x: Value) -> Value:
    """For float32. The tail is fitted to erfc's eighth root, which takes a short polynomial."""
    size = at_most(abs(x), 4.2)
    centre = MulAdd(size, Polynomial(size * size, coefficients=fitted.ERF_CENTRE[x.dtype]), size)
    root = Polynomial(size - 1, coefficients=fitted.ERF_TAIL[x.dtype])
    square = root * root
    fourth = square * square
    return flip_sign(SelectV2(size < 0.9, centre, MulAdd(fourth, -fourth, 1)), bits_of(x))


def erfc(x: Value) -> Value:
    """For float32, with a small relative error all along the tail."""
    size = at_most(abs(x), 10.2)
    # Dividend and divisor are both 2 ** lift too large, so only the quotient can be subnormal.
    lift = 32
    whole, biased = nearest_whole(size * size, -1 / _LN_2, exponent_bias(x.dtype) + lift)
    # exp magnifies the rounding of x², but the square of its leading 12 bits is exact.
    leading = from_bits(bits_of(size) & -(1 << 12))
    rest = less_multiple(leading * -leading, whole, fitted.LN_2[x.dtype])
    rest = MulAdd(leading - size, leading + size, rest)
    lifted = tuple(number * 2**lift for number in fitted.ERFC[x.dtype])
    divisor = MulAdd(size, Polynomial(size / (size + 2.5), coefficients=lifted), 2.0**lift)
    upper = _exp_near_zero(rest) * power_of_two(biased) / divisor
    return SelectV2(x < 0, 2 - upper, upper)


def normal_cdf(x: Value) -> Value:
    """For float32. Unlike erfc it lets x² round, as the definition's x / sqrt(2) rounds too."""
    size = at_most(abs(x), 15)
    factor = Polynomial(size / (size + 3), coefficients=(0.5, *fitted.NORMAL_CDF[x.dtype]))
    tail = factor * _exp_in_range(size * size * -0.5, (_LN_2,))
    return SelectV2(x > 0, 1 - tail, tail)
