"""A piece of advice, and how an edit to a PyTorch model changes the calls that follow it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opgraph.ascend import Chip, Kernel, Reason
from opgraph.ascend.model.results import Place
from opgraph.ascend.program.canonical import is_pointwise
from opgraph.ascend.program.rewrites import has_new_outputs, source_of
from opgraph.ascend.program.trials import Rejected, Saving, Survey, Trial
from opgraph.ascend.storage import same_elements, stores
from opgraph.ir import Dim, DType, Graph, Node, Origin, Value
from opgraph.ir.cached import cached_property
from opgraph.ir.calls import TypedNumber
from opgraph.l0.core.views import narrow, overlaps_itself
from opgraph.l0.families.layout import Empty
from opgraph.lowering.program import Call, call_node
from opgraph.lowering.registry import find_api
from opgraph.lowering.signatures.parameters import Role
from opgraph.passes.analysis.patterns import beneath_views

_SPREAD = 64  # calls whose dtype one edit may change; without a limit, advice would be quadratic


@dataclass(frozen=True, eq=False)
class Advice:
    """An edit to one run of a line."""

    kind: str  # the rule that proposed it
    call: Node  # on the line to edit
    text: str
    trial: Trial  # `trial.applied()` is the program after the edit
    exact: bool = False  # it is proved that every value keeps its bits
    code: str = ""  # the line to write

    @property
    def saving(self) -> Saving:
        return self.trial.saving

    @cached_property
    def avoided(self) -> list[Kernel]:
        """The program's kernels that the edit removes."""
        remaining = Counter(self._role(x) for call in self.trial.after for x in call.kernels)
        avoided = []
        for kernel in (x for call in self.trial.before for x in call.kernels):
            remaining[self._role(kernel)] -= 1
            if remaining[self._role(kernel)] < 0:
                avoided.append(kernel)
        return avoided

    def _role(self, kernel: Kernel) -> Hashable:
        """What a kernel has in common with its counterpart after the edit."""
        if kernel.value is None or kernel.reason in (Reason.OUTPUT_DTYPE, Reason.OUTPUT_LAYOUT):
            return kernel.origin, kernel.op, kernel.core
        return kernel.origin, kernel.op, self.trial.new.get(kernel.value, kernel.value)

    @cached_property
    def retyped(self) -> list[Node]:
        """The program's calls that get an operand of another dtype."""
        return _retyped(self.trial)


class Model(Survey):
    """A PyTorch model's program, as the rules see it."""

    def __init__(self, program: Graph, chip: Chip) -> None:
        # Eager mode runs a call that nothing reads, and the model may hand its result out unseen.
        calls = (node for node in program.nodes if node.op is Call)
        unread = [x.result for x in calls if not any(map(program.users.get, x.results))]
        outputs = set(program.outputs)
        results = *program.results, *[x for x in unread if outputs.isdisjoint(x.node.results)]
        program = program.replace(results=results).pruned()
        super().__init__(program, chip)
        self.calls = [node for node in program.nodes if node.op is Call]
        self.memo: dict[Hashable, Any] = {}
        self.backward: dict[Hashable, list[Node]] = defaultdict(list)
        for call in filter(is_backward, self.calls):
            self.backward[line_in_module(call)].append(call)
        # A recording shares every tensor that the code found, so also a cache or this step's batch.
        weights = {x.value for x in program.held if x.role == "weight"}
        if not program.held:
            weights = {program.inputs[position] for position in program.weights}
        self._weights = weights - {write.target for write in program.writes}

    def is_whole_weight(self, x: Value) -> bool:
        """Whether `x` is the same in the next step. A slice of a weight may not be."""
        weight = beneath_views(x, limit=None)[0]
        is_whole = x.spec.size == weight.spec.size and not overlaps_itself(x.spec)
        return is_whole and weight in self._weights

    def backward_of(self, call: Node) -> Sequence[Node]:
        """The calls that autograd makes for this call's line."""
        return self.backward.get(line_in_module(call), ())

    def edit(
        self, replacements: Mapping[Node, Sequence[Value]], prepared: Iterable[Value] = ()
    ) -> Trial:
        trial = Trial(self, replacements, _as_pytorch_would, _SPREAD, prepared)
        for node, made in trial.replaced.items():
            read = (x.node for part in made if part not in trial.prepared for x in part.operands)
            if any(self.step.get(source, -1) > self.step[node] for source in read):
                raise Rejected("an operand would be needed before it is computed")
        return trial


