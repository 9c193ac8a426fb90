"""One run of a jitted function's Python, and the compiled graph that makes the same calls."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgraph.driver.compiled import Compiled
from opgraph.driver.versions import (
    Versions,
    seeds_among,
    split_numbers,
    variables_among,
    with_variables,
)
from opgraph.ir.calls import TypedNumber, exact_key
from opgraph.ir.graph import Array
from opgraph.lowering.errors import TraceError
from opgraph.lowering.signatures.api import Api
from opgraph.lowering.signatures.c_types import as_scalar
from opgraph.lowering.tracing import arrays
from opgraph.lowering.tracing.overlap import overlapping_pairs, overlaps_among
from opgraph.lowering.tracing.tape import Handle
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer
from opgraph.lowering.variables import Placeholder, bounds_of, has_number, is_scalar_list
from opgraph.passes.pipeline import Choice
from opgraph.passes.rewrite import Rule

CHANGED_BOTH_WAYS = (
    "the function changes an argument that it also uses from outside, where a trace would miss"
    " the change; pass both as arguments"
)


class Options(NamedTuple):
    """How a jitted function is compiled."""

    backend: str
    passes: tuple[Choice, ...] | None

    @property
    def varies_numbers(self) -> bool:
        """A user's rule may treat a constant otherwise, so a result would depend on past calls."""
        return self.backend == "cpu" and not any(isinstance(x, Rule) for x in self.passes or ())


class Version(NamedTuple):
    compiled: Compiled
    variables: Sequence[int]  # the trace's numbers that it takes as its last arguments


class Recorder(Tracer):
    """Every array becomes an argument, so that one compiled graph serves each equal trace."""

    def __init__(self) -> None:
        super().__init__()
        self.given: list[Any] = []  # for each argument
        self.labels: list[Hashable] = []  # for each number of the trace: its placeholder's, or None
        self._copies: dict[int, tuple[Any, Hashable, Handle]] = {}
        self._originals: list[Array] = []

    def argument(self, name: str, example: Any) -> Traced:
        traced = super().argument(name, example)
        self.given.append(example)
        return traced

    def read_only(self, name: str, given: Any) -> Traced:
        traced = self.argument(name, given)
        traced.writeable = False
        self.captured.add(traced.handle)
        return traced

    def capture(self, name: str, given: Any) -> Traced:
        """A copy, since the function may change the array before the graph reads it."""
        array = arrays.as_array(given, name)
        order: Any = "F" if array.flags.fnc else "C"
        elements = array.tobytes(order)
        contents = (array.dtype, array.shape, order, elements)
        if id(given) not in self._copies or self._copies[id(given)][1] != contents:
            copy = np.ndarray(array.shape, array.dtype, elements, order=order)
            traced = self.read_only(f"captured{len(self.given)}", copy)
            self._copies[id(given)] = given, contents, traced.handle
            self._originals.append(array)
        return Traced(self, self._copies[id(given)][2], writeable=False)

    def convert(self, api: Api, args: Sequence[Any]) -> tuple[Any, ...]:
        converted = api.convert(args, self._tensor)
        return tuple(map(self._plain, converted))

    def _plain(self, arg: Any) -> Any:
        if type(arg) is not TypedNumber:
            return tuple(map(self._plain, arg)) if is_scalar_list(arg) else arg
        if type(arg.value) is Placeholder:
            self.labels.append(arg.value.label)
            return as_scalar(arg.value.example)
        if has_number(arg):
            self.labels.append(None)
        return arg

    def version(
        self, returned: Any, known: Versions[Version], options: Options
    ) -> tuple[Version, Sequence[range], list[Any]]:
        """The compiled graph for this trace, the bounds on its numbers, and those numbers."""
        self._refuse_stale_copies()
        key, numbers = self._key(returned)
        for bounds, version in known.matching(key, numbers):
            return version, bounds, numbers
        varying = known.changed(key, numbers) if options.varies_numbers else set()
        graph, (backend, passes) = self.graph(returned), options
        graph, values = with_variables(graph, numbers, varying | seeds_among(graph, backend))
        version = Version(Compiled(graph, backend, passes=passes), variables_among(values))
        known.add(key, bounds := bounds_of(values), version)
        return version, bounds, numbers

    def arguments_for(self, version: Version, numbers: Sequence[Any]) -> list[Any]:
        return [*self.given, *[np.array(numbers[position]) for position in version.variables]]

    def _refuse_stale_copies(self) -> None:
        if not self._originals:
            return
        written = self.written()
        targets: list[Any] = [array for _, handle, array in self.arguments if handle in written]
        tensors = dict(enumerate([*targets, *self._originals]))
        if any(
            other >= len(targets) for _, other in overlapping_pairs(tensors, range(len(targets)))
        ):
            raise TraceError(CHANGED_BOTH_WAYS)

    def _key(self, returned: Any) -> tuple[Hashable, list[Any]]:
        """All that decides the graph but the numbers, and the numbers."""
        tensors: list[Any] = [array for _, _, array in self.arguments]
        parts: list[Hashable] = [overlaps_among(tensors), *map(layout_of, tensors)]
        indices = {handle: index for index, (_, handle, _) in enumerate(self.arguments)}

        def index_of(handle: Handle | None) -> int | None:
            new, ancestor = [], handle
            while ancestor and ancestor not in indices:
                new.append(ancestor)
                ancestor = ancestor.parent
            for made in reversed(new):
                indices[made] = len(indices)
                view = made.parent and (indices[made.parent], made.op, *(made.attrs or {}).values())
                parts.append(view or made.spec)
            return indices[handle] if handle else None

        numbers = []
        for step in self.steps:
            constants, own = split_numbers(step.args)
            numbers += own
            parts.append(
                (step.origin.api, constants, *map(index_of, [*step.operands, *step.stored]))
            )
        structure = tree_key(returned, index_of)
        return (structure, *parts), numbers


def layout_of(array: Array) -> Hashable:
    return array.dtype, array.shape, array.strides, array.flags.writeable


def tree_key(tree: Any, leaf_key: Callable[[Any], Hashable]) -> Hashable:
    if isinstance(tree, dict):
        return type(tree), *[(exact_key(name), tree_key(x, leaf_key)) for name, x in tree.items()]
    if isinstance(tree, tuple | list):
        return type(tree), *[tree_key(member, leaf_key) for member in tree]
    return leaf_key(tree)
