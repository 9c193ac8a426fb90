"""One call, run now."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.driver.cache import Cache
from opgraph.driver.compiled import Compiled
from opgraph.driver.inspection import lower_arguments
from opgraph.ir.calls import fill_slots, make_slots
from opgraph.ir.graph import Array
from opgraph.lowering import arrays
from opgraph.lowering.api import Api
from opgraph.lowering.errors import AclnnError, Meaningless
from opgraph.lowering.overlap import overlap
from opgraph.lowering.registry import find_api
from opgraph.lowering.tracing import ACTIVE

_COMPILED: Cache[Compiled] = Cache(1024)


class Invocation:
    """A checked call, ready to run on the tensors that it was given."""

    def __init__(self, api: Api, args: Sequence[Any], backend: str) -> None:
        self.api = api
        self.given: list[Any] = []

        def tensor(name: str, given: Any) -> Array:
            self.given.append(given)
            return arrays.as_array(given, name)

        slots, self.tensors = make_slots(api.convert(args, tensor), np.ndarray)
        layouts = [(x.dtype, x.shape, x.strides) for x in self.tensors]
        self.compiled = _COMPILED.get(
            (api, backend, repr(slots), *layouts),  # repr tells 0.0 from -0.0
            lambda: Compiled(lower_arguments(api, fill_slots(slots, self.tensors)), backend),
        )
        self.endangered = self._endangered()

    def _endangered(self) -> list[int]:
        """The inputs that an output overlaps. They are read from copies."""
        written = self.compiled.written
        names = [argument.name for argument in self.compiled.graph.arguments]
        found = set()
        for index in written:
            if not self.tensors[index].flags.writeable:
                reason = "is read-only; expected a writeable tensor"
                raise Meaningless(names[index], reason, api=self.api.name)
            for other, tensor in enumerate(self.tensors):
                if other != index and overlap(self.tensors[index], tensor):
                    if other in written:
                        reason = f"overlaps {names[other]}, and both are written"
                        raise Meaningless(names[index], reason, api=self.api.name)
                    found.add(other)
        return sorted(found)

    def run(self) -> Any:
        inputs = [x.copy() if i in self.endangered else x for i, x in enumerate(self.tensors)]
        try:
            return self.compiled.package(self.compiled.run(inputs), self.given)
        except AclnnError as error:
            error.api = self.api.name
            raise


def call(name: str, /, *inputs: Any, out: Any = None, backend: str = "cpu", **keywords: Any) -> Any:
    """Run an API by its C name, or record it while tracing. Returns its output, or a tuple."""
    api = find_api(name)
    args = api.arrange(inputs, keywords, out)
    tracer = ACTIVE.get()
    return tracer.call(api, args) if tracer else Invocation(api, args, backend).run()
