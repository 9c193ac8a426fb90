"""Weights that are torch tensors, whose memory may be swapped or freed between calls.

`share_memory()`, `.data = ...`, `set_` and `module.to` all leave a NumPy view of the tensor stale.
So a graph keeps the tensor itself, and views it anew when it has moved.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import is_
from typing import Any, NamedTuple

from opgraph.ir import OpgraphError
from opgraph.ir.graph import Array
from opgraph.lowering.tracing import arrays

# The weights that hold the state of a PyTorch model's random draws.
RANDOM_SEED, RANDOM_OFFSET = "opgraph_random_seed", "opgraph_random_offset"


class WeightChanged(OpgraphError):
    def __init__(self, name: str, change: str) -> None:
        super().__init__(name, change)

    def __str__(self) -> str:
        return "the weight {} {}; make the graph again".format(*self.args)


class Attribute(NamedTuple):
    """An entry in one of a module's dicts of parameters, buffers or submodules."""

    members: dict[str, Any]
    key: str

    def get(self) -> Any:
        return self.members.get(self.key)


class Weight:
    """A captured array or tensor. Only a torch tensor can move."""

    def __init__(self, name: str, given: Any) -> None:
        self.name = name
        self.tensor = given
        self.attributes: Sequence[Attribute] = ()  # that hold it: several, if it is tied
        self.owners: Sequence[tuple[Attribute, Any]] = ()  # the submodules on the way to those
        self.is_trained = False  # the graph writes it as an optimizer does, unseen by autograd
        self._array = arrays.as_array(given, name)
        self._form = self._array.shape, self._array.dtype
        self._placement: Any = None

    def array(self) -> Array:
        """A view of the weight as it is now."""
        if not arrays.is_torch(self.tensor):
            return self._array
        self.tensor = tensor = self._assigned()
        if (placement := _placement(tensor)) != self._placement or arrays.is_lazy(tensor):
            array = arrays.as_array(
                tensor.detach() if self.is_trained else tensor, f"the weight {self.name}"
            )
            if (array.shape, array.dtype) != self._form:
                shape, dtype = self._form
                change = f"is now {array.dtype}{list(array.shape)}, not {dtype}{list(shape)}"
                raise WeightChanged(self.name, change)
            self._array, self._placement = array, placement
        return self._array

    def _assigned(self) -> Any:
        for attribute, owner in self.owners:
            if attribute.get() is not owner:
                raise WeightChanged(self.name, f"was in {attribute.key}, which has been replaced")
        tensors = [attribute.get() for attribute in self.attributes] or [self.tensor]
        if not all(map(arrays.is_torch, tensors)):
            raise WeightChanged(self.name, "has been removed from its module")
        if any(_placement(twin) != _placement(tensors[0]) for twin in tensors[1:]):
            raise WeightChanged(self.name, "was tied to another, and no longer is")
        return tensors[0]


def _placement(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


class SharedWeights(Mapping[int, Array]):
    """A graph's `weights`, by input position, each as it is when it is looked up."""

    def __init__(self, weights: dict[int, Weight]) -> None:
        self.weights = weights

    def __getitem__(self, position: int) -> Array:
        return self.weights[position].array()

    def __contains__(self, position: object) -> bool:
        return position in self.weights

    def __iter__(self) -> Iterator[int]:
        return iter(self.weights)

    def __len__(self) -> int:
        return len(self.weights)


def stillness_check(shared: Mapping[int, Array]) -> Callable[[], bool] | None:
    """A test of whether a graph's torch weights, if it has any, are all still as they are now.

    It runs on every call, so torch.compile's own native guard compares shapes, strides and dtypes.
    """
    weights = shared.weights.values() if isinstance(shared, SharedWeights) else ()
    found = [
        x for weight in weights for x in (weight.tensor, *map(Attribute.get, weight.attributes))
    ]
    tensors = list({id(x): x for x in found if arrays.is_torch(x)}.values())
    if not tensors:
        return None
    ways = [x for weight in weights for x in (*weight.attributes, *(x for x, _ in weight.owners))]
    attributes = list({(id(x.members), x.key): x for x in ways}.values())
    if any(map(arrays.is_lazy, tensors)):
        return lambda: False
    torch = sys.modules["torch"]
    have_forms = torch._C._dynamo.guards.TensorGuards(
        *tensors,
        dynamic_dims_sizes=[list(tensor.shape) for tensor in tensors],
        dynamic_dims_strides=[list(tensor.stride()) for tensor in tensors],
    ).check
    address_of = torch.Tensor.data_ptr
    addresses = list(map(address_of, tensors))
    dicts, keys = [item.members for item in attributes], [item.key for item in attributes]
    held = list(map(Attribute.get, attributes))
    return lambda: (
        have_forms(*tensors)
        and list(map(address_of, tensors)) == addresses
        and all(map(is_, map(dict.get, dicts, keys), held))
    )
