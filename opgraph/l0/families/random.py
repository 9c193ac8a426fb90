"""Random draws. The seed and the offset are 0-d int64 operands."""

from __future__ import annotations

import math

from opgraph.ir import Dim, DType, Kind, Shape, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.core.accumulate import reduce, running_sum
from opgraph.l0.core.arithmetic import Equal, Mod, NotEqual, SelectV2, Sqrt
from opgraph.l0.core.sources import Iota, constant, zeros
from opgraph.l0.core.structural import Argsort, BadData
from opgraph.l0.core.transcendental import Cos, Log
from opgraph.l0.core.views import flattened, narrow, reshaped, unsqueeze
from opgraph.l0.declare import compound
from opgraph.l0.families.selection import SearchSorted
from opgraph.l0.helpers.floats import at_least, at_most
from opgraph.l0.helpers.generator import fraction, fractions, halves, words
from opgraph.l0.helpers.ranking import largest_first
from opgraph.l0.helpers.refusals import refused_if


@compound(Kind.OPAQUE, widens=False)
def RandomUniform(
    seed: Value, offset: Value, low: Value, high: Value, top: Value, *, shape: Shape
) -> Value:
    """Uniform between low and high, and at most top, whose type the result has."""
    share = fractions(seed, offset, shape, low.dtype)
    between = low * (1 - share) + high * share  # high - low may overflow
    return at_most(at_least(between, low), top.to(low.dtype)).to(top.dtype)


@compound(Kind.OPAQUE, widens=False)
def RandomNormal(seed: Value, offset: Value, mean: Value, std: Value, *, shape: Shape) -> Value:
    """Normal, by the Box-Muller transform."""
    if mean.dtype is dt.float64:
        first, second = words(seed, offset, shape, 2)
        tail = 1 - fraction(first, dt.float64)
    else:
        (word,) = words(seed, offset, shape)
        tail = ((word >> 33).to(dt.int32).to(dt.float32) + 0.5) * 2.0**-31
        second = word << 32
    return mean + std * (Sqrt(-2 * Log(tail)) * Cos(math.tau * fraction(second, mean.dtype)))


@compound(Kind.OPAQUE, widens=False)
def RandomInteger(seed: Value, offset: Value, *, shape: Shape, low: int, count: int) -> Value:
    """One of the count integers from low, as int64."""
    (word,) = words(seed, offset, shape)
    if count > 2**32:
        return Mod(word, count).to(dt.int64) + low
    upper, lower = halves(word)
    scaled = (upper * count + ((lower * count) >> 32)) >> 32  # word * count / 2^64
    return scaled.to(dt.int64) + low


@compound(Kind.OPAQUE, widens=False)
def StatelessBernoulli(
    seed: Value, offset: Value, prob: Value, *, shape: Shape, dtype: DType
) -> Value:
    """1 with probability prob, and else 0."""
    return (fractions(seed, offset, shape, dt.float64) < prob.to(dt.float64)).to(dtype)


@compound(Kind.OPAQUE, widens=False)
def SimThreadExponential(seed: Value, offset: Value, rate: Value, *, shape: Shape) -> Value:
    """Exponential, and above 0."""
    (word,) = words(seed, offset, shape)
    return Log(fraction(word | 2**40, dt.float32)) / -rate  # an odd multiple of 2^-24


@compound(Kind.OPAQUE, widens=False)
def StatelessRandperm(seed: Value, offset: Value, *, size: Dim, dtype: DType) -> Value:
    """0 to size - 1 in the order of as many random words."""
    return Argsort(words(seed, offset, (size,))[0].to(dt.int64), axis=0).to(dtype)


@compound(Kind.OPAQUE, widens=False)
def StatelessDropoutGenMask(seed: Value, offset: Value, *, size: Dim, prob: float) -> Value:
    """size bytes, of which each bit is 0 with probability prob."""
    draws = [half for word in words(seed, offset, (size,), 4) for half in halves(word)]
    mask = constant(0, dt.int64)
    for place, draw in enumerate(draws):
        mask = mask + ((draw.to(dt.int64) >= round(prob * 2**32)).to(dt.int64) << place)
    return mask.to(dt.uint8)


@compound(Kind.OPAQUE)
def DropoutDoMask(x: Value, mask: Value, scale: Value) -> Value:
    """x * scale where its bit of mask is 1, and else 0. A byte's lowest bit comes first."""
    places = constant(1, dt.uint8) << Iota(size=8).to(dt.uint8)
    bits = flattened(unsqueeze(flattened(mask), [1]) & places)
    kept = NotEqual(reshaped(narrow(bits, 0, 0, x.spec.size), x.shape), 0)
    return SelectV2(kept, x * scale, 0)


@compound(Kind.OPAQUE, widens=False)
def Multinomial(x: Value, seed: Value, offset: Value, *, count: Dim, replacement: bool) -> Value:
    """count positions along the last axis, each as likely as its weight in x."""
    axis, shape = x.ndim - 1, (*x.shape[:-1], count)
    if x.spec.is_empty:
        return zeros(shape, dt.int64)
    largest = reduce(SelectV2((x >= 0) & (x < math.inf), x, math.inf), "max", (axis,))
    is_bad = Equal(largest, 0) | Equal(largest, math.inf)
    weights = refused_if(is_bad, BadData.WEIGHTS, x).to(dt.float64)
    if replacement or count == 1:
        totals = running_sum(weights, axis)
        total = narrow(totals, axis, x.shape[axis] - 1, 1)
        targets = total * (1 - fractions(seed, offset, shape, dt.float64))
        return SearchSorted(totals, targets, right=False, dtype=dt.int64)
    # Each category arrives after an exponential time, at the rate of its weight. The first win.
    times = -Log(fraction(words(seed, offset, x.shape)[0] | 2**11, dt.float64))
    return largest_first(weights / times, count)
