"""Every cast and exact pointwise op, on code for each processor."""

import itertools
import math
import warnings
from fractions import Fraction

import numpy as np
import pytest

from opgraph import l0
from opgraph.ir import GraphError
from opgraph.ir import dtypes as dt
from tests.arrays import Maker, assert_same_bits, widened
from tests.cpu.graphs import assert_matches_numpy, graph_of, run

UNARY = "Neg Abs Sqrt Floor Ceil Trunc Rint Invert Real Imag"
BINARY = """Add Sub Mul RealDiv IntDiv Maximum Minimum Equal NotEqual Less LessEqual Greater
    GreaterEqual BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift Complex"""


def nearest_float(number, dtype):
    if number == 0 or not math.isfinite(number):
        return float(number)
    size = abs(Fraction(number))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    unit = Fraction(2) ** (max(exponent, 2 - dtype.max_exponent) + 1 - dtype.precision)
    rounded = round(size / unit) * unit
    return math.copysign(math.inf if rounded >= 2**dtype.max_exponent else rounded, number)


def exactly_cast(number, dtype):
    if dtype is dt.bool_:
        return number != 0
    if dtype.is_complex:
        return complex(nearest_float(number.real, dtype), nearest_float(number.imag, dtype))
    number = number.real
    if dtype.is_float:
        return nearest_float(number, dtype)
    if isinstance(number, int):
        return (number - dtype.min) % 2**dtype.bits + dtype.min
    return 0 if math.isnan(number) else int(min(max(number, dtype.min), dtype.max))


def hard_values(dtype):
    """The ends of every type's range, and ties of every precision with their neighbours."""
    if dtype is dt.bool_:
        return np.array([False, True])
    powers = [-149, -134, -133, -127, -25, -24, -15, -14, 0, 7, 8, 15, 16, 24, 31, 32, 53, 62, 63]
    ties = [0, *[Fraction(odd, 2**bits) for bits in (8, 11, 24, 53) for odd in (1, 3, -1)]]
    centres = [Fraction(2) ** power * (1 + tie) for power in [*powers, 64, 127] for tie in ties]
    centres += [Fraction(65520), Fraction(2**128 - 2**119), Fraction(2**128 - 2**103)]
    if dtype.is_integer:
        near = {sign * int(x) + step for x in centres for step in (-1, 0, 1) for sign in (1, -1)}
        return np.array([x for x in sorted(near) if dtype.min <= x <= dtype.max], dtype.numpy)
    real = dtype.real.numpy
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        values = np.unique(
            np.array([float(x) for x in centres]).astype(real).view(f"u{real.itemsize}")
        )
        values = np.concatenate([values, values + 1, values - 1]).view(real)
        values = np.concatenate([values, -values, Maker(dtype.real).special()])
    if not dtype.is_complex:
        return values
    return np.stack([values, np.roll(values, 7)], -1).view(dtype.numpy)[::3, 0].copy()


@pytest.fixture(scope="module", params=dt.ORDERED, ids=str)
def casts(request):
    x = hard_values(request.param)
    numbers = widened(x).tolist()
    return x, [np.array([exactly_cast(n, to) for n in numbers], to.numpy) for to in dt.ORDERED]


def test_casts_are_exact(casts, each_processor):
    x, expected = casts
    graph = graph_of(lambda x: [l0.Cast(x, dtype=to) for to in dt.ORDERED], x)
    for got, wanted in zip(run(graph, [x]), expected, strict=True):
        assert_same_bits(got, wanted, f"{x.dtype} to {wanted.dtype}")


@pytest.mark.parametrize("dtype", [dt.float16, dt.bfloat16], ids=str)
def test_every_half_value_widens_and_every_tie_goes_to_even(dtype, each_processor):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype.numpy)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        ties = wide[:-1] / 2 + wide[1:] / 2
        near = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        expected = near.astype(dtype.numpy)
    graph = graph_of(lambda x, y: [x.to(dt.float32), y.to(dtype)], halves, near)
    for got, wanted in zip(run(graph, [halves, near]), [wide, expected], strict=True):
        assert_same_bits(got, wanted)


def exact_ops(x, y):
    made = [l0.SelectV2(l0.Equal(x, y), x, y)]
    uses = [(name, [x]) for name in UNARY.split()] + [(name, [x, y]) for name in BINARY.split()]
    for name, operands in uses + [("Mod", [x, y])] * x.dtype.is_integer:
        try:
            if not (x.dtype.is_complex and name in ("Sqrt", "RealDiv")):
                made.append(getattr(l0, name)(*operands))
        except GraphError:  # not an op of this dtype
            continue
    return made


@pytest.mark.parametrize("dtype", dt.ORDERED, ids=str)
def test_exact_ops_match_numpy(dtype, each_processor):
    make = Maker(dtype)
    values = np.concatenate([make.special(), make(5, low=-70, high=70)])
    x, y = map(np.array, zip(*itertools.product(values, values), strict=True))
    assert_matches_numpy(graph_of(exact_ops, x, y), [x, y])


def test_any_nonzero_byte_is_true():
    x = np.array([0, 1, 2, 255], np.uint8).view(bool)
    (counted,) = run(graph_of(lambda x: x.to(dt.int32), x), [x])
    assert counted.tolist() == [0, 1, 1, 1]
