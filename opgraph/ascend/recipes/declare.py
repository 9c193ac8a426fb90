"""Registers recipes by API, and finds them.

A recipe takes the chip and then as many of the lowering's operands as it needs: the first ones by
position, and after a `*` any others by their C names, with a default if not all of its APIs have
one. They have passed the lowering's checks, and absent outputs are None. A recipe either stores
every output itself, or returns `as_lowered(...)`.
"""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

from opgraph.ascend.chips import Chip
from opgraph.ir import Node, Value
from opgraph.lowering.signatures.api import Api

# Another op's name, or a function from the node to the values that replace its results.
Replacement: TypeAlias = str | Callable[[Node], Value | Sequence[Value]]
Replacements: TypeAlias = Mapping[str, Replacement]  # by the name of the lowering's op
Recipe: TypeAlias = Callable[..., Replacements | None]

_Function = TypeVar("_Function", bound=Recipe)

RECIPES: dict[str, Recipe] = {}


def recipe(*apis: str) -> Callable[[_Function], _Function]:
    """Declare the recipe of these APIs, and of their in-place twins unless those have their own."""

    def declare(function: _Function) -> _Function:
        for name in apis:
            assert name not in RECIPES, f"{name} has two recipes"
            RECIPES[name] = function
        return function

    return declare


def as_lowered(**replacements: Replacement) -> Replacements:
    """What a recipe returns to launch the lowering's ops, with those named here replaced."""
    return replacements


def launched_as(*apis: str, **replacements: Replacement) -> None:
    """Declare a recipe that only replaces ops of the lowering, on every chip."""
    recipe(*apis)(lambda: replacements)


@cache
def _import_families() -> None:
    package = importlib.import_module(__package__)
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{__package__}.{module.name}")


def find_recipe(api: Api) -> Recipe | None:
    """The API's recipe, as a function of the chip and all of the API's own operands."""
    _import_families()
    if api.name in RECIPES:
        return partial(_call, RECIPES[api.name], api)
    if api.twin_of is None or (shared := find_recipe(api.twin_of)) is None:
        return None
    position = api.twin_of.parameters.index(api.twin_of.outputs[0])
    return lambda chip, *args: shared(chip, *args[:position], args[0], *args[position:])


def _call(function: Recipe, api: Api, chip: Chip, *operands: Any) -> Replacements | None:
    positions, takes_all, names = _wanted(function)
    named = {item.name: x for item, x in zip(api.parameters, operands, strict=True)}
    leading = (chip, *operands)[: None if takes_all else positions]
    return function(*leading, **{name: named[name] for name in names if name in named})


@cache
def _wanted(function: Recipe) -> tuple[int, bool, list[str]]:
    """How many arguments it takes by position, whether it takes any more, and its keywords."""
    found = inspect.getfullargspec(function)
    return len(found.args), found.varargs is not None, found.kwonlyargs
