"""Walks nested tuples, lists and dicts, such as a function's arguments and results."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any


class Named(tuple[Any, ...]):
    """A named tuple with any text for names, which are also keys: `x.logits` or `x["logits"]`."""

    _fields: tuple[str, ...] = ()

    def __new__(cls, *members: Any) -> Named:
        return super().__new__(cls, members)

    def __reduce__(self) -> tuple[Any, ...]:
        return named_tuple, (self._fields, tuple(self))

    @classmethod
    def _make(cls, members: Iterable[Any]) -> Named:
        return cls(*members)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __getitem__(self, key: Any) -> Any:
        return self._asdict()[key] if isinstance(key, str) else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name not in self._fields:
            raise AttributeError(name)
        return self[name]


@functools.lru_cache
def _named_class(names: tuple[str, ...]) -> type[Named]:
    """A class for each set of names, which is how other libraries know a named tuple."""
    return type("Named", (Named,), {"_fields": names})


def named_tuple(names: Sequence[str], members: Sequence[Any]) -> Named:
    if len(names) != len(members) or not all(isinstance(name, str) for name in names):
        raise ValueError("expected a name for each member")
    return _named_class(tuple(names))(*members)


def rebuilt(container: Any, members: Sequence[Any]) -> Any:
    """A plain tuple, list or dict like this one, with other members. A named tuple stays one."""
    if isinstance(container, tuple):
        return getattr(container, "_make", tuple)(members)
    return dict(zip(container, members, strict=True)) if isinstance(container, dict) else members


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    if not isinstance(tree, tuple | list | dict):
        return change(tree)
    members = tree.values() if isinstance(tree, dict) else tree
    return rebuilt(tree, [map_leaves(change, member) for member in members])


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def present_leaves(tree: Any) -> list[Any]:
    """The leaves other than None, which stands for a null argument or an absent output."""
    return [leaf for leaf in leaves(tree) if leaf is not None]


def named_leaves(name: str, tree: Any) -> list[tuple[str, Any]]:
    """The leaves with their paths, such as `layers_0_bias`."""
    if not isinstance(tree, tuple | list | dict):
        return [(name, tree)]
    members = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return [leaf for key, member in members for leaf in named_leaves(f"{name}_{key}", member)]
