"""Gives a tape to the interpreter that also reads exported programs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from opgraph.ir import Origin, TensorSpec
from opgraph.ir.cached import cached_property
from opgraph.ir.structure import leaves, map_leaves
from opgraph.lowering.tracing.tape import Handle
from opgraph.lowering.tracing.traced import Traced
from opgraph.pytorch.interpreter import Interpreter, Use
from opgraph.pytorch.layouts import Layouts, Strides
from opgraph.pytorch.operation import filled
from opgraph.pytorch.recording.checks import ROUNDING, Checks
from opgraph.pytorch.recording.draws import Rewinder
from opgraph.pytorch.recording.host import TO_HOST
from opgraph.pytorch.recording.inputs import Inputs
from opgraph.pytorch.recording.placement import steps_on_host
from opgraph.pytorch.recording.rehearsal import with_rehearsals
from opgraph.pytorch.recording.reshapes import storages_whose_strides_show
from opgraph.pytorch.recording.spans import Step, resolved
from opgraph.pytorch.recording.tape import (
    Draw,
    Entry,
    Event,
    Form,
    Freed,
    Place,
    Read,
    Span,
    Storage,
    Variable,
    mapped,
)
from opgraph.pytorch.rules.torch_npu import wait_for
from opgraph.pytorch.torch_npu import TorchNpu

aten = torch.ops.aten
_SAME_MEMORY = "arguments_that_overlapped"
_ANY_NUMBER = 7  # for one that the host computes: no call treats it apart, as some do 0, 1 and 2


@dataclass
class Recording:
    events: Sequence[Event]
    arguments: Sequence[tuple[str, Variable]]
    returned: Any  # tuples, lists and dicts of variables, numbers and None
    kept: Sequence[Variable]  # what the program made and still holds, such as gradients
    paths: Mapping[int, str]  # of the modules, by `id`

    def __post_init__(self) -> None:
        self._mode = FakeTensorMode(shape_env=ShapeEnv())
        self._fakes: dict[Form, Any] = {}

    @cached_property
    def results(self) -> list[Variable]:
        return [x for x in leaves((self.returned, list(self.kept))) if isinstance(x, Variable)]

    @cached_property
    def inputs(self) -> Inputs:
        uses = [event for event in self.events if isinstance(event, Entry | Read)]
        return Inputs(self.arguments, [*[x for use in uses for x in use.operands], *self.results])

    def fake(self, variable: Variable) -> Any:
        """The rules take PyTorch's account of a tensor from a fake one. Layers share them."""
        if (form := variable.form) not in self._fakes:
            walks = zip(form.shape, form.strides, strict=True)
            size = form.offset + 1 + sum(max(n - 1, 0) * step for n, step in walks)
            meta = torch.empty(size, dtype=form.dtype, device="meta").as_strided(*form[:3])
            converter = self._mode.fake_tensor_converter
            self._fakes[form] = converter.from_meta_and_device(
                self._mode, meta, torch.device("cpu")
            )
        return self._fakes[form]

    def read(self, interpreter: Interpreter) -> Any:
        is_shown = isinstance(interpreter, TorchNpu)
        steps = list(with_rehearsals(resolved(self.events, self.results, is_shown), is_shown))
        return (_ShownReading if is_shown else _RunningReading)(self, interpreter, steps).results()


class RecordedLayouts(Layouts):
    """A tape has eager mode's strides, so only a view that the graph copies can mislead."""

    def require(self, strides: Strides) -> None:
        super().require(min(strides, Strides.FAKE))

    def note_reshape(self, operand: Traced, fake_operand: Any, result: Traced) -> None:
        if result.handle.root is not operand.handle.root:
            super().note_reshape(operand, fake_operand, result)


