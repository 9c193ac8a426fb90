"""Keeps composite operators whole on the tape, forward and backward.

PyTorch splits a composite operator before a dispatch mode sees it, by the CPU's strides and
kernels. torch_npu steps in earlier, at the autograd key, and so does this. PyTorch's parts still
run, and go on the tape as a span, beside the one operator that torch_npu has for them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch._C import _functorch
from torch.autograd.graph import get_gradient_edge

from opgraph.pytorch.operation import by_name
from opgraph.pytorch.recording.recorder import Recorder, is_plain, run_parts, saving_hooks
from opgraph.pytorch.recording.tape import Entry, Span, Storage, Variable, mapped, variables_in
from opgraph.pytorch.recording.whole import WHOLE

_KEYS = ("AutogradCPU", "AutogradMeta")
# Others' hooks may give a backward pass other values than those that the forward pass saved.
_FAITHFUL_HOOKS = ("torch.utils.checkpoint", "torch.autograd.graph")


@dataclass(eq=False)
class Forward(Span):
    operator: Any = None
    arguments: dict[str, Any] = field(default_factory=dict)  # by name, with variables
    needs_gradient: tuple[bool, ...] = ()  # for each leading argument
    is_rehearsed: bool = False
    end: int = 0  # its position on the tape

    @property
    def storages(self) -> set[Storage]:
        return {x.storage for x in variables_in(list(self.arguments.values()))}

    def use(self, result: Variable) -> Entry:
        items = self.operator._schema.arguments
        args = tuple([self.arguments[item.name] for item in items if not item.kwarg_only])
        keywords = {item.name: self.arguments[item.name] for item in items if item.kwarg_only}
        return Entry(self.operator, args, keywords, result, self.place, saved_in=self)


@dataclass(eq=False)
class Backward(Span):
    """One run of the autograd nodes that a `Forward`'s parts made."""

    gradient: Variable | None = None  # of the result
    gradients: dict[int, Variable] = field(default_factory=dict)  # of the operands, by position
    source: Forward | None = None  # whose saved tensors it reads