def is_exact(trial: Trial, through: Iterable[Node] = ()) -> bool:
    """Whether the edit keeps every bit, whatever numbers its lines are given in another run.

    `x.float() > t` equals `x > t` only for a `t` that x's dtype holds.
    """
    calls = _retyped(trial)
    return not any(map(_takes_a_number, calls)) and trial.keeps_bits(through)


def _retyped(trial: Trial) -> list[Node]:
    changed = {old for old, new in trial.new.items() if old.dtype is not new.dtype}
    return [x for x in trial.replaced if x.op is Call and changed & set(x.operands)]


def _takes_a_number(call: Node) -> bool:
    pairs = zip(find_api(call.attrs["api"]).parameters, call.attrs["args"], strict=True)
    numbers = ((x.name, arg.value) for x, arg in pairs if isinstance(arg, TypedNumber))
    return any(number != ("alpha", 1) for number in numbers)


def make_results(name: str, *inputs: Any, **keywords: Any) -> Sequence[Value]:
    api = find_api(name)
    return call_node(api, api.arrange(inputs, keywords)).results


def make_call(name: str, *inputs: Any) -> Value:
    return make_results(name, *inputs)[0]


def full(shape: Sequence[Dim], number: float, dtype: DType) -> Value:
    return make_call("aclnnInplaceFillScalar", Empty(shape=tuple(shape), dtype=dtype), number)


def as_dtype(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else converted(x, dtype)


def converted(x: Value, dtype: DType) -> Value:
    """A contiguous copy of `x` in `dtype`."""
    if dtype is not x.dtype:
        return make_call("aclnnCast", x, dtype)
    return make_call("aclnnInplaceCopy", Empty(shape=x.shape, dtype=dtype), x)


def is_decomposed(call: Node) -> bool:
    """Whether the call is a step inside one PyTorch operator, which a model cannot edit."""
    return bool(call.origin and call.origin.decomposed)


def is_backward(call: Node) -> bool:
    return bool(call.origin and call.origin.backward)


def is_columns(part: Value, whole: Value, start: Dim, count: Dim, step: int = 1) -> bool:
    """Whether `part` is that slice of the last axis of `whole`."""
    if beneath_views(part, limit=None)[0] is not beneath_views(whole, limit=None)[0]:
        return False
    fits = whole.ndim > 0 and int(start + (count - 1) * step) < int(whole.shape[-1])
    return fits and same_elements(part, narrow(whole, whole.ndim - 1, start, count, step))


def in_dtypes(
    call: Node, operands: Sequence[Value], dtypes: Mapping[DType, DType]
) -> Sequence[Value]:
    """The call's results on other operands, with its dtype arguments changed to suit."""
    args = [dtypes.get(arg, arg) if isinstance(arg, DType) else arg for arg in call.attrs["args"]]
    return Node(Call, operands, {**call.attrs, "args": tuple(args)}).results


def place_of(call: Node) -> Place:
    return Place.of(call.origin)


def line_in_module(call: Node) -> Hashable:
    origin = call.origin or Origin()
    return origin.file, origin.line, origin.module


def _as_pytorch_would(call: Node, operands: Sequence[Value]) -> Sequence[Value]:
    """The results of the same line of PyTorch on other operands."""
    pairs = list(zip(call.operands, operands, strict=True))
    dtypes = {old.dtype: new.dtype for old, new in pairs if old.dtype is not new.dtype}
    if not dtypes:
        return call.with_operands(operands).results
    if is_decomposed(call):
        raise Rejected("the operator that this call is part of may refuse other dtypes")
    if (source := source_of(call)) is not None:
        x = dict(pairs)[source]
        if not has_new_outputs(call):
            return call.with_operands(operands).results
        if source.dtype is call.result.dtype:  # a clone takes its operand's dtype
            return [converted(x, x.dtype)]
        return [x if x.dtype is call.result.dtype else converted(x, call.result.dtype)]
    if any(item.role is Role.OUT and slot is not None for item, slot, _ in stores(call)):
        raise Rejected("the front end chose these dtypes, and the model cannot")
    floats = [x for x in operands if x.dtype.is_float]
    is_mixed = len({x.dtype for x in floats}) > 1
    if is_mixed and not (is_pointwise(call) and all(any(x.spec.strides) for x in floats)):
        raise Rejected("PyTorch promotes only in pointwise operators, and not for a 0-d tensor")
    return in_dtypes(call, operands, dtypes)
