"""Functions of each tensor in a list, which an NPU computes in one kernel."""

from __future__ import annotations

import operator
from functools import partial, reduce

from opgraph import l0
from opgraph.ir import DType, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.limits import MAX_RANK
from opgraph.l0.core.views import reshaped
from opgraph.l0.families.power import cheap_exponents
from opgraph.l0.families.rounding import rounded
from opgraph.lowering.checks import require_size
from opgraph.lowering.errors import INVALID_PARAMETER, TILING_FAILED
from opgraph.lowering.frames.foreach import Compute, check_list, foreach, store_flat, take_outputs
from opgraph.lowering.library_rules import ExtraCheck
from opgraph.lowering.operands import Casts, InOut, InOuts, Outs, Scalar, Tensor, Tensors
from opgraph.lowering.registry import api

_EMPTY_GRADIENT = ExtraCheck(
    "ForeachNonFiniteCheckAndUnscale",
    "takes no empty tensor",
    "foreach_non_finite_check_and_unscale_tiling.cpp",
    TILING_FAILED,
)

_FLOATS = dt.CORE_FLOATS
_WITH_INT32 = _FLOATS | {dt.int32}
_SHORT = frozenset({dt.int8, dt.uint8, dt.int16})
_NUMBERS = _WITH_INT32 | _SHORT


def _exponential(function: Compute, x: Value) -> Value:
    """For integers, the nearest one that the type holds."""
    if x.dtype.is_float:
        return function(x)
    return l0.Minimum(l0.Rint(function(x.to(dt.float32))), x.dtype.max).to(x.dtype)


def _cheap_power(exponent: Scalar, dtype: DType) -> Compute | None:
    is_cheap = exponent.value in cheap_exponents(dtype)
    return partial(l0.Pows, exponent=exponent.value) if is_cheap else None


def _known_rounding(mode: Scalar, _: DType) -> Compute:
    return partial(rounded, mode=int(dt.int8.convert(operator.index(mode.value)).real))


def _subtract_scaled(x1: Value, x2: Value, alpha: Value) -> Value:
    return x1 - x2 * alpha


def _add_scaled(x1: Value, x2: Value, alpha: Value) -> Value:
    return x1 + x2 * alpha


_UNARY: dict[str, tuple[Compute, dt.DTypes]] = {
    **{
        name: (getattr(l0, name), _FLOATS)
        for name in (
            *("Abs", "Sqrt", "Reciprocal", "Log", "Log1p", "Erf", "Erfc", "Sigmoid"),
            *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh"),
        )
    },
    "Log2": (partial(l0.Log, base=2), _FLOATS),
    "Log10": (partial(l0.Log, base=10), _FLOATS),
    "Exp": (partial(_exponential, l0.Exp), _FLOATS | _SHORT),
    "Expm1": (partial(_exponential, l0.Expm1), _FLOATS | _SHORT),
    "Neg": (l0.Neg, _NUMBERS),
    "Sign": (l0.Sign, _FLOATS | dt.INDICES | {dt.int8}),
}
for _name, (_compute, _dtypes) in _UNARY.items():
    foreach(_name, _name.lower(), "x", f"{_name.lower()}(x)", _compute, _dtypes)

# The formula, the function, and the dtypes with one scalar, a list of them and a list of tensors.
_BINARY: dict[str, tuple[str, Compute, dt.DTypes, dt.DTypes, dt.DTypes | None]] = {
    "Add": ("{} + {}", l0.Add, _NUMBERS, _WITH_INT32, None),
    "Sub": ("{} - {}", l0.Sub, _WITH_INT32, _WITH_INT32, None),
    "Mul": ("{} * {}", l0.Mul, _WITH_INT32, _WITH_INT32, _NUMBERS),
    "Div": ("{} / {}", l0.RealDiv, _FLOATS, _FLOATS, _FLOATS),
    "Pow": ("{} ** {}", l0.Pow, _WITH_INT32, _WITH_INT32, _WITH_INT32),
    "Maximum": ("max({}, {})", l0.Maximum, _WITH_INT32, _WITH_INT32, _WITH_INT32),
    "Minimum": ("min({}, {})", l0.Minimum, _WITH_INT32, _WITH_INT32, _WITH_INT32),
}
for _name, (_formula, _compute, _by_scalar, _by_scalars, _by_tensors) in _BINARY.items():
    for _form, _signature, _accepted in [
        ("Scalar", "x scalar:Tensor", _by_scalar),
        ("ScalarV2", "x scalar:Scalar", _by_scalar),
        ("ScalarList", "x scalars:Scalars", _by_scalars),
        ("List", "x1 x2", _by_tensors),
    ]:
        _text = _formula.format(*[word.partition(":")[0] for word in _signature.split()])
        _special = _cheap_power if _name + _form == "PowScalarV2" else None
        if _accepted:
            foreach(_name + _form, _name.lower(), _signature, _text, _compute, _accepted, _special)

