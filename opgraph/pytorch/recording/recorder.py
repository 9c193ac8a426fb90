"""The dispatch mode that puts a program's operators on the tape, and changes no result."""

from __future__ import annotations

from functools import cache
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves

from opgraph.pytorch.recording.draws import generator_state
from opgraph.pytorch.recording.tape import (
    Draw,
    Entry,
    Form,
    Place,
    Read,
    Storage,
    Variable,
    gives_view,
    mapped,
    variables_in,
)
from opgraph.pytorch.recording.writer import TapeWriter, dispatches_itself
from opgraph.pytorch.rules.torch_npu import NUMBER_READ
from opgraph.pytorch.schemas import by_name

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_KERNELS = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
_MAKE_GRADIENTS = (aten.detach.default, aten.new_empty_strided.default, aten.clone.default)
_LENGTHS_AT = {aten._ctc_loss.Tensor: 2, aten._ctc_loss_backward.Tensor: 3}
_UNRECORDED = ("prim", "profiler")


class Recorder(TapeWriter, TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self) -> None:
        TapeWriter.__init__(self)
        TorchDispatchMode.__init__(self)
        self.run_composite = run_parts  # what inference mode's composite operators go to
        self._blank: dict[Storage, Variable] = {}  # vectors from `empty`, until their first use

    @property
    def is_listening(self) -> bool:
        """Not in another thread, inside a kernel, or where PyTorch has turned modes off."""
        return not self.refusal and self in _get_current_dispatch_mode_stack()

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if isinstance(operator, torch._ops.HigherOrderOperator):
            return self._higher_order(operator, args, keywords)
        if operator.namespace in _UNRECORDED or self.refusal:
            return operator(*args, **keywords)
        if any(map(dispatches_itself, types)):
            return NotImplemented  # the subclass runs it, by operators on plain tensors
        if _has_only_parts(operator):  # inference mode skips the layer that splits these
            with self:
                return self.run_composite(operator, *args, **keywords)
        if operator is aten.lift_fresh.default:
            return self._literal(args[0])
        given = self.variables((args, keywords))
        before = generator_state(operator, args, keywords)
        result = operator(*args, **keywords)
        if before and (after := generator_state(operator, args, keywords)) and after != before:
            self.events.append(Draw(before, after))
        if not self.refusal:
            self._note(operator, given[0], given[1], result)
        return result

    def _higher_order(self, operator: Any, args: Any, keywords: Any) -> Any:
        """Such as `flex_attention`. What it runs cannot be seen, so it will be an opaque call."""
        operands = self.variables(tree_leaves((args, keywords)))
        result = operator(*args, **keywords)
        if not self.refusal:
            tensors = tuple(variables_in(operands))
            self.add(Entry(operator, tensors, {}, self.results(result), self.places.here()))
        return result

    def _note(self, operator: Any, args: Any, keywords: Any, result: Any) -> None:
        place = self.places.here()
        keywords.pop("generator", None)  # a graph has its own
        if operator is aten._pack_padded_sequence.default:  # its lengths decide its results' sizes
            self.note_values(self._tensor_of(args[1]), wait="")
        if operator in _LENGTHS_AT:
            operator, args = self._with_listed_lengths(operator, args)
        if operator is aten._local_scalar_dense.default:
            return self.add(Read(args[0], result, NUMBER_READ, place))
        if operator._opname == "_assert_async":
            return self.add(Read(args[0], True, "", place))
        if operator._opname == "set_":  # the tensor now goes by its new storage
            storage = self.storage(result, is_outside=True)
            if storage and storage.role == "argument" and Form.of(result) not in storage.variables:
                self._derive(storage, Form.of(result))
            return None
        if place.backward == "AccumulateGrad" and operator in _MAKE_GRADIENTS:
            self.results(result).storage.role = "gradient"
            if operator is aten.detach.default:  # it stays where it is only if it is contiguous
                self._note_contiguous(args[0], place)
        if operator._opname in ("resize_", "resize_as_"):
            return self._note_resize(args[0], self.results(result), place)
        if gives_view(operator):
            return self._note_view(Entry(operator, args, keywords, None, place), result)
        entry = Entry(operator, args, keywords, self.results(result), place)
        if operator is aten._grouped_mm.default:
            entry.known = {"offs": self.numbers_in(by_name(operator, args, keywords)["offs"])}
        if torch.Tag.data_dependent_output in operator.tags and not entry.results:
            return self._note_answer(entry, result)
        written = entry.written
        if self._blank:
            self._note_filled_unseen(entry)
        if operator is aten.empty.memory_format and entry.result and result.ndim == 1:
            self._blank[entry.result.storage] = entry.result
        if entry.results or written or operator.namespace != "aten":
            self._renew_resized(entry)
            self.add(entry)
        for variable in written:
            variable.storage.last_write = len(self.events)
            if shared := variable.storage.shared:
                self.share(shared.variable, shared.is_read, wait="")

    def _with_listed_lengths(self, operator: Any, args: Any) -> tuple[Any, Any]:
        """Only under a dispatch mode does PyTorch keep a CTC loss's lengths in tensors."""
        first = _LENGTHS_AT[operator]
        lengths = args[first : first + 2]
        if not all(x.storage.has_data for x in lengths):
            return operator, args
        for variable in lengths:
            self.note_values(self._tensor_of(variable), wait="")
        listed = *args[:first], *map(self.numbers_in, lengths), *args[first + 2 :]
        return operator.overloadpacket.default, listed

    def _note_filled_unseen(self, entry: Entry) -> None:
        """C++ makes a vector of numbers by `empty`, and then writes them without an operator."""
        name = entry.operator._opname
        if name.endswith("_like") or name.startswith("new_"):  # these read no values
            return
        written = {x.storage for x in entry.written}
        for storage in [x.storage for x in entry.operands]:
            vector = self._blank.pop(storage, None)
            is_read = storage not in written and entry.operator.namespace == "aten"
            if vector and is_read and storage.has_data and storage.nbytes and not storage.shared:
                self.note_write(vector, self._tensor_of(vector))

    def _note_view(self, entry: Entry, result: Any) -> None:
        """Views of two overlapping arguments may be one tensor, which a replay must then check."""
        base = entry.operands[0].base or entry.operands[0]
        new: list[Variable] = []
        checks: list[Read] = []

        def variable_for(view: Any) -> Variable | None:
            known, made = self._known(view), self._result(view)
            if known and known.storage.role == "argument" and (known.base or known) is not base:
                made = Variable.unseen(known.form)
                checks.append(Read(made, known, "", entry.place))
            if made and made is not known:
                made.base = base
                new.append(made)
            return made

        entry.result = mapped(torch.Tensor, variable_for, result)
        if new:
            self.add(entry)
        for check in checks:
            self.add(check)

    def _note_resize(self, old: Variable, new: Variable, place: Place) -> None:
        if 0 in old.form.shape:
            self.add(Entry(aten.empty.memory_format, (new.form.shape,), {}, new, place))
        elif new is not old:
            self.add(Entry(aten.as_strided.default, (old, *new.form[:3]), {}, new, place))

    def _note_answer(self, entry: Entry, answer: Any) -> None:
        """An operator such as `equal`, which gives Python a number that the device computes."""
        entry.result = Variable.unseen(Form((), (), 0, torch.bool))
        self.add(entry)
        self.add(Read(entry.result, answer, NUMBER_READ, entry.place))

    def _renew_resized(self, entry: Entry) -> None:
        """An `out=` tensor that the operator resized is a new one."""
        outs = [item.name for item in entry.operator._schema.arguments if item.is_out]
        for name, new in zip(outs, entry.results, strict=False):
            if type(entry.keywords[name]) is Variable and entry.keywords[name] is not new:
                self._note_resize(entry.keywords[name], new, entry.place)
                entry.keywords[name] = new

    def _literal(self, tensor: Any) -> Any:
        """`torch.tensor(...)` and the like. The values are kept, as the program may change them."""
        result = aten.lift_fresh(tensor)
        if tensor.is_meta or isinstance(tensor, FakeTensor):
            return result
        place = self.places.here()
        made = self.results(result)
        if not self.refusal:
            made.storage.is_on_host = not tensor.ndim
            self.add(Entry(aten.lift_fresh_copy.default, (self.constant(tensor),), {}, made, place))
            if made.storage.has_data and not tensor.untyped_storage().resizable():  # from_numpy
                self.share(made, is_read=False, wait="")
        return result


def run_parts(operator: Any, *args: Any, **keywords: Any) -> Any:
    """PyTorch's own definition of a composite operator."""
    return operator._op_dk(_COMPOSITE, *args, **keywords)


@cache
def _has_only_parts(operator: Any) -> bool:
    def has_kernel(key: Any) -> bool:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key))

    return (
        operator.namespace == "aten"
        and has_kernel(_COMPOSITE)
        and not any(map(has_kernel, _KERNELS))
    )
