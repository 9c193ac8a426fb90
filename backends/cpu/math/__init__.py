"""Transcendentals for the cpu back end, written in the exact core ops that its emitter has."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.backends.cpu.math.ops import Libm
from opgraph.ir import Node, Value
from opgraph.ir import dtypes as dt

_C_NAMES = {"Power": "pow", "Mod": "fmod"} | {
    name: name.lower()
    for name in ("Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tanh", "Erf", "Erfc", "Atan2")
}


def expand(node: Node) -> Sequence[Value] | None:
    """An override for `decompose`: the node in ops that the emitter has, or None."""
    if node.op.name not in _C_NAMES or node.result.dtype not in (dt.float32, dt.float64):
        return None
    wide = [operand.to(dt.float64) for operand in node.operands]
    return [Libm(*wide, function=_C_NAMES[node.op.name]).to(node.result.dtype)]
