"""A model's arguments and results as torch.export can take them: tensors in plain containers."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Mapping
from typing import Any

import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

from opgraph.driver import state_objects
from opgraph.ir.structure import leaves, map_leaves, named_leaves, named_tuple
from opgraph.lowering.errors import TraceError

_CONSTANTS = (bool, int, float, str, torch.SymInt, torch.SymFloat, torch.SymBool)


def _is_object(given: Any) -> bool:
    return state_objects.is_state_object(given) and pytree.tree_is_leaf(given)


def _tensors_of(state: Any) -> Any:
    return state_objects.tensors_of(state, lambda count: torch.empty(count, 0))


def flattened(output: Any) -> tuple[Any, Any]:
    """The tensors and numbers of a model's output, and how the graph returns them, by position.

    That is a flat tuple, in which a cache is one member: the nested dict of its tensors.
    """
    members, layout = pytree.tree_flatten(output)
    kept = list(map(_kept, members))
    positions = itertools.count()
    returns = map_leaves(lambda _: next(positions), kept)
    if layout.is_leaf():
        return tuple(leaves(kept)), returns[0]
    names = _member_names(output)
    return tuple(leaves(kept)), named_tuple(names, returns) if names else tuple(returns)


def _kept(member: Any) -> Any:
    if _is_object(member):
        return _tensors_of(member) or None
    return member if isinstance(member, (torch.Tensor, *_CONSTANTS)) else None


def _member_names(output: Any) -> list[str]:
    """Each is a key of the output, and then a path, as in `hidden_states_0`."""
    fields = output._asdict() if hasattr(output, "_asdict") else output
    if not isinstance(fields, Mapping):
        return []
    names = []
    for key, member in fields.items():
        paths = [path for path, _ in named_leaves(str(key), member)]
        count = len(pytree.tree_leaves(member))
        names += paths if len(paths) == count else [f"{key}_{index}" for index in range(count)]
    return names


class Boundary:
    """Export gets an object among the arguments as its tensors; the model gets a copy of it."""

    def __init__(self, module: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._given = dict(enumerate(args)) | keywords
        self._objects = {key: x for key, x in self._given.items() if _is_object(x)}
        self._copies: dict[Any, Any] = {}
        self._plain = self._given | {
            # A sliding window is a slice, whose strides would tie the graph to the example's sizes.
            key: map_leaves(torch.Tensor.contiguous, _tensors_of(x))
            for key, x in self._objects.items()
        }
        self._parameters = list(inspect.signature(module.forward).parameters)
        self.args, self.keywords = _split(self._plain)
        self.returns: Any = None  # as from `flattened`, once the model has run

    def dynamic_shapes(self, given: Any) -> Any:
        """An object may have one entry, such as `{2: past}`, for all tensors with those axes."""
        if not (self._objects and isinstance(given, dict | tuple | list)):
            return given
        if isinstance(given, dict):
            keys = {name: index for index, name in enumerate(self._parameters[: len(self.args)])}
            return {name: self._spread(keys.get(name, name), axes) for name, axes in given.items()}
        return [self._spread(*pair) for pair in zip(self._given, given, strict=False)]

    def _spread(self, key: Any, axes: Any) -> Any:
        is_one_entry = axes is None or (isinstance(axes, dict) and set(map(type, axes)) <= {int})
        if key not in self._objects or not is_one_entry:
            return axes

        def entry(tensor: Any) -> Any:
            if axes and tensor.shape[1:] == (0,):
                return {0: Dim.AUTO}  # a counter
            return axes if axes and tensor.ndim > max(axes) else None

        return map_leaves(entry, self._plain[key])

    def enter(self, _module: Any, args: Any, keywords: Any) -> Any:
        given = dict(enumerate(args)) | keywords
        objects = self._objects.items()
        self._copies = {key: state_objects.with_tensors(x, given[key]) for key, x in objects}
        self._numbers = self._fixed_numbers()
        return _split(given | self._copies)

    def leave(self, _module: Any, _args: Any, output: Any) -> Any:
        after = self._fixed_numbers()
        for path, number in self._numbers.items():
            if after.get(path) != number:
                raise TraceError(f"the model changes the Python number {path}, which a graph fixes")
        flat, self.returns = flattened(output)
        return flat

    def _fixed_numbers(self) -> dict[str, Any]:
        numbers = [(type(x), state_objects.fixed_numbers_of(x)) for x in self._copies.values()]
        return dict(pair for kind, tree in numbers for pair in named_leaves(kind.__name__, tree))


def _split(given: dict[Any, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    args = tuple([x for key, x in given.items() if isinstance(key, int)])
    return args, {key: x for key, x in given.items() if isinstance(key, str)}
