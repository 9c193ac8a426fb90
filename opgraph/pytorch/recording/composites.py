"""Keeps composite operators whole on the tape, forward and backward.

PyTorch splits a composite operator before a dispatch mode sees it, by the CPU's strides and
kernels. torch_npu steps in earlier, at the autograd key, and so does this. PyTorch's parts still
run, and go on the tape as a span, beside the one operator that torch_npu has for them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import get_gradient_edge

from opgraph.pytorch.recording.recorder import Recorder, run_parts
from opgraph.pytorch.recording.tape import Entry, Span, Storage, Variable, mapped, variables_in
from opgraph.pytorch.recording.whole import READ_ON_HOST, WHOLE, Whole
from opgraph.pytorch.recording.writer import is_plain, saving_hooks, unwrapped
from opgraph.pytorch.schemas import args_and_keywords, by_name

_KEYS = ("AutogradCPU", "AutogradMeta")
# Others' hooks may give a backward pass other values than those that the forward pass saved.
_FAITHFUL_HOOKS = ("torch.utils.checkpoint", "torch.autograd.graph")


@dataclass(eq=False)
class Forward(Span):
    operator: Any = None
    how: Whole = field(default_factory=Whole)
    arguments: dict[str, Any] = field(default_factory=dict)  # by name, with variables
    needs_gradient: tuple[bool, ...] = ()  # for each tensor among them, if autograd follows it
    end: int = 0  # its position on the tape

    @property
    def operands(self) -> list[Variable]:
        return list(variables_in(list(self.arguments.values())))

    def use(self, result: Any) -> Entry:
        args, keywords = args_and_keywords(self.operator, self.arguments)
        return Entry(self.operator, args, keywords, result, self.place, saved_in=self)


@dataclass(eq=False)
class Backward(Span):
    """One run of the autograd nodes that a `Forward`'s parts made."""

    of_results: dict[int, Variable] = field(default_factory=dict)  # gradients, by position
    of_operands: dict[int, Variable] = field(default_factory=dict)
    source: Forward | None = None  # whose saved tensors it reads


