"""Transcendentals for the cpu back end, written in the exact core ops that codegen has.

float32 is always vector code. So is float64, but for the few functions left to the C library.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from opgraph.backends.cpu.math import circular, exponential, logarithm, remainder
from opgraph.backends.cpu.math.ops import Libm, MulAdd
from opgraph.ir import Node, Primitive, Value
from opgraph.ir import dtypes as dt
from opgraph.l0.complex_parts import in_real_parts
from opgraph.l0.core import transcendental as core
from opgraph.l0.core.arithmetic import Abs, Equal, Mod, Neg, NotEqual
from opgraph.l0.core.casts import Bitcast
from opgraph.l0.core.views import broadcast_to
from opgraph.l0.families.binary import Gcd
from opgraph.l0.families.special import NormalCdf
from opgraph.l0.families.trigonometric import Tan
from opgraph.passes.analysis.patterns import constant_of


def _change_sign_bit(node: Node) -> Value:
    """Neg or Abs of a half type, which need not be widened and rounded again."""
    bits = Bitcast(*node.operands, dtype=dt.int16)
    changed = bits ^ dt.int16.min if node.op is Neg else bits & dt.int16.max
    return Bitcast(changed, dtype=node.result.dtype)


def _compare_magnitude_bits(node: Node) -> Value:
    """Whether a half type equals 0, or differs from it, likewise."""
    return node.op(Bitcast(node.operands[0], dtype=dt.int16) & dt.int16.max, 0)


_VECTOR_FORMS: dict[Primitive, Callable[..., Value]] = {
    core.Polynomial: partial(core.horner, multiply_add=MulAdd),
    core.Exp: exponential.exp,
    core.Exp2: exponential.exp2,
    core.Expm1: exponential.expm1,
    core.Tanh: exponential.tanh,
    core.Erf: exponential.erf,
    core.Erfc: exponential.erfc,
    core.Log: logarithm.log,
    core.Log1p: logarithm.log1p,
    core.Power: logarithm.power,
    core.Sin: circular.sin,
    core.Cos: circular.cos,
    Tan: circular.tan,
    core.Atan2: circular.atan2,
    Mod: remainder.fmod,
}
# Their vector forms are fitted to float32, or lean on a wider type.
_FLOAT64_IN_LIBM = {core.Erf: "erf", core.Erfc: "erfc", core.Power: "pow", Mod: "fmod"}


def expand(node: Node) -> Sequence[Value] | None:
    """An `Override`: the node one step nearer to the ops that codegen has, or None."""
    if node.op is Gcd:
        return node.results  # codegen has a loop for it
    if (parts := in_real_parts(node)) is not None:
        return [parts]
    if node.op in (Neg, Abs) and node.result.dtype.is_half:
        return [_change_sign_bit(node)]
    is_half_test = node.op in (Equal, NotEqual) and node.operands[0].dtype.is_half
    if is_half_test and constant_of(node.operands[1]) == 0:
        return [broadcast_to(_compare_magnitude_bits(node), node.result.shape)]
    if node.op is NormalCdf and node.result.dtype is dt.float32:
        return [exponential.normal_cdf(*node.operands)]
    if node.op not in _VECTOR_FORMS or node.result.dtype not in (dt.float32, dt.float64):
        return None
    if node.result.dtype is dt.float64 and node.op in _FLOAT64_IN_LIBM:
        return [Libm(*node.operands, function=_FLOAT64_IN_LIBM[node.op])]
    return [_VECTOR_FORMS[node.op](*node.operands, **node.attrs)]
