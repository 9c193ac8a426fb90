"""The Python objects that a function can reach, so that tracing leaves no stand-in in them.

Whatever a function stores while it runs on stand-ins, in a key-value cache, an attribute or a
global, would otherwise stay there and spoil its next real call.
"""

from __future__ import annotations

import dis
import functools
import gc
import inspect
import sys
import types
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from opgraph.ir.structure import rebuilt
from opgraph.lowering.tracing.arrays import is_tensor

_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"opgraph", "numpy", "torch"}
_INERT = frozenset({int, float, complex, bool, str, bytes, type(None)})
_COLLECTIONS = (list, deque, set)
_METHODS = (types.FunctionType, staticmethod, classmethod, property)
_WRAPPERS = (tuple, frozenset, types.MethodType, functools.partial, *_METHODS[1:])
_MEMOIZED = type(functools.cache(print))
_CALLED_UNNAMED = "forward __call__ __getitem__ __setitem__ __iter__ __next__ __enter__ __exit__"
_UNSET = object()


class Mutable(NamedTuple):
    """An object that can be assigned in, and its entries when it was met."""

    holder: Any
    old: dict[Any, Any]

    def changes(self) -> dict[Any, Any]:
        now = _entries(self.holder)
        if not differs(now, self.old):
            return {}
        pairs = [(key, now.get(key, _UNSET)) for key in self.old | now]
        return {key: value for key, value in pairs if value is not self.old.get(key, _UNSET)}

    def restore(self, keys: Iterable[Any]) -> None:
        if type(self.holder) is _MEMOIZED:
            self.holder.cache_clear()
        elif isinstance(self.holder, _COLLECTIONS):
            refill(self.holder, self.old.values())
        else:
            for key in keys:
                _assign(self.holder, key, self.old.get(key, _UNSET))


class Snapshot:
    """What `roots` hold now, and the globals and classes that their code names.

    A method or a module's variable counts once some code names it, or a model would lead to all of
    its library. With `by_name`, the same goes for an object's public attributes.
    """

    def __init__(
        self, roots: Iterable[Any], skipped: Container[int] = (), by_name: bool = False
    ) -> None:
        self.objects: dict[int, Any] = {}  # holds each, so that its id stays its own
        self._skipped, self._by_name = skipped, by_name
        self._names = set(_CALLED_UNNAMED.split())
        self._awaiting_names: list[Mapping[str, Any]] = []
        self._namespaces: dict[int, Mutable] = {}
        self._shared: list[Any] = []
        # The mutables in the roots, and then those in each global or class attribute.
        self._groups = [self._mutables_in(roots)]
        while self._shared or self._share_named():
            self._groups.append(self._mutables_in([self._shared.pop()]))

    def mutables(self) -> list[Mutable]:
        return [
            *self._namespaces.values(),
            *(mutable for group in self._groups for mutable in group),
        ]

    def instances(self, kind: type) -> list[Any]:
        return [item for item in self.objects.values() if issubclass(type(item), kind)]

    def undo(self, is_stand_in: Callable[[Any], bool], only_over_arrays: bool = False) -> list[str]:
        """Take back the assignments that lead to a stand-in, and name those over arrays."""
        replaced = []
        for mutable in self.mutables():
            is_memo = type(mutable.holder) is _MEMOIZED
            for key, value in mutable.changes().items():
                if not self._leads_to(is_stand_in, value):
                    continue
                old = Snapshot([] if is_memo else [mutable.old.get(key)])
                if had_array := any(map(is_tensor, old.objects.values())):
                    replaced.append(f"{key!r} of a {type(mutable.holder).__name__}")
                if had_array or is_memo or not only_over_arrays:
                    mutable.restore([key])
        return replaced

    def restore(self, is_stand_in: Callable[[Any], bool]) -> None:
        """Take back all that changed in the roots, and in each global that got a stand-in.

        Another global may be a library's note of something that it has set up.
        """
        for group in self._groups:
            changed = [(mutable, changes) for mutable in group if (changes := mutable.changes())]
            if group is self._groups[0] or self._leads_to(is_stand_in, [x for _, x in changed]):
                for mutable, changes in changed:
                    mutable.restore(changes)
        self.undo(is_stand_in)

    def _leads_to(self, is_stand_in: Callable[[Any], bool], value: Any) -> bool:
        return any(map(is_stand_in, Snapshot([value], self.objects).objects.values()))

    def _is_new(self, item: Any) -> bool:
        return not (type(item) in _INERT or id(item) in self.objects or id(item) in self._skipped)

    def _share_named(self) -> bool:
        for namespace in self._awaiting_names:
            self._shared += filter(self._is_new, map(namespace.get, namespace.keys() & self._names))
        return bool(self._shared)

    def _mutables_in(self, roots: Iterable[Any]) -> list[Mutable]:
        mutables, pending = [], list(roots)
        while pending:
            if not self._is_new(item := pending.pop()):
                continue
            self.objects[id(item)] = item
            kind: Any = type(item)  # isinstance would run a proxy object's own code
            if _has_entries(kind):
                mutables.append(mutable := Mutable(item, _entries(item)))
                pending += [
                    x for x in (*mutable.old, *mutable.old.values()) if type(x) not in _INERT
                ]
            pending += self._members(item, kind)
        return mutables

    def _members(self, item: Any, kind: Any) -> Iterator[Any]:
        """What an object leads to, beside its entries."""
        if kind is types.FunctionType:
            yield from item.__closure__ or ()  # a library's decorators, too, wrap users' functions
            if not _is_library(item.__globals__.get("__name__")):
                yield from (item.__defaults__, item.__kwdefaults__, vars(item))
                names, globals_ = _names_in(item.__code__)
                self._names |= names
                self._shared += map(self._namespace(item.__globals__).get, globals_)
        elif issubclass(kind, type):
            if not _is_library(item.__module__):
                members = self._namespace(item)
                self._awaiting_names.append(members)
                self._shared += [x for x in members.values() if type(x) not in _METHODS]
                yield from item.__bases__
        elif issubclass(kind, types.ModuleType):
            if not _is_library(item.__name__):
                self._awaiting_names.append(self._namespace(vars(item)))
        else:
            if issubclass(kind, _WRAPPERS):
                yield from gc.get_referents(item)
            if _shows_attributes(kind):
                yield kind
                attributes = (
                    object.__getattribute__(item, "__dict__") if kind.__dictoffset__ else {}
                )
                if self._by_name:
                    self._awaiting_names.append(attributes)
                    attributes = [x for name, x in attributes.items() if name.startswith("_")]
                yield attributes
            elif kind.__dictoffset__:
                yield object.__getattribute__(item, "__dict__").get("__wrapped__")

    def _namespace(self, holder: Any) -> dict[str, Any]:
        if id(holder) not in self._namespaces:
            self._namespaces[id(holder)] = Mutable(holder, _entries(holder))
        return self._namespaces[id(holder)].old


