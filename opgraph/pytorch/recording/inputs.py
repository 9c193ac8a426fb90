"""The tensors that a recorded program found, as the inputs of its graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from opgraph.ir import TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.l0.core.views import Window
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer
from opgraph.pytorch.recording.tape import Storage, Variable
from opgraph.pytorch.weights import as_name


class Inputs:
    """Arguments come first. Other tensors are weights, or arguments too if they have no data."""

    def __init__(self, arguments: Sequence[tuple[str, Variable]], read: Iterable[Variable]) -> None:
        self.arguments = arguments
        given = {variable for _, variable in arguments}
        self._found: dict[Storage, list[Variable]] = {}
        for variable in dict.fromkeys(read):
            if variable.is_outside and variable not in given:
                self._found.setdefault(variable.storage, []).append(variable)
        self._uses: Counter[str] = Counter([name for name, _ in arguments])
        self._names = {x: self._new_name(x) for found in self._found.values() for x in found}
        self._flat: dict[Storage, Any] = {}

    def _new_name(self, variable: Variable) -> str:
        name = as_name(variable.name or "tensor")
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"

    def traced(self, tracer: Tracer) -> list[tuple[Variable, Traced]]:
        """One for each argument, so twice for a tensor that was passed twice, then the weights."""
        pairs = [(x, tracer.argument(name, _example(x))) for name, x in self.arguments]
        for storage, variables in self._found.items():
            if self._is_tangled(storage, variables):
                flat = self._weight(tracer, self._names[variables[0]], self._whole(variables[0]))
                pairs += [(x, _view_of(flat, x)) for x in variables]
            else:
                pairs += [(x, self._weight(tracer, self._names[x], _example(x))) for x in variables]
        return pairs

    def _is_tangled(self, storage: Storage, variables: list[Variable]) -> bool:
        """A write through one view of a storage must reach the others."""
        return len(variables) > 1 and storage.last_write >= 0

    def _whole(self, variable: Variable) -> Any:
        storage, dtype = variable.storage, variable.form.dtype
        size = storage.nbytes // dtype.itemsize
        if not storage.has_data:
            return TensorSpec([size], dtype)
        if storage not in self._flat:
            self._flat[storage] = variable.tensor.as_strided((size,), (1,), 0)
        return self._flat[storage]

    def _weight(self, tracer: Tracer, name: str, example: Any) -> Traced:
        if not torch.is_tensor(example):
            return tracer.argument(name, example)
        weight = tracer.weight(example, name)
        weight.writeable = True
        return weight


def _example(variable: Variable) -> Any:
    if variable.tensor is not None:
        return variable.tensor
    shape, strides, offset, dtype, *_ = variable.form
    return TensorSpec(shape, dtype, strides, offset, variable.storage.nbytes // dtype.itemsize)


def _view_of(flat: Traced, variable: Variable) -> Traced:
    shape, strides, offset, dtype, *_ = variable.form
    typed = flat if dt.as_dtype(dtype) is flat.spec.dtype else flat.view(dtype)
    return typed.window(Window(shape, (0,) * len(shape), (offset,), strides))