for _name, _sign, _compute, _dtypes in [
    ("Addcmul", "*", l0.Addcmul, _WITH_INT32),
    ("Addcdiv", "/", l0.Addcdiv, _FLOATS),
]:
    _forms = {
        "Scalar": "scalar:Tensor",
        "ScalarV2": "scalar:Scalar",
        "ScalarList": "scalars:Tensor",
    }
    for _form, _factor in _forms.items():
        _text = f"x1 + {_factor.partition(':')[0]} * x2 {_sign} x3"
        foreach(_name + _form, _name.lower(), f"x1 x2 x3 {_factor}", _text, _compute, _dtypes)

_LERP, _ROUND = "x1 + weight * (x2 - x1)", "x rounded by roundMode"
_ROUNDABLE = _FLOATS | {dt.int16}
foreach("AddList", "add", "x1 x2 alpha:Tensor", "x1 + alpha * x2", _add_scaled, _WITH_INT32)
foreach("AddListV2", "add", "x1 x2 alpha:Scalar", "x1 + alpha * x2", _add_scaled, _NUMBERS)
foreach("SubList", "sub", "x1 x2 alpha:Tensor", "x1 - alpha * x2", _subtract_scaled, _NUMBERS)
foreach("SubListV2", "sub", "x1 x2 alpha:Scalar", "x1 - alpha * x2", _subtract_scaled, _NUMBERS)
foreach("LerpList", "lerp", "x1 x2 weight", _LERP, l0.Lerp, _FLOATS)
foreach("LerpScalar", "lerp", "x1 x2 weight:Scalar", _LERP, l0.Lerp, _FLOATS)
foreach("PowScalarAndTensor", "pow", "scalar:Scalar x", "scalar ** x", l0.Pow, _WITH_INT32)
foreach("RoundOffNumber", "round", "x roundMode:Tensor", _ROUND, l0.RoundOffNumber, _ROUNDABLE)
foreach(
    "RoundOffNumberV2",
    "round",
    "x roundMode:Scalar",
    _ROUND,
    l0.RoundOffNumber,
    _ROUNDABLE,
    _known_rounding,
)


@api("aclnnForeachCopy", "_foreach_copy_", dt.REAL - {dt.uint64}, example="f32[4,4]+f32[3]")
def copy(x: Tensors, out: Outs) -> None:
    """A copy of each tensor of a list, which may convert between float32 and a half type."""
    source = check_list("x", x, INVALID_PARAMETER)
    dtype = out.given[0].dtype_or(source) if out.given else source
    if dtype is not source and not (source is dtype.widened or dtype is source.widened):
        out.refuse(f"is {dtype}; expected x's {source}, unless one is float32 and one a half type")
    for member, target in zip(x, take_outputs(out, len(x), dtype, INVALID_PARAMETER), strict=True):
        store_flat(target, member.load(), dtype)


@api("aclnnForeachZeroInplace", "_foreach_zero_", _WITH_INT32 | {dt.int16}, max_rank=MAX_RANK)
def zero(x: InOuts) -> None:
    """Zeros, written into each tensor of a list."""
    check_list("x", x)
    for member in x:
        member.store(l0.ZerosLike(member.load()), Casts.NONE)


@api(
    "aclnnForeachNorm",
    "_foreach_norm",
    {"x out": _FLOATS, "scalar": frozenset({dt.float32, dt.float64, dt.int64})},
    defaults={"scalar": 2},
    max_rank=MAX_RANK,
)
def norm(x: Tensors, scalar: Scalar, out: Outs) -> None:
    """The 1-norm or the 2-norm of each tensor of a list."""
    dtype = check_list("x", x)
    outs = take_outputs(out, len(x), dtype)
    for target in outs:
        if target.given and target.given.size != 1:
            target.refuse(f"has {target.given.size} elements; expected 1", TILING_FAILED)
    if scalar.value not in (1, 2):
        scalar.meaningless(f"is {scalar.value}; expected 1 or 2, the only norms of the kernel")
    for member, target in zip(x, outs, strict=True):
        axes = tuple(range(member.ndim))
        result = l0.LpNormV2(member.load(), p=float(scalar.value), axes=axes, keepdims=False)
        store_flat(target, result, dtype)


@api(
    "aclnnForeachNonFiniteCheckAndUnscale",
    "_amp_foreach_non_finite_check_and_unscale_",
    {"scaledGrads": _FLOATS, "foundInf invScale": frozenset({dt.float32})},
    max_rank=MAX_RANK,
    example="f16[4,4]+f16[3] f32[1] f32[1]",
)
def check_and_unscale(scaledGrads: InOuts, foundInf: InOut, invScale: Tensor) -> None:
    """Each gradient times invScale. foundInf becomes 1 if any held an infinity or a NaN."""
    check_list("scaledGrads", scaledGrads)
    for tensor in foundInf, invScale:
        require_size(tensor, 1, status=TILING_FAILED)
    factor, are_finite = reshaped(invScale.load(), ()), []
    for member in scaledGrads:
        if member.is_empty:
            member.library_refuses(_EMPTY_GRADIENT, "is empty")
        x = member.load().to(dt.float32)
        are_finite.append(l0.ReduceAll(l0.IsFinite(x), axes=tuple(range(x.ndim)), keepdims=False))
        member.store(x * factor)
    foundInf.store(l0.SelectV2(reduce(l0.LogicalAnd, are_finite), foundInf.load(), 1))
