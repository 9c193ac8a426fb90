"""Losses: a pointwise term, and by `reduction` its mean or sum over all elements."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opgraph.ir import GraphError, Kind, Value
from opgraph.l0.accumulate import mean, reduce
from opgraph.l0.declare import compound


def _kind(attrs: Mapping[str, Any]) -> Kind:
    return Kind.POINTWISE if attrs["reduction"] == "none" else Kind.REDUCE


def _reduced(terms: Value, reduction: str) -> Value:
    match reduction:
        case "none":
            return terms
        case "mean":
            return mean(terms, keepdims=False)
        case "sum":
            return reduce(terms, "sum", keepdims=False)
    raise GraphError(f"reduction is {reduction!r}; expected 'none', 'mean' or 'sum'")


@compound(_kind)
def LpLoss(x: Value, target: Value, *, p: int, reduction: str) -> Value:
    if p != 1:
        raise GraphError(f"p is {p}; expected 1")
    return _reduced(abs(x - target), reduction)
