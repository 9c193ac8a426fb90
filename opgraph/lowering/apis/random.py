"""Random draws, and dropout."""

from __future__ import annotations

import math

import numpy as np

from opgraph.ir import Dim, DType, Shape, Value, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import falls_below
from opgraph.l0.core.arithmetic import SelectV2
from opgraph.l0.core.sources import constant
from opgraph.l0.core.structural import Concat
from opgraph.l0.core.views import flattened, narrow, reshaped
from opgraph.l0.families import random as l0
from opgraph.l0.families.activation import LeakyRelu
from opgraph.l0.families.create import ZerosLike
from opgraph.lowering.checks import (
    has_empty_axis,
    require_at_least,
    require_broadcasts_to,
    require_rank,
    same_dtype,
    unchecked,
)
from opgraph.lowering.errors import LOWERING_FAILED, AclnnError, Meaningless
from opgraph.lowering.frames.draws import Stream, draw_apis, stream_of
from opgraph.lowering.library_rules import SkippedCheck
from opgraph.lowering.operands import Casts, Float32, InOut, Ints, Out, Scalar, Seed, Tensor
from opgraph.lowering.registry import Twin, api

_EMPTY_MASKING = SkippedCheck(
    "DropoutDoMask", "checks nothing if self or mask is empty", "aclnn_dropout_do_mask.cpp"
)
_ANY_PROB_SHAPE = SkippedCheck(
    "BernoulliTensor", "does not check that prob broadcasts to self", "aclnn_bernoulli.cpp"
)

_MAX_CATEGORIES = 2**24
_UINT8 = frozenset({dt.uint8})
_NUMBERS = dt.COMMON_REAL - dt.BOOL
_DEFAULTS = {"offset": 0, "probDataType": "float32"}


def _require_probability(prob: float) -> None:
    if prob < 0 or prob > 1:
        raise AclnnError("prob", f"is {prob}; expected a number from 0 to 1")


def _require_finite(**numbers: float) -> None:
    for name, number in numbers.items():
        if not math.isfinite(number):
            raise Meaningless(name, f"is {number}; expected a finite number")


def _drawn_as(dtype: DType) -> DType:
    return dt.float32 if dtype in dt.CORE_FLOATS else dt.float64


def _next_toward(number: float, goal: float, dtype: DType) -> float:
    return float(np.nextafter(np.array(number, dtype.numpy), np.array(goal, dtype.numpy)))


def _uniform(stream: Stream, low: float, high: float, shape: Shape, dtype: DType) -> Value:
    """In [low, high), also once all three are rounded to a float `dtype`."""
    low, high = (dtype.convert(bound).real for bound in (low, high))
    bounds = [constant(bound, dtype.widened) for bound in (low, high)]
    top = constant(_next_toward(high, low, dtype), dtype)
    return l0.RandomUniform(*stream, *bounds, top, shape=shape)


@draw_apis(
    "aclnnInplaceUniform",
    "uniform_",
    {"selfRef": _NUMBERS},
    seed="UnsignedSeed",
    seed_dtypes=frozenset({dt.int64, dt.uint64}),
    defaults=_DEFAULTS,
    example="float16[4,4] 0 1 {}",
)
def uniform(selfRef: InOut, from_: float, to: float, stream: Stream) -> None:
    """Uniform draws from [from, to). An integer type truncates them."""
    if from_ > to:
        raise AclnnError("from_", f"is {from_}; expected at most to, which is {to}")
    dtype = selfRef.dtype if selfRef.dtype.is_float else dt.float64
    for name, bound in ("from_", from_), ("to", to):
        if not math.isfinite(dtype.convert(bound).real):
            raise Meaningless(name, f"is {bound}; expected a number that is finite in {dtype}")
    selfRef.store(_uniform(stream, from_, to, selfRef.shape, dtype), Casts.ANY)


@draw_apis(
    "aclnnInplaceNormal",
    "normal_",
    {"selfRef": dt.COMMON_REAL},
    checks_seed_shape=True,
    defaults=_DEFAULTS,
    example="float16[4,4] 0 1 {}",
)
def normal(selfRef: InOut, mean: Float32, std: Float32, stream: Stream) -> None:
    """Normal draws with this mean and standard deviation."""
    if std < 0:
        raise AclnnError("std", f"is {std}; expected a number from 0 up")
    moments = [constant(number, _drawn_as(selfRef.dtype)) for number in (mean, std)]
    selfRef.store(l0.RandomNormal(*stream, *moments, shape=selfRef.shape), Casts.ANY)


def _held_toward(bound: int, other: int, dtype: DType) -> int:
    """The integer that `dtype` holds at a range's `bound`, or else next to it toward `other`."""
    if not dtype.min <= bound <= dtype.max:
        raise Meaningless("from_ and to", f"include {bound}, which is outside the range of {dtype}")
    held = int(dtype.convert(bound).real)
    is_outside = (held - bound) * (other - bound) < 0
    return int(_next_toward(held, math.inf * (other - bound), dtype)) if is_outside else held


