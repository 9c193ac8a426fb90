"""Runs a program call by call on a back end and on `numpy`, to find the first that differs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from opgraph.ascend.storage import alone, described
from opgraph.driver.cache import Cache
from opgraph.driver.compiled import Compiled
from opgraph.driver.verify import mismatch, spare_inputs, widened
from opgraph.ir import Graph, Node, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import Array
from opgraph.ir.repeats import form_of
from opgraph.l0.core.casts import Cast
from opgraph.l0.decompose import evaluate_node
from opgraph.l0.families.layout import Empty, ViewCopy
from opgraph.l0.families.pool import MaxPoolWithArgmaxV1
from opgraph.lowering.program import Call, lower_call, lower_program

# For the least precise float type among a call's tensors. Eight units of rounding for the half
# types, since the chip computes some of their work without widening it.
TOLERANCES = {dt.bfloat16: 2.0**-5, dt.float16: 2.0**-8, dt.float32: 1e-4, dt.float64: 1e-10}


@dataclass(frozen=True)
class Disagreement:
    what: str  # the call and its source line
    output: int
    index: tuple[int, ...]
    expected: object
    found: object
    count: int
    tolerance: float

    def __str__(self) -> str:
        return (
            f"{self.what} departs: output {self.output}{list(self.index)} is {self.found!r},"
            f" expected {self.expected!r}; {self.count} elements are beyond the tolerance of"
            f" {self.tolerance:.3g}"
        )


def first_difference(
    graph: Graph, tensors: Sequence[Array], backend: str, slack: float = 1.0
) -> Disagreement | None:
    """Each call gets `numpy`'s results of the calls before it, so that errors do not add up.

    Then the optimized program must agree with the program as written, both on the back end.
    """
    reference = Compiled(graph, "numpy", optimize=False)
    inputs = reference.inputs(tensors)
    if graph.program is None:
        return _compare("the graph", reference, Compiled(graph, backend), inputs, slack)[0]
    known = dict(zip(graph.inputs, inputs, strict=True))
    names = {value: str(size) for size, value, _ in graph.program.data_sizes}
    sizes: dict[str, int] = {}
    compiled: Cache[list[Compiled]] = Cache(256)  # layers repeat their calls
    for node in graph.program.nodes:
        operands = [known[operand] for operand in node.operands]
        sized = alone(node).at(sizes).nodes[-1] if sizes else node
        if node.op is Call:
            form = described(node), form_of(sized, sized.operands)
            plain, tested = compiled.get(form, partial(_compiled_alone, sized, backend))
            difference, results = _compare(described(node), plain, tested, operands, slack)
            if difference:
                return difference
        else:
            results = evaluate_node(sized, operands)
        known.update(zip(node.results, results, strict=True))
        sizes.update({names[value]: int(known[value]) for value in node.results if value in names})
    documented = lower_program(graph.program) if graph.is_optimized else graph
    as_written, optimized = Compiled(documented, backend, optimize=False), Compiled(graph, backend)
    return _compare("the optimized program", as_written, optimized, inputs, slack)[0]


def _compiled_alone(call: Node, backend: str) -> list[Compiled]:
    single = lower_program(alone(call))
    return [Compiled(single, name, optimize=False) for name in ("numpy", backend)]


def _outputs(compiled: Compiled, given: Sequence[Array]) -> list[Array]:
    inputs = spare_inputs(compiled.graph, given)
    return [*compiled.run(inputs), *(inputs[i] for i in compiled.graph.written_inputs)]


def _compare(
    what: str, reference: Compiled, tested: Compiled, inputs: Sequence[Array], slack: float
) -> tuple[Disagreement | None, list[Array]]:
    expected = _outputs(reference, inputs)
    dtypes = {dt.as_dtype(array.dtype).real for array in (*inputs, *expected)}
    loosest = slack * max(TOLERANCES.get(dtype, 0) for dtype in (dt.bool_, *dtypes))
    program = reference.graph.without_written_results().program
    unspecified = _unspecified(program) if program else set()
    for number, (wanted, found) in enumerate(zip(expected, _outputs(tested, inputs), strict=True)):
        if number in unspecified:
            continue
        if wanted.shape != found.shape:
            return Disagreement(
                f"the shape in {what}", number, (), wanted.shape, found.shape, found.size, 0
            ), expected
        tolerance = loosest if dt.as_dtype(wanted.dtype) in dt.INEXACT else 0
        wrong = mismatch(wanted, found, tolerance, tolerance and tolerance * _scale(wanted))
        if wrong.any():
            index = tuple(map(int, np.argwhere(wrong)[0]))
            values = wanted[index].item(), found[index].item()
            return Disagreement(what, number, index, *values, int(wrong.sum()), tolerance), expected
    return None, expected


def _unspecified(program: Graph) -> set[int]:
    """The numbers of the outputs whose contents CANN leaves to the chip, such as a pooling mask."""
    values: set[Value] = set()
    for node in program.nodes:
        if node.op is Call:
            pairs = zip(node.results, lower_call(node).stored, strict=True)
            values.update(result for result, stored in pairs if _is_private(stored.value))
        elif values.intersection(node.operands):
            values.update(node.results)
    return {number for number, value in enumerate(program.outputs) if value in values}


def _is_private(stored: Value) -> bool:
    while stored.op in (ViewCopy, Cast):
        stored = stored.node.operands[0]
    return stored.op is Empty or (stored.op is MaxPoolWithArgmaxV1 and stored.index == 1)


def _scale(array: Array) -> float:
    """The median magnitude. A sum that cancels is only as exact as its neighbours are."""
    magnitudes = np.abs(widened(array))
    finite = magnitudes[np.isfinite(magnitudes)]
    return float(np.median(finite)) if finite.size else 0.0
