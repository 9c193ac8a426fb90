"""An operator's arguments, by way of its schema."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def by_name(operator: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """All of them, defaults included, in the schema's order."""
    return {
        item.name: args[index] if index < len(args) else keywords.get(item.name, item.default_value)
        for index, item in enumerate(operator._schema.arguments)
    }


def args_and_keywords(
    operator: Any, named: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The inverse of `by_name`."""
    items = operator._schema.arguments
    args = tuple([named[item.name] for item in items if not item.kwarg_only])
    return args, {item.name: named[item.name] for item in items if item.kwarg_only}


def written_arguments(operator: Any, named: Mapping[str, Any]) -> list[Any]:
    return [named[item.name] for item in operator._schema.arguments if item.is_write]


def returns_only_written(operator: Any) -> bool:
    return all(item.is_write for item in operator._schema.returns)
