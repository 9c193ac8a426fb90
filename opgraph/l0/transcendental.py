"""Pointwise core ops whose last bits may differ between back ends."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opgraph.ir import Primitive
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Array
from opgraph.l0.declare import core


def _function(
    name: str, reference: Callable[..., Any], dtypes: dt.DTypes = dt.FLOATS, arity: int = 1
) -> Primitive:
    def evaluate(*operands: Array) -> Array:
        # Dense float64 copies: NumPy picks other code, with other last bits, for other layouts.
        wide = np.result_type(operands[0], np.float64)
        dense = [np.array(operand, wide, order="C") for operand in np.broadcast_arrays(*operands)]
        return np.asarray(reference(*dense)).astype(operands[0].dtype)

    return core(name, arity, dtypes, evaluate, exact=False)


Exp = _function("Exp", np.exp, dt.INEXACT)
Expm1 = _function("Expm1", np.expm1)
Log = _function("Log", np.log, dt.INEXACT)
Log1p = _function("Log1p", np.log1p)
Sin = _function("Sin", np.sin, dt.INEXACT)
Cos = _function("Cos", np.cos, dt.INEXACT)
Tanh = _function("Tanh", np.tanh, dt.INEXACT)
Erf = _function("Erf", np.frompyfunc(math.erf, 1, 1))
Erfc = _function("Erfc", np.frompyfunc(math.erfc, 1, 1))
Atan2 = _function("Atan2", np.arctan2, arity=2)
# CANN's Pow also takes integers; this is its floating-point part.
Power = _function("Power", np.power, dt.INEXACT, arity=2)
