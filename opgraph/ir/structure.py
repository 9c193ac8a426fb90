"""Tuples, lists and dicts of things, as functions take and return them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, tuple):
        members = [map_leaves(change, member) for member in tree]
        return getattr(tree, "_make", tuple)(members)  # a named tuple stays one
    if isinstance(tree, list):
        return [map_leaves(change, member) for member in tree]
    if isinstance(tree, dict):
        return {key: map_leaves(change, member) for key, member in tree.items()}
    return change(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def named_leaves(name: str, tree: Any) -> list[tuple[str, Any]]:
    """The leaves with their paths, such as `layers_0_bias`."""
    if not isinstance(tree, tuple | list | dict):
        return [(name, tree)]
    members = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return [leaf for key, member in members for leaf in named_leaves(f"{name}_{key}", member)]
