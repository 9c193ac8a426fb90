"""Exports a module with torch.export, noting the user's line for every operator."""

from __future__ import annotations

import os
import sys
import textwrap
import traceback
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._dynamo.exc import UserError, UserErrorType
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from opgraph.lowering.errors import TraceError
from opgraph.lowering.tracing.outside import Snapshot
from opgraph.pytorch import export_gaps
from opgraph.pytorch.boundary import Boundary, flattened
from opgraph.pytorch.origins import is_torch_file
from opgraph.pytorch.small_sizes import export_with_least_sizes
from opgraph.pytorch.tensors import SYMBOLIC, to_torch
from opgraph.pytorch.weights import Holders, identity

_CAUSE_WIDTH = 400
_PACKAGE = f"{Path(__file__).parent}{os.sep}"


class Captured(NamedTuple):
    program: ExportedProgram
    examples: list[Any]  # the flattened arguments; none if a saved program came without them
    holders: Holders
    returns: Any  # how the graph returns the program's outputs, as in `boundary.flattened`
    conditions: Sequence[str] = ()  # that keep out special cases which the program has lost
    tests_sizes: bool = True  # the model's own code may have branched on one of export's guards


def export(module: Any, examples: Any, dynamic_shapes: Any) -> Captured:
    if isinstance(module, ExportedProgram):
        if examples is not None or dynamic_shapes is not None:
            raise TraceError("an ExportedProgram has its own examples and dynamic shapes")
        _refuse_unregistered_operators(module)
        layout = module.call_spec.out_spec
        _, returns = flattened(pytree.tree_unflatten([torch.empty(0)] * layout.num_leaves, layout))
        examples = pytree.tree_leaves(module.example_inputs or ())
        return Captured(module, examples, Holders([], []), returns)
    if not callable(module):
        raise TraceError(f"expected a torch module or a function, not a {type(module).__name__}")
    module = getattr(module, "_orig_mod", module)  # what torch.compile wrapped
    module = module if isinstance(module, torch.nn.Module) else _as_module(module)
    boundary = Boundary(module, *_arguments(examples))
    args, keywords = pytree.tree_map(_distinct_tensor, (boundary.args, boundary.keywords))
    dynamic_shapes = boundary.dynamic_shapes(dynamic_shapes)
    state = Snapshot([module, examples, args, keywords])
    replaced = _ReplacedTensors(state)

    def export_once(defers_guards: bool) -> ExportedProgram:
        with (
            ExitStack() as afterwards,
            module.register_forward_pre_hook(replaced.note_stand_ins, prepend=True),
            module.register_forward_hook(replaced.note_assignments),
            module.register_forward_pre_hook(boundary.enter, prepend=True, with_kwargs=True),
            module.register_forward_hook(boundary.leave),
            torch.no_grad(),
            export_gaps.filled(),
            _SourceLines(),
        ):
            afterwards.callback(state.restore, _is_fake)
            return torch.export.export(
                module,
                args,
                keywords,
                dynamic_shapes=dynamic_shapes,
                prefer_deferred_runtime_asserts_over_guards=defers_guards,
            )

    try:
        program, conditions, tests_sizes = _export_for_named_sizes(export_once)
    except Exception as error:  # the user's code runs here, and may raise anything
        raise TraceError(_failure(error)) from error
    holders = Holders(
        state.instances(torch.nn.Module), state.instances(torch.Tensor), replaced.keys
    )
    examples = pytree.tree_leaves((args, keywords))
    return Captured(program, examples, holders, boundary.returns, conditions, tests_sizes)


def _export_for_named_sizes(export_once: Callable[[bool], Any]) -> tuple[Any, list[str], bool]:
    """Export refuses a guard that it cannot prove for every size of a named `Dim`, however plain.

    Deferred, such a guard becomes a condition of the graph, but so does one that chose strides.
    """
    try:
        return export_with_least_sizes(partial(export_once, False))
    except UserError as error:
        if error.error_type is not UserErrorType.CONSTRAINT_VIOLATION:
            raise
    return export_with_least_sizes(partial(export_once, True))