@draw_apis(
    "aclnnInplaceRandom",
    "random_",
    {"selfRef": dt.COMMON},
    defaults=_DEFAULTS,
    example="int32[4,4] 0 10 {}",
)
def random(selfRef: InOut, from_: int, to: int, stream: Stream) -> None:
    """Uniform draws from the integers in [from, to)."""
    first, last = dims.fixed(from_, "a draw's bound"), dims.fixed(to, "a draw's bound") - 1
    if first > last:
        raise AclnnError("from_", f"is {from_}; expected less than to, which is {to}")
    dtype = selfRef.dtype.real
    low, high = _held_toward(first, last, dtype), _held_toward(last, first, dtype)
    if not first <= low <= high <= last:
        raise Meaningless("from_ and to", f"include no integer that {dtype} holds")
    drawn = l0.RandomInteger(*stream, shape=selfRef.shape, low=low, count=high - low + 1)
    selfRef.store(drawn, Casts.ANY)


_BERNOULLI = {"self out": dt.COMMON_REAL, "prob": dt.FLOATS}


@api(
    "aclnnBernoulli",
    "bernoulli",
    _BERNOULLI,
    defaults=_DEFAULTS,
    inplace=Twin(),
    example="float16[4,4] 0.5 7",
)
def bernoulli(self: Tensor, prob: Scalar, seed: Seed, offset: Seed, out: Out) -> None:
    """1 with probability prob and else 0, in self's shape and type."""
    _require_probability(prob.value)
    operands = *stream_of(seed, offset), prob.load(dt.float64)
    out.store(l0.StatelessBernoulli(*operands, shape=self.shape, dtype=self.dtype), Casts.NONE)
    if not prob.is_finite:
        prob.meaningless(f"is {prob.value}; expected a number from 0 to 1")


@api(
    "aclnnBernoulliTensor",
    "bernoulli",
    _BERNOULLI,
    defaults=_DEFAULTS,
    inplace=Twin(),
    example="float16[4,4] float32[4,4] 7",
)
def bernoulli_tensor(self: Tensor, prob: Tensor, seed: Seed, offset: Seed, out: Out) -> None:
    """aclnnBernoulli with a probability for each element."""
    out.require_dtype(self.dtype)
    out.require_shape(self.shape)
    with unchecked(_ANY_PROB_SHAPE, True):
        require_broadcasts_to(prob, self.shape)
    operands = *stream_of(seed, offset), prob.load()
    out.store(l0.StatelessBernoulli(*operands, shape=self.shape, dtype=self.dtype), Casts.NONE)


@api(
    "aclnnSimThreadExponential",
    "exponential_",
    dt.CORE_FLOATS,
    defaults=_DEFAULTS,
    example="float16[4,4] 16 1 7",
)
def exponential(selfRef: InOut, count: int, lambda_: float, seed: Seed, offset: Seed) -> None:
    """Exponential draws at the rate lambda, all above 0. count is the number of elements."""
    if count != selfRef.spec.size:
        reason = f"is {count}; expected {selfRef.spec.size}, the number of elements"
        raise AclnnError("count", reason, LOWERING_FAILED)
    if not lambda_ > 0:
        raise Meaningless("lambda_", f"is {lambda_}; expected a number above 0")
    dtype = selfRef.dtype
    operands = *stream_of(seed, offset), constant(lambda_, dt.float32)
    drawn = l0.SimThreadExponential(*operands, shape=selfRef.shape)
    selfRef.store(drawn.to(dtype), Casts.NONE)


@api("aclnnRandperm", "randperm", _NUMBERS, defaults=_DEFAULTS, example="8 7")
def randperm(n: int, seed: Seed, offset: Seed, out: Out) -> None:
    """0 to n - 1 in a random order."""
    require_at_least("n", n)
    out.require_shape((n,))
    dtype = out.dtype_or(dt.int64)
    if falls_below(2**dtype.precision if dtype.is_float else int(dtype.max), n - 1):
        out.meaningless(f"is {dtype}, which does not hold every integer below {n}")
    out.store(l0.StatelessRandperm(*stream_of(seed, offset), size=n, dtype=dtype), Casts.NONE)


@draw_apis(
    "aclnnMultinomial",
    "multinomial",
    {"self": dt.FLOATS, "out": frozenset({dt.int64})},
    defaults=_DEFAULTS,
    example="float16[4,8] 2 false {}",
)
def multinomial(self: Tensor, numsamples: int, replacement: bool, stream: Stream, out: Out) -> None:
    """numsamples positions from each row, each as likely as its weight in self."""
    require_rank(self, 1, 2)
    require_at_least("numsamples", numsamples, 1)
    out.require_shape((*self.shape[:-1], numsamples))
    categories = self.shape[-1]
    if not replacement and falls_below(categories, numsamples):
        reason = f"is {numsamples}; without replacement, expected at most {categories}"
        raise AclnnError("numsamples", reason)
    if falls_below(_MAX_CATEGORIES, categories):
        self.refuse(f"has {categories} categories; expected at most {_MAX_CATEGORIES}")
    if has_empty_axis([categories]):
        self.meaningless("has no categories to draw from")
    drawn = l0.Multinomial(self.load(), *stream, count=numsamples, replacement=replacement)
    out.store(drawn, Casts.NONE)


