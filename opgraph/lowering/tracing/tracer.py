"""Runs a function on stand-ins, and makes one graph of the calls and views that it used."""

from __future__ import annotations

import copy
import dataclasses
import hashlib
import inspect
import itertools
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from opgraph.ir import (
    Argument,
    Dim,
    DType,
    Graph,
    Input,
    Origin,
    Shape,
    TensorSpec,
    Value,
    Write,
    dims,
)
from opgraph.ir.calls import make_slots
from opgraph.ir.collector import collector_paused
from opgraph.ir.conditions import REQUIRED, nonnegative_conditions
from opgraph.ir.graph import Array, DataSize
from opgraph.ir.limits import MAX_NODES
from opgraph.ir.spec import looks_like_spec
from opgraph.ir.structure import leaves, map_leaves, rebuilt
from opgraph.l0.core.views import View, Window, overlaps_itself
from opgraph.lowering.errors import READ_ONLY, Meaningless, TraceError
from opgraph.lowering.program import counted_axes, effects, lower_program
from opgraph.lowering.promotion import promote_with_scalar
from opgraph.lowering.registry import find_api
from opgraph.lowering.signatures.api import COUNT, Api
from opgraph.lowering.signatures.c_types import as_scalar
from opgraph.lowering.tracing import arrays, outside
from opgraph.lowering.tracing.overlap import place_arguments
from opgraph.lowering.tracing.tape import Functionalizer, Handle, RecordedCall
from opgraph.lowering.tracing.traced import FOR_PYTORCH, Traced
from opgraph.lowering.tracing.weights import SharedWeights, Weight

# Calls without a traced argument, such as aclnn.eye(3, 3), must be recorded too.
ACTIVE: ContextVar[Tracer | None] = ContextVar("tracer", default=None)

_OWN_CODE = (f"{Path(__file__).parents[2]}{os.sep}", f"{Path(np.__file__).parent}{os.sep}")
_CALLS_FROM_TEXT = ("opgraph.cli", "opgraph.targets")  # their calls have no source line
_WRITES_OUTSIDE = (
    "an array that the traced function did not get as an argument, so the graph cannot write it;"
    " pass it in, or allocate it with np.empty_like or np.zeros_like of a traced tensor"
)


class Tracer:
    def __init__(self) -> None:
        self.steps: list[RecordedCall] = []
        self.data_sizes: list[tuple[Dim, Handle, Dim | None]] = []  # as in `DataSize`
        self.conditions: list[str] = []
        self.arguments: list[tuple[str, Handle, Array | None]] = []
        self.weights: dict[int, tuple[str, Traced, Array, Any]] = {}
        self.captured: set[Handle] = set()  # the arrays from outside, which calls only read
        self.tensors: list[weakref.ref[Traced]] = []
        # Lists and dicts of tensors are copied: each copy, its first contents, and the caller's.
        self.containers: list[tuple[Any, Any, Any]] = []
        self.location: Origin | None = None  # a front end's own account of where it is
        self._names: set[str] = set()
        self._digests: dict[int, tuple[Array, bytes, Origin]] = {}  # of captured arrays
        self._margins: list[Any] = []

    def origin(self, api: str | None = None) -> Origin:
        if self.location:
            return dataclasses.replace(self.location, api=api)
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(_OWN_CODE):
            if frame.f_globals.get("__package__") in _CALLS_FROM_TEXT:
                return Origin(api)
            frame = frame.f_back
        return Origin(api, frame.f_code.co_filename, frame.f_lineno)

    def argument(self, name: str, example: Any) -> Traced:
        """`example` is an array or a spec."""
        array = None if isinstance(example, TensorSpec | str) else arrays.as_array(example, name)
        while name in self._names:
            name += "_"
        self._names.add(name)
        handle = Handle(arrays.spec(example))
        self.arguments.append((name, handle, array))
        return Traced(self, handle, writeable=array is None or array.flags.writeable)

    def weight(self, given: Any, name: str = "") -> Traced:
        """An array that is no argument. The graph shares it, and never writes it."""
        if id(given) not in self.weights:
            array = arrays.as_array(given, name or "a captured array")
            traced = Traced(self, Handle(arrays.spec(given)), writeable=False)
            self.captured.add(traced.handle)
            self.weights[id(given)] = name or f"captured{len(self.weights)}", traced, array, given
        return self.weights[id(given)][1]

    def empty(self, shape: Shape, dtype: DType) -> Traced:
        return Traced(self, Handle(TensorSpec(shape, dtype), self.origin()))

    def scalar_tensor(self, number: Any, beside: Traced) -> Traced:
        dtype = beside.spec.dtype
        made = self.empty((), promote_with_scalar(dtype, as_scalar(number).dtype) or dtype)
        made[...] = number
        return made

    def call_named(self, name: str, *inputs: Any) -> Any:
        api = find_api(name)
        return self.call(api, api.arrange(inputs, {}))

    def call(self, api: Api, args: Sequence[Any]) -> Any:
        """Record a call whose arguments are in C order, and return its outputs."""
        self._require_room()
        args = self.convert(api, args)
        slots, operands = make_slots(
            tuple(api.measures(self, *args)) if api.measures else args, Traced
        )
        specs = tuple([operand.spec for operand in operands])
        stores = effects(api.name, slots, specs)
        stored = []
        for parameter, slot, spec in stores:
            stored.append(Traced(self, Handle(spec)) if slot is None else operands[slot])
            if not stored[-1].writeable:
                self._refuse_write(api.name, parameter.name, stored[-1])
        read, written = ([tensor.handle for tensor in group] for group in (operands, stored))
        if stored:  # a call whose outputs are all absent does nothing
            self.steps.append(RecordedCall(self.origin(api.name), slots, read, written))
        if stores and stores[-1][0] is COUNT:
            axes = counted_axes(api.name, slots, specs)
            size = self.read_size(stored[-1], limit=stored[min(axes)].shape[axes[min(axes)]])
            stored = [x.leading(axes[i], size) if i in axes else x for i, x in enumerate(stored)]
        return api.package([parameter for parameter, _, _ in stores], stored)

    def opaque(
        self,
        name: str,
        why: str,
        operands: Sequence[Any],
        results: Sequence[TensorSpec],
        writes: Sequence[int] = (),
    ) -> list[Traced]:
        """Record an operator that cannot be mapped, and return a new dense tensor for each result.

        `writes` are the positions of the operands that it may overwrite.
        """
        self._require_room()
        name, why = (_one_line(text) for text in (name, why))
        tensors = [self._tensor(f"operand {i} of {name}", x) for i, x in enumerate(operands)]
        for position in writes:
            if not tensors[position].writeable:
                self._refuse_write(name, f"operand {position}", tensors[position])
        made = [Handle(spec.dense()) for spec in results]
        # Every node has a result, so a barrier gets an empty one.
        new = made if made or writes else [Handle(TensorSpec([0], "uint8"))]
        specs = tuple([handle.spec for handle in new])
        attrs = {"name": name, "why": why, "results": specs, "writes": tuple(writes)}
        read = [tensor.handle for tensor in tensors]
        stored = [*new, *[read[position] for position in writes]]
        self.steps.append(RecordedCall(self.origin(name), (), read, stored, opaque=attrs))
        return [Traced(self, handle) for handle in made]

    def _require_room(self) -> None:
        if len(self.steps) >= MAX_NODES:
            raise TraceError(f"the function makes more calls than the limit of {MAX_NODES}")

    def read_size(self, count: Traced, limit: Dim | None = None) -> Dim:
        """A new named dimension, whose size is in a 0-d int64 that nothing writes afterwards."""
        taken = {name for _, handle, _ in self.arguments for name in handle.spec.names}
        taken.update([str(size) for size, _, _ in self.data_sizes])
        names = (f"count{number}" for number in itertools.count(len(self.data_sizes)))
        size = dims.named(next(name for name in names if name not in taken))
        self.data_sizes.append((size, count.handle, limit))
        return size

    def resized(self, x: Traced, axis: int, size: Dim) -> Traced:
        """`x` with another name for the size of an axis. The graph checks that the two agree."""
        if x.shape[axis] == size:
            return x
        self.conditions.append(f"{x.shape[axis]} == {size}")
        return x.leading(axis, size)

    def convert(self, api: Api, args: Sequence[Any]) -> tuple[Any, ...]:
        return api.convert(args, self._tensor)

    def _tensor(self, name: str, given: Any) -> Traced:
        if type(given) is not Traced:
            return self.capture(name, given)
        if given.tracer is not self:
            raise TraceError(f"{name} is a traced tensor that was kept from another trace")
        return given

    def capture(self, name: str, given: Any) -> Traced:
        """An array from outside that a call reads. The graph shares it, so it must not change."""
        if id(given) in self._digests:
            self._refuse_change(id(given))
        else:
            array = arrays.as_array(given, name)
            self._digests[id(given)] = array, _digest(array), self.origin()
        return self.weight(given)

    def _refuse_change(self, key: int) -> None:
        array, digest, origin = self._digests[key]
        if _digest(array) != digest:
            raise TraceError(
                f"{origin.source}: the function changed a captured array after this call used"
                " it, but the graph reads it only when it runs; pass a copy to the call"
            )

    def _refuse_write(self, api: str, name: str, target: Traced) -> None:
        if target.handle.root in self.captured:
            raise TraceError(f"{api}: {name} is {_WRITES_OUTSIDE}")
        raise Meaningless(name, READ_ONLY, api=api)

    def run(self, function: Callable[[], Any]) -> Graph:
        """Call `function`, which uses this tracer's tensors, and build its graph."""
        return self.graph(self.record(function))

    def record(self, function: Callable[[], Any]) -> Any:
        """Call `function`. Its result comes back with a handle for each tensor."""
        outer = ACTIVE.get()
        try:
            ACTIVE.set(self)  # inside, so that Ctrl-C just after it cannot skip the `finally`
            with REQUIRED.collected() as self._margins:
                returned = function()
        except TypeError as error:
            if "Tensor" in str(error) and "Traced" in str(error):  # PyTorch's word, and ours
                refusal = TraceError(f"PyTorch takes no traced tensor. {FOR_PYTORCH}")
                raise refusal.with_traceback(error.__traceback__) from None
            if "'Traced' does not support ufuncs" not in str(error):  # NumPy's words
                raise
            raise TraceError(
                "NumPy cannot compute with a traced tensor, so use aclnn calls. In `a += x`,"
                f" `a` is {_WRITES_OUTSIDE}"
            ) from error
        finally:
            ACTIVE.set(outer)
        for key in self._digests:
            self._refuse_change(key)
        return map_leaves(self._result, returned)

    def stand_ins(
        self,
        function: Callable[..., Any],
        examples: Sequence[Any],
        keywords: Mapping[str, Any],
        is_argument: Callable[[Any], bool],
    ) -> tuple[list[Any], dict[str, Any]]:
        """What to call `function` with. The examples that `is_argument` picks become arguments."""
        names = _parameter_names(function, examples, keywords)
        args = [self._stand_in(*pair, is_argument) for pair in zip(names, examples, strict=False)]
        return args, {name: self._stand_in(name, x, is_argument) for name, x in keywords.items()}

    def _stand_in(self, name: str, example: Any, is_argument: Callable[[Any], bool]) -> Any:
        if not isinstance(example, tuple | list | dict):
            return self.argument(name, example) if is_argument(example) else example
        count = len(self.arguments)
        items = example.items() if isinstance(example, dict) else enumerate(example)
        members = [self._stand_in(f"{name}_{key}", member, is_argument) for key, member in items]
        if len(self.arguments) == count:
            return example
        if isinstance(example, tuple):
            return rebuilt(example, members)
        entry = _with_members(example, members), rebuilt(example, members.copy()), example
        self.containers.append(entry)
        return entry[0]

    def owns(self, item: Any) -> bool:
        return type(item) is Traced and item.tracer is self

    def alive(self) -> list[Traced]:
        """The traced tensors that something still holds, other than the captured ones."""
        held = [reference() for reference in self.tensors]
        return [x for x in held if x is not None and x.handle not in self.captured]

    def written(self) -> set[Handle]:
        return {handle.root for step in self.steps for handle in step.stored}

    def graph(self, returned: Any) -> Graph:
        with collector_paused(), REQUIRED.collected() as in_calls:
            graph = lower_program(self.program(returned))
        conditions = [*self.conditions, *nonnegative_conditions(self._margins + in_calls)]
        return graph.requiring(conditions) if conditions else graph

    def _result(self, given: Any) -> Handle | None:
        if not (given is None or isinstance(given, Traced) or arrays.is_tensor(given)):
            raise TraceError(f"a result has type {type(given).__name__}; expected a tensor")
        return None if given is None else self._tensor("a result", given).handle

    def program(self, returned: Any) -> Graph:
        changed = self.written()
        buffers, aliases, arguments = self._place_arguments(changed)
        weights = {}
        for name, traced, _, given in self.weights.values():
            weights[len(buffers)] = Weight(name, given)
            buffers[traced.handle] = Input(spec=traced.spec, name=name)
        pure = Functionalizer(dict(buffers), aliases)
        for step in self.steps:
            pure.run(step)
        handles = [handle for handle in leaves(returned) if handle]
        results = tuple([pure.read(handle) for handle in handles])
        data_sizes = [DataSize(size, pure.read(x), limit) for size, x, limit in self.data_sizes]
        numbers = iter(range(len(handles)))
        targets = {handle: name for name, handle, _ in self.arguments if handle in changed}
        final = [Write(value, pure.current[root]) for root, value in buffers.items()]
        return Graph(
            inputs=tuple(buffers.values()),
            nodes=tuple(pure.nodes),
            results=results,
            writes=tuple(write for write in final if write.value is not write.target),
            arguments=tuple(arguments),
            returns=map_leaves(lambda leaf: leaf and targets.get(leaf, next(numbers)), returned),
            weights=SharedWeights(weights),
            data_sizes=tuple(data_sizes),
        )

    def _place_arguments(
        self, changed: set[Handle]
    ) -> tuple[dict[Handle, Value], dict[Handle, Handle], list[Argument]]:
        written = [i for i, (_, handle, _) in enumerate(self.arguments) if handle in changed]
        places = place_arguments([array for _, _, array in self.arguments], written)
        buffers: dict[Handle, Value] = {}
        aliases: dict[Handle, Handle] = {}
        roots: dict[int, tuple[int, Handle]] = {}
        arguments = []
        for (name, handle, _), (leader, view) in zip(self.arguments, places, strict=True):
            if handle in changed and overlaps_itself(handle.spec):
                raise TraceError(f"{name} overlaps itself, so a graph cannot write to it")
            if leader not in roots:
                root = Handle(_storage_spec(handle.spec, view)) if view else handle
                roots[leader] = len(buffers), root
                buffers[root] = Input(spec=root.spec, name=f"{name}_storage" if view else name)
            position, root = roots[leader]
            if view:
                window = Window(view.shape, (0,) * view.ndim, (view.offset,), view.strides)
                aliases[handle] = root.view(View, window._asdict(), Origin())
            elif root is not handle:
                aliases[handle] = root
            arguments.append(Argument(name, position, view))
        return buffers, aliases, arguments


