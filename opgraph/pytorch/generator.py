"""The state of a model's random draws: a seed and an offset, which are weights of its graph.

Each draw advances the offset, so no two draws are equal calls, and no two runs repeat.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch

from opgraph.ir import Graph
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer
from opgraph.lowering.tracing.weights import RANDOM_OFFSET, RANDOM_SEED

_STEP = 2**28  # the most by which torch_npu advances a 910B's offset for one draw
_STATES: WeakKeyDictionary[Tracer, tuple[Any, Any]] = WeakKeyDictionary()


def _new_seed() -> int:
    """From PyTorch's generator, so that `torch.manual_seed` decides it."""
    return int(torch.randint(2**63 - 1, (), device="cpu"))


def seed_and_offset(tracer: Tracer) -> tuple[Traced, Traced]:
    if tracer not in _STATES:
        _STATES[tracer] = tuple(torch.tensor([x], device="cpu") for x in (_new_seed(), 0))
    seed, offset = map(tracer.weight, _STATES[tracer], (RANDOM_SEED, RANDOM_OFFSET))
    offset.writeable = True
    return seed, offset


def next_stream(tracer: Tracer) -> tuple[Traced, Traced, int]:
    """A draw's seedTensor, offsetTensor and offset."""
    seed, offset = seed_and_offset(tracer)
    tracer.call_named("aclnnInplaceAdds", offset, _STEP)
    return seed, offset, 0


def reseeder(graph: Graph) -> Callable[[], None] | None:
    """If the graph draws, a function that starts it afresh from PyTorch's generator."""
    weights = {graph.inputs[n].node.attrs["name"]: array for n, array in graph.weights.items()}
    if RANDOM_SEED not in weights:
        return None

    def reseed() -> None:
        weights[RANDOM_SEED][0], weights[RANDOM_OFFSET][0] = _new_seed(), 0

    return reseed
