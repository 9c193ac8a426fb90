"""Tests that two graphs compute the same, by running both."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgraph import backends
from opgraph.ascend.model import with_sizes
from opgraph.driver import stages
from opgraph.driver.cache import Cache
from opgraph.driver.sizes import OutOfMemory
from opgraph.ir import DType, Graph, GraphError, Number, TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Array
from opgraph.l0.core.casts import cast_array
from opgraph.l0.core.sources import Constant
from opgraph.l0.core.structural import IndexOutOfRange
from opgraph.passes.analysis.edge_values import differ, edge_values, special_values

_ELEMENTS_WANTED = 2048  # of each input and kind of value; small tensors take several runs
_MOST_RUNS = {"special": 64, "edge": 256, "plain": 16, "index": 16, "bits": 32}


@dataclass(frozen=True, repr=False)
class Difference:
    """The first element in which two graphs differ, and the inputs that show it."""

    output: str
    index: tuple[int, ...]
    before: Number
    after: Number
    inputs: Mapping[str, Array]
    operands: Mapping[str, Number]  # at the same index, of the inputs that broadcast to the output

    def __repr__(self) -> str:
        where = ", ".join(f"{name} = {value!r}" for name, value in self.operands.items())
        found = f"{self.output}{list(self.index)} was {self.before!r} and is now {self.after!r}"
        return f"{found}, where {where}" if where else found


def verify(
    before: Graph,
    after: Graph,
    backend: str = "numpy",
    *,
    rtol: float = 0.0,
    atol: float = 0.0,
    sizes: Mapping[str, int] | None = None,
    seed: int = 0,
) -> Difference | None:
    """Run both graphs as they are on edge and random inputs, and give the first difference.

    Without a tolerance, bits are compared; all NaNs count as equal. None is evidence, not proof.
    """
    if not (isinstance(before, Graph) and isinstance(after, Graph)):
        raise GraphError("verify takes two graphs; see og.trace and og.optimize")
    if _interface(before) != _interface(after):
        raise GraphError(f"the graphs take and give {_interface(before)} and {_interface(after)}")
    sizes = {n: x for n, x in with_sizes(before, sizes or {})[1].items() if n in before.input_names}
    before, after = (graph.at(sizes) if sizes else graph for graph in (before, after))
    run_before, run_after = (_runner(graph, backend) for graph in (before, after))
    compared, refusal = 0, None
    for inputs in _trials(before, np.random.default_rng(seed)):
        try:
            expected = run_before(inputs)
        except (IndexOutOfRange, stages.SizesDoNotFit, OutOfMemory) as error:
            refusal = str(error)
            continue
        compared += 1
        found = run_after(inputs)
        for name in expected:
            if expected[name].shape != found[name].shape:
                old, new = np.array(expected[name].shape), np.array(found[name].shape)
                return _difference(before, inputs, f"{name}'s shape", old != new, old, new)
            wrong = mismatch(expected[name], found[name], rtol, atol)
            if wrong.any():
                return _difference(before, inputs, name, wrong, expected[name], found[name])
    if not compared:
        raise GraphError(f"nothing was compared, as every input tried is refused: {refusal}")
    return None


def _interface(graph: Graph) -> str:
    inputs, outputs = (
        ", ".join(str(value.spec.dense()) for value in values)
        for values in (graph.inputs, graph.outputs)
    )
    written = list(graph.written_inputs)
    return f"({inputs}) -> ({outputs})" + f", writing inputs {written}" * bool(written)


def spare_inputs(graph: Graph, given: Sequence[Array]) -> list[Array]:
    """`given`, with copies of those that the graph writes."""
    return [array.copy() if i in graph.written_inputs else array for i, array in enumerate(given)]


def _runner(graph: Graph, backend: str) -> Callable[[Sequence[Array]], dict[str, Array]]:
    """A function that gives the results, and each input that is written."""
    executable = stages.prepare(graph, backend)
    plans: Cache[backends.Plan] = Cache(1)

    def run(given: Sequence[Array]) -> dict[str, Array]:
        inputs = spare_inputs(graph, given)
        plan = plans.get(tuple([x.strides for x in inputs]), lambda: executable.plan(inputs, {}))
        outputs = {f"result {index}": result for index, result in enumerate(plan.run(inputs))}
        written = {graph.inputs[i].node.attrs["name"]: inputs[i] for i in graph.written_inputs}
        return outputs | written

    return run


def mismatch(expected: Array, found: Array, rtol: float, atol: float) -> Array:
    if not (rtol or atol):
        return differ(expected, found)
    with np.errstate(all="ignore"):
        return np.asarray(~np.isclose(widened(found), widened(expected), rtol, atol, True))


def widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _difference(
    graph: Graph, inputs: Sequence[Array], output: str, wrong: Array, expected: Array, found: Array
) -> Difference:
    index = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    named = {value.node.attrs["name"]: x for value, x in zip(graph.inputs, inputs, strict=True)}
    operands = {
        name: x[index[len(index) - x.ndim :]].item()
        for name, x in named.items()
        if x.shape == wrong.shape[max(0, wrong.ndim - x.ndim) :]
    }
    return Difference(output, index, expected[index].item(), found[index].item(), named, operands)


def _trials(graph: Graph, random: np.random.Generator) -> Iterator[list[Array]]:
    """Inputs of each kind of value in turn. The graph's own weights stay as they are."""
    constants = list(dict.fromkeys(x.attrs["value"] for x in graph.nodes if x.op is Constant))
    free = {i: value.spec for i, value in enumerate(graph.inputs) if i not in graph.weights}
    largest = max([int(spec.size) for spec in free.values()], default=0) or _ELEMENTS_WANTED
    for kind, most in _MOST_RUNS.items():
        runs = min(-(-_ELEMENTS_WANTED // largest), most)
        drawn = {
            position: _draw(kind, TensorSpec((runs, *spec.shape), spec.dtype), constants, random)
            for position, spec in free.items()
        }
        for run in range(runs):
            inputs = {position: values[run, ...] for position, values in drawn.items()}
            yield [array for _, array in sorted({**graph.weights, **inputs}.items())]


def _draw(
    kind: str, spec: TensorSpec, constants: list[Number], random: np.random.Generator
) -> Array:
    dtype, size = spec.dtype, int(spec.size)
    shape: Any = spec.shape
    if kind in ("special", "edge"):
        pool = special_values(dtype) if kind == "special" else edge_values(dtype)
        thresholds = np.array([dtype.convert(number) for number in constants], dtype.numpy)
        pool = np.concatenate([pool, np.unique(thresholds)])
        values = random.permutation(np.resize(random.permutation(pool), size))
    elif kind == "bits" and dtype is not dt.bool_:
        values = np.frombuffer(random.bytes(size * dtype.itemsize), dtype.numpy).copy()
    elif dtype is dt.bool_ or (kind == "index" and dtype.is_integer):
        values = random.integers(0, 2, size).astype(dtype.numpy)
    elif kind == "index" and dtype.is_float:  # as valid weights for Multinomial
        values = abs(_plain(dtype, size, random))
    else:
        values = _plain(dtype, size, random)
    return values.reshape(shape)


def _plain(dtype: DType, size: int, random: np.random.Generator) -> Array:
    values = 3 * random.standard_normal(size * (1 + dtype.is_complex))
    return cast_array(values.view(complex) if dtype.is_complex else values, dtype=dtype).copy()
