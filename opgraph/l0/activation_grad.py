"""Gradients of activations."""

from __future__ import annotations

from opgraph.ir import Value
from opgraph.ir import dtypes as dt
from opgraph.l0.arithmetic import SelectV2
from opgraph.l0.declare import pointwise


@pointwise(exact=True)
def HardSigmoidGrad(grad: Value, x: Value, *, alpha: float, beta: float) -> Value:
    """A select, so that a NaN or infinite gradient outside the slope gives 0."""
    low, high = dt.float32.convert(-beta / alpha), dt.float32.convert((1 - beta) / alpha)
    return SelectV2((x > low) & (x < high), grad * alpha, 0)
