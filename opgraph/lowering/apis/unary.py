"""Functions of one tensor, element by element."""

from __future__ import annotations

from functools import partial

from opgraph import l0
from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.ir.limits import MAX_RANK
from opgraph.l0.core.sources import constant
from opgraph.lowering.frames.unary import floating, same_type
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, Float32, Out, Tensor
from opgraph.lowering.registry import Twin, api

_UNCAST_LOG10 = ExtraCheck(
    "Log10", "wants an out of self's dtype, or of float32 for integers", "aclnn_log10.cpp"
)

_INT64_OR_BOOL = dt.BOOL | {dt.int64}
_ROUNDABLE = dt.FLOATS | dt.INDICES


_floating = partial(floating, family="unary")
_same_type = partial(same_type, family="unary")


def _abs(x: Value) -> Value:
    return l0.ComplexAbs(x) if x.dtype.is_complex else l0.Abs(x)


def _angle(x: Value) -> Value:
    return l0.AngleV2(x.to(dt.float32) if x.dtype in dt.COMMON_WHOLE else x)


def _real(x: Value) -> Value:
    return l0.Real(x) if x.dtype.is_complex else x


def _sign(x: Value) -> Value:
    return l0.Sign(x.to(dt.int32)).to(dt.bool_) if x.dtype is dt.bool_ else l0.Sign(x)


def _floor(x: Value) -> Value:
    return x if x.dtype.is_integer else l0.Floor(x)


def _frac(x: Value) -> Value:
    return l0.ZerosLike(x) if x.dtype.is_integer else x - l0.Trunc(x)


_floating("Exp", "e to the power {}", l0.Exp, dt.INEXACT, whole=_INT64_OR_BOOL)
_floating("Exp2", "2 to the power {}", partial(l0.Pow, 2, of_two=True))
_floating("Expm1", "exp({}) - 1", l0.Expm1, dt.CORE_FLOATS, whole=_INT64_OR_BOOL, out=dt.FLOATS)
_floating("Log", "The natural logarithm of {}", l0.Log, dt.INEXACT)
_floating("Log2", "The base-2 logarithm of {}", partial(l0.Log, base=2), dt.INEXACT)
_floating("Log1p", "log(1 + {})", l0.Log1p)
_floating("Sqrt", "The square root of {}", l0.Sqrt, dt.INEXACT, inplace=Twin("self"))
_floating("Rsqrt", "1 / sqrt({})", l0.Rsqrt, dt.INEXACT)
_floating("Reciprocal", "1 / {}", l0.Reciprocal, dt.INEXACT)

_floating("Sin", "The sine of {}", l0.Sin, dt.INEXACT, inplace=Twin(dtypes=dt.CORE_FLOATS))
_floating("Cos", "The cosine of {}", l0.Cos, dt.INEXACT, source="input")
_floating("Tan", "The tangent of {}", l0.Tan, dt.INEXACT)
_floating("Asin", "The inverse sine of {}", l0.Asin)
_floating("Acos", "The inverse cosine of {}", l0.Acos, source="input")
_floating("Atan", "The inverse tangent of {}", l0.Atan, source="input")
_floating("Sinh", "The hyperbolic sine of {}", l0.Sinh, dt.INEXACT)
_floating("Cosh", "The hyperbolic cosine of {}", l0.Cosh, dt.INEXACT)
_floating("Asinh", "The inverse hyperbolic sine of {}", l0.Asinh, dt.INEXACT, source="input")
_floating("Acosh", "The inverse hyperbolic cosine of {}", l0.Acosh, dt.INEXACT)
_floating("Atanh", "The inverse hyperbolic tangent of {}", l0.Atanh, dt.INEXACT, source="input")

_floating("Sinc", "sin(pi * {0}) / (pi * {0}), and 1 at 0", l0.Sinc)
_floating("Erf", "The error function of {}", l0.Erf, whole=_INT64_OR_BOOL)
_floating("Erfc", "1 - erf({})", l0.Erfc, whole=_INT64_OR_BOOL)
_floating("Erfinv", "The inverse error function of {}", l0.Erfinv, dt.CORE_FLOATS)
_GAMMA = dt.FLOATS - {dt.bfloat16}
_same_type("Lgamma", "log |gamma({})|", l0.Lgamma, _GAMMA, inplace=False)
_same_type("Digamma", "The derivative of lgamma at {}", l0.Digamma, _GAMMA, inplace=False)