class _Reading:
    def __init__(self, recording: Recording, interpreter: Any, steps: Sequence[Step]) -> None:
        self.recording = recording
        self.interpreter = interpreter
        self.tracer = interpreter.tracer
        self.steps = steps
        self.values: dict[Variable, Traced] = {}
        self._saved: dict[Span | None, dict[str, Any]] = defaultdict(dict)
        uses = [step for step in steps if isinstance(step, Entry | Read)]
        self._read = {x for use in uses for x in use.operands} | {*recording.results}
        self._read_forward = {x for use in uses if not use.place.backward for x in use.operands}
        self._read_forward.update(leaves(recording.returned))

    def results(self) -> Any:
        self.tracer.location = Origin()
        for variable, traced in self.recording.inputs.traced(self.tracer):
            self.add_input(variable, traced)
        for step in self.steps:
            if isinstance(step, Freed):
                self.free(step.storage)
            elif isinstance(step, Draw):
                self.prepare(step)
            elif isinstance(step, Read):
                self.tracer.location = self._origin(step.place)
                self.read(step)
            else:
                self.tracer.location = self._origin(step.place)
                self.run(step)
        self.tracer.location = Origin()
        self.finish()
        kept = [self.values[x] for x in self.recording.kept if x in self.values]
        return map_leaves(self._result, self.recording.returned), kept

    def _origin(self, place: Place) -> Origin:
        module = self.recording.paths.get(id(place.module), "")
        return Origin(None, place.file, place.line, module, backward=place.backward)

    def _result(self, leaf: Any) -> Any:
        return self.values[leaf] if isinstance(leaf, Variable) else leaf

    def add_input(self, variable: Variable, traced: Traced) -> None:
        self.values.setdefault(variable, traced)

    def read(self, read: Read) -> None:
        raise NotImplementedError

    def free(self, storage: Storage) -> None:
        pass

    def prepare(self, draw: Draw) -> None:
        pass

    def finish(self) -> None:
        raise NotImplementedError

    def run(self, entry: Entry) -> None:
        given = entry.args, entry.keywords
        fakes, fake = mapped(Variable, self.recording.fake, (given, entry.result))
        read = [i for i, x in enumerate(entry.results) if x in self._read_forward]
        saved = self._saved[entry.saved_in] if entry.saved_in else entry.known or {}
        use = Use(entry.operator, fakes, fake, read, saved)
        operands = mapped(Variable, self.values.__getitem__, given)
        result = self.interpreter.step(use, operands, self.tracer.location)
        self._assign(entry.result, result, is_whole=True)

    def _assign(self, variables: Any, result: Any, is_whole: bool) -> None:
        if isinstance(variables, tuple | list):
            for variable, member in zip(variables, result, strict=False):
                self._assign(variable, member, is_whole=False)
        elif isinstance(variables, Variable) and variables in self._read:
            fake = self.recording.fake(variables)
            self.values[variables] = result if is_whole else self.interpreter.picked(result, fake)


class _RunningReading(_Reading):
    """The calls that give PyTorch's values, and the checks of what the program read."""

    def __init__(self, recording: Recording, interpreter: Any, steps: Sequence[Step]) -> None:
        super().__init__(recording, interpreter, steps)
        self._checks = Checks(self.tracer)
        self._rounding: dict[Storage, float] = defaultdict(float)
        self._rewinder = Rewinder(self.tracer, [x for x in steps if isinstance(x, Draw)])

    def prepare(self, draw: Draw) -> None:
        self._rewinder.prepare(draw)

    def add_input(self, variable: Variable, traced: Traced) -> None:
        if variable in self.values:  # the tape cannot tell which of the two an operator took
            self._checks.require(traced, self.values[variable], name=_SAME_MEMORY)
        super().add_input(variable, traced)

    def run(self, entry: Entry) -> None:
        if entry.operator is aten.lift_fresh_copy.default and not entry.result.form.shape:
            number = entry.args[0].tensor.item()
            self.values[entry.result] = filled(self.tracer, number, entry.result.form.dtype)
            return
        super().run(entry)
        if entry.operator in (aten.reshape.default, aten.contiguous.default):
            self._separate(entry)
        if not entry.is_view:
            inherited = max([self._rounding[x.storage] for x in entry.operands], default=0)
            for x in *entry.results, *entry.written:
                self._rounding[x.storage] = max(inherited, ROUNDING.get(x.form.dtype, 0))

    def _separate(self, entry: Entry) -> None:
        """PyTorch made a copy, so a write to either tensor must not reach the other."""
        operand, result = entry.args[0], entry.result
        self._rounding[result.storage] = self._rounding[operand.storage]
        is_written = max(operand.storage.last_write, result.storage.last_write) >= 0
        if is_written and self.values[result].handle.root is self.values[operand].handle.root:
            self.values[result] = self.interpreter.picked(
                self.values[result].copy(), self.recording.fake(result)
            )

    def read(self, read: Read) -> None:
        x, expected = self.values[read.variable], read.value
        rounding = self._rounding[read.variable.storage]
        if torch.is_tensor(expected):
            name = f"values_read_{len(self.tracer.weights)}"
            self._checks.require(x, self.tracer.weight(expected, name), rounding)
        elif isinstance(expected, Variable):
            self._checks.require(x, self.values[expected], name=_SAME_MEMORY)
        elif isinstance(expected, bool):
            self._checks.require(x != 0, expected)
        elif expected is not None:
            # A whole float32 may count steps or tokens, and then the next one must not pass.
            is_count = (
                rounding == ROUNDING[torch.float32] and expected.imag == expected.real % 1 == 0
            )
            self._checks.require(x, expected, 0 if is_count else rounding)

    def finish(self) -> None:
        self._rewinder.move_past_all_draws()
        self._checks.finish()
        observed = storages_whose_strides_show(self.recording.events, self.recording.results)
        for variable, traced in self.values.items():
            if variable.storage in observed:
                self.interpreter.layouts.note_strides_observed(traced)