@contextmanager
def undone_on_error(tracer: Tracer) -> Iterator[None]:
    """An attempt that fails leaves no calls behind."""
    records: list[list[Any]] = [tracer.steps, tracer.data_sizes, tracer.conditions]
    counts = list(map(len, records))
    try:
        yield
    except Exception:
        for record, count in zip(records, counts, strict=True):
            del record[count:]
        raise


def _with_members(container: Any, members: list[Any]) -> Any:
    """A list or dict of the same class. It shares the attributes, unless they mirror the items."""
    twin, keys = copy.copy(container), container if isinstance(container, dict) else None
    for key, member in zip(keys or range(len(members)), members, strict=True):
        twin[key] = member
    if hasattr(twin, "__dict__") and not outside.differs(vars(twin), vars(container)):
        twin.__dict__ = twin if vars(container) is container else vars(container)
    return twin


def _storage_spec(member: TensorSpec, view: TensorSpec) -> TensorSpec:
    """The stretch of `member`'s storage that its group covers, in which it is `view`."""
    start: Any = member.offset - view.offset
    if start < 0 or start + view.storage > member.storage:  # DLPack hides the real storage
        return TensorSpec([view.storage], view.dtype)
    return TensorSpec([view.storage], view.dtype, None, start, member.storage)


def is_example(given: object) -> bool:
    is_text = isinstance(given, str) and looks_like_spec(given)
    return is_text or isinstance(given, TensorSpec) or arrays.is_tensor(given)


def trace(function: Callable[..., Any], *examples: Any, **keywords: Any) -> Graph:
    """One graph for a function of aclnn calls and views.

    Arrays and specs among the examples, also inside tuples, lists and dicts, become the graph's
    arguments. Everything else is passed as it is, and is fixed in the graph.
    """
    before, tracer = outside.Snapshot([function, examples, keywords]), Tracer()
    try:
        args, kwargs = tracer.stand_ins(function, examples, keywords, is_example)
        returned = tracer.record(lambda: function(*args, **kwargs))
    finally:
        assigned = before.undo(tracer.owns, only_over_arrays=True)
    if any(outside.differs(twin, contents) for twin, contents, _ in tracer.containers):
        assigned.append("a list or dict among its arguments")
    if assigned:
        raise TraceError(
            f"the function assigns to {assigned[0]}, which a graph cannot repeat, so that was left"
            " as it was; return the tensor, write in place with `x[...] = y`, or use og.jit"
        )
    return tracer.graph(returned)


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _digest(array: Array) -> bytes:
    return hashlib.sha256(array.ravel("K").view(np.uint8).data).digest()


def _parameter_names(
    function: Callable[..., Any], examples: Sequence[Any], keywords: Mapping[str, Any]
) -> list[str]:
    signature = inspect.signature(function)
    try:
        bound = signature.bind(*examples, **keywords).arguments
    except TypeError as error:
        raise TraceError(f"the examples do not fit the function{signature}: {error}") from None
    names = []
    for name, given in bound.items():
        variadic = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}_{index}" for index in range(len(given))] if variadic else [name]
    return names