def mask_bytes(shape: Shape) -> Dim:
    """A dropout mask has a bit for each element, in whole blocks of 128."""
    return (dims.product(shape) + 127) // 128 * 16


@draw_apis(
    "aclnnDropoutGenMaskV2",
    "dropout",
    {"probDataType": dt.CORE_FLOATS, "out": _UINT8},
    defaults=_DEFAULTS,
    example="[4,40] 0.25 {}",
)
def dropout_gen_mask(
    shape: Ints, prob: float, stream: Stream, probDataType: DType, out: Out
) -> None:
    """The bits that aclnnDropoutDoMask takes for this shape, each 0 with probability prob."""
    _require_probability(prob)
    size = mask_bytes(shape)
    if out.given and out.given.size != size:
        out.refuse(f"has {out.given.size} elements; expected {size}")
    _require_finite(prob=prob)
    if any(falls_below(length, 0) for length in shape):
        raise Meaningless("shape", f"is {list(shape)}; expected no negative size")
    mask = l0.StatelessDropoutGenMask(*stream, size=size, prob=prob)
    out.store(reshaped(mask, out.given.shape) if out.given else mask)


@api(
    "aclnnDropoutDoMask",
    "dropout",
    {"self": dt.CORE_FLOATS, "mask": _UINT8},
    returns_if_empty=_EMPTY_MASKING,
    example="float16[4,40] uint8[32] 0.25",
)
def dropout_do_mask(self: Tensor, mask: Tensor, prob: float, out: Out) -> None:
    """self / (1 - prob) where its bit of mask is 1, and else 0. A prob of 0 keeps every element."""
    _require_probability(prob)
    if falls_below(mask.spec.size, mask_bytes(self.shape)):
        mask.refuse(f"has {mask.spec.size} elements; expected at least {mask_bytes(self.shape)}")
    x = self.load()
    if prob in (0, 1):
        out.store(ZerosLike(x) if prob else x)
    else:
        out.store(l0.DropoutDoMask(x, mask.load(), constant(1 / (1 - prob), dt.float32)))


_RRELU = {"self noise out": dt.CORE_FLOATS, "lower upper": dt.FLOATS}
_RRELU_EXAMPLE = "float16[4,4] float16[4,4] 0.125 0.25 true 7"


def _with_first_elements(x: Value, first: Value) -> Value:
    """`x`, whose elements in row-major order start with those of `first`."""
    size, count = x.spec.size, first.spec.size
    if size == count:
        return reshaped(first, x.shape)
    rest = narrow(flattened(x), 0, count, size - count)
    return reshaped(Concat(flattened(first), rest, axis=0), x.shape)


@api(
    "aclnnRReluWithNoise", "rrelu", _RRELU, defaults=_DEFAULTS, max_rank=32, example=_RRELU_EXAMPLE
)
def rrelu(
    self: Tensor,
    noise: InOut,
    lower: Scalar,
    upper: Scalar,
    training: bool,
    seed: Seed,
    offset: Seed,
    out: Out,
) -> None:
    """LeakyRelu. Training draws each slope from [lower, upper), and leaves the factors in noise."""
    dtype, x = same_dtype(self, noise), self.load()
    low, high = float(lower.value), float(upper.value)
    if not training:
        noise.store(noise.load(), Casts.NONE)
        return out.store(LeakyRelu(x, constant((low + high) / 2, dt.float32)), Casts.NONE)
    if falls_below(noise.spec.size, self.spec.size):
        noise.refuse(f"has {noise.spec.size} elements; expected at least {self.spec.size}")
    out.require_dtype(dtype)
    out.require_shape(self.shape)
    _require_finite(lower=low, upper=high)
    if low > high:
        lower.meaningless(f"is {low}; expected at most upper, which is {high}")
    slopes = _uniform(stream_of(seed, offset), low, high, self.shape, dtype)
    factors = SelectV2(x < 0, slopes, 1)
    noise.store(_with_first_elements(noise.load(), factors), Casts.NONE)
    return out.store(x * factors, Casts.NONE)


@api(
    "aclnnInplaceRReluWithNoise",
    "rrelu_",
    _RRELU,
    defaults=_DEFAULTS,
    max_rank=32,
    example=_RRELU_EXAMPLE,
)
def rrelu_in_place(
    self: InOut,
    noise: InOut,
    lower: Scalar,
    upper: Scalar,
    training: bool,
    seed: Seed,
    offset: Seed,
) -> None:
    """aclnnRReluWithNoise in place."""
    rrelu.body(self, noise, lower, upper, training, seed, offset, self)