def substitute(roots: Iterable[Any], new: Mapping[int, Any]) -> None:
    """Wherever a reachable object holds one whose id is in `new`, put its substitute there."""

    def substituted(value: Any) -> Any:
        if id(value) in new or not issubclass(type(value), tuple):
            return new.get(id(value), value)
        members = list(map(substituted, value))
        return rebuilt(value, members) if differs(members, value) else value

    for holder, entries in Snapshot(roots).mutables():
        for key, value in entries.items() if type(holder) is not _MEMOIZED else ():
            if (substitute := substituted(value)) is not value:
                _assign(holder, key, substitute)


def referrers(items: list[Any]) -> list[Any]:
    """The objects anywhere that hold these, directly or in tuples. It searches the whole heap."""
    found = [holder for holder in gc.get_referrers(*items) if holder is not items]
    tuples = [holder for holder in found if isinstance(holder, tuple)]
    return found + (gc.get_referrers(*tuples) if tuples else [])


def differs(container: Any, other: Any) -> bool:
    """Whether two sequences, or two dicts, have other keys or other objects."""
    if isinstance(container, dict):
        return list(container) != list(other) or differs(container.values(), other.values())
    return list(map(id, container)) != list(map(id, other))


def refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(contents)


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[set[str], set[str]]:
    """The attributes that it reads, and the globals."""
    steps = [step for part in nested_code(code) for step in dis.get_instructions(part)]
    reads = [step for step in steps if step.opcode in dis.hasname and "STORE" not in step.opname]
    attributes = {step.argval for step in reads if step.opname != "LOAD_GLOBAL"}
    return attributes, {step.argval for step in reads if step.opname == "LOAD_GLOBAL"}


def _entries(item: Any) -> dict[Any, Any]:
    """What can be assigned in an object itself. An instance's attributes are in its dict."""
    kind: Any = type(item)
    if issubclass(kind, dict):
        return dict(item if kind is dict else dict.items(item))
    if issubclass(kind, _COLLECTIONS):
        return dict(enumerate(item))
    if issubclass(kind, type):
        return dict(vars(item).copy())
    if kind is _MEMOIZED:  # its table must not be assigned in, since a list of ages goes with it
        parts = [part.values() if type(part) is dict else [part] for part in gc.get_referents(item)]
        return {id(member): member for part in parts for member in part}
    entries = {}
    for name in _slots(kind):
        with suppress(AttributeError, ValueError):  # it is not set
            entries[name] = object.__getattribute__(item, name)
    return entries


@functools.lru_cache(maxsize=1024)
def _has_entries(kind: Any) -> bool:
    return issubclass(kind, (dict, _MEMOIZED, *_COLLECTIONS)) or bool(_slots(kind))


@functools.lru_cache(maxsize=1024)
def _shows_attributes(kind: Any) -> bool:
    """PyTorch's modules do, since its containers hold the user's layers."""
    is_module = str(kind.__module__).startswith("torch.nn.modules")
    return is_module or kind is types.SimpleNamespace or not _is_library(kind.__module__)


@functools.lru_cache(maxsize=1024)
def _slots(kind: Any) -> list[str]:
    if kind is types.CellType:
        return ["cell_contents"]
    own = [vars(base) for base in kind.__mro__ if not _is_library(base.__module__)]
    return [name for members in own for name, x in members.items() if inspect.ismemberdescriptor(x)]


def _assign(holder: Any, key: Any, value: Any) -> None:
    base: Any = type if isinstance(holder, type) else object
    if isinstance(holder, (dict, *_COLLECTIONS)):
        items: Any = holder
        items.__delitem__(key) if value is _UNSET else items.__setitem__(key, value)
    else:
        base.__delattr__(holder, key) if value is _UNSET else base.__setattr__(holder, key, value)


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES
