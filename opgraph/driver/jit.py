"""Trace and compile on first use."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from opgraph import backends
from opgraph.driver.cache import Cache
from opgraph.driver.compiled import Compiled
from opgraph.driver.shortcuts import Route, Shortcuts
from opgraph.driver.watch import Watch
from opgraph.ir.structure import leaves
from opgraph.lowering import arrays
from opgraph.lowering.errors import TraceError
from opgraph.lowering.overlap import overlaps_among
from opgraph.lowering.tracing import ACTIVE, trace_where

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Jitted(Generic[Parameters, Result]):
    """Traces anew for each set of dtypes, shapes, strides, overlaps and non-tensor arguments."""

    def __init__(self, function: Callable[Parameters, Result], backend: str) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._backend = backends.canonical(backend)
        self._forget()

    def _forget(self) -> None:
        self._compiled: Cache[Compiled] = Cache(256)
        self._shortcuts = Shortcuts()
        self._watch = Watch()

    def __call__(self, *args: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if ACTIVE.get():
            return self._function(*args, **keywords)
        if self._watch.seen and self._watch.changed():
            self._forget()
        result = self._shortcuts.enter(args, keywords)
        if type(result) is bytes:
            result = self._shortcuts.call(result, (args, keywords), self._checked)
        return result  # type: ignore[no-any-return]

    def _checked(self, args: Any, keywords: dict[str, Any]) -> tuple[Any, Route | None]:
        given = list(filter(arrays.is_tensor, leaves((args, keywords))))
        key = (_key((args, keywords)), overlaps_among(list(map(arrays.as_array, given))))
        return self._compiled.get(key, lambda: self._compile(args, keywords)).apply(given)

    def _compile(self, args: Any, keywords: dict[str, Any]) -> Compiled:
        graph = trace_where(arrays.is_tensor, self._function, args, keywords)
        constants = [leaf for leaf in leaves((args, keywords)) if not arrays.is_tensor(leaf)]
        self._watch.add(self._function, constants, list(graph.weights.values()))
        return Compiled(graph, self._backend)

    def __get__(self, owner: object, _: type | None = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        function: Any = self._function
        module = sys.modules.get(getattr(function, "__module__", ""))
        if getattr(module, getattr(function, "__qualname__", ""), None) is self:
            function.__qualname__ += ".__wrapped__"  # the decorator took its name
        return Jitted, (function, self._backend)


def _key(given: Any) -> tuple[Any, ...]:
    if isinstance(given, dict):
        return dict, *map(_key, given.items())
    if isinstance(given, tuple | list):
        return type(given), *map(_key, given)
    if arrays.is_tensor(given):
        array = arrays.as_array(given, "an argument")
        return array.dtype, array.shape, array.strides, array.flags.writeable
    if isinstance(given, float | complex | np.generic):
        return type(given), np.asarray(given).tobytes()  # tells 0.0 from -0.0, and matches NaN
    try:
        hash(given)
    except TypeError:
        kind = type(given).__name__
        raise TraceError(f"a {kind} is neither a tensor nor a hashable constant") from None
    if dataclasses.is_dataclass(given) and type(given).__eq__ is not object.__eq__:
        compared = [getattr(given, item.name) for item in dataclasses.fields(given) if item.compare]
        return type(given), given, _key(compared)  # its own `==` takes 1 for 1.0
    return type(given), given


@overload
def jit(
    function: Callable[Parameters, Result], backend: str = "cpu"
) -> Jitted[Parameters, Result]: ...


@overload
def jit(
    *, backend: str = "cpu"
) -> Callable[[Callable[Parameters, Result]], Jitted[Parameters, Result]]: ...


def jit(function: Any = None, backend: str = "cpu") -> Any:
    """`function`, traced and compiled on first use. Also a decorator, with or without arguments.

    It is traced again when a global, closure variable, attribute or item that it names is assigned.
    Arrays that it captures are shared, so later changes to their elements show.
    """
    if function is None:
        return functools.partial(Jitted, backend=backend)
    return Jitted(function, backend)
