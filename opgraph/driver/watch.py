"""Notices when a traced function would now read something else from outside its arguments."""

from __future__ import annotations

import inspect
import itertools
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opgraph.ir.graph import Array
from opgraph.lowering.arrays import is_tensor

_MAX_DEPTH = 6
_MAX_ITEMS = 1024  # of one container; every call reads them all
_MAX_ELEMENTS = 64  # of an array that may have been read as numbers
_LIBRARIES = sys.stdlib_module_names | {"opgraph", "numpy", "torch"}
_GONE = object()

Reader = Callable[[], Any]
Names = frozenset[str]


class Watch:
    """What a function can reach by the names in its code.

    That is its globals and closure, the attributes and items of these and of its arguments, and
    the same for the functions that it names, short of libraries.
    """

    def __init__(self) -> None:
        self.seen: dict[Hashable, tuple[Reader, Any]] = {}

    def changed(self) -> bool:
        for read, old in list(self.seen.values()):
            new = read()
            if new is not old and not _same_value(new, old):
                return True
        return False

    def add(self, function: Any, arguments: list[Any], weights: list[Array]) -> None:
        """Call after tracing, so that what the function itself changes does not count.

        The graph reads its `weights` when it runs, so their elements need no watching.
        """
        search = _Search({place: read for place, (read, _) in self.seen.items()}, weights)
        search.run(function, arguments)
        self.seen = {place: (read, read()) for place, read in search.readers.items()}


def _same_value(new: Any, old: Any) -> bool:
    """0.0 and -0.0 are equal, but not the same."""
    return type(new) is type(old) and type(new) in (int, float, bytes) and new == old != 0


class _Search:
    """Finds the places to watch, nearest first."""

    def __init__(self, readers: dict[Hashable, Reader], weights: list[Array]) -> None:
        self.readers = readers
        self.weights = weights

    def run(self, function: Any, arguments: list[Any]) -> None:
        met: dict[tuple[int, Names], Any] = {}  # holds each item, so that its id stays its own
        level: list[tuple[Any, Names]] = []
        self._follow(function, frozenset(), arguments, level)
        for _ in range(_MAX_DEPTH):
            current, level = level, []
            for item, names in current:
                if (id(item), names) not in met:
                    met[id(item), names] = item
                    self._follow(item, names, [], level)

    def _follow(
        self, item: Any, names: Names, owners: list[Any], found: list[tuple[Any, Names]]
    ) -> None:
        """Add what code with these `names` reaches from `item`. `owners` are its arguments."""
        members: list[Any] = []
        if isinstance(item, types.MethodType):
            self._follow(item.__func__, names, [item.__self__, *owners], found)
        elif isinstance(item, partial):
            self._follow(item.func, names, [*item.args, *item.keywords.values(), *owners], found)
        elif isinstance(item, types.ModuleType):
            members = [] if _is_library(vars(item)) else self._named(vars(item), names)
        elif isinstance(function := getattr(item, "__wrapped__", item), types.FunctionType):
            if not _is_library(function.__globals__):
                names = frozenset(_names(function.__code__))
                members = [*owners, *self._named(function.__globals__, names)]
                for cell in function.__closure__ or ():
                    members.append(self._note(cell, "", partial(_contents, cell)))
        elif isinstance(item, dict):
            members = self._named(item, names) or self._items(item, item, item.get)
        elif isinstance(item, list):
            members = self._items(item, range(len(item)), partial(_element, item))
        elif isinstance(item, tuple):
            members = list(item[:_MAX_ITEMS])
        elif isinstance(item, np.ndarray) and item.size <= _MAX_ELEMENTS:
            if not any(np.may_share_memory(item, weight) for weight in self.weights):
                self._note(item, "", item.tobytes)
        elif not is_tensor(item):
            members, methods = self._attributes(item, names)
            for method in methods:
                self._follow(method, names, [item, *owners], found)
        found += [(member, names) for member in members]

    def _attributes(self, item: Any, names: Names) -> tuple[list[Any], list[Any]]:
        """Its data and its methods. Properties are left alone, since reading one runs code."""
        own = getattr(item, "__dict__", {})
        data = self._named(own, names)
        methods: list[Any] = []
        kind = item if isinstance(item, type) else type(item)
        if kind.__module__.partition(".")[0] in _LIBRARIES:
            return data, methods
        for name in (names | {"__call__"}) - own.keys():
            inherited = inspect.getattr_static(kind, name, _GONE)
            if inspect.isfunction(inherited):
                methods.append(inherited)
            elif inherited is not _GONE and (
                inspect.ismemberdescriptor(inherited) or not hasattr(inherited, "__get__")
            ):
                data.append(self._note(item, name, partial(getattr, item, name, _GONE)))
        return data, methods

    def _named(self, mapping: Any, names: Names) -> list[Any]:
        return [
            self._note(mapping, name, partial(mapping.get, name, _GONE))
            for name in names
            if name in mapping
        ]

    def _items(self, container: Any, keys: Iterable[Any], get: Callable[..., Any]) -> list[Any]:
        """All of a container that the code loops over, or indexes by a computed key."""
        self._note(container, len, container.__len__)
        chosen = list(itertools.islice(keys, _MAX_ITEMS))
        return [self._note(container, key, partial(get, key, _GONE)) for key in chosen]

    def _note(self, holder: Any, key: Hashable, read: Reader) -> Any:
        value = read()
        if not isinstance(value, types.ModuleType):
            self.readers[id(holder), key] = read
        return value


def _is_library(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).partition(".")[0] in _LIBRARIES


def _element(items: list[Any], index: int, missing: Any) -> Any:
    return items[index] if index < len(items) else missing


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _GONE


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, types.CodeType):
            yield from _names(constant)
