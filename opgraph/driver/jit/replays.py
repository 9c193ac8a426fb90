"""Repeats a jitted function's sealed runs without its Python.

A call here is `(args, keywords, state)`, where the state is what the places that the function has
read now hold. So arrays and numbers from outside are passed to the graph like arguments.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opgraph.driver.compiled import Compiled
from opgraph.driver.jit.places import Path, is_container, leaves_by_path, reading_code
from opgraph.driver.jit.recording import Version, layout_of
from opgraph.driver.jit.sealed import SealedRun
from opgraph.driver.shortcuts import Checked, Route, Shortcuts, flattened
from opgraph.driver.versions import Versions
from opgraph.ir import OpgraphError
from opgraph.lowering.signatures.c_types import as_scalar
from opgraph.lowering.tracing import arrays
from opgraph.lowering.tracing.overlap import overlaps_among
from opgraph.lowering.tracing.tracer import ACTIVE
from opgraph.lowering.variables import ANY_ORDINAL, NUMBER_TYPES, only_ordinal, ordinal

_SOURCE = """
def read(args, keywords):
    {reading}
    return {state}

def dispatch(*args, **keywords):
    if is_tracing():
        return function(*args, **keywords)
    {reading}
    result = replays.enter(args, keywords, {state})
    if type(result) is bytes:
        return replays.call(result, (args, keywords, {state}), checked)
    return result
"""


class Description:
    """A call's tensors and numbers, and a key for all else: the native entry's key, in Python."""

    def __init__(self, call: tuple[Any, ...]) -> None:
        self.tensors: list[Any] = []
        self.numbers: list[Any] = []
        self.others: list[Any] = []
        structure = self._describe(call)
        views = list(map(arrays.as_array, self.tensors))
        self.key = structure, overlaps_among(views), *map(layout_of, views)

    def _describe(self, tree: Any) -> Any:
        kind = type(tree)
        if kind in NUMBER_TYPES:
            self.numbers.append(tree)
        elif is_container(tree):
            return kind, *map(self._describe, tree.items() if kind is dict else tree)
        elif arrays.is_tensor(tree):
            self.tensors.append(tree)
        else:
            self.others.append(tree)
            return tree if kind is str else id(tree)
        return kind


class _Replay(NamedTuple):
    """By the graph's argument: which tensor or number of the call it is, or else its constant."""

    compiled: Compiled
    tensors: Mapping[int, int]
    variables: Mapping[int, int]
    constants: Sequence[Any]
    keeps: Any  # the objects whose ids are in its key


class Replays(Shortcuts):
    """`dispatch` takes the function's arguments, and goes to `checked` if it has no shortcut."""

    def __init__(self, function: Any, places: Sequence[Path], checked: Checked) -> None:
        super().__init__()
        self.places = places
        reading, state, namespace = reading_code(places, function)
        namespace |= {"function": function, "replays": self, "is_tracing": ACTIVE.get}
        namespace["checked"] = functools.partial(checked, self)
        name = (
            f"{__file__} (generated)"  # a name in the package keeps it out of a call's source line
        )
        exec(compile(_SOURCE.format(reading=reading, state=state), name, "exec"), namespace)
        self.read, self.dispatch = namespace["read"], namespace["dispatch"]
        self._replays: Versions[_Replay] = Versions(256)

    def describe(self, call: tuple[Any, ...]) -> Description | None:
        try:
            return Description(call)
        except (OpgraphError, RecursionError):  # an array that no call takes, or a list in itself
            return None

    def is_unchanged(self, call: tuple[Any, ...], before: Description) -> bool:
        """Another thread may have assigned to a place while the function ran."""
        args, keywords, _ = call
        now = self.describe((args, keywords, self.read(args, keywords)))
        return now is not None and _fingerprint(now) == _fingerprint(before)

    def repeat(self, call: tuple[Any, ...]) -> tuple[Any, Route | None] | None:
        found = self.describe(call) if self._replays.items else None
        for bounds, replay in self._replays.matching(found.key, found.numbers) if found else ():
            assert found
            given = list(replay.constants)
            for index, position in replay.tensors.items():
                given[index] = found.tensors[position]
            for index, position in replay.variables.items():
                given[index] = np.array(as_scalar(found.numbers[position]).value)
            result, inputs = replay.compiled.apply(given)
            route = Route(replay.compiled, given, inputs, dict(enumerate(bounds)), replay.variables)
            has_named_tuple = any(isinstance(leaf, tuple) for leaf in flattened(call))
            return result, None if has_named_tuple else route  # the native entry cannot see in one
        return None

    def remember(
        self,
        call: tuple[Any, ...],
        described: Description,
        run: SealedRun,
        version: Version,
        bounds: Sequence[range],
        given: Sequence[Any],
    ) -> None:
        """`bounds` are on the numbers of the run's trace, and `given` are its graph's arguments."""
        args, keywords, state = call
        trees = [
            (args, ("args",)),
            (keywords, ("keywords",)),
            *zip(state, self.places, strict=True),
        ]
        leaves = [leaf for tree, path in trees for leaf in leaves_by_path(tree, path)]
        tensors = _positions([path for path, leaf in leaves if arrays.is_tensor(leaf)])
        numbers = [(path, leaf) for path, leaf in leaves if type(leaf) in NUMBER_TYPES]
        ranges = [
            only_ordinal(leaf)
            if path is None or type(run.numbers.get(path)) in NUMBER_TYPES
            else ANY_ORDINAL
            for path, leaf in numbers
        ]
        positions = _positions([path for path, _ in numbers])
        for label, allowed in zip(run.labels, bounds, strict=True):
            if label:
                old = ranges[positions[label]]
                ranges[positions[label]] = range(
                    max(old.start, allowed.start), min(old.stop, allowed.stop)
                )
        by_argument = {index: tensors[path] for index, path in run.tensor_paths.items()}
        variables = {
            index: positions[run.labels[position]]
            for index, position in enumerate(version.variables, len(run.given))
            if run.labels[position]
        }
        constants = [None if index in by_argument else x for index, x in enumerate(given)]
        keeps = self._replays.pinned(described.key, described.others)
        replay = _Replay(version.compiled, by_argument, variables, constants, keeps)
        self._replays.add(described.key, ranges, replay)


def _positions(paths: Sequence[Any]) -> dict[Any, int]:
    return {path: position for position, path in enumerate(paths)}


def _fingerprint(call: Description) -> Any:
    return call.key, list(map(id, call.tensors)), list(map(ordinal, call.numbers))
