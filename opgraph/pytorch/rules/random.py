"""Random draws.

What runs uses the APIs that take their seed in a tensor, as torch_npu does when it captures a
graph. Draws that have no such API are made of those. torch_npu's own calls pass numbers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from opgraph.ir import DType, Shape
from opgraph.ir import dtypes as dt
from opgraph.lowering.apis.random import mask_bytes
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.generator import next_stream
from opgraph.pytorch.operation import NoApi, Operation, Rule, cast


def shown_stream(op: Operation) -> tuple[int, int]:
    """A seed and an offset for a call that is only shown. No two draws get the same."""
    return 0, 4 * len(op.tracer.steps)


def draw(op: Operation, api: str, *inputs: Any, after: Sequence[Any] = ()) -> Any:
    """The API takes `inputs`, its seed and offset, and then `after`."""
    if op.get("generator") is not None:
        raise NoApi("a graph has its own generator; call it without one")
    if op.keeps_values:
        return op.call(f"{api}Tensor", *inputs, *next_stream(op.tracer), *after)
    return op.call(api, *inputs, *shown_stream(op), *after)


def _destination(op: Operation) -> Traced:
    return op.empty() if op.destination is None else op.destination


def _fractions(op: Operation, shape: Shape, dtype: DType) -> Any:
    return draw(op, "InplaceUniform", op.tracer.empty(shape, dtype), 0.0, 1.0)


def _complex(op: Operation, api: str, *numbers: float) -> Any:
    parts = [draw(op, api, op.tracer.empty(op.shape, op.dtype.real), *numbers) for _ in range(2)]
    return op.call("Complex", *parts)


def _uniform(op: Operation) -> Any:
    bounds = op.get("from", 0), op.get("to", 1)
    if op.dtype.is_complex:
        return _complex(op, "InplaceUniform", *bounds)
    return draw(op, "InplaceUniform", _destination(op), *bounds)


def _normal(op: Operation) -> Any:
    mean, std = op.get("mean", 0), op.get("std", 1)
    if isinstance(mean, Traced) or isinstance(std, Traced):
        return cast(draw(op, "InplaceNormal", op.empty(), 0, 1) * std + mean, op.dtype)
    if op.dtype.is_complex:
        return _complex(op, "InplaceNormal", mean, std * math.sqrt(0.5))
    return draw(op, "InplaceNormal", _destination(op), mean, std)


def _integers(low: str, high: str, op: Operation) -> Any:
    """With no upper bound, all integers up to the first gap in the type."""
    dtype = op.dtype
    largest = 2**dtype.precision if dtype.precision else min(int(dtype.max), dt.int64.max - 1)
    bounds = op.get(low, 0), op.get(high, largest + 1)
    if any(isinstance(bound, Traced) for bound in bounds):
        raise NoApi("the API takes its bounds as numbers")
    return draw(op, "InplaceRandom", _destination(op), *bounds)


def _multinomial(op: Operation) -> Any:
    return draw(op, "Multinomial", *op.values[:3])


def _bernoulli(op: Operation) -> Any:
    prob = op.get("p", op.x)
    if not isinstance(prob, Traced) and not 0 <= prob <= 1:
        raise NoApi(f"p is {prob}; expected a number from 0 to 1")
    return cast(_fractions(op, op.shape, dt.float32) < _in_float32(prob), op.dtype)


def _in_float32(prob: Any) -> Any:
    return cast(prob, dt.float32) if isinstance(prob, Traced) else prob


def _exponential(op: Operation) -> Any:
    """The lower bound keeps the logarithm finite, and the upper one keeps the result above 0."""
    if not op["lambd"] > 0:
        raise NoApi(f"lambd is {op['lambd']}; expected a number above 0")
    dtype = op.dtype.widened
    empty = op.tracer.empty(op.shape, dtype)
    unit = draw(op, "InplaceUniform", empty, 2.0 ** -(dtype.precision + 1), 1)
    return cast(op.call("Log", unit) * (-1 / op["lambd"]), op.dtype)


def _randperm(op: Operation) -> Any:
    keys = draw(op, "InplaceRandom", op.tracer.empty(op.shape, dt.int64), 0, 2**62)
    return cast(op.call("Argsort", keys), op.dtype)


def _rrelu_and_noise(op: Operation) -> Any:
    x, lower, upper = op.x, op["lower"], op["upper"]
    if not op["training"]:
        return op.call("LeakyRelu", x, (lower + upper) / 2), op["noise"]
    slopes = draw(op, "InplaceUniform", op.empty(), lower, upper)
    noise = op.call("SWhere", x <= 0, slopes, op.tensor(1, op.dtype))
    return x * noise, noise


def _rrelu(op: Operation) -> Any:
    result, noise = _rrelu_and_noise(op)
    if op["training"]:
        op["noise"][...] = noise
    return result


def _native_dropout(op: Operation) -> Any:
    """Its mask is `bernoulli`'s, since checkpointing may draw one in the place of the other."""
    prob = 0 if op["train"] is False else op["p"]
    kept = _fractions(op, op.shape, dt.float32) < 1 - prob
    return _scaled_by_mask(op.x, kept, 1 / (1 - prob) if prob < 1 else 0), kept


