"""One call, run now."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from opgraph import backends
from opgraph.driver.any_size import AnySize, named_shapes
from opgraph.driver.compiled import Compiled
from opgraph.driver.inspection import lower_arguments
from opgraph.driver.shortcuts import Route, Shortcuts, flattened, key_describes
from opgraph.driver.versions import (
    Versions,
    seeds_among,
    split_numbers,
    variables_among,
    with_variables,
)
from opgraph.ir import Graph, OpgraphError, TensorSpec
from opgraph.ir.calls import Slot, fill_slots, make_slots
from opgraph.ir.graph import Array
from opgraph.ir.structure import leaves, map_leaves
from opgraph.l0.core.views import overlaps_itself
from opgraph.lowering.errors import READ_ONLY, Meaningless, refusing_as
from opgraph.lowering.registry import find_api
from opgraph.lowering.signatures.api import Api
from opgraph.lowering.signatures.parameters import Role
from opgraph.lowering.tracing import arrays
from opgraph.lowering.tracing.overlap import overlap, overlapping_pairs, same_tensor
from opgraph.lowering.tracing.tracer import ACTIVE
from opgraph.lowering.variables import (
    ANY_ORDINAL,
    NUMBER_TYPES,
    Placeholder,
    bounds_of,
    has_number,
    is_scalar_list,
)


class _Version(NamedTuple):
    compiled: Compiled
    variables: Sequence[int]  # the scalars that it takes as its last arguments
    any_size: AnySize | None = None


_FEW_OUTPUTS = 8  # up to here, comparing every pair is quicker than sorting by address

# A call's numbers are its scalars and then, on `cpu`, its sizes.
_VERSIONS: Versions[_Version] = Versions(1024)


class Invocation:
    """A checked call, ready to run on the tensors that it was given."""

    def __init__(self, api: Api, args: Sequence[Any], backend: str | None = None) -> None:
        self.api = api
        self.backend = backends.canonical(backend)
        self.given: list[Any] = []
        self.names: list[str] = []

        def tensor(name: str, given: Any) -> Array:
            self.given.append(given)
            self.names.append(name)
            return arrays.as_array(given, name)

        self.slots, self.tensors = make_slots(api.convert(args, tensor), np.ndarray)
        self.overlapped: list[int] = []  # inputs that an output overlaps, so read from copies
        self.twins: list[tuple[int, int]] = []  # inputs that are an output itself
        self._find_overlaps(_written(api, self.slots))
        constants, self.scalars = split_numbers(self.slots)
        self.bounds, version = self._find_version((api, self.backend, constants, *self.twins))
        self.compiled, self.variables = version.compiled, version.variables

    def _find_overlaps(self, written: list[int]) -> None:
        for index in written:
            output, name = self.tensors[index], self.names[index]
            if not output.flags.writeable:
                raise Meaningless(name, READ_ONLY, api=self.api.name)
            if not output.flags.forc and overlaps_itself(arrays.spec(output)):
                raise Meaningless(name, "overlaps itself", api=self.api.name)
        for index, other in self._overlapping(written):
            if other in written:
                reason = f"overlaps {self.names[other]}, and both are written"
                raise Meaningless(self.names[index], reason, api=self.api.name)
            if same_tensor(self.tensors[index], self.tensors[other]):
                self.twins.append((index, other))
            elif other not in self.overlapped:
                self.overlapped.append(other)

    def _overlapping(self, written: list[int]) -> list[tuple[int, int]]:
        tensors = self.tensors
        if len(written) > _FEW_OUTPUTS:
            return sorted(overlapping_pairs(dict(enumerate(tensors)), set(written)))
        pairs = itertools.product(written, range(len(tensors)))
        return [(a, b) for a, b in pairs if a != b and overlap(tensors[a], tensors[b])]

    def _find_version(self, call: Hashable) -> tuple[Sequence[range], _Version]:
        """Numbers are constants at first, which compiles faster, and vary once they change."""
        may_name_sizes = self.backend == "cpu" and not self.twins
        shapes, sizes = named_shapes(self.tensors) if may_name_sizes else (None, {})
        layouts = shapes or tuple([(x.shape, x.strides) for x in self.tensors])
        key = call, layouts, *[x.dtype for x in self.tensors]
        numbers = [*self.scalars, *sizes.values()]
        for bounds, version in _VERSIONS.matching(key, numbers):
            if not version.any_size or version.any_size.serves(sizes):
                return bounds, version
            shapes = None  # these sizes decide the graph
        changed = _VERSIONS.changed(key, numbers) if self.backend == "cpu" else set()
        varying = changed.intersection(range(len(self.scalars)))
        found = None
        if shapes and changed != varying:
            with suppress(OpgraphError):  # the fixed sizes either compile, or say why not
                found = self._for_any_size(shapes, sizes, varying)
        found = found or self._for_these_sizes(sizes, varying)
        _VERSIONS.add(key, *found)
        return found

    def _lowered(self, tensors: Sequence[Any], varying: set[int]) -> tuple[Graph, list[Any]]:
        graph = lower_arguments(self.api, fill_slots(self.slots, tensors), share=True)
        return with_variables(graph, self.scalars, varying | seeds_among(graph, self.backend))

    def _for_these_sizes(
        self, sizes: dict[str, int], varying: set[int]
    ) -> tuple[Sequence[range], _Version]:
        shared = {index for pair in self.twins for index in pair}
        examples = [x if i in shared else arrays.spec(x) for i, x in enumerate(self.tensors)]
        graph, values = self._lowered(examples, varying)
        version = _Version(Compiled(graph, self.backend), variables_among(values))
        return bounds_of([*values, *sizes.values()]), version

    def _for_any_size(
        self, shapes: Sequence[Any], sizes: dict[str, int], varying: set[int]
    ) -> tuple[Sequence[range], _Version] | None:
        specs = [TensorSpec(shape, x.dtype) for shape, x in zip(shapes, self.tensors, strict=True)]
        graph, values = self._lowered(specs, varying)
        any_size = AnySize(self.api, self.slots, specs, values)
        if any_size.has_opaque_nodes or not any_size.serves(sizes):
            return None
        compiled = Compiled(graph, self.backend)
        compiled.guard = None  # `serves` checks more
        bounds = *bounds_of(values), *[ANY_ORDINAL] * len(sizes)
        return bounds, _Version(compiled, variables_among(values), any_size)

    def inputs(self, copies: dict[int, Array] | None = None) -> list[Array]:
        tensors = [(copies or {}).get(index, x) for index, x in enumerate(self.tensors)]
        tensors += [np.array(self.scalars[position]) for position in self.variables]
        arguments = self.compiled.graph.arguments
        by_input = {item.input: x for item, x in zip(arguments, tensors, strict=True)}
        for index in self.compiled.written:  # a twin may be a read-only view of the output
            if tensors[index].flags.writeable:
                by_input[arguments[index].input] = tensors[index]
        return list(by_input.values())

    def run(self, inputs: Sequence[Array], workspace: Array | None = None) -> Any:
        with refusing_as(self.api.name):
            return self.compiled.package(self.compiled.run(inputs, workspace), self.given)

    def route(
        self, inputs: Sequence[Array], call: tuple[Any, ...], arrange: Callable[..., Sequence[Any]]
    ) -> Route | None:
        """`arrange(*call)` gives the arguments in C order."""
        if self.overlapped or not key_describes(call, self.given):
            return None
        sources = self.sources(call, arrange)
        given = [*self.given, *inputs[len(inputs) - len(self.variables) :]]
        variables = {
            index: sources[position]
            for index, position in enumerate(self.variables, len(self.given))
            if position in sources
        }
        bounds = {number: self.bounds[position] for position, number in sources.items()}
        return Route(self.compiled, given, inputs, bounds, variables)

    def sources(
        self, call: tuple[Any, ...], arrange: Callable[..., Sequence[Any]]
    ) -> dict[int, int]:
        """For each variable scalar, its place among the call's numbers, unless it is a default."""
        if not self.variables:
            return {}
        places = itertools.count()

        def marked(leaf: Any) -> Any:
            return Placeholder(next(places), leaf) if type(leaf) in NUMBER_TYPES else leaf

        scalars = []
        for slot, arg in zip(self.slots, arrange(*map_leaves(marked, call)), strict=True):
            if is_scalar_list(slot):
                members = arg if isinstance(arg, tuple | list) else [arg] * len(slot)
                scalars += [x for own, x in zip(slot, members, strict=True) if has_number(own)]
            elif has_number(slot):
                scalars.append(arg)
        if next(places) != sum(type(leaf) in NUMBER_TYPES for leaf in flattened(call)):
            return {}  # the native entry also counts a dict's keys, so the places would be off
        return {n: scalars[n].label for n in self.variables if type(scalars[n]) is Placeholder}


