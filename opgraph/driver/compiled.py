"""A graph as a Python function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opgraph import backends
from opgraph.driver import stages, torch_tensors
from opgraph.driver.arguments import match_arguments
from opgraph.driver.cache import Cache
from opgraph.driver.shortcuts import Route, Shortcuts, key_describes, packaged
from opgraph.driver.sizes import (
    COMPILED,
    require_layouts,
    require_memory,
    solve_sizes,
)
from opgraph.ir import Graph, GraphError, TensorSpec
from opgraph.ir.collector import collector_paused
from opgraph.ir.errors import not_a_graph
from opgraph.ir.graph import Array
from opgraph.l0.core.views import overlaps_itself
from opgraph.lowering.errors import READ_ONLY, AclnnError, Meaningless, TraceError, refusing_as
from opgraph.lowering.signatures.api import WrongArguments
from opgraph.lowering.tracing import arrays
from opgraph.lowering.tracing.overlap import overlapping_pairs, place_arguments
from opgraph.lowering.tracing.tracer import ACTIVE
from opgraph.passes import pipeline


class Compiled:
    """Takes the graph's tensor arguments in any layout, and refuses other shapes and dtypes."""

    def __init__(
        self,
        graph: Graph,
        backend: str | None = None,
        optimize: bool = True,
        passes: Sequence[pipeline.Choice] | None = None,
    ) -> None:
        self.backend = backends.canonical(backend)
        if passes is not None and self.backend == "npu":
            raise WrongArguments("npu launches whole aclnn calls, so it takes no passes")
        self.graph = pipeline.ensure_optimized(graph, passes) if optimize else graph
        # Every traced view must fit each set of sizes, even one that a pass removed.
        self.guard = graph.replace(torch_npu=None) if graph.input_names else None
        running = self.graph.replace(torch_npu=None).without_written_results()
        self.returns = running.returns
        with collector_paused():
            self.executable = stages.prepare(running, self.backend, traced=graph)
        self._shortcuts = Shortcuts()
        self._plans: Cache[backends.Plan] = Cache(256)
        self._written_inputs = frozenset(graph.written_inputs)
        self.written = [i for i, x in enumerate(graph.arguments) if x.input in self._written_inputs]
        self._names = [argument.name for argument in graph.arguments]

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self.graph, self.backend, False)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if ACTIVE.get():
            raise TraceError("a compiled graph cannot be traced; call its function, or use og.jit")
        result = self._shortcuts.enter(args, keywords)
        if type(result) is bytes:
            return self._shortcuts.call(result, (args, keywords), self._checked)
        return result

    def _checked(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Route | None]:
        given = match_arguments(self._names, args, keywords)
        result, inputs = self.apply(given)
        is_described = key_describes((args, keywords), given)
        return result, Route(self, given, inputs) if is_described else None

    def apply(self, given: Sequence[Any]) -> tuple[Any, list[Array]]:
        """Run on the caller's tensors, one for each argument. Gives the result and the inputs."""
        with refusing_as(COMPILED):
            tensors = list(map(arrays.as_array, given, self._names))
        inputs = self.inputs(tensors)
        return self.package(self.run(inputs), given), inputs

    def inputs(self, tensors: Sequence[Array]) -> list[Array]:
        """The graph's inputs for its arguments, which must overlap just as when it was traced."""
        graph = self.graph
        made = dict(graph.weights)
        leaders: dict[int, int] = {}
        places = place_arguments(tensors, self.written)
        for index, (name, position, view) in enumerate(graph.arguments):
            if places[index] != (leaders.setdefault(position, index), view):
                reason = "does not overlap the other arguments as it did when the graph was traced"
                raise AclnnError(name, f"{reason}; trace it again, or use og.jit", api=COMPILED)
            if view is None:
                made[position] = tensors[index]
            elif position not in made or not made[position].flags.writeable:
                made[position] = _storage(tensors[index], view)
        inputs = [made[position] for position in range(len(graph.inputs))]
        if graph.weights and self._written_inputs:
            self._refuse_overlap_with_weights(inputs)
        if graph.layouts:
            require_layouts(graph, inputs)
        return inputs

    def _refuse_overlap_with_weights(self, inputs: Sequence[Array]) -> None:
        for written, other in overlapping_pairs(dict(enumerate(inputs)), self._written_inputs):
            if written in self.graph.weights or other in self.graph.weights:
                reason = (
                    f"is written, and overlaps {self._input_name(other)};"
                    " a graph keeps its weights apart from its arguments, so pass a copy"
                )
                raise AclnnError(self._input_name(written), reason, api=COMPILED)

    def plan(self, inputs: Sequence[Array]) -> backends.Plan:
        def make() -> backends.Plan:
            sizes = solve_sizes(self.graph, inputs)
            try:
                if self.guard:
                    self.guard.at(sizes)
            except GraphError as error:
                raise AclnnError(f"sizes {sizes}", f"do not fit: {error}", api=COMPILED) from None
            for position in self._written_inputs:
                array = inputs[position]
                if not array.flags.c_contiguous and overlaps_itself(arrays.spec(array)):
                    raise Meaningless(self._input_name(position), "overlaps itself", api=COMPILED)
            if not self.graph.data_sizes:  # each stage asks for itself
                require_memory(self.graph.results, sizes)
            with collector_paused():
                plan = self.executable.plan(inputs, sizes)
            if plan.workspace_size:
                require_memory(self.graph.results, sizes, plan.workspace_size)
            return plan

        return self._plans.get(tuple([(x.dtype, x.shape, x.strides) for x in inputs]), make)

    def run(self, inputs: Sequence[Array], workspace: Array | None = None) -> list[Array]:
        for position in self._written_inputs:
            if not inputs[position].flags.writeable:
                raise Meaningless(self._input_name(position), READ_ONLY, api=COMPILED)
        plain = [
            array if self.is_usable(position, array) else arrays.as_plain(array)
            for position, array in enumerate(inputs)
        ]
        results = self.plan(plain).run(plain, workspace)
        for position in self._written_inputs:
            if plain[position] is not inputs[position]:
                inputs[position][...] = plain[position]
        return results

    def is_usable(self, position: int, array: Array) -> bool:
        """Whether the back end takes this input as it lies.

        Weights mapped from a safetensors file are often misaligned, which `cpu` can read.
        """
        is_read_on_cpu = self.backend == "cpu" and position not in self._written_inputs
        is_readable = is_read_on_cpu and array.dtype.isnative and array.flags.forc
        return is_readable or arrays.is_plain(array)

    def package(self, results: Sequence[Array], given: Sequence[Any]) -> Any:
        """What the caller gets after a run on `given`."""
        for index in self.written:
            if arrays.is_torch(given[index]):
                torch_tensors.note_write(given[index])
        named = dict(zip(self._names, given, strict=False))
        return packaged(self.returns, results, named.__getitem__)

    def _input_name(self, position: int) -> str:
        return str(self.graph.inputs[position].node.attrs["name"])


def _storage(member: Array, view: TensorSpec) -> Array:
    """The flat storage in which `member` is `view`. Other arguments cover both its ends."""
    offset: Any = view.offset
    size = member.itemsize
    raw = member.view(f"V{size}")  # as_strided does not know bfloat16
    first = as_strided(raw, (offset + 1,), (-size,))[offset:]
    return np.asarray(as_strided(first, (int(view.storage),), (size,)).view(member.dtype))


def compile(graph: Graph, backend: str | None = None, *, optimize: bool = True) -> Compiled:
    """A function with the traced one's tensor arguments and results."""
    if not isinstance(graph, Graph):
        raise WrongArguments(not_a_graph("compile", graph))
    return Compiled(graph, backend, optimize)