def _scaled_by_mask(x: Traced, kept: Any, scale: float) -> Any:
    wide = x.spec.dtype.widened
    return cast(cast(x, wide) * cast(kept, wide) * scale, x.spec.dtype)


RULES: dict[str, Rule] = {
    **dict.fromkeys(("uniform", "rand", "rand_like"), _uniform),
    **dict.fromkeys(("normal", "normal_functional", "randn", "randn_like"), _normal),
    **dict.fromkeys(("randint", "randint_like"), partial(_integers, "low", "high")),
    "random": partial(_integers, "from", "to"),
    "multinomial": _multinomial,
    "bernoulli": _bernoulli,
    "exponential": _exponential,
    "randperm": _randperm,
    "rrelu_with_noise": _rrelu,
    "rrelu_with_noise_functional": _rrelu_and_noise,
    "native_dropout": _native_dropout,
    "native_dropout_backward": lambda op: _scaled_by_mask(*op.values),
}


def _shown_bernoulli(op: Operation) -> Any:
    prob = op.get("p", op.x)
    api = "InplaceBernoulliTensor" if isinstance(prob, Traced) else "InplaceBernoulli"
    return op.call(api, _destination(op), prob, *shown_stream(op))


def _shown_exponential(op: Operation) -> Any:
    x = draw(op, "InplaceUniform", _destination(op), 0, 1)
    if op.dtype is dt.float64:
        op.call("InplaceLog", op.call("InplaceMuls", op.call("InplaceSubs", x, 1.0), -1.0))
        return op.call("Adds", op.call("InplaceDivs", x, -op["lambd"]), 2.0**-1022)
    top = 1 - 2.0**-op.dtype.precision
    op.call("InplaceAdds", op.call("InplaceNeg", x), 1.0)
    op.call("InplaceMaskedFillScalar", x, op.call("GeScalar", x, top), top)
    return op.call("InplaceMuls", op.call("InplaceLog", x), -1 / op["lambd"])


def _shown_rrelu(op: Operation) -> Any:
    if op.target is None:
        return op.call("RReluWithNoise", *op.values[:5], *shown_stream(op), out=op.destination)
    return op.call("InplaceRReluWithNoise", *op.values[:5], *shown_stream(op))[0]


def _masked(op: Operation) -> Any:
    mask = op.call("DropoutGenMaskV2", op.shape, op["p"], *shown_stream(op), op.dtype)
    op.saved["mask"] = mask
    return op.call("DropoutDoMask", op.x, mask, op["p"])


def _shown_dropout(op: Any) -> Any:
    if not (op["train"] and op["p"]):
        return op.x
    if op.operator._schema.is_mutable or op["p"] == 1:
        raise NoApi("torch_npu runs it as PyTorch's parts")
    return _masked(op)


def _shown_native_dropout(op: Operation) -> Any:
    """The mask that torch_npu returns is one of bits, for which an empty one stands."""
    mask = op.tracer.empty(op.shape, dt.bool_)
    if op["train"] is False or not op["p"]:
        return op.call("InplaceCopy", op.empty(), op.x), op.call("InplaceOne", mask)
    if op["p"] == 1:
        return op.call("InplaceZero", op.empty()), op.call("InplaceZero", mask)
    return _masked(op), mask


def _shown_dropout_backward(op: Operation) -> Any:
    mask = op.saved.get("mask", op.tracer.empty((mask_bytes(op.shape),), dt.uint8))
    return op.call("DropoutDoMask", op.x, mask, 1 - 1 / op["scale"] if op["scale"] else 1)


TORCH_NPU_RULES: dict[str, Rule] = {
    "bernoulli": _shown_bernoulli,
    "exponential": _shown_exponential,
    "randperm": lambda op: op.call("Randperm", op["n"], *shown_stream(op), out=_destination(op)),
    "rrelu_with_noise": _shown_rrelu,
    "dropout": _shown_dropout,
    "native_dropout": _shown_native_dropout,
    "native_dropout_backward": _shown_dropout_backward,
}
