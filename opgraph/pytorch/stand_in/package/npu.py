"""`torch.npu`. Work is done when a call returns, so nothing waits; and nothing is measured."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch

from opgraph.pytorch.stand_in.device import STATE, Device, card_of, index_of

NAME = "opgraph stand-in (no NPU)"
_IGNORED = """init synchronize empty_cache ipc_collect reset_peak_memory_stats
    reset_max_memory_allocated reset_max_memory_cached reset_accumulated_memory_stats
    set_per_process_memory_fraction set_compile_mode set_option set_mm_bmm_format_nd
    set_op_timeout_ms set_sync_debug_mode"""
_MEMORY_COUNTERS = """memory_allocated max_memory_allocated memory_reserved max_memory_reserved
    memory_cached max_memory_cached"""


def constant(answer: Any = None) -> Any:
    """A function that takes anything."""
    return lambda *_, **__: answer


class Event:
    __init__ = record = wait = reset = synchronize = constant()
    query = constant(True)
    elapsed_time = constant(math.nan)


class Stream:
    wait_event = wait_stream = synchronize = constant()
    query = constant(True)

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        self.device, self.priority = Device(f"npu:{index_of(device)}"), priority

    def record_event(self, event: Event | None = None) -> Event:
        return event or Event()

    def __enter__(self) -> Stream:
        STATE.streams.append(self)
        return self

    def __exit__(self, *_: Any) -> None:
        STATE.streams.pop()


_DEFAULT_STREAM = Stream()


def current_stream(device: Any = None) -> Any:
    return STATE.streams[-1] if STATE.streams else _DEFAULT_STREAM


def stream(stream: Stream | None) -> Any:
    return stream or current_stream()


def set_stream(stream: Stream) -> None:
    STATE.streams[-1:] = [stream]


def set_device(device: Any) -> None:
    STATE.current = index_of(device)


@contextmanager
def device(device: Any) -> Iterator[None]:
    outer, STATE.current = STATE.current, index_of(device)
    try:
        yield
    finally:
        STATE.current = outer


def manual_seed(seed: int) -> None:
    """Draws on a card come from the CPU's generator."""
    torch.default_generator.manual_seed(int(seed))


def seed() -> None:
    torch.default_generator.seed()


def set_rng_state(new_state: Any, device: Any = None) -> None:
    torch.set_rng_state(new_state)


def get_device_properties(device: Any = None) -> Any:
    return SimpleNamespace(name=NAME, total_memory=0)


CONTENTS: dict[str, Any] = {
    **dict.fromkeys(_IGNORED.split(), constant()),
    **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported"), constant(True)),
    "is_jit_compile_false": constant(True),
    "is_current_stream_capturing": constant(False),
    "config": SimpleNamespace(allow_internal_format=False),
    "matmul": SimpleNamespace(allow_hf32=False),
    "conv": SimpleNamespace(allow_hf32=True),
    # Devices
    "device_count": constant(1),
    "current_device": lambda: STATE.current,
    "set_device": set_device,
    "device": device,
    "device_of": lambda tensor: device(card_of(tensor)),
    "get_device_name": constant(NAME),
    "get_device_properties": get_device_properties,
    "get_device_capability": constant(),
    "get_soc_version": constant(-1),  # torch_npu's number for an unknown chip
    # Streams
    **dict.fromkeys(("Event", "ExternalEvent"), Event),
    "Stream": Stream,
    "stream": stream,
    "set_stream": set_stream,
    "current_stream": current_stream,
    "default_stream": constant(_DEFAULT_STREAM),
    # Memory
    **dict.fromkeys(_MEMORY_COUNTERS.split(), constant(0)),
    "mem_get_info": constant((0, 0)),
    "memory_stats": lambda device=None: defaultdict(int),
    "memory_summary": constant(f"{NAME}: no memory is measured"),
    # Seeds
    **dict.fromkeys(("manual_seed", "manual_seed_all"), manual_seed),
    **dict.fromkeys(("seed", "seed_all"), seed),
    "initial_seed": torch.initial_seed,
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "get_rng_state_all": lambda: [torch.get_rng_state()],
    "set_rng_state": set_rng_state,
    "set_rng_state_all": lambda new_states: set_rng_state(new_states[0]),
    # Autocast
    "get_amp_supported_dtype": lambda: [torch.float16, torch.bfloat16],
    "is_autocast_enabled": lambda: torch.is_autocast_enabled("cpu"),
    "get_autocast_dtype": lambda: torch.get_autocast_dtype("npu"),
}
