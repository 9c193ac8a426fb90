"""Gradients of activations."""

from __future__ import annotations

from opgraph.ir import dtypes as dt
from opgraph.l0.activation_grad import HardSigmoidGrad
from opgraph.lowering.checks import promote, same_shape
from opgraph.lowering.operands import Out, Tensor
from opgraph.lowering.registry import api


@api("aclnnHardsigmoidBackward", "hardsigmoid_backward", {"gradOutput self": dt.CORE_FLOATS})
def hardsigmoid_backward(gradOutput: Tensor, self: Tensor, out: Out) -> None:
    """gradOutput / 6 where -3 < self < 3, and 0 elsewhere."""
    dtype = promote(gradOutput, self)
    same_shape(gradOutput, self)
    alpha = dt.float32.convert(1 / 6)
    out.store(HardSigmoidGrad(gradOutput.load(dtype), self.load(dtype), alpha=alpha, beta=0.5))
