"""The device "npu", whose tensors lie in host memory.

PyTorch cannot forget a device type once it has learnt it. So it never learns this one: a function
mode turns "npu" into "cpu" in each call, and notes which storages count as on a card.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch._subclasses import FakeTensor
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils import _device

from opgraph.pytorch.origins import STAND_IN_FILES, is_users_file

_NAME = re.compile(r"(npu|cuda)(?::(\d+))?")
_MOVES = (torch.Tensor.to, torch.Tensor.type_as, torch.Tensor.cpu)


@dataclass
class State:
    is_installed: bool = False
    takes_cuda: bool = False  # after `transfer_to_npu`
    current: int = 0
    streams: list[Any] = field(default_factory=list)  # entered or set; the last is current
    cards: WeakKeyDictionary[Any, int] = field(default_factory=WeakKeyDictionary)  # by storage


STATE = State()


class Device(str):
    """What `torch.device("npu")` gives. As a string, it gets past PyTorch's argument parser."""

    type = "npu"

    @property
    def index(self) -> int | None:  # type: ignore[override]
        return int(self[4:]) if self[4:] else None

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return torch.device

    def __repr__(self) -> str:
        return (
            "device(type='npu')" if self.index is None else f"device(type='npu', index={self[4:]})"
        )

    def __reduce__(self) -> Any:
        return Device, (str(self),)

    def __enter__(self) -> Device:
        self._context = _device.DeviceContext(self)
        self._context.__enter__()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._context.__exit__(*failure)


def as_npu(given: Any, index: int | None = None) -> Device | None:
    """The card that a `device` argument names, if it names one."""
    if type(given) is int:
        return numbered(given)
    if not isinstance(given, str | torch.device) or not STATE.is_installed:
        return None
    found = _NAME.fullmatch(str(given))
    if not found or (found[1] == "cuda" and not STATE.takes_cuda):
        return None
    number = found[2] or index
    return Device("npu" if number is None else f"npu:{number}")


def index_of(given: Any) -> int:
    """The number of the card that is named, or else of the current one."""
    named = as_npu(given)
    return STATE.current if named is None or named.index is None else named.index


def card_of(tensor: Any) -> int | None:
    """None for the host."""
    storage = _storage(tensor)
    return None if storage is None else STATE.cards.get(storage)


def put_on(card: int | None, tensor: Any) -> None:
    if card is not None and (storage := _storage(tensor)) is not None:
        STATE.cards[storage] = card


def _storage(tensor: Any) -> Any:
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    with torch._C.DisableTorchFunction():
        is_cpu = tensor.fake_device.type == "cpu" if type(tensor) is FakeTensor else tensor.is_cpu
        has_memory = is_cpu and torch._C._has_storage(tensor)
        return tensor.untyped_storage() if has_memory else None


def _tensors(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, torch.Tensor):
            yield item
        elif isinstance(item, tuple | list) and item and isinstance(item[0], torch.Tensor):
            yield from _tensors(item)


def is_called_by_program() -> bool:
    """PyTorch and opgraph must see the CPU, for which they have code."""
    frame: Any = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_name == "__torch_function__"
        or frame.f_code.co_filename.startswith(STAND_IN_FILES)
    ):
        frame = frame.f_back
    file = frame.f_code.co_filename
    is_given_as_text = file == "<string>"  # as by `python -c`
    return is_given_as_text or is_users_file(file)


