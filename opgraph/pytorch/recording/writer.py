"""Writes events on the tape, and tells which variable stands for a tensor, without holding it."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor, is_gradtrackingtensor
from torch._subclasses import FakeTensor

from opgraph.ir import TensorSpec
from opgraph.ir.limits import MAX_NODES
from opgraph.pytorch.recording.places import Places
from opgraph.pytorch.recording.tape import (
    Entry,
    Event,
    Form,
    Freed,
    Place,
    Read,
    Shared,
    Span,
    Storage,
    Variable,
    mapped,
    unobserved,
)
from opgraph.pytorch.stand_in.device import STATE

aten = torch.ops.aten
_MOST_EVENTS = 3 * MAX_NODES  # most operators free a tensor, and many have a view or a span


class TapeWriter:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.places = Places()
        self.refusal = ""  # why no graph can come of this run, which still goes on
        self.storages: list[Storage] = []
        self._alive: dict[int, Storage] = {}  # by address
        self._span: Span | None = None
        self._span_began_in: Any = None

    @property
    def span(self) -> Span | None:
        """The one whose parts are running. A recomputation that one of them sets off is none."""
        return self._span if self._span and self._span_began_in == _autograd_state() else None

    @contextmanager
    def inside(self, span: Span) -> Iterator[None]:
        outer = self._span, self._span_began_in
        self.enter(span)
        try:
            yield
        finally:
            self._span, self._span_began_in = outer

    def enter(self, span: Span | None) -> None:
        self._span, self._span_began_in = span, _autograd_state()

    def add(self, event: Entry | Read) -> None:
        event.span = self.span
        if event.span:
            event.span.parts.append(event)
        self.events.append(event)
        if len(self.events) > _MOST_EVENTS:
            self.refusal = f"the program runs over {MAX_NODES:,} operators; record fewer steps"

    def variables(self, tree: Any) -> Any:
        return mapped(torch.Tensor, self.variable, tree)

    def variable(self, tensor: Any) -> Any:
        """An operand's. If no recorded operator gave the tensor, it comes from outside."""
        storage = self.storage(tensor, is_outside=True)
        if storage is None:
            return None
        storage.is_on_card = bool(STATE.cards) and storage.memory() in STATE.cards
        if storage.shared:
            self._note_unseen_write(storage.shared)
        form = Form.of(tensor)
        if form in storage.variables:
            return storage.variables[form]
        if not storage.is_outside:
            return self._derive(storage, form)
        variable = storage.variables[form] = Variable(storage, form, is_outside=True)
        with unobserved():
            variable.tensor = tensor.detach() if storage.has_data else None
        return variable

    def _derive(self, storage: Storage, form: Form) -> Variable:
        """For a view that no operator made of another tensor, as when `set_` is given a storage."""
        known = list(storage.variables.values())
        whole = next((x for x in known if not x.private_to), known[0])
        view = storage.variables[form] = Variable(storage, form)
        self.add(Entry(aten.as_strided.default, (whole, *form[:3]), {}, view, self.places.here()))
        return view

    def find(self, tensor: Any) -> Variable | None:
        """The tensor's variable, if the tape has one."""
        if not (isinstance(tensor, torch.Tensor) and is_plain(tensor)):
            return None
        storage = self._alive.get(tensor.untyped_storage()._cdata)
        return storage.variables.get(Form.of(tensor)) if storage else None

    def results(self, tree: Any) -> Any:
        """Without a collective's handle, which would keep its tensors alive."""
        made = mapped(torch.Tensor, self._result, tree)
        return mapped(torch.ScriptObject, lambda _: None, made)

    def _result(self, tensor: Any) -> Variable | None:
        storage = self.storage(tensor, is_outside=False)
        if storage is None:
            return None
        if known := self._known(tensor):
            return known
        form = Form.of(tensor)
        is_private = storage.span is self.span
        storage.variables[form] = Variable(storage, form, self.span if is_private else None)
        return storage.variables[form]

    def _known(self, tensor: Any) -> Variable | None:
        storage = self.storage(tensor, is_outside=False)
        known = storage and storage.variables.get(Form.of(tensor))
        return known if known and known.private_to in (None, self.span) else None

    def constant(self, tensor: Any) -> Any:
        variable = self.variable(copy_of(tensor))
        variable.name = "constant"
        return variable

    def share(self, variable: Variable, is_read: bool, wait: str) -> None:
        """NumPy has the tensor's memory, with the values that it holds now."""
        values = copy_of(self._tensor_of(variable))
        variable.storage.shared = Shared(variable, values, is_read)
        if is_read:
            self.add(Read(variable, values, wait, self.places.here()))

    def _note_unseen_write(self, shared: Shared) -> None:
        now = self._tensor_of(shared.variable)
        with unobserved():
            is_unchanged = torch.allclose(now, shared.values, 0, 0, equal_nan=True)
        if not is_unchanged:
            values = self.note_write(shared.variable, now)
            shared.variable.storage.shared = shared._replace(values=values)

    def note_write(self, variable: Variable, values: Any) -> Any:
        """One that no operator made. Gives the tape's copy of the values."""
        source = self.constant(values)
        self.add(Entry(aten.copy_.default, (variable, source), {}, variable, self.places.here()))
        variable.storage.last_write = len(self.events)
        return source.tensor

    def _tensor_of(self, variable: Variable) -> Any:
        shape, strides, offset, dtype, *_ = variable.form
        memory = variable.storage.memory()
        with unobserved():
            return torch.empty(0, dtype=dtype, device="cpu").set_(memory, offset, shape, strides)

    def numbers_in(self, variable: Variable | None) -> Any:
        """As a flat list, or None if the tensor has no values."""
        if variable is None or not variable.storage.has_data:
            return None
        with unobserved():
            return torch._C.TensorBase.tolist(self._tensor_of(variable).reshape(-1))

    def note_values(self, tensor: Any, wait: str) -> None:
        variable = self.variable(tensor)
        if variable and variable.storage.has_data:
            self.add(Read(variable, copy_of(tensor), wait, self.places.here()))

    def note_contiguous(self, tensor: Any) -> None:
        if variable := self.variable(tensor):
            self._note_contiguous(variable, self.places.here())

    def _note_contiguous(self, variable: Variable, place: Place) -> None:
        """Where the tensor has other strides on an NPU, it is copied there."""
        if TensorSpec(variable.form.shape, "uint8", variable.form.strides).is_contiguous:
            entry = Entry(aten.contiguous.default, (variable,), {}, variable, place)
            self.events.append(Span(place, entry, is_shown_only=True))

    def storage(self, tensor: Any, is_outside: bool) -> Storage | None:
        if not is_plain(tensor):
            self.refusal = "a tensor is sparse, nested, quantized or wrapped; expected dense ones"
            return None
        memory = tensor.untyped_storage()
        address = memory._cdata
        if address not in self._alive:
            storage = Storage(memory.nbytes(), memory.device.type == "cpu", is_outside)
            storage.span = None if is_outside else self.span
            storage.memory = weakref.ref(memory, lambda _: self._free(address))
            self._alive[address] = storage
            self.storages.append(storage)
        return self._alive[address]

    def _free(self, address: int) -> None:
        storage = self._alive.pop(address)
        storage.is_freed, storage.shared = True, None
        self.events.append(Freed(storage))

    def stop(self) -> None:
        """What is freed from now on outlived the run."""
        for address, storage in list(self._alive.items()):
            ours = sum(x.tensor is not None for x in storage.variables.values())
            if ours and torch._C._storage_Use_Count(address) <= ours + 1:  # and its Python object
                storage.is_freed = True  # at some time, had the tape not kept it
            storage.memory = None
        self._alive.clear()


def is_plain(tensor: Any) -> bool:
    """Whether the tensor's values lie in its own storage, at its strides."""
    if dispatches_itself(type(tensor)) or is_functorch_wrapped_tensor(tensor):
        return False
    return torch._C._has_storage(tensor) and not (tensor.is_nested or tensor.is_quantized)


def unwrapped(tensor: Any) -> Any:
    """Without the wrappers of `torch.func.grad`."""
    while is_gradtrackingtensor(tensor):
        tensor = get_unwrapped(tensor)
    return tensor


def dispatches_itself(kind: Any) -> bool:
    return kind is not FakeTensor and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def copy_of(tensor: Any) -> Any:
    with unobserved():
        return tensor.detach().clone()


def saving_hooks() -> Any:
    """The functions that pack and unpack the tensors which autograd saves, or None."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True)


def _autograd_state() -> Any:
    return saving_hooks(), torch._C._current_graph_task_id()
