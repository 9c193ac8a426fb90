"""Traces and compiles a function as it is called, and skips its Python where that is safe."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from opgraph import backends
from opgraph.driver.jit.places import Path
from opgraph.driver.jit.recording import Options, Version
from opgraph.driver.jit.replays import Replays
from opgraph.driver.jit.sealed import SealedRun, Wrapper
from opgraph.driver.jit.unsealed import run_python
from opgraph.driver.shortcuts import Route
from opgraph.driver.versions import Versions
from opgraph.lowering.variables import ANY_ORDINAL, NeedsValue, Placeholder, can_vary, only_ordinal
from opgraph.passes.pipeline import Choice, as_choices

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
Passes = Iterable[Choice] | Choice | None


class Jitted(Wrapper, Generic[Parameters, Result]):
    """A call repeats a sealed run if it can. If not, the function itself runs."""

    def __init__(self, function: Callable[Parameters, Result], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        self._options = options
        self._versions: Versions[Version] = Versions(256)
        self._dispatch = Replays(function, (), self._checked).dispatch
        # The ordinals that each number has had; None where the function needs its value.
        self._numbers_met: dict[Path, range | None] = {}
        self._calls_until_sealing = self._pause = 0

    if TYPE_CHECKING:

        def __call__(self, *args: Parameters.args, **keywords: Parameters.kwargs) -> Result: ...

    else:  # a method would add a frame, which is a fifth of a small call
        __call__ = property(operator.attrgetter("_dispatch"))

    def _checked(self, replays: Replays, *call: Any) -> tuple[Any, Route | None]:
        args, keywords, _ = call
        if outcome := replays.repeat(call):
            return outcome
        self._calls_until_sealing -= 1
        is_due = self._calls_until_sealing < 0
        if is_due and (outcome := self._run_sealed(replays, call)):
            return outcome
        result = run_python(self.__wrapped__, args, keywords, self._versions, self._options)
        if is_due:  # the function may only have set itself up, so try again, but ever more seldom
            self._calls_until_sealing, self._pause = self._pause, 2 * self._pause + 1
        return result, None

    def _run_sealed(self, replays: Replays, call: Any) -> tuple[Any, Route | None] | None:
        before = replays.describe(call)
        while True:
            run = SealedRun(self._number)
            try:
                returned = run.trace(self.__wrapped__, *call[:2])
                version, bounds, numbers = run.version(returned, self._versions, self._options)
                break
            except NeedsValue as error:
                self._numbers_met[error.label] = None  # type: ignore[index]
            except Exception:  # if the fault is the function's own, its real run raises it
                return None
        given = run.arguments_for(version, numbers)
        if not run.places.keys() <= set(replays.places):
            places = list(dict.fromkeys(replays.places) | run.places)
            self._dispatch = Replays(self.__wrapped__, places, self._checked).dispatch
        elif before and replays.is_unchanged(call, before):
            replays.remember(call, before, run, version, bounds, given)
            return replays.repeat(call)
        return version.compiled.apply(given)[0], None

    def _number(self, path: Path, number: Any) -> Any:
        """A placeholder once the number has changed, unless the function needs its value."""
        met = self._numbers_met.setdefault(path, only_ordinal(number))
        if met is None or met == only_ordinal(number) or not can_vary(number):
            return number
        self._numbers_met[path] = ANY_ORDINAL
        return Placeholder(path, number)

    def __get__(self, owner: object, _: type | None = None) -> Any:
        return self if owner is None else types.MethodType(self, owner)

    def __reduce__(self) -> tuple[Any, ...]:
        function: Any = self.__wrapped__
        module = sys.modules.get(getattr(function, "__module__", ""))
        if getattr(module, getattr(function, "__qualname__", ""), None) is self:
            function.__qualname__ += ".__wrapped__"  # the decorator took its name
        return Jitted, (function, self._options)


@overload
def jit(
    function: Callable[Parameters, Result], backend: str | None = None, *, passes: Passes = None
) -> Jitted[Parameters, Result]: ...


@overload
def jit(
    *, backend: str | None = None, passes: Passes = None
) -> Callable[[Callable[Parameters, Result]], Jitted[Parameters, Result]]: ...


def jit(function: Any = None, backend: str | None = None, *, passes: Passes = None) -> Any:
    """`function`, with its calls compiled and fused. Also a decorator, with or without arguments.

    Each call gives what the function would now. Its Python is skipped only where it has no side
    effect and nothing that it reads has changed. `passes` run in place of the default ones.
    """
    options = Options(backends.canonical(backend), None if passes is None else as_choices(passes))
    if function is None:
        return functools.partial(Jitted, options=options)
    return Jitted(function, options)