_same_type("Ceil", "{} rounded up", l0.Ceil, dt.FLOATS)
_same_type("Floor", "{} rounded down", _floor, dt.FLOATS | dt.INTEGERS)
_same_type("Trunc", "{} rounded toward zero", l0.Trunc, dt.CORE_FLOATS)
_same_type("Round", "{} rounded, ties to even", partial(l0.RoundDecimals, decimals=0), _ROUNDABLE)
_same_type("Frac", "{0} - trunc({0})", _frac, dt.CORE_FLOATS | dt.COMMON_INTEGERS, source="input")

_same_type("Neg", "-{}", l0.Neg, dt.INEXACT | dt.INDICES | {dt.int8}, casts=Casts.SAFE)
_same_type("Abs", "|{}|", _abs, dt.FLOATS | dt.COMMON_WHOLE | {dt.complex64}, inplace=False)
_same_type("Square", "{0} * {0}", l0.Square, dt.CORE_FLOATS | dt.INDICES, inplace=False)
_same_type(
    "Sign",
    "-1, 0 or 1 by the sign of {0}; for a complex number, {0} / |{0}|",
    _sign,
    dt.INEXACT | dt.INDICES | dt.BOOL,
    result="result",
    inplace=False,
    max_rank=MAX_RANK,
)
_same_type(
    "AngleV2",
    "The argument of {} in radians; for a real number, pi if it is negative and else 0",
    _angle,
    dt.CORE_FLOATS | dt.COMMON_WHOLE | {dt.complex64},
    out=dt.CORE_FLOATS,
    source="x",
    torch="angle",
    inplace=False,
)
_same_type(
    "Real",
    "The real part of {}",
    _real,
    dt.COMPLEX | {dt.float32, dt.float16},
    out=dt.FLOATS - {dt.bfloat16},
    inplace=False,
)


@api(
    "aclnnLog10", "log10", {"self": dt.INEXACT | dt.COMMON_WHOLE, "out": dt.INEXACT}, inplace=Twin()
)
def log10(self: Tensor, out: Out) -> None:
    """The base-10 logarithm of self."""
    result = l0.Log(self.load(None if self.dtype in dt.INEXACT else dt.float32), base=10)
    out.store(result)
    if (wanted := out.dtype_or(result.dtype)) is not result.dtype:
        out.library_refuses(_UNCAST_LOG10, f"is {wanted}")


@api("aclnnRoundDecimals", "round", _ROUNDABLE, defaults={"decimals": 0}, inplace=Twin())
def round_decimals(self: Tensor, decimals: int, out: Out) -> None:
    """self rounded to so many decimal places, ties to even."""
    out.store(l0.RoundDecimals(self.load(), decimals=decimals), Casts.NONE)


@api("aclnnLogit", "logit", dt.CORE_FLOATS, defaults={"eps": -1.0})
def logit(input: Tensor, eps: float, out: Out) -> None:
    """log(p / (1 - p)), where p is input clamped to [eps, 1 - eps] unless eps is negative."""
    out.store(l0.Logit(input.load(), constant(eps, dt.float32)), Casts.NONE)


@api(
    "aclnnNanToNum",
    "nan_to_num",
    dt.CORE_FLOATS | dt.COMMON_WHOLE,
    defaults={"nan": 0.0, "posinf": dt.float32.max, "neginf": dt.float32.min},
    inplace=Twin(),
)
def nan_to_num(self: Tensor, nan: Float32, posinf: Float32, neginf: Float32, out: Out) -> None:
    """self with NaN, +inf and -inf replaced; float32's extremes stand for those of self's type."""
    x = self.load()
    if self.dtype.is_float:
        extremes = {dt.float32.max: self.dtype.max, dt.float32.min: self.dtype.min}
        numbers = [extremes.get(number, number) for number in (nan, posinf, neginf)]
        x = l0.NanToNum(x, *[constant(number, dt.float32) for number in numbers])
    out.store(x, Casts.NONE)