def _failure(error: Exception) -> str:
    """PyTorch's own message can fill pages; the exception's `__cause__` keeps it."""
    if isinstance(error, GuardOnDataDependentSymNode):
        cause = "the model's Python depends on the values in a tensor"
    else:
        paragraph = str(error).strip().split("\n\n")[0]
        cause = textwrap.shorten(f"{type(error).__name__}: {paragraph}", _CAUSE_WIDTH)
    frames = traceback.extract_tb(error.__traceback__)
    own = [x for x in frames if not (is_torch_file(x.filename) or x.filename.startswith(_PACKAGE))]
    place = [f"  {x.filename}:{x.lineno}: {x.line}" for x in own[-1:]]
    advice = "og.record(model, *arguments) takes any PyTorch code, at the sizes that it is given."
    return "\n".join([f"torch.export cannot capture the module: {cause}", *place, advice])


def _refuse_unregistered_operators(program: ExportedProgram) -> None:
    for operator in {node.target for node in program.graph.nodes}:
        is_npu = isinstance(operator, torch._ops.OpOverload) and operator.namespace == "npu"
        if is_npu and not torch._C._dispatch_has_kernel(operator.name()):
            raise TraceError(f"the program calls {operator}; import it inside og.npu_stand_in()")


class _ReplacedTensors:
    """Those for which the model assigns a new tensor of the same shape, as to a running total."""

    def __init__(self, state: Snapshot) -> None:
        self.keys: set[Hashable] = set()
        self._state = state
        self._stand_ins: dict[int, Any] = {}
        self._keys = {id(tensor): identity(tensor) for tensor in state.instances(torch.Tensor)}

    def note_stand_ins(self, _module: Any, _args: Any) -> None:
        """Export itself puts fake tensors in the place of parameters and buffers."""
        self._stand_ins = {id(fake): fake for _, fake in self._pairs()}

    def note_assignments(self, module: Any, _args: Any, _output: Any) -> None:
        written_back = set(map(id, module._buffers.values()))  # by export, for the top module only
        for real, fake in self._pairs():
            is_assigned = id(fake) not in self._stand_ins and id(fake) not in written_back
            if is_assigned and str(real.shape) == str(fake.shape):  # `==` would add a guard
                self.keys.add(self._keys[id(real)])

    def _pairs(self) -> Iterator[tuple[Any, Any]]:
        """Each real tensor that has made way for a fake one, and that fake."""
        for place in self._state.mutables():
            for key, new in place.changes().items():
                if type(new) is FakeTensor and id(old := place.old.get(key)) in self._keys:
                    yield old, new


def _is_fake(item: Any) -> bool:
    return issubclass(type(item), (FakeTensor, *SYMBOLIC))


def _arguments(examples: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(examples, Mapping):
        return (), dict(examples)
    if isinstance(examples, tuple | list):
        return tuple(examples), {}
    return () if examples is None else (examples,), {}


def _distinct_tensor(leaf: Any) -> Any:
    """torch.export would take one tensor that is passed twice for one input."""
    if isinstance(leaf, np.ndarray):
        return to_torch(leaf)
    return leaf.detach() if isinstance(leaf, torch.Tensor) else leaf


def _as_module(function: Callable[..., Any]) -> Any:
    module = torch.nn.Module()
    module.forward = function
    return module


class _SourceLines(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """torch.export keeps only frames called `forward`, which hides the lines of helpers."""

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), keywords: Any = None
    ) -> Any:
        mode = get_proxy_mode()
        nodes = mode.tracer.graph.nodes if mode else ()
        count = len(nodes)
        result = function(*args, **keywords or {})
        if function is torch.Tensor.contiguous and result is args[0]:
            # It went unrecorded, but would copy for other strides, which a write could tell.
            result = torch.ops.aten.contiguous(torch.ops.aten.alias(result), **keywords or {})
        frame = sys._getframe(1)
        while frame.f_back and is_torch_file(frame.f_code.co_filename):
            frame = frame.f_back
        if frame.f_code.co_filename != __file__:
            for node in islice(reversed(nodes), len(nodes) - count):
                node.stack_trace = f'File "{frame.f_code.co_filename}", line {frame.f_lineno}'
        return result