class _Translation(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if torch.compiler.is_dynamo_compiling():
            return _call_compiled(function, args, keywords)
        if not STATE.is_installed:  # in a thread that outlives the block
            return function(*args, **keywords)
        unwrapped = getattr(function, "__wrapped__", function)  # a recording wraps some methods
        return _HANDLERS.get(unwrapped, _call)(function, *args, **keywords)


def _call_compiled(function: Any, args: Any, keywords: Any) -> Any:
    """Dynamo traces this, so it only renames."""

    def on_host(item: Any) -> Any:
        return "cpu" if isinstance(item, str) and item.partition(":")[0] == "npu" else item

    return function(*[on_host(x) for x in args], **{k: on_host(x) for k, x in keywords.items()})


def _call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """New tensors are on the card that the call names, or else on that of its operands."""
    place = keywords.get("device")
    if place is None and function in _device._device_constructors():
        place = as_npu(_device.CURRENT_DEVICE)
    card = None
    if as_npu(place):
        card, keywords["device"] = index_of(place), "cpu"
    if keywords.get("pin_memory"):
        keywords["pin_memory"] = False
    result = function(*args, **keywords)
    if (card is None and not STATE.cards) or not (made := list(_tensors([result]))):
        return result
    given = [x for x in map(_storage, _tensors((*args, *keywords.values()))) if x is not None]
    if place is None:
        card = next((STATE.cards[x] for x in given if x in STATE.cards), None)
    operands = set(given)
    for tensor in made:
        if _storage(tensor) not in operands:  # a view or a written tensor stays where it is
            put_on(card, tensor)
    return result


def _move(function: Any, tensor: Any, /, *args: Any, **keywords: Any) -> Any:
    """A move between the host and a card is a copy, so that a later write shows on one side."""
    place = "cpu" if function.__name__ == "cpu" else keywords.get("device", (*args, None)[0])
    source = target = card_of(tensor)
    if isinstance(place, torch.Tensor):
        target = card_of(place)
    elif as_npu(place):
        target, memory = index_of(place), "meta" if tensor.is_meta else "cpu"
        if "device" in keywords:
            keywords["device"] = memory
        else:
            args = memory, *args[1:]
    elif isinstance(place, str) or (isinstance(place, torch.device) and is_called_by_program()):
        target = None
    result = function(tensor, *args, **keywords)
    storage = _storage(result)
    if target != source and storage is not None and storage is _storage(tensor):
        transfer = torch.ops.npu._to_host if target is None else torch.ops.npu._to_card
        result = result if torch.nn.parameter.is_lazy(result) else transfer(result)
    put_on(target, result)
    return result


def _as_tensor(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """These would share the memory of an array or a tensor, even for a card."""
    place = keywords.get("device")
    card = as_npu(_device.CURRENT_DEVICE if place is None else place)
    if card is None:
        return function(*args, **keywords)
    return _move(torch.Tensor.to, function(*args, **keywords | {"device": "cpu"}), card)


def _parse_to(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """For `Module.to`. The device goes on as a string, which `_move` takes to be the program's."""
    card = as_npu(keywords.get("device", (*args, None)[0]))
    if card and "device" in keywords:
        keywords["device"] = "cpu"
    elif card:
        args = "cpu", *args[1:]
    place, *rest = function(*args, **keywords)
    return card or (place and str(place)), *rest


def _make_device(function: Any, /, *args: Any, **keywords: Any) -> Any:
    given = (*args, *[keywords[name] for name in ("device", "type", "index") if name in keywords])
    return as_npu(*given) or function(*args, **keywords)


def _histogram(function: Any, /, input: Any, *args: Any, **keywords: Any) -> Any:
    """A card counts integers, as experts' routers ask it to, but PyTorch's CPU kernel does not."""
    if input.is_floating_point() or card_of(input) is None:
        return _call(function, input, *args, **keywords)
    counts = function(input.float(), *args, **keywords).to(input.dtype)
    put_on(card_of(input), counts)
    return counts


def whereabouts(on_card: Callable[[int], Any], function: Any, tensor: Any) -> Any:
    """Answers a question about where a tensor is."""
    card = card_of(tensor) if STATE.cards and is_called_by_program() else None
    return function(tensor) if card is None else on_card(card)


def numbered(card: int) -> Device:
    return Device(f"npu:{card}")


_HANDLERS: dict[Any, Any] = {
    **dict.fromkeys(_MOVES, _move),
    torch.Tensor.device.__get__: partial(whereabouts, numbered),
    torch.Tensor.is_cpu.__get__: partial(whereabouts, lambda card: False),
    torch.Tensor.get_device: partial(whereabouts, int),
    **dict.fromkeys((torch.as_tensor, torch.asarray), _as_tensor),
    **dict.fromkeys((torch.histc, torch.Tensor.histc), _histogram),
    torch._C._nn._parse_to: _parse_to,
    torch.device: _make_device,
    torch.Tensor.pin_memory: lambda _, tensor, *__, **___: tensor.clone(),
}


def translating() -> Any:
    """Function modes are each thread's own."""
    modes = _get_current_function_mode_stack()
    return nullcontext() if any(type(mode) is _Translation for mode in modes) else _Translation()


@contextmanager
def installed() -> Iterator[None]:
    default = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    STATE.is_installed = True
    try:
        yield
    finally:
        vars(STATE).update(vars(State()))
        if type(_device.CURRENT_DEVICE) is Device:
            torch.set_default_device(default and default.device)
