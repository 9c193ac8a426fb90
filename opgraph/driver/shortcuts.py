"""Sends repeated calls of one Python function straight to native code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opgraph.driver import torch_tensors
from opgraph.driver.versions import Versions
from opgraph.ir import DType, OpgraphError
from opgraph.ir.graph import Array
from opgraph.ir.structure import map_leaves, rebuilt
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.signatures.parameters import Absent
from opgraph.lowering.tracing import arrays
from opgraph.lowering.tracing.weights import stillness_check
from opgraph.lowering.variables import NUMBER_TYPES, only_ordinal

if TYPE_CHECKING:
    from opgraph.backends import Plan
    from opgraph.backends.cpu.native.entry import Shortcut
    from opgraph.driver.compiled import Compiled

_CAPACITY = 128
_IMMUTABLE = (int, float, complex, str, type, type(None), Absent, DType, np.dtype, np.generic)


class Route(NamedTuple):
    """How a call ran. Its numbers count in the order of `flattened`."""

    compiled: Compiled
    given: Sequence[Any]  # for each of the graph's arguments: the caller's object, or a constant
    inputs: Sequence[Array]
    bounds: Mapping[int, range] = {}  # of the numbers that may have other values
    variables: Mapping[int, int] = {}  # the arguments that are one of the call's numbers


Checked = Callable[..., tuple[Any, Route | None]]


class Shortcuts:
    """`enter(*arguments)` gives the call's result, or else a key to pass on to `call`."""

    def __init__(self) -> None:
        self.known: Versions[Shortcut] = Versions(_CAPACITY)
        self._calls = 0
        self._native: Callable[..., Any] = _no_key
        # The native entry, after a check if it holds the addresses of weights.
        self.enter: Callable[..., Any] = _no_key

    def call(self, key: bytes, arguments: tuple[Any, ...], checked: Checked) -> Any:
        """Make a call that `enter` missed. `checked` returns its result and its route, if any."""
        originals: dict[int, Any] = {}
        try:
            views = _viewed(arguments, originals) if key else arguments
        except AclnnError:
            return checked(*arguments)[0]  # which names the argument
        if originals:  # tensors that the entry cannot read take the shortcuts of their views
            key = self._native(*views)
            if type(key) is not bytes:
                return map_leaves(lambda leaf: originals.get(id(leaf), leaf), key)
        result, route = checked(*arguments)
        if route and route.compiled.backend == "cpu":
            self.learn(key, arguments, route.bounds, lambda: shortcut_for(route, arguments))
            weights = route.compiled.graph.weights
            if key and self.known.items and (is_still := stillness_check(weights)):
                self.enter = functools.partial(_guarded, is_still, self.known, self._native)
        return result

    def learn(
        self,
        key: bytes,
        arguments: tuple[Any, ...],
        bounds: Mapping[int, range],
        make: Callable[[], Shortcut | None],
    ) -> None:
        self._calls += 1
        if self._calls == 1:  # one call does not repay compiling the entry
            return
        from opgraph.backends.cpu.native import entry, python_abi

        if self._native is _no_key and python_abi.abi_matches():
            self.enter = self._native = entry.entry_for(self.known.items)
        if key and (made := make()):
            passed = list(flattened(arguments))
            numbers = [leaf for leaf in passed if type(leaf) in NUMBER_TYPES]
            ranges = [bounds.get(n) or only_ordinal(number) for n, number in enumerate(numbers)]
            keyed_by_address = [leaf for leaf in passed if not arrays.is_tensor(leaf)]
            kept = made._replace(keeps=(made.keeps, self.known.pinned(key, keyed_by_address)))
            self.known.add(key, entry.packed_bounds(ranges), kept)


def flattened(tree: Any) -> Iterator[Any]:
    """The leaves as the native entry meets them: a dict's keys too, and no subclass's members."""
    if type(tree) in (tuple, list, dict):
        for member in tree.items() if type(tree) is dict else tree:
            yield from flattened(member)
    else:
        yield tree


def key_describes(arguments: tuple[Any, ...], tensors: Sequence[Any]) -> bool:
    """Whether the arguments are just these tensors and things that cannot change.

    A key holds no elements, so it cannot stand for an array that was read as numbers.
    """
    others = [leaf for leaf in flattened(arguments) if not isinstance(leaf, _IMMUTABLE)]
    return sorted(map(id, tensors)) == sorted(map(id, others))


def _viewed(given: Any, originals: dict[int, Any]) -> Any:
    kind = type(given)
    if kind is tuple or kind is list:
        return kind([_viewed(member, originals) for member in given])
    if kind is dict:
        return given and {name: _viewed(member, originals) for name, member in given.items()}
    if kind is np.ndarray or not arrays.is_tensor(given) or torch_tensors.is_read_natively(given):
        return given
    view = arrays.as_array(given)
    if arrays.is_torch(given):  # so that no shortcut writes to it behind autograd's back
        view.flags.writeable = False
    originals[id(view)] = given
    return view


