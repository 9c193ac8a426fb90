"""Pointwise functions and activations."""

from __future__ import annotations

import math

from opgraph import l0
from opgraph.ir import Node
from opgraph.ir import dtypes as dt

from .. import shapes
from ..accumulate import reduce
from ..arithmetic import remainder, where
from ..builder import Tensor
from ..rules import Site, direct, formula, in_float32, rule
from ..translate import define

_SAME_NAMES = ("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh")
direct({getattr(l0, name): name for name in _SAME_NAMES}, when=in_float32)


def _on_floats(node: Node, opset: int) -> bool:
    return node.operands[0].dtype.is_float


@formula(l0.IsInf)
def is_infinite(x: Tensor) -> Tensor:
    return x.apply("IsInf", dtype=dt.bool_)


@formula(l0.Sigmoid, when=_on_floats)
def sigmoid(x: Tensor) -> Tensor:
    """onnxruntime's Sigmoid is 0 below -18, and has few right digits well before that."""
    return ((-x).apply("Exp") + 1).apply("Reciprocal")


@formula(l0.Swish, when=in_float32)
def swish(x: Tensor, beta: Tensor) -> Tensor:
    return x * (x if beta.number == 1 else x * beta).apply("Sigmoid")


@formula(l0.Gelu, l0.GeluV2, when=in_float32)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """Below opset 20, in the spellings that onnxruntime fuses."""
    if x.builder.opset >= 20:
        return x.apply("Gelu", approximate=approximate)
    if approximate == "none":
        return x * 0.5 * ((x / math.sqrt(2)).apply("Erf") + 1)
    cubic = x + x.apply("Pow", 3) * 0.044715
    return x * 0.5 * ((cubic * math.sqrt(2 / math.pi)).apply("Tanh") + 1)


@rule(l0.Pows, when=in_float32)
def power(site: Site, x: Tensor, *, exponent: float) -> Tensor:
    """onnxruntime cubes by two products too, and looks for this node in a spelled-out GELU."""
    return x.apply("Pow", 3) if exponent == 3 else define(site, x)[0]


@rule(l0.LeakyRelu, when=in_float32)
def leaky_relu(site: Site, x: Tensor, slope: Tensor) -> Tensor:
    if slope.number is not None and 0 < slope.number < math.inf:
        return x.apply("LeakyRelu", alpha=slope.number)
    return define(site, x, slope)[0]


@rule(l0.SoftplusV2, when=in_float32)
def softplus(site: Site, x: Tensor, beta: Tensor, threshold: Tensor) -> Tensor:
    if beta.number == 1 and (threshold.number or 0) >= 17:  # from there on, the result is x
        return x.apply("Softplus")
    return define(site, x, beta, threshold)[0]


@formula(l0.LogSigmoid, when=in_float32)
def log_sigmoid(x: Tensor) -> Tensor:
    return -(-x).apply("Softplus")


@rule(l0.Gcd)
def gcd(site: Site, x: Tensor, y: Tensor) -> Tensor:
    """A Loop, where the definition unrolls Euclid's worst case."""
    builder, state = site.builder, (x.dtype, site.shape)

    def step(number: Tensor, going: Tensor, x: Tensor, y: Tensor) -> list[Tensor]:
        rest = remainder(x, y)
        unfinished = reduce(~rest.equals(0), combine="max", axes=tuple(range(rest.ndim)))
        return [shapes.reshape(unfinished, ()), where(y.equals(0), x, y), rest]

    formals = [(dt.int64, ()), (dt.bool_, ()), state, state]
    body = builder.subgraph([builder.input(*formal) for formal in formals], step)
    start = [shapes.expand(operand, site.shape) for operand in (x, y)]
    limits = [builder.constant(2 * x.dtype.bits), builder.constant(True, dt.bool_)]
    return abs(builder.add("Loop", limits + start, [state, state], body=body)[0])
