"""What torch_npu adds to torch, and the functions that take a device without a function mode."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial, wraps
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorConverter
from torch.utils import _device

from opgraph.pytorch.stand_in import autocast, device
from opgraph.pytorch.stand_in.device import STATE, as_npu, card_of, index_of, translating

_GENERATOR = torch.Generator
_OPTIMIZER_DEFAULT = "_default_to_fused_or_foreach"
_FOREACH_TYPES = (torch.Tensor, torch.nn.Parameter, FakeTensor)
_AUTOCAST_STATE = "is_autocast_enabled set_autocast_enabled get_autocast_dtype set_autocast_dtype"


def patch(undo: ExitStack, owner: Any, name: str, new: Any) -> None:
    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, new)


def wrap(undo: ExitStack, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` takes the old function, then its arguments."""
    old = getattr(owner, name)

    @wraps(old)
    def wrapped(*args: Any, **keywords: Any) -> Any:
        return wrapper(old, *args, **keywords)

    patch(undo, owner, name, wrapped)


def to_npu(self: Any, device: Any = None, non_blocking: bool = False, **keywords: Any) -> Any:
    """`Tensor.npu` and `Module.npu`. `torch.compile` calls the first with the modes off."""
    with translating():
        return self.to("npu" if device is None else device, non_blocking=non_blocking, **keywords)


is_npu = property(lambda tensor: card_of(tensor) is not None)


def _on_host(item: Any) -> Any:
    return "cpu" if isinstance(item, str | torch.device) and as_npu(item) else item


def _with_host_device(function: Any, *args: Any, **keywords: Any) -> Any:
    return function(*map(_on_host, args), **{name: _on_host(x) for name, x in keywords.items()})


def _autocast_initializer(undo: ExitStack) -> Callable[..., None]:
    """A program that never autocasts on a card keeps the CPU's casts as they are."""
    add_casts = cache(partial(autocast.install, undo))

    def initialize(
        old: Any, self: Any, device_type: Any, dtype: Any = None, *rest: Any, **keywords: Any
    ) -> None:
        if as_npu(device_type):
            add_casts()
            is_nested = torch.is_autocast_enabled("cpu")
            dtype = dtype or (torch.get_autocast_dtype("cpu") if is_nested else torch.float16)
        old(self, _on_host(device_type), dtype, *rest, **keywords)

    return initialize


class _AnyGenerator(type(_GENERATOR)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, _GENERATOR)


class _Generator(_GENERATOR, metaclass=_AnyGenerator):  # type: ignore[misc,valid-type]
    def __new__(cls, device: Any = "cpu") -> Any:
        return _GENERATOR(_on_host(device))


def _translated(function: Any, *args: Any, **keywords: Any) -> Any:
    with translating():
        return function(*args, **keywords)


def _fake_of(convert: Any, self: Any, fake_mode: Any, t: Any, *args: Any, **keywords: Any) -> Any:
    """A model must take the same branches when it is exported as when it runs."""
    fake = convert(self, fake_mode, t, *args, **keywords)
    device.put_on(card_of(t), fake)
    return fake


def _module_to(to: Any, module: Any, *args: Any, **keywords: Any) -> Any:
    """PyTorch cannot replace a fake parameter, so those move by being relabelled."""
    tensors = [*module.parameters(), *module.buffers()]
    if any(type(x) is FakeTensor for x in tensors):
        place, dtype, _, memory_format = torch._C._nn._parse_to(*args, **keywords)
        if as_npu(place) and dtype is memory_format is None:
            for tensor in tensors:
                device.put_on(index_of(place), tensor)
            return module
    return to(module, *args, **keywords)


def _default_device(get: Any) -> Any:
    card = as_npu(_device.CURRENT_DEVICE)
    return device.numbered(index_of(card)) if card else get()


def _restore_storage(storage: Any, location: str) -> Any:
    """For `torch.load`, of a file saved on a card or with such a `map_location`."""
    if as_npu(location) is None:
        return None
    STATE.cards[storage] = index_of(location)
    return storage


def _foreach_on_cards(default: Any, parameters: Any, differentiable: bool, **keywords: Any) -> Any:
    """Whether an optimizer is fused or foreach if it is not told. From the 910B on, foreach."""
    fused, foreach = default(parameters, differentiable, **keywords)
    if fused or differentiable or torch.compiler.is_compiling():
        return fused, foreach
    return False, all(type(x) in _FOREACH_TYPES and card_of(x) is not None for x in parameters)


def install(undo: ExitStack) -> None:
    for owner in torch.Tensor, torch.nn.Module:
        patch(undo, owner, "npu", to_npu)
    patch(undo, torch.Tensor, "is_npu", is_npu)
    patch(undo, torch.Tensor, "record_stream", lambda tensor, stream: None)
    wrap(undo, FakeTensorConverter, "from_real_tensor", _fake_of)
    fake_device = partial(device.whereabouts, device.numbered, FakeTensor.device.fget)
    patch(undo, FakeTensor, "device", FakeTensor.device.getter(fake_device))
    wrap(undo, torch, "get_default_device", _default_device)
    wrap(undo, torch.nn.Module, "to", _module_to)
    patch(undo, torch, "Generator", _Generator)
    for name in _AUTOCAST_STATE.split():
        wrap(undo, torch, name, _with_host_device)
    wrap(undo, torch._C, "_is_autocast_available", _with_host_device)
    wrap(undo, torch.amp.GradScaler, "__init__", _with_host_device)
    wrap(undo, torch.autocast, "__init__", _autocast_initializer(undo))
    for name, module in list(sys.modules.items()):  # each optimizer's has its own name for it
        if name.startswith("torch.optim.") and hasattr(module, _OPTIMIZER_DEFAULT):
            wrap(undo, module, _OPTIMIZER_DEFAULT, _foreach_on_cards)
    # A mode is off during a call that it handles, such as `backward`, and in a new thread.
    wrap(undo, torch.autograd, "_engine_run_backward", _translated)
    wrap(undo, threading.Thread, "_bootstrap_inner", _translated)
    loader = (0, lambda storage: None, _restore_storage)
    patch(
        undo,
        torch.serialization,
        "_package_registry",
        [loader, *torch.serialization._package_registry],
    )
    if not torch._dynamo.trace_rules.get_torch_obj_rule_map.cache_info().currsize:
        undo.callback(torch._dynamo.trace_rules.clear_lru_cache)  # it would list the patches
