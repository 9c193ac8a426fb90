"""The graph after each pass. A node keeps one id throughout, and steps share what is unchanged."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping
from functools import cache

from opgraph.display.labels import gist, role_of, short_type
from opgraph.display.network import named_outputs
from opgraph.explorer.tables import Record, Table
from opgraph.ir import Graph, Input, Node, Origin, TensorSpec, Value
from opgraph.ir.printer import format_attribute
from opgraph.l0.core.sources import Constant
from opgraph.passes.account import Account, Firing


class History:
    """The page's record of each step. Constants are shown inside their readers, not as nodes."""

    def __init__(self, account: Account, calls: Mapping[Origin | None, int]) -> None:
        self.ids: dict[Hashable, int] = {}
        self.versions = Table()
        self.types = Table()
        self.rules = Table()
        self.calls = calls
        self._counter = itertools.count()
        self._type = cache(self._add_type)
        self._version = cache(self._add_version)
        first = account.before
        self._weights = {first.inputs[position] for position in first.weights}
        self._targets = {target for target, _ in first.writes}
        self.steps = [self._step("as given" if first.kernels else "documented", first, ())]
        for step in account.steps:
            self.ids.update({new: self._id(old) for new, old in step.carried.items()})
            self.steps.append(self._step(step.name, step.after, step.fired))

    def known(self, nodes: Iterable[Node]) -> list[int]:
        """The ids of these nodes, leaving out any that no step draws."""
        return [self.ids[node] for node in nodes if node in self.ids and node.op is not Constant]

    def _id(self, key: Hashable) -> int:
        if key not in self.ids:
            self.ids[key] = next(self._counter)
        return self.ids[key]

    def _step(self, name: str, graph: Graph, fired: Iterable[Firing]) -> Record:
        drawn = [value.node for value in graph.inputs]
        drawn += [node for node in graph.nodes if node.op is not Constant]
        versions = [self._version(node) for node in drawn]
        versions += [self._output(i, *output) for i, output in enumerate(named_outputs(graph))]
        return {
            "name": name,
            "versions": versions,
            "firings": [self._firing(firing) for firing in fired],
        }

    def _firing(self, firing: Firing) -> Record:
        return {
            "rule": self.rules.add({"name": firing.label, "why": firing.why}),
            "at": self.known([firing.node]),
            "removed": self.known(firing.removed),
            "added": self.known(firing.added),
            "constants": [self._id(node) for node in firing.removed if node.op is Constant],
        }

    def _add_type(self, spec: TensorSpec) -> int:
        strided = not spec.is_contiguous
        return self.types.add({"full": str(spec), "short": short_type(spec), "strided": strided})

    def _operand(self, value: Value) -> Record:
        operand: Record = {"id": self._id(value.node), "type": self._type(value.spec)}
        if value.op is Constant:
            return operand | {"constant": gist(value.node)}
        return operand | {"result": value.index}

    def _add_version(self, node: Node) -> int:
        version = {
            "id": self._id(node),
            "operands": [self._operand(value) for value in node.operands],
            "types": [self._type(value.spec) for value in node.results],
        }
        if node.op is Input:
            role = "weight" if node.result in self._weights else "input"
            is_written = node.result in self._targets
            version |= {"name": node.attrs["name"], "role": role, "written": is_written}
        else:
            version |= {
                "name": node.op.name,
                "role": role_of(node),
                "gist": gist(node),
                "attrs": {name: format_attribute(attr) for name, attr in node.attrs.items()},
                "call": self.calls.get(node.origin),
            }
        return self.versions.add(version)

    def _output(self, position: int, name: str, value: Value) -> int:
        return self.versions.add(
            {
                "id": self._id(("output", position)),
                "name": name,
                "role": "output",
                "operands": [self._operand(value)],
                "types": [self._type(value.spec)],
            }
        )