class _ShownReading(_Reading):
    """The calls that torch_npu makes, and the places where the host waits for them."""

    def __init__(self, recording: Recording, interpreter: Any, steps: Sequence[Step]) -> None:
        super().__init__(recording, interpreter, steps)
        self._on_host = steps_on_host(steps)
        launched = [x for x in steps if isinstance(x, Entry) and x not in self._on_host]
        self._on_device = {x.storage for entry in launched for x in entry.results}
        self._on_device |= {x.storage for entry in launched for x in entry.operands}
        self._copied: Storage | None = None  # to the host, by the step before
        self._freed: dict[Storage, int] = {}  # after how many calls
        self._unkept: set[Handle] = set()  # gradients that autograd copies, and then lets go

    def add_input(self, variable: Variable, traced: Traced) -> None:
        super().add_input(variable, traced)
        if variable.storage.is_on_host:
            self.interpreter.host_scalars[traced.handle] = _ANY_NUMBER

    def run(self, entry: Entry) -> None:
        if entry.operator.name() == "npu::_to_host":  # the stand-in makes a real copy
            self.read(Read(entry.args[0], None, TO_HOST, entry.place))
        self._copied = self._copied if entry.is_view else None
        if entry.operator is aten.contiguous.default and entry.place.backward == "AccumulateGrad":
            gradient = self.values[entry.args[0]]
            self._unkept.update([] if gradient.spec.is_contiguous else [gradient.handle.root])
        if entry not in self._on_host or entry.operator is aten.lift_fresh_copy.default:
            return super().run(entry)
        for x in entry.results:
            self.values[x] = self._unlaunched(TensorSpec(x.form.shape, x.form.dtype))
            if not x.form.shape:
                self.interpreter.host_scalars[self.values[x].handle] = _ANY_NUMBER

    def read(self, read: Read) -> None:
        if read.wait and read not in self._on_host:
            if self._copied is not read.variable.storage:
                wait_for(self.values[read.variable], read.wait)
            self._copied = read.variable.storage if read.value is None else None

    def free(self, storage: Storage) -> None:
        self._freed[storage] = len(self.tracer.steps)

    def finish(self) -> None:
        """Two storages may be one buffer on an NPU, and then the later to be freed decides."""

        def end(variable: Variable) -> float:
            return self._freed.get(variable.storage, 0 if variable.storage.is_freed else math.inf)

        for x in sorted(self.values, key=end):
            root = self.values[x].handle.root
            if x.storage in self._on_device and not (x.storage.is_on_host or root in self._unkept):
                count = None if end(x) == math.inf else end(x)
                self.interpreter.held[root] = x.storage.role, count

    def _result(self, leaf: Any) -> Any:
        if isinstance(leaf, bool | int | float):
            return self._unlaunched(TensorSpec((), type(leaf)))
        return super()._result(leaf)

    def _unlaunched(self, spec: TensorSpec) -> Traced:
        return Traced(self.tracer, Handle(spec))
