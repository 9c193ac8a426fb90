"""RMS norms, as `F.rms_norm` computes them and as models spell them out."""

from __future__ import annotations

from opgraph.advice.edits import Model, as_dtype, full, make_call, make_results
from opgraph.advice.fusions import Fusion, Rewrite
from opgraph.advice.patterns import (
    Match,
    Pattern,
    anything,
    call,
    cast,
    equal,
    maybe_cast,
    named,
    one_of,
    product,
    through,
    total,
    where,
)
from opgraph.ascend.program.trials import Rejected
from opgraph.ir import Value
from opgraph.l0.core.views import Reshape, View, reshaped

_ENDS = "Mul Div Copy Cast"


def _norm(x: Pattern) -> Pattern:
    wide = maybe_cast(x)
    square = one_of(call("PowTensorScalar", wide, equal(2)), call("Mul", wide, wide))
    last_axis = where(anything, lambda axes, m: axes in ((-1,), (m.x.ndim - 1,)))
    variance = call("Adds", call("Mean", square, last_axis, equal(True)), named("eps"), equal(1))
    normed = one_of(
        product(wide, named("rstd", call("Rsqrt", variance))),
        call("Div", wide, call("Sqrt", variance)),
    )
    normed = named("normed", normed)
    weight = where(named("weight"), lambda given, m: given.shape == m.y.shape[-1:])
    scaled = one_of(cast(product(normed, weight)), product(maybe_cast(normed), weight))
    return where(
        one_of(scaled, maybe_cast(normed)), lambda y, m: y.spec.dense() == m.x.spec.dense()
    )


def _input_gradient() -> Pattern:
    dy = where(named("dy"), lambda given, m: given.dtype is m.y.dtype)
    weighted = where(product(maybe_cast(dy), named("weight")), lambda _, m: m.has("weight"))
    scaled = named("scaled", maybe_cast(maybe_cast(weighted)))
    wide, rstd = maybe_cast(named("x")), named("rstd")
    direct = maybe_cast(call("Mul", scaled, rstd))
    of_rstd = call("Muls", call("ReduceSum", call("Mul", scaled, wide)), equal(-0.5))
    of_variance = call("Mul", of_rstd, call("PowTensorScalar", rstd, equal(3)))
    doubled = call("Muls", call("PowTensorScalar", wide, equal(1)), equal(2))
    indirect = maybe_cast(call("Mul", call("Divs", through(View, of_variance)), doubled))
    # Without a cast between, autograd adds these to the gradient from x's other readers one by one.
    parts = total(one_of(direct, total(named("others"), direct)), indirect)
    return where(named("dx", maybe_cast(parts)), lambda dx, m: dx.dtype is m.x.dtype)


def _weight_gradient() -> Pattern:
    summed = call("ReduceSum", product(maybe_cast(named("dy")), maybe_cast(named("normed"))))
    gradient = named("dweight", one_of(cast(through(Reshape, summed)), summed))
    return where(gradient, lambda given, m: given.dtype is m.weight.dtype)


def _weight(m: Match) -> tuple[Value, str]:
    """With its name in the line to write."""
    if not m.has("weight"):
        return full(m.x.shape[-1:], 1, m.x.dtype), "ones"
    return m.weight, "weight"


def _rms_norm(model: Model, m: Match) -> Rewrite:
    weight, name = _weight(m)
    y, rstd = make_results("aclnnRmsNorm", m.x, weight, m.eps)
    new = {m.y: y}
    if m.has("dx"):
        dx, dweight = make_results("aclnnRmsNormGrad", m.dy, m.x, rstd, weight)
        new[m.dx] = make_call("aclnnAdd", m.others, dx) if m.has("others") else dx
        if m.has("dweight"):
            new[m.dweight] = reshaped(as_dtype(dweight, weight.dtype), m.dweight.shape)
    text = f"use torch_npu.npu_rms_norm for the whole norm, with its input in {m.x.dtype}"
    text += "" if m.has("weight") else " and a buffer of ones"
    code = f"y = torch_npu.npu_rms_norm(x, {name}, {m.eps:.7g})[0]"
    return Rewrite(text, code, new, [] if m.has("weight") else [weight])


def _add_rms_norm(model: Model, m: Match) -> Rewrite:
    if model.backward:
        raise Rejected("torch_npu has no gradient for it")
    weight, name = _weight(m)
    y, rstd, x = make_results("aclnnAddRmsNorm", m.residual, m.branch, weight, m.eps)
    new = {m.x: x, **dict(zip(m.y.node.results, (y, rstd), strict=False))}
    text = "in inference, use torch_npu.npu_add_rms_norm for this sum and the norm that follows it"
    code = f"y, _, x = torch_npu.npu_add_rms_norm(residual, branch, {name}, {m.eps:.7g})"
    return Rewrite(text, code, new, [] if m.has("weight") else [weight], at=m.x.node)


_SUM = named("x", call("Add", named("residual"), named("branch"), equal(1)))
_NORM_OF_SUM = one_of(_norm(_SUM), call("RmsNorm", _SUM, named("weight"), named("eps")))

FUSIONS = (
    Fusion(
        "npu_rms_norm", _ENDS, _norm(named("x")), _rms_norm, (_input_gradient(), _weight_gradient())
    ),
    Fusion("npu_add_rms_norm", f"{_ENDS} RmsNorm", _NORM_OF_SUM, _add_rms_norm),
)
