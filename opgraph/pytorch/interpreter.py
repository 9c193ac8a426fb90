"""Runs ATen operators on traced tensors: those of an FX graph, or a recording's one by one."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from opgraph.ir import Graph, OpgraphError, Origin, TensorSpec
from opgraph.ir.errors import Unsupported
from opgraph.ir.opaque import Places, Unmapped
from opgraph.ir.structure import map_leaves
from opgraph.lowering.errors import AclnnError
from opgraph.lowering.tracing import arrays
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer, undone_on_error
from opgraph.pytorch import autocast, data_sizes, opaque, rules
from opgraph.pytorch.decompose import Decompositions, NoDecomposition, is_variable
from opgraph.pytorch.layouts import Layouts, NeedsStrides, Strides
from opgraph.pytorch.mapping import MappingError
from opgraph.pytorch.operation import NoApi, Operation, cast, filled, reshaped, traced_among
from opgraph.pytorch.origins import name_of, origin_of
from opgraph.pytorch.schemas import by_name, written_arguments
from opgraph.pytorch.tensors import SYMBOLIC, number_of, spec_of, stride_of

CANNOT_CHECK = "a graph cannot check the values in a tensor; check them outside it"
_UNKNOWN = object()  # the result of something that could not be mapped, and has no known shape


class Use(NamedTuple):
    """One use of an operator, as PyTorch saw it."""

    operator: Any
    fakes: Any  # its positional and keyword arguments, with fake tensors
    fake_result: Any
    read_results: Collection[int]  # which of its several results the program reads
    saved: dict[str, Any]  # as in `Operation`
    node: Any = None  # in an FX graph

    @classmethod
    def of(cls, node: Any) -> Use:
        fakes = map_arg((node.args, node.kwargs), _fake_value)
        read = [x.args[1] for x in node.users if x.target is operator.getitem and x.users]
        return cls(node.target, fakes, _fake_value(node), read, {}, node)


def interpret(
    run: Callable[[Interpreter], Any],
    autocast_dtype: Any = None,
    decompositions: Decompositions | None = None,
    layouts: type[Layouts] = Layouts,
) -> Graph:
    """The graph of what `run` does with an interpreter. It may be called up to three times."""
    decompositions, strides = decompositions or Decompositions(), Strides.CONTIGUOUS
    with autocast.region(None):
        while True:
            try:
                return Interpreter(decompositions, layouts(strides), autocast_dtype).graph(run)
            except NeedsStrides as needed:
                strides = needed.strides


class Interpreter:
    def __init__(
        self, decompositions: Decompositions, layouts: Layouts, autocast_dtype: Any
    ) -> None:
        self.tracer = Tracer()
        self.checked_by_caller: Sequence[Any] = ()  # assertions
        self._decompositions = decompositions
        self.layouts = layouts
        self._autocast_dtype = autocast_dtype
        self._conditions: list[str] = []
        self._unmapped: Places = {}
        self._is_refused = False  # opaque calls cannot stand for all that is unmapped
        self._decomposing: list[Any] = []

    def graph(self, run: Callable[[Interpreter], Any]) -> Graph:
        graph = self.tracer.run(lambda: self._results(run))
        layouts = self.layouts.fixed(self.tracer, graph)
        calls = graph.program and graph.program.replace(layouts=layouts)
        return graph.replace(layouts=layouts, program=calls).requiring(self._conditions)

    def _results(self, run: Callable[[Interpreter], Any]) -> Any:
        with data_sizes.scope():
            returned = run(self)
        if self._is_refused:
            raise Unmapped(self._unmapped)
        return map_leaves(self._as_result, returned)

    def _as_result(self, output: Any) -> Traced | None:
        if isinstance(output, Traced | None):
            return output
        if isinstance(output, str):
            return None
        dtype = {bool: "bool", float: "float64"}.get(type(output), "int64")
        return filled(self.tracer, output, dtype)

    def argument(self, node: Any, example: Any = None, name: str = "") -> Any:
        """For a placeholder. An example tells of the storage around it, and of overlaps."""
        fake = _fake_value(node)
        if isinstance(fake, torch.SymInt):
            raise Unsupported(f"{node.name} is a dynamic integer; a graph takes only tensors")
        if not isinstance(fake, torch.Tensor):
            return fake
        spec = spec_of(fake)
        self.layouts.note_argument(fake)
        if spec.names or example is None:
            strides = map(stride_of, fake.stride())
            example = TensorSpec(spec.shape, spec.dtype, strides, stride_of(fake.storage_offset()))
        elif example.device.type != "cpu":
            example = arrays.spec(example)
        return self.tracer.argument(name or node.name, example)

    def run(self, module: Any, inputs: Sequence[Any], within: Origin | None = None) -> Any:
        """The outputs of an FX module. In a decomposition, every node is `within` its operator."""
        values = self.values(module, inputs, within)
        return map_arg(module.graph.output_node().args[0], values.__getitem__)

    def values(self, module: Any, inputs: Sequence[Any], within: Origin | None = None) -> Any:
        """The value of each node."""
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            if node.op in ("placeholder", "output"):
                continue
            origin = self.tracer.location = within or origin_of(node)
            args, keywords = map_arg((node.args, node.kwargs), values.__getitem__)
            try:
                values[node] = self._node(module, node, args, keywords, origin)
                if not within:
                    self.layouts.note_result(node.target, values[node], (args, keywords))
            except OpgraphError as error:
                if within:
                    raise
                values[node] = self._opaque(Use.of(node), (args, keywords), origin, error)
        return values

    def step(self, use: Use, given: Any, origin: Origin) -> Any:
        """An operator's result for the arguments `given`. Each of several must be `picked`."""
        origin = self.tracer.location = dataclasses.replace(origin, operator=name_of(use.operator))
        try:
            if not isinstance(use.operator, torch._ops.OpOverload):
                raise NoApi("a graph has no control flow")
            result = self._operator(use, given, origin)
        except OpgraphError as error:
            result = self._opaque(use, given, origin, error)
        if self._is_refused:
            raise Unmapped(self._unmapped)
        self.layouts.note_result(use.operator, result, given)
        return result

    def _opaque(self, use: Use, given: Any, origin: Origin, error: OpgraphError) -> Any:
        """A result to go on with. If the model is refused, one error then lists every operator."""
        if isinstance(error, MappingError):
            raise error
        self.tracer.location = origin
        why = opaque.why(use.operator, error)
        self._unmapped.setdefault((str(use.operator), why), []).append(self.tracer.origin())
        self._is_refused |= not isinstance(error, Unsupported | AclnnError)
        try:
            return opaque.call(self.tracer, use.operator, given[0], given[1], use.fake_result, why)
        except OpgraphError:
            self._is_refused = True
            return _UNKNOWN

    def _node(self, module: Any, node: Any, args: Any, keywords: Any, origin: Origin) -> Any:
        target, fake = node.target, _fake_value(node)
        if node.op == "get_attr":
            found = operator.attrgetter(target)(module)
            return self.tracer.weight(found) if isinstance(found, torch.Tensor) else found
        if any(leaf is _UNKNOWN for leaf in pytree.tree_leaves((args, keywords))):
            return _UNKNOWN
        if isinstance(fake, SYMBOLIC):
            may_be_stride = bool(origin.decomposed)  # decompositions work out strides too
            return number_of(fake, may_be_stride) if any(map(_reads_numbers, node.users)) else None
        if target is operator.getitem:
            return self.picked(args[0][args[1]], fake)
        if isinstance(target, torch._ops.HigherOrderOperator):
            return self._wrapped(target.name(), args)
        if not isinstance(target, torch._ops.OpOverload):
            raise NoApi("it is not an ATen operator")
        if rules.is_assertion(target):
            if _asserts_on_data(node) and node not in self.checked_by_caller:
                claim = data_sizes.as_condition(_fake_value(node.all_input_nodes[0]))
                if claim is None:
                    raise NoApi(CANNOT_CHECK)
                self.tracer.conditions.append(claim)
            return None
        rules.quant.require_dequantized(node)
        return self._operator(Use.of(node), (args, keywords), origin)

    def _wrapped(self, name: str, args: Any) -> Any:
        match name, args:
            case "wrap_with_autocast", ("cpu", dtype, is_enabled, _, body, *inputs):
                with self._autocast(dtype if is_enabled else None):
                    return self.run(body, inputs)
            case "wrap_with_autocast", (_, _, _, _, body, *inputs):
                return self.run(body, inputs)
            case "wrap_with_set_grad_enabled", (_, body, *inputs):
                return self.run(body, inputs)
        raise NoApi("a graph has no control flow")

    @contextmanager
    def _autocast(self, dtype: Any) -> Iterator[None]:
        outer, self._autocast_dtype = self._autocast_dtype, dtype
        try:
            yield
        finally:
            self._autocast_dtype = outer

    def _operator(self, use: Use, given: Any, origin: Origin) -> Any:
        target, fakes, fake, node = use.operator, use.fakes, use.fake_result, use.node
        dtype = self._autocast_dtype
        has_casts_inside = autocast.casts_inside(target, fakes, fake, dtype)
        if dtype and autocast.has_policy(target):
            module = self._decompositions.graph(target, fakes, dtype)
            with self._autocast(None):
                return self.run(module, _variables(given, fakes), origin)
        operation = self._operation(use, by_name(target, *given), by_name(target, *fakes))
        self._note_operands(target, operation)
        shows_strides = (
            node and not self._decomposing and rules.strides_decide_aliasing(node, operation)
        )

        def finish(result: Any) -> Any:
            result = data_sizes.tie(result, fake)
            if not self._decomposing:
                self.layouts.run_eagerly(autocast.region(dtype)(target), given, fakes, result)
            result = self._conform(result, fake)
            if shows_strides:
                self.layouts.note_view_or_copy(operation.x, result)
            return result

        try:
            with undone_on_error(self.tracer):
                if has_casts_inside:
                    raise NoApi("autocast converts the operands of its parts")
                return finish(self._apply(target, operation))
        except MappingError:
            raise
        except OpgraphError as refusal:
            refused = refusal
        try:
            with undone_on_error(self.tracer):
                return finish(self._decomposed(target, given, fakes, origin))
        except OpgraphError as error:
            if rules.has_rule(target) and not has_casts_inside:
                raise refused from None
            inner = error.operator if isinstance(error, NoDecomposition) else target
            if inner is not target and not self._decomposing:
                raise NoApi(f"it decomposes into {inner}: {error}") from None
            raise

    def _operation(self, use: Use, arguments: dict[str, Any], fakes: dict[str, Any]) -> Operation:
        return Operation(
            self.tracer, arguments, fakes, use.fake_result, self._conditions, saved=use.saved
        )

    def _apply(self, target: Any, op: Operation) -> Any:
        return rules.apply(target, op, self.layouts)

    def _note_operands(self, target: Any, op: Operation) -> None:
        for written in traced_among(written_arguments(target, op.arguments)):
            self.layouts.note_write(written)
        if target._opname.startswith("as_strided"):
            fake = next(iter(op.fakes.values()))
            if self._decomposing:
                self.layouts.note_decomposed_as_strided(op.x, fake)
            else:
                self.layouts.note_as_strided(op.x, fake, op["stride"], op["storage_offset"])

    def _decomposed(self, target: Any, given: Any, fakes: Any, origin: Origin) -> Any:
        if target in self._decomposing:  # some are defined by a primitive that they define
            raise NoDecomposition(target)
        # Autocast sees the parts of a composite operator, but not those of one with a kernel.
        dtype = self._autocast_dtype if target._can_decompose() else None
        module = self._decompositions.graph(target, fakes, dtype)
        within = dataclasses.replace(origin, decomposed=origin.decomposed or target._schema.name)
        self._decomposing.append(target)
        try:
            with self._autocast(dtype), data_sizes.scope():
                return self.run(module, _variables(given, fakes), within)
        finally:
            self._decomposing.pop()

    def picked(self, result: Any, fake: Any) -> Any:
        """One of an operator's several results."""
        return self._conform(result, fake)

    def _conform(self, result: Any, fake: Any) -> Any:
        """A tensor with PyTorch's dtype and shape. Several results wait until one is picked."""
        if not isinstance(result, Traced):
            return result
        spec = self._wanted_spec(result, fake)
        conformed = reshaped(cast(result, spec.dtype), spec.shape)
        return self.layouts.place(conformed, result.handle, fake, bool(self._decomposing))

    def _wanted_spec(self, result: Traced, fake: Any) -> TensorSpec:
        return spec_of(fake)


def _variables(given: Any, fakes: Any) -> list[Any]:
    pairs = zip(pytree.tree_leaves(given), pytree.tree_leaves(fakes), strict=True)
    return [value for value, fake in pairs if is_variable(fake)]


def _reads_numbers(node: Any) -> bool:
    """Arithmetic on sizes carries its whole expression, and assertions become conditions."""
    if isinstance(_fake_value(node), SYMBOLIC):
        return False
    return not (isinstance(node.target, torch._ops.OpOverload) and rules.is_assertion(node.target))


def _asserts_on_data(node: Any) -> bool:
    """The others are on dtypes, or on sizes, which become the graph's conditions."""
    claims = [x for x in map(_fake_value, node.all_input_nodes) if isinstance(x, SYMBOLIC)]
    return node.target._opname == "_assert_async" or bool(free_unbacked_symbols(claims))


def _fake_value(node: Any) -> Any:
    return node.meta.get("val")
