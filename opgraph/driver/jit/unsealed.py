"""Runs a jitted function itself, with its side effects, and then computes the tensors it kept."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from opgraph.driver.jit.recording import CHANGED_BOTH_WAYS, Options, Recorder, Version
from opgraph.driver.versions import Versions
from opgraph.ir.structure import leaves
from opgraph.lowering.errors import TraceError
from opgraph.lowering.tracing import arrays, outside
from opgraph.lowering.tracing.overlap import overlap
from opgraph.lowering.tracing.tape import Handle


def run_python(
    function: Any, args: Any, keywords: Any, known: Versions[Version], options: Options
) -> Any:
    recorder = _Unsealed()
    result, values = recorder.compute(function, args, keywords, known, options)
    recorder.assign_outside([function, args, keywords], values)
    if elsewhere := recorder.alive():  # in a library's globals, say
        new = {id(traced): values[traced.handle] for traced in elsewhere}
        outside.substitute(outside.referrers(elsewhere), new)
        for traced in elsewhere:
            vars(object)["__class__"].__set__(traced, _Computed)
            traced.__dict__ = {"array": arrays.as_array(new[id(traced)])}
    return result


class _Unsealed(Recorder):
    def compute(
        self, function: Any, args: Any, keywords: Any, known: Versions[Version], options: Options
    ) -> tuple[Any, dict[Handle, Any]]:
        """The function's result, and the array for each traced tensor that is still held."""
        args, keywords = self.stand_ins(function, args, keywords, arrays.is_tensor)
        before = outside.Snapshot(roots := [function, args, keywords])
        is_changed = self._watch_arguments_held_outside(before, roots)
        try:
            returned = self.record(lambda: function(*args, **keywords))
            if is_changed():
                raise TraceError(CHANGED_BOTH_WAYS)
            pairs = zip(self.arguments, self.given, strict=True)
            values = {handle: given for (_, handle, _), given in pairs}
            ready = values.keys() | leaves(returned)
            kept = tuple({x.handle: None for x in self.alive() if x.handle not in ready})
            version, _, numbers = self.version((returned, kept), known, options)
            results, _ = version.compiled.apply(self.arguments_for(version, numbers))
        except BaseException:
            before.undo(self.owns)
            raise
        computed = dict(zip(leaves((returned, kept)), leaves(results), strict=True))
        return results[0], computed | values

    def _stand_in(self, name: str, example: Any, is_argument: Callable[[Any], bool]) -> Any:
        """A list or dict that is passed twice stays one."""
        if isinstance(example, list | dict):
            for twin, _, original in self.containers:
                if original is example:
                    return twin
        return super()._stand_in(name, example, is_argument)

    def _watch_arguments_held_outside(
        self, reached: outside.Snapshot, roots: list[Any]
    ) -> Callable[[], bool]:
        """Gives a test of whether one has changed, either as an argument or as the real object."""
        given = {*map(_owner, self.given), *[id(original) for _, _, original in self.containers]}
        if given.isdisjoint(map(_owner, reached.objects.values())):
            return lambda: False
        named, by_owner = outside.Snapshot(roots, by_name=True), defaultdict(list)
        for item in filter(arrays.is_tensor, named.objects.values()):
            by_owner[_owner(item)].append(item)
        tensors = []
        for tensor, (_, handle, _) in zip(self.given, self.arguments, strict=True):
            array = arrays.as_array(tensor)
            if any(overlap(array, arrays.as_array(x)) for x in by_owner[_owner(tensor)]):
                tensors.append((handle, array, array.tobytes()))
        twins = {id(original): (twin, contents) for twin, contents, original in self.containers}
        places = [item for item in named.mutables() if id(item.holder) in twins]

        def is_changed() -> bool:
            written = self.written()
            return any(
                handle in written or array.tobytes() != elements
                for handle, array, elements in tensors
            ) or any(x.changes() or outside.differs(*twins[id(x.holder)]) for x in places)

        return is_changed

    def assign_outside(self, roots: list[Any], values: dict[Handle, Any]) -> None:
        containers, self.containers = self.containers, []
        new = {id(traced): values[traced.handle] for traced in self.alive()}
        for twin, contents, original in containers:
            new[id(twin)] = original
            if outside.differs(twin, contents):
                outside.refill(original, twin)
        if new:
            outside.substitute([*roots, *new.values()], new)


def _owner(item: Any) -> int:
    """The id of the array or tensor of which it is a view, or else its own."""
    if issubclass(type(item), np.ndarray):
        return id(item) if item.base is None else _owner(item.base)
    is_view = hasattr(type(item), "_is_view") and arrays.is_torch(item) and item._is_view()
    return id(item._base if is_view else item)


class _Computed:
    """What a traced tensor turns into where nothing can be assigned, as in a generator."""

    __class__ = np.ndarray  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["array"], name)


# Python looks these up on the class.
_OPERATORS = [name for name, x in vars(np.lib.mixins.NDArrayOperatorsMixin).items() if callable(x)]
_PROTOCOLS = "__array__ __dlpack__ __getitem__ __setitem__ __len__ __bool__ __float__ __repr__"
for _name in *_OPERATORS, *_PROTOCOLS.split():
    setattr(_Computed, _name, property(attrgetter(f"array.{_name}")))
