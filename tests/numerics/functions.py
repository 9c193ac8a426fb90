"""The transcendental functions, PyTorch's form of each, and how errors are measured."""

from functools import partial

import numpy as np
import torch

import opgraph as og
from opgraph import l0
from opgraph.backends.cpu.math import expand
from opgraph.ir import Graph, Input
from opgraph.l0.decompose import decompose, evaluate

torch.set_num_threads(1)

_PLAIN = """Exp Exp2 Expm1 Log Log1p Rsqrt Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh
Atanh Erf Erfc Erfinv Lgamma Digamma Sinc"""
UNARY = {name.lower(): getattr(l0, name) for name in _PLAIN.split()} | {
    "log2": partial(l0.Log, base=2),
    "log10": partial(l0.Log, base=10),
    "logit": lambda x: l0.Logit(x, -1),
}
BINARY = {"pow": l0.Power, "atan2": l0.Atan2, "fmod": l0.Mod}
FUNCTIONS = UNARY | BINARY
_FOR_COMPLEX = {"sqrt": l0.Sqrt, "abs": l0.ComplexAbs, "divide": l0.RealDiv}


def graph_of(name, *arrays):
    inputs = [Input(spec=og.spec(x), name=f"x{index}") for index, x in enumerate(arrays)]
    return Graph.of(inputs, [(FUNCTIONS | _FOR_COMPLEX)[name](*inputs)])


def run(name, *arrays, on):
    """`on` is a back end, or "unfused": the cpu's formulas as a processor without FMA runs them."""
    graph = graph_of(name, *arrays)
    if on == "unfused":
        return evaluate(decompose(graph, expand), arrays)[0]
    return og.compile(graph, backend=on)(*arrays)


def _sinc(x):
    whole = x.round()  # PyTorch's own rounds pi * x, which loses everything for a large x
    sine = torch.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2))
    return torch.where(x == 0, 1, torch.where(sine == 0, 0, sine / (np.pi * x)))


def _digamma(x):
    cotangent = 1 / torch.tan(np.pi * (x - x.round()))  # likewise, near the poles
    return torch.where(
        (x < 0) & (x != x.round()), (1 - x).digamma() - np.pi * cotangent, x.digamma()
    )


def in_float64(name, *arrays):
    function = {"sinc": _sinc, "digamma": _digamma}.get(name, getattr(torch, name))
    with np.errstate(invalid="ignore"):  # signalling NaNs
        return function(*[torch.from_numpy(x.astype(np.float64)) for x in arrays]).numpy()


def ulp_errors(found, exact):
    """In last places of `found`'s type. A wrong NaN, infinity or sign of zero is infinite."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(found.dtype)
        top_binade = np.finfo(found.dtype).max / 1.5
        errors = np.abs(found - exact) / np.spacing(np.minimum(np.abs(rounded), top_binade))
    errors[np.isnan(errors)] = np.inf
    errors[(np.isinf(found) & (found == rounded)) | (np.isnan(found) & np.isnan(exact))] = 0
    errors[(found == 0) & (exact == 0) & (np.signbit(found) != np.signbit(exact))] = np.inf
    return errors
