"""A second reading of a model: the calls that torch_npu makes, whatever values they give."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from opgraph.ir import Graph, Node, Origin, TensorSpec, Value
from opgraph.ir import dtypes as dt
from opgraph.ir.conditions import pinned_sizes
from opgraph.ir.graph import Held
from opgraph.ir.opaque import Opaque
from opgraph.l0.families.layout import Empty
from opgraph.lowering.errors import AclnnError, Meaningless
from opgraph.lowering.program import Call, NotLaunched
from opgraph.lowering.tracing.tape import Handle
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch import autocast, foreach, rules
from opgraph.pytorch.decompose import Decompositions
from opgraph.pytorch.interpreter import Interpreter, Use, interpret
from opgraph.pytorch.layouts import Layouts, Strides
from opgraph.pytorch.operation import Operation, reshaped
from opgraph.pytorch.rules.torch_npu import TAKE_HOST_SCALARS, TorchNpuOperation
from opgraph.pytorch.tensors import spec_of


def interpret_with_torch_npu(
    run: Callable[[Interpreter], Any], autocast_dtype: Any, layouts: type[Layouts] = Layouts
) -> Graph:
    """As `interpret`, and the graph has `torch_npu` too."""
    decompositions = Decompositions()
    graph = interpret(run, autocast_dtype, decompositions, layouts)
    with autocast.region(None):
        calls = TorchNpu(decompositions, autocast_dtype).calls(run)
    calls = _on_inputs_of(graph, calls)
    _share_origins(graph, calls)
    return graph.replace(torch_npu=calls)


class _OwnLayouts(Layouts):
    """torch_npu's results keep the strides that it gives them, even where a model can tell."""

    def require(self, strides: Strides) -> None:
        pass

    def note_as_strided(self, x: Traced, fake: Any, strides: Any, offset: Any) -> None:
        pass


class TorchNpu(Interpreter):
    def __init__(self, decompositions: Decompositions, autocast_dtype: Any) -> None:
        super().__init__(decompositions, _OwnLayouts(Strides.CONTIGUOUS), autocast_dtype)
        self.host_scalars: dict[Handle, Any] = {}
        # For a recording's buffers: the role, and how many calls were made before it was freed.
        self.held: dict[Handle, tuple[str, int | None]] = {}

    def calls(self, run: Callable[[Interpreter], Any]) -> Graph:
        calls = self.tracer.program(self.tracer.record(lambda: self._results(run)))
        calls = calls.replace(held=self._held_in(calls))
        sizes = pinned_sizes(self.tracer.conditions)  # a recording knows the sizes from its data
        return calls.at(sizes) if calls.names and calls.names <= sizes.keys() else calls

    def _held_in(self, calls: Graph) -> tuple[Held, ...]:
        tracer = self.tracer
        inputs = {x.node.attrs["name"]: x for x in calls.inputs}
        named = [(name, handle) for name, handle, _ in tracer.arguments]
        named += [(name, weight.handle) for name, weight, _, _ in tracer.weights.values()]
        values = {handle: inputs[name] for name, handle in named if name in inputs}
        steps = [node for node in calls.nodes if node.op in (Call, NotLaunched, Opaque)]
        for step, node in zip(tracer.steps, steps, strict=True):
            for handle, value in zip(step.stored, node.results, strict=True):
                values.setdefault(handle.root, value)
        return tuple(
            Held(values[x], role, None if count is None else steps[max(count, 1) - 1].result)
            for x, (role, count) in self.held.items()
            if x in values and steps
        )

    def _operation(self, use: Use, arguments: dict[str, Any], fakes: dict[str, Any]) -> Operation:
        pairs = zip(pytree.tree_leaves(arguments), pytree.tree_leaves(fakes), strict=True)
        doubles = {x.spec.dtype for x, fake in pairs if isinstance(x, Traced) and _is_double(fake)}
        op = TorchNpuOperation(
            self.tracer,
            arguments,
            fakes,
            use.fake_result,
            conditions=[],
            # Only composites run as their parts. Other decompositions stand in for an API.
            keeps_values=not all(map(_is_composite, self._decomposing)),
            saved=use.saved,
            operator=use.operator,
            read_results=use.read_results,
            example_sizes=self.layouts.example_sizes,
            host_scalars=self.host_scalars,
            is_narrowed=doubles == {dt.float32},
        )
        if self.host_scalars:
            self._read_host_scalars(use.operator, op)
        return op

    def _read_host_scalars(self, target: Any, op: Operation) -> None:
        key = rules.key_of(target)
        for item in target._schema.arguments:
            if item.is_write and key not in rules.ALIASING and isinstance(op[item.name], Traced):
                self.host_scalars.pop(op[item.name].handle.root, None)
        if key in TAKE_HOST_SCALARS:
            name, second = list(op.arguments.items())[1]
            if isinstance(second, Traced):
                op.arguments[name] = self.host_scalars.get(second.handle, second)

    def _apply(self, target: Any, op: Operation) -> Any:
        assert isinstance(op, TorchNpuOperation)
        try:
            return super()._apply(target, op)
        except AclnnError as error:
            if op.keeps_values or isinstance(error, Meaningless):
                raise
            return op.not_launched(error)

    def picked(self, result: Any, fake: Any) -> Any:
        """Statistics and indices keep the dtype that the API gives them."""
        return reshaped(result, spec_of(fake).shape) if isinstance(result, Traced) else result

    def _wanted_spec(self, result: Traced, fake: Any) -> TensorSpec:
        spec = spec_of(fake)
        is_narrowed = spec.dtype is dt.float64 and result.spec.dtype is dt.float32
        return TensorSpec(spec.shape, dt.float32) if is_narrowed else spec


def _is_double(fake: Any) -> bool:
    return torch.is_tensor(fake) and fake.dtype is torch.float64


def _is_composite(operator: Any) -> bool:
    """Whether torch_npu runs the operator as PyTorch's parts. Attention has a fused kernel."""
    if operator is torch.ops.aten.scaled_dot_product_attention.default:
        return False
    if foreach.is_foreach(operator):
        return True
    key = torch.DispatchKey.CompositeImplicitAutograd
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key))


def _on_inputs_of(graph: Graph, calls: Graph) -> Graph:
    """An input that only `calls` has, such as a decomposition's constant, becomes an Empty."""
    known = {(x.node.attrs["name"], x.spec): x for x in graph.inputs}
    inputs: list[Value] = []
    for x in calls.inputs:
        same = known.get((x.node.attrs["name"], x.spec))
        inputs.append(Empty(shape=x.shape, dtype=x.dtype) if same is None else same)
    moved = calls.map(lambda node, operands: None, inputs)
    assert graph.program
    return graph.program.replace(
        nodes=(*[x.node for x in inputs if x.op is Empty], *moved.nodes),
        results=moved.results,
        data_sizes=moved.data_sizes,
        held=moved.held,
        writes=tuple([write for write in moved.writes if write.target.op is not Empty]),
    )


def _share_origins(graph: Graph, calls: Graph) -> None:
    """A step that both programs have gets one origin, which links its kernels to its l0 nodes."""
    assert graph.program
    unpaired: dict[Hashable, deque[Origin | None]] = defaultdict(deque)
    for node in graph.program.nodes:
        unpaired[_step(node)].append(node.origin)
    for node in calls.nodes:
        if origins := unpaired[_step(node)]:
            node.origin = origins.popleft()


def _step(node: Node) -> Hashable:
    at = node.origin or Origin()
    return node.op, node.result.shape, at.api, at.source, at.notes
