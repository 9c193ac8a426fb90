"""A model's weights as inputs of the graph, which go on following the model."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import torch

from opgraph.ir import Graph
from opgraph.ir.errors import Unsupported
from opgraph.lowering.tracing import arrays
from opgraph.lowering.tracing.overlap import overlap
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer
from opgraph.lowering.tracing.weights import Attribute, SharedWeights


def identity(tensor: Any) -> Hashable:
    """The same for tensors that show the same memory in the same way."""
    if not torch._C._has_storage(tensor) or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return id(tensor)
    signs = tensor.is_conj(), tensor.is_neg()
    return tensor.data_ptr() or id(tensor), tensor.shape, tensor.stride(), tensor.dtype, signs


def as_name(path: str) -> str:
    """With `_` for ASCII punctuation. Other alphabets keep their letters and marks."""
    return re.sub(r"^(?=\d)|(?=[\x00-\x7f])\W", "_", path)


def member_name(path: Sequence[Any], *prefixes: str) -> str:
    """For a leaf of nested containers, from its path as pytree gives it."""
    return "_".join([*prefixes, *[str(*dataclasses.astuple(step)) for step in path]])


class Holders:
    """Where the user's modules keep their tensors. `module.to` and assignments put others there."""

    def __init__(
        self, modules: Sequence[Any], tensors: Sequence[Any], replaced: Collection[Hashable] = ()
    ) -> None:
        self.replaced = replaced  # the identities of tensors that a forward pass replaces
        self._originals = {identity(tensor): tensor for tensor in reversed(tensors)}
        self._attributes: dict[Hashable, list[tuple[Any, Attribute]]] = defaultdict(list)
        self._parents: dict[int, list[tuple[Any, Attribute]]] = defaultdict(list)
        for module in modules:
            for members in module._parameters, module._buffers, vars(module):
                for key in [key for key, member in members.items() if torch.is_tensor(member)]:
                    self._attributes[identity(members[key])].append(
                        (module, Attribute(members, key))
                    )
            for key, child in module._modules.items():
                self._parents[id(child)].append((module, Attribute(module._modules, key)))

    def original(self, tensor: Any) -> Any:
        """Export gives an alias for a parameter that it finds outside the module."""
        return self._originals.get(identity(tensor), tensor)

    def attach(self, graph: Graph) -> None:
        assert isinstance(graph.weights, SharedWeights)
        for weight in graph.weights.weights.values():
            found = self._attributes[identity(weight.tensor)]
            weight.attributes = [attribute for _, attribute in found]
            weight.owners = self._owners([module for module, _ in found])

    def _owners(self, modules: list[Any]) -> list[tuple[Attribute, Any]]:
        owners = []
        for module in modules:  # it grows
            for parent, attribute in self._parents[id(module)]:
                owners.append((attribute, module))
                if not any(parent is known for known in modules):
                    modules.append(parent)
        return owners


class Weights:
    """Tied weights are one input. Those without data on the host become arguments."""

    def __init__(self, tracer: Tracer, holders: Holders) -> None:
        self._tracer = tracer
        self._holders = holders
        self._seen: dict[Hashable, Traced] = {}

    def shared(self, path: str, tensor: Any) -> Traced:
        key = identity(tensor)
        if key in self._holders.replaced:
            raise Unsupported(
                f"the model reads {path} and then assigns another tensor in its place, which a"
                " graph cannot do; update it in place, as with copy_"
            )
        if key not in self._seen:
            self._seen[key] = self._input(as_name(path), self._holders.original(tensor))
        return self._seen[key]

    def _input(self, name: str, tensor: Any) -> Traced:
        if tensor.device.type != "cpu":
            return self._tracer.argument(name, arrays.spec(tensor))
        weight = self._tracer.weight(tensor, name)
        weight.writeable = True  # a model may update its buffers
        return weight


def refuse_tangled_weights(graph: Graph) -> None:
    weights = {graph.inputs[position]: array for position, array in graph.weights.items()}
    for target in weights.keys() & {write.target for write in graph.writes}:
        for other, array in weights.items():
            if other is not target and overlap(weights[target], array):
                names = [value.node.attrs["name"] for value in (target, other)]
                raise Unsupported(f"the model writes {names[0]}, which overlaps {names[1]}")
