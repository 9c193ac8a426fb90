"""What a recording keeps of a run: operators, and the identity and layout of their tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import torch

from opgraph.pytorch.schemas import by_name, written_arguments


class Form(NamedTuple):
    """How a tensor shows its storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: Any
    is_conj: bool = False
    is_neg: bool = False

    @classmethod
    def of(cls, x: Any) -> Form:
        return cls(tuple(x.shape), x.stride(), x.storage_offset(), x.dtype, x.is_conj(), x.is_neg())


class Place(NamedTuple):
    file: str = ""
    line: int = 0
    module: Any = None
    backward: str = ""  # the autograd node that was running, such as MmBackward0


@dataclass(eq=False)
class Storage:
    nbytes: int
    has_data: bool  # unlike those of meta and fake tensors
    is_outside: bool  # no recorded operator made it
    memory: Any = None  # a weak reference to PyTorch's storage, during the run
    span: Span | None = None  # the one whose parts made it
    variables: dict[Form, Variable] = field(default_factory=dict)
    last_write: int = -1  # a position on the tape
    role: str = "other"
    is_on_host: bool = False  # it holds one number, and stays there when a program runs on an NPU
    is_on_card: bool = False  # the program put it on one of the stand-in's
    is_freed: bool = False
    shared: Shared | None = None


class Shared(NamedTuple):
    """A tensor whose memory NumPy can read and write, unseen."""

    variable: Variable
    values: Any  # as the tape has them
    is_read: bool  # the program asked for the array, and so may look at it again


@dataclass(eq=False)
class Variable:
    """Stands for the tensors that show one storage in one way."""

    storage: Storage
    form: Form
    private_to: Span | None = None  # it exists only if the span's parts stay on the tape
    is_outside: bool = False  # no recorded operator gave it
    base: Variable | None = None  # the one that views made it from
    tensor: Any = None  # kept only for one from outside that has data
    name: str = ""

    @classmethod
    def unseen(cls, form: Form) -> Variable:
        """One that no tensor of the run stands behind."""
        return cls(Storage(0, has_data=False, is_outside=False, is_freed=True), form)


@dataclass(eq=False)
class Entry:
    """One use of an operator, with a variable for each tensor."""

    operator: Any
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    result: Any
    place: Place
    span: Span | None = None  # the one that it is a part of
    saved_in: Span | None = None  # for a forward operator and its derivative, the same
    known: dict[str, Any] | None = None  # by name, the operands' values that decide its calls

    @property
    def is_view(self) -> bool:
        return gives_view(self.operator)

    @property
    def operands(self) -> list[Variable]:
        return list(variables_in((self.args, *self.keywords.values())))

    @property
    def results(self) -> list[Variable]:
        return list(variables_in(self.result))

    @property
    def written(self) -> list[Variable]:
        schema = getattr(self.operator, "_schema", None)  # a higher-order operator has none
        if not (schema and schema.is_mutable):
            return []
        named = by_name(self.operator, self.args, self.keywords)
        return list(variables_in(written_arguments(self.operator, named)))


@dataclass(eq=False)
class Read:
    """The program took values from a tensor, and what it did next may depend on them."""

    variable: Variable
    value: Any  # a number, a tensor or an equal variable; None if Python got no values
    wait: str  # why the host waits for the device, if it does
    place: Place
    span: Span | None = None

    @property
    def operands(self) -> list[Variable]:
        return list(variables_in((self.variable, self.value)))


class Freed(NamedTuple):
    storage: Storage
    span: None = None


class Draw(NamedTuple):
    """The next operator drew random numbers. These are hashes of its generator's state."""

    before: int
    after: int
    span: None = None


@dataclass(eq=False)
class Span:
    """Operators that PyTorch ran as the parts of one that torch_npu has whole.

    It stands on the tape after its parts, where `whole` can take their place.
    """

    place: Place
    whole: Entry | None = None
    parts: list[Entry | Read] = field(default_factory=list)
    keeps_parts: bool = False
    needs_whole: Span | None = None  # it can be whole only if this other one is
    is_shown_only: bool = False  # whole among torch_npu's calls, but not among those that run

    def publish(self, variable: Variable) -> bool:
        """Make a variable one of the span's results, if the span made it."""
        if variable.private_to is not self:
            return False
        variable.private_to = None
        return True


Event = Entry | Read | Freed | Draw | Span


@cache
def gives_view(operator: Any) -> bool:
    if not isinstance(operator, torch._ops.OpOverload):
        return False
    is_view = operator.is_view or torch.Tag.inplace_view in operator.tags
    return is_view or operator is torch.ops.aten._unsafe_view.default


def variables_in(tree: Any) -> Iterator[Variable]:
    if type(tree) is Variable:
        yield tree
    elif isinstance(tree, tuple | list):
        for member in tree:
            yield from variables_in(member)


def mapped(kind: type, change: Callable[[Any], Any], tree: Any) -> Any:
    """An operator's arguments or results, with `change` applied to each leaf of one kind."""
    if isinstance(tree, kind):
        return change(tree)
    if isinstance(tree, list):
        return [mapped(kind, change, member) for member in tree]
    if isinstance(tree, tuple):
        return tuple([mapped(kind, change, member) for member in tree])
    if isinstance(tree, dict):
        return {key: mapped(kind, change, member) for key, member in tree.items()}
    return tree


def unobserved() -> Any:
    """A context in which operators reach no dispatch mode: neither ours nor the program's."""
    return torch._C._DisableTorchDispatch()
