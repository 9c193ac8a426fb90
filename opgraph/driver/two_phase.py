"""CANN's two phases: aclnnXGetWorkspaceSize checks and plans, and aclnnX runs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from opgraph.driver import torch_tensors
from opgraph.driver.eager import Invocation
from opgraph.driver.shortcuts import Route, Shortcuts, flattened, key_describes, shortcut_for
from opgraph.ir.calls import ALLOCATE
from opgraph.ir.graph import Array
from opgraph.ir.structure import leaves, present_leaves
from opgraph.lowering.errors import (
    INVALID_PARAMETER,
    NULL_POINTER,
    SUCCESS,
    AclnnError,
    TraceError,
    refusing_as,
)
from opgraph.lowering.signatures.api import Api, WrongArguments
from opgraph.lowering.tracing import arrays
from opgraph.lowering.tracing.overlap import overlap
from opgraph.lowering.tracing.tracer import ACTIVE

if TYPE_CHECKING:
    from opgraph.backends.cpu.native.entry import Shortcut

_ALIGNMENT = 64


class Executor:
    """A planned call. Phase 2 reads the tensors as they are then, and uses the executor up.

    Where an output's size depends on data, phase 2 leaves each output's shape in `view_shapes`.
    """

    __slots__ = ("api", "unused", "view_shapes")
    view_shapes: tuple[tuple[int, ...] | None, ...]

    def __init__(self, api: Api, args: tuple[Any, ...]) -> None:
        self.api = api
        self.unused = [args]  # popping is atomic, so only one thread gets to run it

    def __repr__(self) -> str:
        return f"<{'unused' if self.unused else 'used'} executor of {self.api.name}>"


class _Layout:
    """The workspace of a call: copies of the inputs that an output overlaps, then the plan's."""

    def __init__(self, api: Api, args: tuple[Any, ...]) -> None:
        if any(arg is ALLOCATE for arg in args):
            raise WrongArguments(f"{api.signature} needs its outputs in phase 1")
        self.invocation = invocation = Invocation(api, args)
        self.stand_ins = {
            index: (invocation.tensors[index].shape, invocation.tensors[index].dtype)
            for index in invocation.overlapped
        }
        self.copied = sum(invocation.tensors[i].nbytes + _ALIGNMENT for i in self.stand_ins)
        inputs = invocation.inputs({i: np.empty(*form) for i, form in self.stand_ins.items()})
        with refusing_as(api.name):
            plan = invocation.compiled.plan(list(map(arrays.as_plain, inputs)))
        self.size = self.copied + plan.workspace_size

    def copies(self, workspace: Array) -> dict[int, Array]:
        made, start = {}, 0
        for index, (shape, dtype) in self.stand_ins.items():
            start += -(arrays.address(workspace) + start) % _ALIGNMENT
            made[index] = np.ndarray(shape, dtype, workspace, start)
            made[index][...] = self.invocation.tensors[index]
            start += made[index].nbytes
        return made

    def bytes_of(self, workspace: Any, size: Any) -> Array:
        """The caller's workspace as flat bytes, if it will do."""
        api = self.invocation.api.name
        if not isinstance(size, int | np.integer) or size < self.size:
            raise AclnnError("workspaceSize", f"is {size!r}; expected {self.size} or more", api=api)
        if workspace is None:
            if size:
                raise AclnnError("workspace", f"is null; expected {size} bytes", NULL_POINTER, api)
            return np.empty(0, np.uint8)
        is_buffer = isinstance(workspace, bytearray | memoryview)
        array = np.asarray(workspace) if is_buffer else arrays.as_array(workspace, "workspace")
        if array.nbytes < size:
            raise AclnnError("workspace", f"has {array.nbytes} bytes; expected {size}", api=api)
        if not (array.flags.c_contiguous and array.flags.writeable):
            raise AclnnError("workspace", "is read-only or strided; expected plain bytes", api=api)
        for name, tensor in zip(self.invocation.names, self.invocation.tensors, strict=True):
            if overlap(array, tensor):
                raise AclnnError("workspace", f"overlaps {name}; expected its own memory", api=api)
        return array.reshape(-1).view(np.uint8)


def _are_read_natively(tensors: list[Any]) -> bool:
    """The phases give the native entry no views, and it knows other tensors only by identity."""
    return all(type(x) is np.ndarray or torch_tensors.is_read_natively(x) for x in tensors)


def _size_shortcut(layout: _Layout, args: tuple[Any, ...]) -> Shortcut | None:
    from opgraph.backends.cpu.native.entry import calling

    given, written = layout.invocation.given, layout.invocation.compiled.written
    if not _are_read_natively(given):
        return None
    passed = list(filter(arrays.is_tensor, flattened(args)))
    guards = torch_tensors.guards(passed, [given[i] for i in written], runs=False)
    size = layout.size  # since the layout holds the caller's tensors
    return calling(lambda _: size, 0)._replace(guards=guards)


def _run_shortcut(route: Route, call: tuple[Any, ...], workspace: Any) -> Shortcut | None:
    is_read = _are_read_natively([*route.given, *present_leaves(workspace)])
    return shortcut_for(route, call, workspace, may_rerun=False) if is_read else None


@functools.cache
def first_phase(api: Api) -> Callable[..., tuple[int, Executor]]:
    shortcuts = Shortcuts()

    def get_workspace_size(*args: Any) -> tuple[int, Executor]:
        size = shortcuts.enter(args)
        if type(size) is bytes:
            layout = _Layout(api, args)
            key, size = size, layout.size
            invocation = layout.invocation
            if key_describes(args, invocation.given):
                sources = invocation.sources((args,), tuple).items()
                bounds = {number: invocation.bounds[position] for position, number in sources}
                shortcuts.learn(key, args, bounds, lambda: _size_shortcut(layout, args))
        return size, Executor(api, args)

    return get_workspace_size


@functools.cache
def second_phase(api: Api) -> Callable[..., int]:
    shortcuts = Shortcuts()

    def checked(key: bytes, workspace: Any, size: Any, executor: Executor, args: Any) -> None:
        try:
            layout = _Layout(api, args)
            memory = layout.bytes_of(workspace, size)
        except AclnnError:
            executor.unused.append(args)  # a refused call changes nothing
            raise
        inputs = layout.invocation.inputs(layout.copies(memory))
        outputs = layout.invocation.run(inputs, memory[layout.copied :])
        if layout.invocation.compiled.graph.data_sizes:
            executor.view_shapes = tuple([getattr(x, "shape", None) for x in leaves(outputs)])
        if route := layout.invocation.route(inputs, (args,), tuple):
            call = (args, workspace, size)
            shortcuts.learn(key, call, route.bounds, lambda: _run_shortcut(route, call, workspace))

    def execute(workspace: Any, workspaceSize: int, executor: Executor, stream: Any = None) -> int:
        if type(executor) is not Executor or executor.api is not api:
            status = NULL_POINTER if executor is None else INVALID_PARAMETER
            reason = f"is {executor!r}; expected one from {api.name}GetWorkspaceSize"
            raise AclnnError("executor", reason, status, api.name)
        if ACTIVE.get():
            raise TraceError(f"the two phases cannot be traced; call aclnn.{api.python_name}")
        try:
            args = executor.unused.pop()
        except IndexError:
            reason = "has been used; an executor runs once, so call phase 1 again"
            raise AclnnError("executor", reason, api=api.name) from None
        result = shortcuts.enter(args, workspace, workspaceSize)
        if type(result) is bytes:
            checked(result, workspace, workspaceSize, executor, args)
        return SUCCESS

    return execute
