"""Computes small tensors during import, so that arithmetic on shapes becomes sizes."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgraph.driver import stages
from opgraph.ir import Dim, Expr, GraphError, dims
from opgraph.ir import dtypes as dt
from opgraph.ir.structure import leaves, map_leaves
from opgraph.lowering.tracing.traced import Traced
from opgraph.onnx_import import sizes
from opgraph.onnx_import.operation import Operation, Rule
from opgraph.onnx_import.values import Known, Recorder

MAX_FOLDED = 1024  # elements
_MAX_EXACT_FACTOR = 64  # float32 holds its product with any size below 2**18
_HOLD_SIZES = {dt.int64, dt.int32, dt.float32, dt.float64}
# The operators that only pick from their first input; Concat picks from them all.
_MOVES = {"Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Split", "Squeeze"}
_MOVES |= {"Tile", "Transpose", "Unsqueeze"}


def _less(a: Dim, b: Dim) -> Dim:
    """A truth is the size 0 or 1."""
    return dims.minimum(dims.maximum(b - a, 0), 1)


def _is_nonzero(a: Dim) -> Dim:
    return dims.minimum(abs(a), 1)


def _divide(a: Dim, b: Dim) -> Dim:
    """Toward zero."""
    signs = [-1 if sizes.is_negative(size) else 1 for size in (a, b)]
    return math.prod(signs) * (signs[0] * a // (signs[1] * b))


_ON_SIZES: dict[str, Callable[..., Dim]] = {
    **{"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul},
    **{"Neg": operator.neg, "Abs": abs, "Min": dims.minimum, "Max": dims.maximum},
    **{"And": dims.minimum, "Or": dims.maximum, "Not": lambda a: 1 - a},
    **dict.fromkeys(("Floor", "Ceil", "Round"), lambda a: a),
    "Equal": lambda a, b: 1 - _is_nonzero(a - b),
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: _less(a, b + 1),
    "GreaterOrEqual": lambda a, b: _less(b, a + 1),
    "Where": lambda truth, a, b: b + truth * (a - b),
}
_REDUCTIONS = {"ReduceProd": "Mul", "ReduceSum": "Add", "ReduceMin": "Min", "ReduceMax": "Max"}


def fold(op: Operation, apply: Rule) -> list[Any] | None:
    """The operator's results, if they are small and follow from known inputs."""
    given = [x for x in op.inputs if x is not None]
    if given and isinstance(given[0], Traced) and given[0].handle in op.recorder.quotients:
        return _rounded(op, *op.recorder.quotients[given[0].handle])
    if not all(isinstance(x, Known) and x.array.size <= MAX_FOLDED for x in given):
        return None
    if not any(x.is_named for x in given):
        return _evaluate(op, apply)
    try:
        if op.name in _MOVES:
            return _move(op, apply)
        return _compute(op, given) or _fraction(op, apply, given)
    except GraphError:  # an expression has grown past the limits on sizes
        return None


def _evaluate(op: Operation, apply: Rule) -> list[Any] | None:
    """Runs the rule's calls on `numpy`, so that a folded value is the one that a run would give."""
    recorder = Recorder()
    results = apply(dataclasses.replace(op, recorder=recorder))
    tensors = [x for x in leaves(results) if not isinstance(x, Known | None)]
    made = [*tensors, *[handle for step in recorder.tracer.steps for handle in step.stored]]
    if any(x.spec.names or x.spec.size > MAX_FOLDED for x in made):
        return None
    graph = recorder.tracer.graph([x.handle for x in tensors])
    weights = list(graph.weights.values())
    arrays = iter(stages.prepare(graph, "numpy").plan(weights, {}).run(weights))

    def known(x: Any) -> Any:
        return x if isinstance(x, Known | None) else Known(np.array(next(arrays)), x.spec.dtype)

    return list(map_leaves(known, results))


