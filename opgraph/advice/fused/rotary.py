"""Rotary embeddings: x * cos + rotated(x) * sin."""

from __future__ import annotations

from functools import partial

from opgraph.advice.edits import Model, as_dtype, is_columns, make_call, make_results
from opgraph.advice.fusions import Fusion, Rewrite
from opgraph.advice.patterns import (
    Match,
    Pattern,
    anything,
    call,
    listed,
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
from opgraph.l0.core.views import Reshape, Update, View, reshaped, unsqueeze

_HALF, _INTERLEAVE = 0, 1  # the API's modes
_RANK = 4  # of its tensors


def _embedding(rotated: Pattern) -> Pattern:
    summed = total(product(named("x"), named("cos")), product(rotated, named("sin")))
    return where(maybe_cast(summed), lambda y, m: y.spec.dense() == m.x.spec.dense())


def _swapped(api: str) -> Pattern:
    """(-second, first), joined along the last axis."""
    parts = listed(call("Neg", named("second")), named("first"))
    return where(call(api, parts, named("axis")), lambda given, m: m.axis in (-1, given.ndim - 1))


def _gradient() -> Pattern:
    part = through(View, product(named("dy"), named("sin")))
    negated = call("Neg", part)
    placed = [through(Update, call("Copy", anything, x), operand=1) for x in (negated, part)]
    rotated = one_of(total(*placed), call("Cat", listed(part, negated)))
    dx = named("dx", total(rotated, product(named("dy"), named("cos"))))
    return where(dx, lambda given, m: given.shape == m.x.shape)


def _rotary_mul(mode: int, model: Model, m: Match) -> Rewrite:
    x, half = m.x, m.first.shape[-1]
    start, step = (half, 1) if mode == _HALF else (1, 2)
    is_split = is_columns(m.first, x, 0, half, step) and is_columns(m.second, x, start, half, step)
    if x.ndim not in (3, _RANK) or x.shape[-1] != 2 * half or not is_split:
        raise Rejected("the rotated tensor is not made of x's halves")
    tables = [_padded(as_dtype(table, x.dtype)) for table in (m.cos, m.sin)]
    y = make_call("aclnnRotaryPositionEmbeddingV2", _padded(x), *tables, mode, None)
    new = {m.y: reshaped(y, x.shape)}
    if m.has("dx"):
        gradient = "aclnnRotaryPositionEmbeddingGrad"
        dx, *_ = make_results(gradient, _padded(m.dy), *tables, _padded(x), mode)
        new[m.dx] = reshaped(dx, x.shape)
    arguments = ["x", *(name + "[None]" * (x.ndim - m.names[name].ndim) for name in ("cos", "sin"))]
    arguments += ['"interleave"'] if mode == _INTERLEAVE else []
    text = "use torch_npu.npu_rotary_mul for the rotation, both products and their sum"
    return Rewrite(text, f"y = torch_npu.npu_rotary_mul({', '.join(arguments)})", new)


def _padded(x: Value) -> Value:
    return unsqueeze(x, range(_RANK - x.ndim))


_ENDS = "Add Copy Cast"
_BY_HALVES = _embedding(_swapped("Cat"))
_BY_PAIRS = _embedding(through(Reshape, _swapped("Stack")))

FUSIONS = (
    Fusion("npu_rotary_mul", _ENDS, _BY_HALVES, partial(_rotary_mul, _HALF), [_gradient()]),
    Fusion("npu_rotary_mul_interleave", _ENDS, _BY_PAIRS, partial(_rotary_mul, _INTERLEAVE)),
)