class Composites:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._hooks = ExitStack()
        self._backward: dict[tuple[Forward, int], Backward] = {}  # by autograd's task
        self._recomputed: dict[Hashable, list[Forward]] = defaultdict(list)

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        self._recorder.run_composite = self._run
        with torch.library._scoped_library("aten", "IMPL") as library, self._hooks:
            for operator in WHOLE:
                for key in _KEYS:
                    library.impl(operator, partial(self._run, operator), key)
            yield

    def _run(self, operator: Any, *args: Any, **keywords: Any) -> Any:
        recorder = self._recorder
        if not recorder.is_listening or operator not in WHOLE or recorder.span:
            return run_parts(operator, *args, **keywords)
        given = by_name(operator, args, keywords)
        tensors = [x for x in given.values() if isinstance(x, torch.Tensor)]
        has_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        if not all(is_plain(_unwrapped(x)) for x in tensors) or (
            has_gradient and not WHOLE[operator].is_whole_with_gradient(given)
        ):
            return run_parts(operator, *args, **keywords)
        span = Forward(recorder.places.here(), operator=operator)
        span.arguments = recorder.variables(mapped(torch.Tensor, _unwrapped, given))
        span.is_shown_only = WHOLE[operator].draws(given) or (
            has_gradient and not _saves_faithfully()
        )
        if has_gradient:
            leading = tensors[: WHOLE[operator].differentiable]
            span.needs_gradient = tuple([x.requires_grad for x in leading])
            span.is_rehearsed = WHOLE[operator].is_rehearsed(given)
        if torch._C._current_autograd_node():
            self._recomputed[_site(span)].append(span)
        first_node = torch.autograd._get_sequence_nr()
        try:
            with recorder.inside(span):
                result = run_parts(operator, *args, **keywords)
        finally:  # checkpointing ends a recomputation by an exception
            span.end = len(recorder.events)
            recorder.events.append(span)
        made = recorder.variable(_unwrapped(result))
        span.keeps_parts = not span.publish(made)  # it gave a view of its operand
        if not span.keeps_parts:
            span.whole = span.use(made)
            if WHOLE[operator].derivative and result.grad_fn:
                self._follow_gradient(span, tensors, result.grad_fn, first_node)
        return result

    def _follow_gradient(self, span: Forward, tensors: list[Any], top: Any, first: int) -> None:
        """Hook the autograd nodes of the span's parts, which are numbered from `first`."""
        operands = tensors[: WHOLE[span.operator].differentiable]
        edges = {i: _edge_of(x) for i, x in enumerate(operands) if x.requires_grad}
        nodes = [top]
        for node in nodes:  # it grows
            exits = {}  # for each of the node's results that leaves the span, whose gradient it is
            for index, edge in enumerate(node.next_functions):
                position = next((i for i in edges if edges[i] == edge), None)
                if position is not None:
                    exits[index] = position
                    del edges[position]
                elif edge[0] and first <= edge[0]._sequence_nr() <= top._sequence_nr():
                    nodes += [] if edge[0] in nodes else [edge[0]]
                elif edge[0]:
                    exits[index] = -1
            after = partial(self._after_node, span, node is top, exits)
            self._hooks.enter_context(node.register_prehook(partial(self._before_node, span)))
            self._hooks.enter_context(node.register_hook(after))

    def _before_node(self, forward: Forward, _gradients: Any) -> None:
        if self._recorder.is_listening:
            key = forward, torch._C._current_graph_task_id()
            if key not in self._backward:
                self._backward[key] = Backward(self._recorder.places.here())
                self._backward[key].is_shown_only = forward.is_shown_only
            self._recorder.enter(self._backward[key])

    def _after_node(
        self, forward: Forward, is_top: bool, exits: dict[int, int], results: Any, operands: Any
    ) -> None:
        span = self._backward.get((forward, torch._C._current_graph_task_id()))
        if span is None:
            return
        recorder = self._recorder
        recorder.enter(None)
        if not all(x is None or is_plain(_unwrapped(x)) for x in (*results, *operands)):
            span.keeps_parts = True  # as under `vmap`
            return
        if is_top and operands[0] is not None:
            span.gradient = recorder.variable(_unwrapped(operands[0]))
        for index, position in exits.items():
            if results[index] is not None:
                made = span.gradients[position] = recorder.variable(_unwrapped(results[index]))
                span.keeps_parts |= not span.publish(made) or position < 0 or not span.gradient
                if not span.keeps_parts:
                    self._derive(forward, span)

    def _derive(self, forward: Forward, span: Backward) -> None:
        """Put the derivative where its first result is needed, with the results known so far."""
        if span.source is None:
            source = span.source = self._source(forward, span)
            span.keeps_parts = any(x.last_write > source.end for x in source.storages)
            self._recorder.events.append(span)
        whole = WHOLE[forward.operator]
        assert whole.derivative
        results = [span.gradients.get(position) for position in range(whole.differentiable)]
        needed = [x is not None for x in results]
        use = whole.derivative(span.gradient, span.source.arguments, needed)
        result = results if whole.differentiable > 1 else results[0]
        span.whole = Entry(*use, result, span.place, saved_in=span.source)

    def _source(self, forward: Forward, span: Backward) -> Forward:
        """Under checkpointing, a backward pass reads the tensors of a second forward pass."""
        assert span.gradient and forward.whole
        read = {x.storage for part in span.parts for x in part.operands}
        saved = {storage for storage in read if storage.span is not span} - {span.gradient.storage}
        candidates = [
            other
            for other in self._recomputed.get(_site(forward), ())
            if all(storage.span is other for storage in saved - other.storages)
        ]
        if len(candidates) != 1 or saved <= forward.storages:
            return forward
        (second,) = candidates
        if second.whole is None and WHOLE[forward.operator].saves_state:
            second.whole = second.use(Variable.unseen(forward.whole.result.form))
        return second


def _site(span: Forward) -> Hashable:
    file, line, module, _ = span.place
    return span.operator, file, line, id(module), torch._C._current_graph_task_id()


def _saves_faithfully() -> bool:
    hooks = saving_hooks()
    return hooks is None or getattr(hooks[0], "__module__", "") in _FAITHFUL_HOOKS


def _edge_of(tensor: Any) -> tuple[Any, int]:
    edge = get_gradient_edge(tensor)
    return edge.node, edge.output_nr


def _unwrapped(tensor: Any) -> Any:
    """Without the wrappers of `torch.func.grad`."""
    while _functorch.is_gradtrackingtensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor
