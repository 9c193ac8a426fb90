"""One call, run now."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgraph.driver.any_size import AnySize, named_shapes
from opgraph.driver.cache import Cache
from opgraph.driver.compiled import Compiled
from opgraph.driver.inspection import lower_arguments
from opgraph.driver.shortcuts import Route, Shortcuts
from opgraph.ir import TensorSpec
from opgraph.ir.calls import Slot, fill_slots, make_slots
from opgraph.ir.graph import Array
from opgraph.ir.structure import leaves
from opgraph.lowering import arrays
from opgraph.lowering.api import Api
from opgraph.lowering.errors import READ_ONLY, Meaningless, refusing_as
from opgraph.lowering.overlap import overlap, same_tensor
from opgraph.lowering.parameters import Role
from opgraph.lowering.registry import find_api
from opgraph.lowering.tracing import ACTIVE


@dataclass
class _Pattern:
    """What is known of one call on shapes that differ only in their sizes."""

    met: bool = False
    general: AnySize | None = None


_BY_LAYOUT: Cache[Compiled] = Cache(1024)
_BY_PATTERN: Cache[_Pattern] = Cache(1024)


class Invocation:
    """A checked call, ready to run on the tensors that it was given."""

    def __init__(self, api: Api, args: Sequence[Any], backend: str = "cpu") -> None:
        self.api = api
        self.given: list[Any] = []
        self.names: list[str] = []

        def tensor(name: str, given: Any) -> Array:
            self.given.append(given)
            self.names.append(name)
            return arrays.as_array(given, name)

        converted = api.convert(args, tensor)
        self.slots, self.tensors = make_slots(converted, np.ndarray)
        self.endangered: list[int] = []  # inputs that an output overlaps, so read from copies
        self.twins: list[tuple[int, int]] = []  # inputs that are an output itself
        self._find_overlaps(_written(api, self.slots))
        call = (api, backend, repr(self.slots), *self.twins)  # repr tells 0.0 from -0.0
        layouts = [(x.dtype, x.shape, x.strides) for x in self.tensors]
        self.compiled = _BY_LAYOUT.get((*call, *layouts), lambda: self._compile(call, backend))

    def _find_overlaps(self, written: list[int]) -> None:
        for index in written:
            output, name = self.tensors[index], self.names[index]
            if not output.flags.writeable:
                raise Meaningless(name, READ_ONLY, api=self.api.name)
            for other, tensor in enumerate(self.tensors):
                if other == index or not overlap(output, tensor):
                    continue
                if other in written:
                    reason = f"overlaps {self.names[other]}, and both are written"
                    raise Meaningless(name, reason, api=self.api.name)
                if same_tensor(output, tensor):
                    self.twins.append((index, other))
                elif other not in self.endangered:
                    self.endangered.append(other)

    def _compile(self, call: tuple[Any, ...], backend: str) -> Compiled:
        if backend == "cpu" and not self.twins:
            shapes, sizes = named_shapes(self.tensors)
            dtypes = [tensor.dtype for tensor in self.tensors]
            known = _BY_PATTERN.get((*call, shapes, *dtypes), _Pattern)
            if not known.met:  # fixed sizes compile faster, and most calls meet just one shape
                known.met = True
            else:
                specs = map(TensorSpec, shapes, dtypes)
                known.general = general = known.general or AnySize(
                    self.api, self.slots, list(specs)
                )
                if general.compiled and general.serves(self.tensors, sizes):
                    return general.compiled
        shared = {index for pair in self.twins for index in pair}
        examples = [x if i in shared else arrays.spec(x) for i, x in enumerate(self.tensors)]
        graph = lower_arguments(self.api, fill_slots(self.slots, examples), share=True)
        return Compiled(graph, backend)

    def inputs(self, copies: dict[int, Array] | None = None) -> list[Array]:
        tensors = [(copies or {}).get(index, x) for index, x in enumerate(self.tensors)]
        arguments = self.compiled.graph.arguments
        by_input = {item.input: x for item, x in zip(arguments, tensors, strict=True)}
        for index in self.compiled.written:  # a twin may be a read-only view of the output
            if tensors[index].flags.writeable:
                by_input[arguments[index].input] = tensors[index]
        return list(by_input.values())

    def run(self, inputs: Sequence[Array], workspace: Array | None = None) -> Any:
        with refusing_as(self.api.name):
            return self.compiled.package(self.compiled.run(inputs, workspace), self.given)

    def route(self, inputs: Sequence[Array]) -> Route | None:
        return None if self.endangered else Route(self.compiled, self.given, inputs)


def _written(api: Api, slots: tuple[Any, ...]) -> list[int]:
    outputs = [arg for p, arg in zip(api.parameters, slots, strict=True) if p.role is not Role.IN]
    return [slot.index for slot in leaves(outputs) if isinstance(slot, Slot)]


@functools.cache
def function_for(api: Api) -> Callable[..., Any]:
    """The API as a Python function: inputs in C order, then `out=` and `backend=`."""
    shortcuts = Shortcuts()

    def checked(args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Route | None]:
        keywords = dict(keywords)
        out, backend = keywords.pop("out", None), keywords.pop("backend", "cpu")
        arranged = api.arrange(args, keywords, out)
        if tracer := ACTIVE.get():
            return tracer.call(api, arranged), None
        invocation = Invocation(api, arranged, backend)
        inputs = invocation.inputs({i: invocation.tensors[i].copy() for i in invocation.endangered})
        return invocation.run(inputs), invocation.route(inputs)

    def function(*args: Any, **keywords: Any) -> Any:
        if ACTIVE.get():
            return checked(args, keywords)[0]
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

    Outputs are allocated unless `out=` gives them. `backend=` is "cpu" by default.
    """
    return _function_named(name)(*inputs, **keywords)
