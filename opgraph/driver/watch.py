"""Notices when a traced function would now read something else from outside its arguments."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opgraph.lowering.arrays import is_tensor

_MAX_DEPTH = 4
_GONE = object()

Reader = Callable[[], Any]


class Watch:
    """The data that a function can reach by the names in its code.

    That is its globals and closure, the attributes and items of these and of its arguments, and
    the same for the functions that it names.
    """

    def __init__(self) -> None:
        self.seen: dict[tuple[int, str], tuple[Reader, Any]] = {}

    def changed(self) -> bool:
        for read, old in list(self.seen.values()):
            new = read()
            if new is not old and not (type(new) is type(old) is float and new == old != 0):
                return True
        return False

    def add(self, function: Any, arguments: Iterable[Any]) -> None:
        """Call after tracing, so that what the function itself changes does not count."""
        self.seen = {place: (read, read()) for place, (read, _) in self.seen.items()}
        self._visit(function, frozenset(), 0, set(), list(arguments))

    def _visit(
        self, item: Any, names: frozenset[str], depth: int, met: set[Any], owners: list[Any]
    ) -> None:
        if depth > _MAX_DEPTH or (id(item), names) in met or isinstance(item, types.ModuleType):
            return
        met.add((id(item), names))
        members: list[Any] = []
        if isinstance(item, types.MethodType):
            self._visit(item.__func__, names, depth, met, [item.__self__, *owners])
        elif isinstance(item, functools.partial):
            self._visit(item.func, names, depth, met, [*item.args, *owners])
        elif isinstance(function := getattr(item, "__wrapped__", item), types.FunctionType):
            if function.__globals__.get("__name__", "").startswith("opgraph."):
                return
            names = frozenset(_names(function.__code__))
            members = [*owners, *self._note(function.__globals__, names)]
            for cell in function.__closure__ or ():
                members.append(self._note_one(cell, "", functools.partial(_contents, cell)))
        elif isinstance(item, dict):
            members = self._note(item, names)
        elif isinstance(item, list | tuple):
            members = list(item[:64])
        elif hasattr(item, "__dict__") and not is_tensor(item):
            methods = [inspect.getattr_static(type(item), name, None) for name in names]
            bound = [types.MethodType(x, item) for x in methods if inspect.isfunction(x)]
            members = [*self._note(vars(item), names), *bound]
        for member in members:
            self._visit(member, names, depth + 1, met, [])

    def _note(self, mapping: Any, names: frozenset[str]) -> list[Any]:
        return [
            self._note_one(mapping, name, functools.partial(mapping.get, name, _GONE))
            for name in names
            if name in mapping
        ]

    def _note_one(self, holder: Any, name: str, read: Reader) -> Any:
        value = read()
        if not (callable(value) or isinstance(value, types.ModuleType)):
            self.seen[id(holder), name] = read, value
        return value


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
