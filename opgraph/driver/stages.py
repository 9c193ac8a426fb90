"""Runs a graph whose sizes come from data, in stages, so no back end meets such a size."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgraph import backends
from opgraph.driver.cache import Cache
from opgraph.driver.shortcuts import Shortcuts
from opgraph.driver.sizes import COMPILED, implied_conditions, require_memory
from opgraph.ir import Graph, Value
from opgraph.ir.conditions import holds, names_in_condition
from opgraph.ir.graph import CHANGED, Array
from opgraph.ir.stages import Stage, split
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.program import lower_program


class SizesDoNotFit(AclnnError):
    """The data gave a size that the graph was not made for."""


def prepare(graph: Graph, backend: str, traced: Graph | None = None) -> backends.Executable:
    """A back end's `prepare`, for any graph. `traced` is the graph before passes removed views."""
    graph.refuse_opaque_calls()
    if not graph.data_sizes:
        return backends.load(backend).prepare(graph)
    conditions = [*graph.conditions, *implied_conditions(traced or graph)]
    return StagedExecutable(graph, backends.canonical(backend), conditions)


class _PreparedStage:
    def __init__(self, stage: Stage, executable: backends.Executable, backend: str) -> None:
        self.stage = stage
        self._shortcuts = Shortcuts() if backend == "cpu" else None
        self.executable = executable
        self._plans: Cache[backends.Plan] = Cache(256)

    def run(self, known: dict[Value, Array], sizes: Mapping[str, int]) -> None:
        _, reads, names, gives = self.stage
        inputs = [known[value] for value in reads]
        inputs += [np.empty((sizes[name], 0), np.uint8) for name in names]
        results: Any = self._shortcuts.enter(inputs) if self._shortcuts else b""
        if type(key := results) is bytes:
            plan = self._plan(inputs, {name: sizes[name] for name in names})
            results = plan.run(inputs)
            if self._shortcuts:
                self._shortcuts.learn(key, (inputs,), {}, lambda: _shortcut(plan, len(inputs)))
        known.update(zip(gives, results, strict=True))

    def _plan(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> backends.Plan:
        def make() -> backends.Plan:
            require_memory(self.stage.graph.results, sizes)
            plan = self.executable.plan(inputs, sizes)
            require_memory(self.stage.graph.results, sizes, plan.workspace_size)
            return plan

        return self._plans.get(tuple([(x.shape, x.strides) for x in inputs]), make)


def _shortcut(plan: Any, inputs: int) -> Any:
    from opgraph.backends.cpu.native import entry

    results = tuple(range(inputs, inputs + len(plan.results)))
    return entry.shortcut(plan, inputs, [(number, 0) for number in range(inputs)], results)


class StagedExecutable:
    """Each of `conditions` is checked as soon as its sizes are known, and so before any write."""

    def __init__(self, graph: Graph, backend: str, conditions: Sequence[str]) -> None:
        calls = graph.program if backend == "npu" else None
        self.graph = calls or graph
        stages = split(self.graph, keeps_order=bool(calls))
        self.stages: list[_PreparedStage | None] = []
        for stage in stages:
            part = lower_program(stage.graph) if calls else stage.graph
            part = part.replace(passes_ran=graph.is_optimized)
            executable = backends.load(backend).prepare(part) if part.outputs else None
            self.stages.append(_PreparedStage(stage, executable, backend) if executable else None)
        numbers = {str(item.size): number for number, item in enumerate(graph.data_sizes, 1)}
        self.conditions: dict[int, list[str]] = defaultdict(list)  # by stage
        for condition in conditions:
            needs = [numbers.get(name, 0) for name in names_in_condition(condition)]
            self.conditions[max(needs, default=0)].append(condition)
        last_reads = {x: number for number, stage in enumerate(stages) for x in stage.reads}
        self.dead: dict[int, list[Value]] = defaultdict(list)  # after each stage
        for value in last_reads.keys() - {*self.graph.outputs, *self.graph.inputs}:
            self.dead[last_reads[value]].append(value)

    def plan(self, inputs: Sequence[Array], sizes: Mapping[str, int]) -> StagedPlan:
        _require(self.conditions[0], sizes)
        return StagedPlan(self, sizes)


@dataclass(frozen=True)
class StagedPlan:
    executable: StagedExecutable
    sizes: Mapping[str, int]
    workspace_size: int = 0  # each stage finds its own, once its sizes are known

    def run(self, inputs: Sequence[Array], workspace: Array | None = None) -> list[Array]:
        staged, sizes = self.executable, dict(self.sizes)
        known = dict(zip(staged.graph.inputs, inputs, strict=True))
        for number, stage in enumerate(staged.stages):
            if number:
                size, value, _ = staged.graph.data_sizes[number - 1]
                sizes[str(size)] = found = int(known[value])
                if found < 0 or (isinstance(size, int) and found != size):
                    expected = size if isinstance(size, int) else "0 or more"
                    reason = f"is {found}; expected {expected}"
                    raise SizesDoNotFit("a size read from the data", reason, api=COMPILED)
                _require(staged.conditions[number], sizes)
            if stage:
                stage.run(known, sizes)
            for value in staged.dead[number]:
                del known[value]
        return _distinct([known[value] for value in staged.graph.results])


def _require(conditions: Sequence[str], sizes: Mapping[str, int]) -> None:
    for condition in conditions:
        if not holds(condition, sizes):
            found = {name: sizes[name] for name in sorted(names_in_condition(condition))}
            if condition.startswith(CHANGED):
                raise SizesDoNotFit("the data", _changed(condition), api=COMPILED)
            reason = f"do not fit: the graph was made for {condition}"
            raise SizesDoNotFit(f"sizes {found}", reason, api=COMPILED)


def _changed(condition: str) -> str:
    place = condition.removeprefix(CHANGED).partition(" ")[0]
    return (
        f"differs from the recorded run's in {place}, where the program read it; give the recorded"
        " values, or record again with these"
    )


def _distinct(arrays: Sequence[Array]) -> list[Array]:
    """A value that the graph returns twice gives two arrays."""
    firsts = {id(array): position for position, array in enumerate(arrays)}
    return [x if firsts[id(x)] == position else x.copy() for position, x in enumerate(arrays)]