def _guarded(
    is_still: Callable[[], bool], known: Versions[Any], enter: Callable[..., Any], *arguments: Any
) -> Any:
    if not is_still():
        known.clear()
    return enter(*arguments)


def _no_key(*arguments: Any) -> bytes:
    return b""


def shortcut_for(
    route: Route, arguments: tuple[Any, ...], workspace: Array | None = None, may_rerun: bool = True
) -> Shortcut | None:
    """None unless the plan ran on the very memory that the caller passed."""
    from opgraph.backends.cpu.native import entry

    compiled, given, inputs, _, variables = route
    graph = compiled.graph
    if graph.weights and graph.writes:  # their overlap is not in the key
        return None
    if any(layout.offset for layout in graph.layouts):  # nor are storage offsets
        return None
    if not all(map(compiled.is_usable, range(len(inputs)), inputs)):
        return None
    written = [given[index] for index in compiled.written]
    if not all(map(torch_tensors.is_read_natively, filter(arrays.is_torch, written))):
        return None
    passed = list(filter(arrays.is_tensor, flattened(arguments)))
    owners = {id(tensor): number for number, tensor in enumerate(passed)}
    guards = torch_tensors.guards(passed, [workspace, *written])
    plan: Any = compiled.plan(inputs)
    if graph.data_sizes or not plan.native:
        rerun = _rerun(route, plan, owners) if may_rerun else None
        return rerun and entry.calling(rerun, len(passed))._replace(guards=guards)
    pointers = {position: (entry.FIXED, arrays.address(x)) for position, x in enumerate(inputs)}
    named = {}
    for index, (name, position, view) in enumerate(graph.arguments):
        if index in variables:
            pointers[position] = entry.number_pointer(variables[index])
        elif (owner := owners.get(id(given[index]))) is not None:
            named[name] = owner
            pointers[position] = owner, -int(view.offset) * view.dtype.itemsize if view else 0

    made = entry.shortcut(
        plan,
        len(passed),
        list(pointers.values()),
        _numbered(compiled.returns, named, len(passed)),
        None if workspace is None else owners[id(workspace)],
    )
    fixed = [inputs[position] for position, (owner, _) in pointers.items() if owner == entry.FIXED]
    return made and made._replace(keeps=(made.keeps, fixed), guards=guards)


def _rerun(route: Route, plan: Plan, owners: Mapping[int, int]) -> Callable[..., Any] | None:
    """For a plan with steps in Python: a function that runs it on a call's tensors, unchecked."""
    graph, returns = route.compiled.graph, route.compiled.returns
    is_shared = len({x.input for x in graph.arguments}) < len(graph.arguments)
    if route.variables or is_shared or any(x.view for x in graph.arguments):
        return None
    pairs = zip(graph.arguments, route.given, strict=True)
    sources = {argument: owners[id(x)] for argument, x in pairs if id(x) in owners}
    by_input = {argument.input: number for argument, number in sources.items()}
    by_name = {argument.name: number for argument, number in sources.items()}
    fixed: list[Any] = [None if n in by_input else x for n, x in enumerate(route.inputs)]

    def rerun(tensors: Sequence[Any]) -> Any:
        inputs = fixed.copy()
        try:
            for position, number in by_input.items():
                x = tensors[number]
                inputs[position] = x if type(x) is np.ndarray else arrays.as_array(x)
            results = plan.run(inputs)
        except OpgraphError:  # nothing is written yet, and the checked path words it for the call
            return b""
        return packaged(returns, results, lambda name: tensors[by_name[name]])

    return rerun


def packaged(returns: Any, results: Sequence[Array], named: Callable[[str], Any]) -> Any:
    """A graph's `returns`, with its results and the caller's own tensors in place."""

    def pick(leaf: int | str | None) -> Any:
        if isinstance(leaf, str):
            return named(leaf)
        return None if leaf is None else results[leaf]

    return map_leaves(pick, returns)


def _numbered(returns: Any, named: Mapping[str, int], first_result: int) -> Any:
    """A graph's `returns` as a shortcut's."""
    if isinstance(returns, str):
        return named[returns]
    if not isinstance(returns, tuple | list | dict):
        return None if returns is None else first_result + returns
    members = returns.values() if isinstance(returns, dict) else returns
    numbered = tuple([_numbered(member, named, first_result) for member in members])
    build = list if isinstance(returns, list) else functools.partial(rebuilt, returns)
    return numbered if type(returns) is tuple else [build, numbered]