def _move(op: Operation, apply: Rule) -> list[Any] | None:
    """Moves each element's number in its place."""
    count = len(op.inputs) if op.name == "Concat" else 1
    moved, others = op.inputs[:count], list(op.inputs[count:])
    if op.name == "Gather" and others[0].is_named and moved[0].array.size == 1:
        for index in others[0].array.flat:  # an exported model's way to check its sizes
            sizes.require_nonnegative(-index)
            sizes.require_nonnegative(index + 1)
        others = [Known.of(np.zeros(others[0].shape, int))]
    if any(x is not None and x.is_named for x in others):
        return None
    elements = np.concatenate([x.array.astype(object).ravel() for x in moved])
    places = np.split(np.arange(elements.size), np.cumsum([x.array.size for x in moved]))
    numbered = [Known(at.reshape(x.shape), dt.int64) for at, x in zip(places, moved, strict=False)]
    numbers = dataclasses.replace(op, inputs=numbered + others, dtypes=[dt.int64] * len(op.dtypes))
    results = _evaluate(numbers, apply)
    return results and [Known.of(elements[x.array], op.dtype) for x in results]


def _compute(op: Operation, given: Sequence[Known]) -> list[Any] | None:
    operands = list(map(_as_sizes, given))
    if any(x is None for x in operands) or op.dtype not in _HOLD_SIZES | dt.BOOL:
        return None
    if op.name in _REDUCTIONS and len(given[0].shape) == 1 and not op.get("noop_with_empty_axes"):
        total = functools.reduce(_ON_SIZES[_REDUCTIONS[op.name]], operands[0])
        return [Known.of([total] if op["keepdims"] else total, op.dtype)]
    function = _function_on_sizes(op)
    if function is None or np.broadcast(*operands).size > MAX_FOLDED:
        return None
    return [Known.of(np.frompyfunc(function, len(operands), 1)(*operands), op.dtype)]


def _function_on_sizes(op: Operation) -> Callable[..., Dim] | None:
    match op.name:
        case "Cast":
            return _is_nonzero if op.dtype is dt.bool_ else lambda size: size
        case "Div" if op.dtype.is_integer:
            return _divide
        case "Mod":
            return (lambda a, b: a - _divide(a, b) * b) if op["fmod"] else operator.mod
    return _ON_SIZES.get(op.name)


def _fraction(op: Operation, apply: Rule, given: Sequence[Known]) -> list[Any] | None:
    """Exporters write N // 2 as Floor(N / 2.0) or Floor(N * 0.5). The float stays a tensor."""
    if op.name not in ("Div", "Mul") or op.dtype not in _HOLD_SIZES or given[1].is_named:
        return None
    named, numbers = _as_sizes(given[0]), given[1].array.astype(float)
    if named is None or not (np.isfinite(numbers) & (numbers > 0)).all():
        return None
    top, bottom = np.frompyfunc(float.as_integer_ratio, 1, 2)(numbers)
    top, bottom = (bottom, top) if op.name == "Div" else (top, bottom)
    if np.max(top) > _MAX_EXACT_FACTOR:
        return None
    results: list[Any] = apply(op)
    op.recorder.quotients[results[0].handle] = named * top, bottom
    return results


def _rounded(op: Operation, dividends: Any, divisors: Any) -> list[Any] | None:
    roundings: dict[str, Any] = {"Floor": operator.floordiv, "Ceil": lambda a, b: -(-a // b)}
    function = _divide if op.name == "Cast" and op.dtype in dt.INDICES else roundings.get(op.name)
    return function and [Known.of(np.frompyfunc(function, 2, 1)(dividends, divisors), op.dtype)]


def _as_sizes(given: Known) -> Any:
    """The elements as Python's integers and expressions, or None if any is a fraction."""
    elements = given.array.ravel().tolist()
    if given.dtype.is_complex or not all(
        isinstance(x, Expr) or float(x).is_integer() for x in elements
    ):
        return None
    whole = [x if isinstance(x, Expr) else int(x) for x in elements]
    return np.array(whole, object).reshape(given.array.shape)
