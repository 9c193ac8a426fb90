"""A program that sets its generator back draws the same numbers again, and so does a replay.

Checkpointing does that, so that its second forward pass has the first one's dropout masks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch

from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer
from opgraph.pytorch.generator import seed_and_offset
from opgraph.pytorch.recording.tape import Draw, unobserved
from opgraph.pytorch.schemas import by_name


def generator_state(operator: Any, args: Any, keywords: Any) -> int | None:
    """A hash of the state of the generator that an operator may draw from."""
    if operator.namespace == "aten" and torch.Tag.nondeterministic_seeded not in operator.tags:
        return None
    generator = by_name(operator, args, keywords).get("generator")
    if not isinstance(generator, torch.Generator):
        generator = torch.default_generator
    with unobserved():
        return hash(torch._C.TensorBase.numpy(generator.get_state()).tobytes())


class Rewinder:
    """Moves the graph's random offset wherever the program moved its generator."""

    def __init__(self, tracer: Tracer, draws: Iterable[Draw]) -> None:
        self._tracer = tracer
        counts = Counter([draw.before for draw in draws])
        self._repeated = {state for state, count in counts.items() if count > 1}
        self._offsets: dict[int, Traced] = {}  # at the first draw from each repeated state
        self._latest_state: int | None = None
        self._unused: Traced | None = None  # while rewound: an offset that no earlier draw reached

    def prepare(self, draw: Draw) -> None:
        if draw.before != self._latest_state:
            self.move_past_all_draws()
            if draw.before in self._offsets:
                self._unused = self._offset.copy()
                self._offset[...] = self._offsets[draw.before]
        if draw.before in self._repeated and draw.before not in self._offsets:
            self._offsets[draw.before] = self._offset.copy()
        self._latest_state = draw.after

    def move_past_all_draws(self) -> None:
        if self._unused is not None:
            self._offset[...] = self._tracer.call_named("aclnnMaximum", self._offset, self._unused)
            self._unused = None

    @property
    def _offset(self) -> Traced:
        return seed_and_offset(self._tracer)[1]