class _Node(NamedTuple):
    """Where gradients enter and leave a span at one autograd node, by their index at the node."""

    results: dict[int, int]  # the position of the span's result
    operands: dict[int, int | None]  # that of its operand; None for a tensor that is not one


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
            for operator, key in product((*WHOLE, *READ_ON_HOST), _KEYS):
                library.impl(operator, partial(self._run, operator), key)
            yield

    def _run(self, operator: Any, *args: Any, **keywords: Any) -> Any:
        recorder = self._recorder
        span = self._new_span(operator, args, keywords) if recorder.is_listening else None
        if span is None:
            return run_parts(operator, *args, **keywords)
        first_node = torch.autograd._get_sequence_nr()
        try:
            with recorder.inside(span):
                result = run_parts(operator, *args, **keywords)
        finally:  # checkpointing ends a recomputation by an exception
            span.end = len(recorder.events)
            recorder.events.append(span)
        made = recorder.variables(mapped(torch.Tensor, unwrapped, result))
        are_new = [span.publish(variable) for variable in variables_in(made)]
        span.keeps_parts = not all(are_new)  # it gave a view
        if not span.keeps_parts:
            span.whole = span.use(made)
            if span.needs_gradient and (span.how.derivative or span.how.definition):
                operands = _tensors(by_name(operator, args, keywords))
                self._follow_gradient(span, operands, _tensors(result), first_node)
        return result

    def _new_span(self, operator: Any, args: Any, keywords: Any) -> Forward | None:
        recorder, given = self._recorder, by_name(operator, args, keywords)
        tensors = _tensors(given)
        if recorder.span or not all(is_plain(unwrapped(x)) for x in tensors):
            return None
        for name in READ_ON_HOST.get(operator, ()):
            recorder.note_values(unwrapped(given[name]), wait="")
        has_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
        how = WHOLE[operator](given, has_gradient) if operator in WHOLE else None
        if how is None:
            return None
        span = Forward(recorder.places.here(), operator=operator, how=how)
        span.arguments = recorder.variables(mapped(torch.Tensor, unwrapped, given))
        span.needs_gradient = tuple([x.requires_grad for x in tensors if has_gradient])
        span.is_shown_only = how.draws or (has_gradient and not _saves_faithfully())
        if torch._C._current_autograd_node():
            self._recomputed[_site(span)].append(span)
        return span

    def _follow_gradient(
        self, span: Forward, operands: list[Any], results: list[Any], first_node: int
    ) -> None:
        """Hook the autograd nodes of the span's parts, which are numbered from `first_node`."""
        edges = {i: _edge_of(x) for i, x in enumerate(operands) if x.requires_grad}
        nodes: dict[Any, _Node] = defaultdict(lambda: _Node({}, {}))
        for position, result in enumerate(results):
            if result.grad_fn:
                nodes[result.grad_fn].results[result.output_nr] = position
        numbers, pending = range(first_node, torch.autograd._get_sequence_nr()), list(nodes)
        for node in pending:  # it grows
            ends = nodes[node]
            for index, edge in enumerate(node.next_functions):
                owner = next((i for i in edges if edges[i] == edge), None)
                if owner is None and edge[0] and edge[0]._sequence_nr() in numbers:
                    pending += [] if edge[0] in pending else [edge[0]]
                elif edge[0]:
                    ends.operands[index] = owner
                    edges = {i: other for i, other in edges.items() if i != owner}
            self._hooks.enter_context(node.register_prehook(partial(self._before_node, span)))
            self._hooks.enter_context(node.register_hook(partial(self._after_node, span, ends)))

    def _before_node(self, forward: Forward, _gradients: Any) -> None:
        if self._recorder.is_listening:
            key = forward, torch._C._current_graph_task_id()
            if key not in self._backward:
                self._backward[key] = Backward(self._recorder.places.here())
                self._backward[key].is_shown_only = forward.is_shown_only
            self._recorder.enter(self._backward[key])

    def _after_node(self, forward: Forward, ends: _Node, made: Any, given: Any) -> None:
        span = self._backward.get((forward, torch._C._current_graph_task_id()))
        if span is None:
            return
        self._recorder.enter(None)
        made, given = mapped(torch.Tensor, unwrapped, (made, given))
        span.keeps_parts |= not all(map(is_plain, _tensors((made, given))))  # as under `vmap`
        if span.keeps_parts:
            return
        for index, position in ends.results.items():
            if given[index] is not None:
                span.of_results[position] = self._recorder.variable(given[index])
                span.keeps_parts |= span.source is not None  # too late for the whole operator
        for index, owner in ends.operands.items():
            if made[index] is not None:
                gradient = self._recorder.variable(made[index])
                span.keeps_parts |= not (span.publish(gradient) and span.of_results)
                if owner is None or span.keeps_parts:
                    span.keeps_parts = True
                    return
                span.of_operands[owner] = gradient
                self._derive(forward, span)

    def _derive(self, forward: Forward, span: Backward) -> None:
        """Put the derivative where its first result is needed, with the results known so far."""
        if span.source is None:
            source = span.source = self._source(forward, span)
            span.keeps_parts = any(x.storage.last_write > source.end for x in source.operands)
            span.needs_whole = source if forward.how.saves_state else None
            self._recorder.events.append(span)
        results = [span.of_operands.get(i) for i in range(len(forward.needs_gradient))]
        if derivative := forward.how.derivative:
            needed = [x is not None for x in results]
            use = derivative(span.of_results[0], span.source.arguments, needed)
            result = results if len(results) > 1 else results[0]
            span.whole = Entry(*use, result, span.place, saved_in=span.source)
        else:  # a rehearsal's operators will take its place
            assert forward.whole
            gradients = [span.of_results.get(i) for i in range(len(forward.whole.results))]
            args = gradients, span.source.operands
            span.whole = Entry(forward.operator, args, {}, results, span.place, None, span.source)

    def _source(self, forward: Forward, span: Backward) -> Forward:
        """Under checkpointing, a backward pass reads the tensors of a second forward pass."""
        read = {x.storage for part in span.parts for x in part.operands}
        saved = {x for x in read if x.span is not span} - _storages(span.of_results.values())
        candidates = [
            other
            for other in self._recomputed.get(_site(forward), ())
            if all(storage.span is other for storage in saved - _storages(other.operands))
        ]
        if len(candidates) != 1 or saved <= _storages(forward.operands):
            return forward
        (second,) = candidates
        if second.whole is None and forward.whole and forward.how.saves_state:
            results = mapped(Variable, lambda x: Variable.unseen(x.form), forward.whole.result)
            second.whole = second.use(results)
        return second


def _storages(variables: Iterable[Variable]) -> set[Storage]:
    return {variable.storage for variable in variables}


def _tensors(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(torch.Tensor, found.append, tree)
    return found


def _site(span: Forward) -> Hashable:
    file, line, module, _ = span.place
    return span.operator, file, line, id(module), torch._C._current_graph_task_id()


def _saves_faithfully() -> bool:
    hooks = saving_hooks()
    return hooks is None or getattr(hooks[0], "__module__", "") in _FAITHFUL_HOOKS


def _edge_of(tensor: Any) -> tuple[Any, int]:
    edge = get_gradient_edge(tensor)
    return edge.node, edge.output_nr
