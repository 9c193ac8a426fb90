"""The calls and views that a traced function made, and their translation into pure values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opgraph.ir import Node, Origin, Primitive, TensorSpec, Value
from opgraph.ir.opaque import Opaque
from opgraph.l0.core.views import Reshape, Update, View, Window, overlaps_itself
from opgraph.l0.families.layout import Empty
from opgraph.l0.families.reinterpret import Reinterpret
from opgraph.lowering.errors import TraceError
from opgraph.lowering.program import Call, NotLaunched

_DEEP = 16  # a write renews every view down to its buffer, so deeper views are joined


@dataclass(frozen=True, eq=False)
class Handle:
    """A tensor of the user's: a buffer, or a View, Reshape or Reinterpret of its `parent`."""

    spec: TensorSpec
    origin: Origin | None = None
    parent: Handle | None = None
    op: Primitive = View
    attrs: Mapping[str, Any] | None = None
    depth: int = 0  # the views between it and its buffer

    def view(self, op: Primitive, attrs: Mapping[str, Any], origin: Origin | None) -> Handle:
        spec = op.infer(self.spec, **attrs)
        assert isinstance(spec, TensorSpec)
        # A view with named sizes must stay, since the graph checks that it fits at each size.
        is_deep = self.depth >= _DEEP and not (self.root.spec.names or self.spec.names)
        if is_deep and self.parent and op is self.op is View:
            joined = Window(**self.attrs or {}).then(Window(**attrs))
            return self.parent.view(View, joined._asdict(), origin)
        if is_deep and self.parent and op is self.op is Reshape:
            return self.parent.view(Reshape, attrs, origin)
        handle = Handle(spec, origin, self, op, attrs, self.depth + 1)
        return handle._shallow() if is_deep and self.depth > _DEEP + 1 else handle

    def _shallow(self) -> Handle:
        """The same elements as a window on all of a buffer's in a row, if those have no gaps."""
        base, spec = self, self.spec
        while base.parent and base.op is not Reinterpret:
            base = base.parent
        order = sorted(range(base.spec.ndim), key=lambda axis: -int(base.spec.strides[axis]))
        by_stride = Window.of([base.spec.shape[axis] for axis in order], order, len(order))
        if spec.is_empty or base.depth + 3 >= _DEEP:
            return self
        dense = base.view(View, by_stride._asdict(), self.origin)
        if not dense.spec.is_contiguous:
            return self
        flat = dense.view(Reshape, {"shape": (dense.spec.size,)}, self.origin)
        axes = tuple([0 if stride else None for stride in spec.strides])
        window = Window(spec.shape, axes, (spec.offset - flat.spec.offset,), spec.strides)
        return flat.view(View, window._asdict(), self.origin)

    @property
    def root(self) -> Handle:
        handle = self
        while handle.parent:
            handle = handle.parent
        return handle


@dataclass(frozen=True)
class RecordedCall:
    """One call: `args` has a slot for each of `operands`, and it stores into `stored`."""

    origin: Origin
    args: tuple[Any, ...]
    operands: Sequence[Handle]
    stored: Sequence[Handle]
    not_launched: Mapping[str, Any] | None = None  # the attributes of a NotLaunched in its place
    opaque: Mapping[str, Any] | None = None  # those of an Opaque in its place


class Functionalizer:
    """Turns writes into new values of whole buffers, and reads into views of the current ones."""

    def __init__(self, buffers: dict[Handle, Value], aliases: Mapping[Handle, Handle]) -> None:
        self.current = buffers
        self.aliases = aliases  # arguments that turned out to be views of a shared input
        self.nodes: list[Node] = []
        self.views: dict[tuple[Handle, Value], Value] = {}

    def run(self, step: RecordedCall) -> None:
        operands = [self.read(handle) for handle in step.operands]
        op = Opaque if step.opaque else NotLaunched if step.not_launched else Call
        attrs = step.opaque or step.not_launched or {"api": step.origin.api, "args": step.args}
        call = self._add(op, operands, attrs, step.origin)
        for handle, value in zip(step.stored, call.results, strict=True):
            self.write(handle, value)

    def read(self, handle: Handle) -> Value:
        root, path = self._path(handle)
        if root not in self.current:
            attrs = {"shape": root.spec.shape, "dtype": root.spec.dtype}
            self.current[root] = self._add(Empty, [], attrs, root.origin).result
        value = self.current[root]
        for view in path:
            if (view, value) not in self.views:
                made = self._add(view.op, [value], view.attrs or {}, view.origin)
                self.views[view, value] = made.result
            value = self.views[view, value]
        return value

    def write(self, handle: Handle, value: Value) -> None:
        root, path = self._path(handle)
        while path:
            view = path.pop()
            window = Window(**view.attrs or {}) if view.op is View else None
            while window and path and path[-1].op is View:
                window = Window(**path.pop().attrs or {}).then(window)
            parent = path[-1] if path else root
            if view.op is Reinterpret:
                made = self._add(Reinterpret, [value], {"dtype": parent.spec.dtype}, view.origin)
            elif window is None:
                made = self._add(Reshape, [value], {"shape": parent.spec.shape}, view.origin)
            elif overlaps_itself(parent.view(View, window._asdict(), None).spec):
                raise TraceError("cannot write through a reshape of a tensor that overlaps itself")
            else:
                made = self._add(Update, [self.read(parent), value], window._asdict(), view.origin)
            value = made.result
        self.current[root] = value

    def _path(self, handle: Handle) -> tuple[Handle, list[Handle]]:
        path = []
        while (handle := self.aliases.get(handle, handle)).parent:
            path.append(handle)
            handle = handle.parent
        return handle, path[::-1]

    def _add(
        self, op: Primitive, operands: list[Value], attrs: Mapping[str, Any], origin: Origin | None
    ) -> Node:
        self.nodes.append(Node(op, operands, attrs, origin))
        return self.nodes[-1]
