"""Matches the tensors of a Python call to a graph's arguments: in order, but a dict's by key."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from opgraph.driver.state_objects import is_state_object, tensors_of
from opgraph.ir.structure import leaves, named_leaves
from opgraph.lowering.signatures.api import WrongArguments


def match_arguments(
    names: Sequence[str], args: tuple[Any, ...], keywords: Mapping[str, Any]
) -> list[Any]:
    """A tensor for each name. A tensor that was traced in a dict has its key in its name."""
    args = tuple(map(_unpacked, args))
    named = [pair for name, x in keywords.items() for pair in named_leaves(name, _unpacked(x))]
    count = len(leaves(args))
    if count > len(names) or sorted(name for name, _ in named) != sorted(names[count:]):
        raise WrongArguments(
            f"the graph takes the tensors ({', '.join(names)});"
            f" got {count} by position and {sorted(name for name, _ in named)} by name"
        )
    by_name = dict(named)
    return _in_order(args, iter(names)) + [by_name[name] for name in names[count:]]


def _unpacked(given: Any) -> Any:
    return tensors_of(given) if is_state_object(given) else given


def _in_order(tree: Any, names: Iterator[str]) -> list[Any]:
    if isinstance(tree, tuple | list):
        return [tensor for member in tree for tensor in _in_order(member, names)]
    members = named_leaves("", tree)
    wanted = [next(names) for _ in members]
    return _by_key(members, wanted) if isinstance(tree, dict) and members else [tree] * len(members)


def _by_key(members: list[tuple[str, Any]], wanted: list[str]) -> list[Any]:
    """Each wanted name is one prefix, the dict's own name, and then a member's path."""
    for spelling in str, _as_identifier:  # torch.export lowers the case and replaces punctuation
        paths = {spelling(path): tensor for path, tensor in members}
        names = [spelling(f"_{name}") for name in wanted]
        for length in range(len(names[0]) + 1):
            suffixes = [name[length:] for name in names if name[:length] == names[0][:length]]
            if len(paths) == len(members) and sorted(suffixes) == sorted(paths):
                return [paths[suffix] for suffix in suffixes]
    keys = ", ".join(path[1:] for path, _ in members)
    raise WrongArguments(
        f"the keys of a dict ({keys}) do not match the graph's tensors ({', '.join(wanted)})"
    )


def _as_identifier(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).rstrip("_")
