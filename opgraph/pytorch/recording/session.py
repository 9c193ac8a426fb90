"""One recording: from its first operator to its graph."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from opgraph.ir import Graph
from opgraph.ir.collector import collector_paused
from opgraph.ir.errors import Unsupported
from opgraph.ir.structure import map_leaves
from opgraph.lowering.errors import TraceError
from opgraph.lowering.tracing.weights import SharedWeights
from opgraph.pytorch.recording import control_flow
from opgraph.pytorch.recording.composites import Composites
from opgraph.pytorch.recording.dropped import dropped_results
from opgraph.pytorch.recording.host import following_methods
from opgraph.pytorch.recording.places import module_paths
from opgraph.pytorch.recording.reading import RecordedLayouts, Recording
from opgraph.pytorch.recording.recorder import Recorder
from opgraph.pytorch.recording.tape import Storage, Variable
from opgraph.pytorch.torch_npu import interpret_with_torch_npu
from opgraph.pytorch.weights import Holders, as_name, member_name, refuse_tangled_weights

_UNDER_WAY = threading.Lock()  # a recording changes PyTorch's dispatcher for every thread


def record(function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]) -> Graph:
    if not callable(function):
        raise TraceError(f"expected a torch module or a function, not a {type(function).__name__}")
    session = Session()
    owners = function, getattr(function, "__self__", None), *args, *keywords.values()
    session.modules = [x for x in owners if isinstance(x, torch.nn.Module)]
    for name, tensor in _named_tensors(function, args, keywords):
        session.add_argument(name, tensor)
    with session.following():
        session.set_result(function(*args, **keywords))
    return session.graph()


class Session:
    def __init__(self) -> None:
        self.recorder = Recorder()
        self.modules: list[Any] = []  # that hold those which run
        self._arguments: list[tuple[str, Variable]] = []
        self._returned: Any = None
        self._module_results: list[tuple[Any, Storage]] = []
        self._optimizers: set[Any] = set()
        self._paths: dict[int, str] = {}

    def add_argument(self, name: str, tensor: Any) -> None:
        if variable := self.recorder.variable(tensor):
            variable.storage.role = "argument"
            self._arguments.append((name, variable))

    def following(self) -> ExitStack:
        """A context in which the program's operators go on the tape."""
        if not _UNDER_WAY.acquire(blocking=False):
            raise TraceError("another recording is under way, and there can be only one at a time")
        recorder = self.recorder
        with ExitStack() as stack:
            stack.callback(_UNDER_WAY.release)
            stack.callback(recorder.stop)
            stack.callback(self._name_tensors)
            stack.enter_context(register_optimizer_step_post_hook(self._note_optimizer))
            stack.enter_context(recorder.places.following_modules())
            stack.enter_context(Composites(recorder).intercepting())
            stack.enter_context(following_methods(recorder))
            stack.enter_context(control_flow.eager())
            stack.enter_context(recorder)
            return stack.pop_all()

    def set_result(self, returned: Any) -> None:
        def leaf(item: Any) -> Any:
            if isinstance(item, torch.Tensor):
                return self.recorder.variable(item)
            return item if isinstance(item, bool | int | float) else None

        self._returned = map_leaves(leaf, returned)

    def note_module_result(self, module: Any, _args: Any, result: Any) -> None:
        """A forward hook. A script returns nothing, so what its models give stands for that."""
        if not torch.compiler.is_compiling() and self.recorder.is_listening:
            found = filter(None, map(self.recorder.find, pytree.tree_leaves(result)))
            self._module_results += [(module, variable.storage) for variable in found]

    def _note_optimizer(self, optimizer: Any, _args: Any, _keywords: Any) -> None:
        self._optimizers.add(optimizer)

    def _name_tensors(self) -> None:
        modules = [*self.modules, *self.recorder.places.modules.values()]
        self._paths = module_paths(modules)
        self.modules = list({id(x): x for module in modules for x in module.modules()}.values())
        for module in self.modules:
            for key, tensor in *module._parameters.items(), *module._buffers.items():
                self._name_weight(tensor, f"{self._paths[id(module)]}.{key}".removeprefix("."))
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                counts_on_host = not (group.get("fused") or group.get("capturable"))
                for weight in group["params"]:
                    name = self._name_weight(weight, "weight")
                    for key, state in optimizer.state.get(weight, {}).items():
                        if variable := self._name(state, "optimizer state", f"{name}.{key}"):
                            variable.storage.is_on_host = key == "step" and counts_on_host

    def _name_weight(self, tensor: Any, name: str) -> str:
        if variable := self._name(tensor, "weight", name):
            name = variable.name
            self._name(tensor.grad if tensor.is_leaf else None, "gradient", f"{name}.grad")
        return name

    def _name(self, tensor: Any, role: str, name: str) -> Variable | None:
        if variable := self.recorder.find(tensor):
            variable.storage.role, variable.name = role, variable.name or name
        return variable

    def graph(self) -> Graph:
        if self.recorder.refusal:
            raise Unsupported(self.recorder.refusal)
        events, kept = self.recorder.events, self._kept()
        recording = Recording(events, self._arguments, self._returned, kept, self._paths)
        # Reading the tape must leave the program's modes and its random numbers alone.
        with (
            _UNDER_WAY,
            _disable_current_modes(),
            torch.random.fork_rng(devices=()),
            collector_paused(),
        ):
            graph = interpret_with_torch_npu(recording.read, None, RecordedLayouts)
            Holders([x for x in self.modules if type(x._parameters) is dict], []).attach(graph)
            assert isinstance(graph.weights, SharedWeights)
            for position in graph.weights.keys() & set(graph.written_inputs):
                graph.weights.weights[position].is_trained = True
            refuse_tangled_weights(graph)
        returns = graph.returns[0]
        return graph.replace(returns=returns).with_programs(lambda x: x.replace(returns=returns))

    def _kept(self) -> list[Variable]:
        """A variable for each storage that the program made and still holds, or was run for."""
        made = [x for x in self.recorder.storages if not x.is_outside]
        held = [x for x in made if not x.is_freed]
        if self._module_results:
            inner = {id(child) for module in self.modules for child in module.children()}
            wanted = {x for module, x in self._module_results if id(module) not in inner}
            wanted.update([x for x in made if x.role == "gradient"])
            held += dropped_results(self.recorder.events, wanted, held)
        public = [[x for x in storage.variables.values() if not x.private_to] for storage in held]
        return [variables[0] for variables in public if variables]


def _named_tensors(
    function: Any, args: Sequence[Any], keywords: Mapping[str, Any]
) -> list[tuple[str, Any]]:
    try:
        signature = inspect.signature(getattr(function, "forward", function))
        positional = signature.bind_partial(*args).arguments
    except (TypeError, ValueError):  # it has no signature, or will itself raise
        positional = {"args": tuple(args)}
    named = []
    for name, given in *positional.items(), *keywords.items():
        for path, leaf in pytree.tree_leaves_with_path(given):
            if isinstance(leaf, torch.Tensor):
                named.append((as_name(member_name(path, name)), leaf))
    return named