def _written(api: Api, slots: tuple[Any, ...]) -> list[int]:
    outputs = [arg for p, arg in zip(api.parameters, slots, strict=True) if p.role is not Role.IN]
    return [slot.index for slot in leaves(outputs) if isinstance(slot, Slot)]


@functools.cache
def function_for(api: Api) -> Callable[..., Any]:
    """The API as a Python function: inputs in C order, then `out=` and `backend=`."""
    shortcuts = Shortcuts()

    def arrange(args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        inputs = {name: x for name, x in keywords.items() if name not in ("out", "backend")}
        return api.arrange(args, inputs, keywords.get("out"))

    def checked(args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Route | None]:
        invocation = Invocation(api, arrange(args, keywords), keywords.get("backend"))
        inputs = invocation.inputs({i: invocation.tensors[i].copy() for i in invocation.overlapped})
        return invocation.run(inputs), invocation.route(inputs, (args, keywords), arrange)

    def function(*args: Any, **keywords: Any) -> Any:
        if tracer := ACTIVE.get():
            return tracer.call(api, arrange(args, keywords))
        result = shortcuts.enter(args, keywords)
        if type(result) is bytes:
            return shortcuts.call(result, (args, keywords), checked)
        return result

    return function


@functools.lru_cache(maxsize=4096)
def _function_named(name: str) -> Callable[..., Any]:
    return function_for(find_api(name))


def call(name: str, /, *inputs: Any, **keywords: Any) -> Any:
    """Run an API by its C name, or record it while tracing. Returns its output, or a tuple.

    Outputs are allocated unless `out=` gives them. `backend=` is "cpu" by default, where it runs.
    """
    return _function_named(name)(*inputs, **keywords)
