"""What a replay checks: that each value which the program read is what it was."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import PurePath
from typing import Any

import torch

from opgraph.ir import dims
from opgraph.ir import dtypes as dt
from opgraph.ir.graph import CHANGED
from opgraph.lowering.tracing.traced import Traced
from opgraph.lowering.tracing.tracer import Tracer
from opgraph.pytorch.operation import cast

# By how much two runs of one computation may differ, relative to its result, by the narrowest
# dtype on the way. These allow a few roundings of a half type, and a long sum in the others.
ROUNDING = {
    **{torch.bfloat16: 2.0**-6, torch.float16: 2.0**-9},
    **{torch.float32: 2.0**-17, torch.complex64: 2.0**-17},
    **{torch.float64: 2.0**-46, torch.complex128: 2.0**-46},
}


class Checks:
    """Each line's checks give one size from data, which must be 0, so nothing is written if not."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._differences: dict[str, list[Traced]] = defaultdict(list)

    def require(self, x: Traced, expected: Any, rounding: float = 0, name: str = "") -> None:
        """`expected` is a number or a traced tensor. `rounding` is the relative error allowed."""
        if x.spec.is_empty:
            return
        if not (x.spec.dtype.is_float or x.spec.dtype.is_complex):
            differs = x != expected
        else:
            x = cast(x, x.spec.dtype.widened)
            if isinstance(expected, Traced):
                expected = cast(expected, x.spec.dtype)
            else:
                expected = self._tracer.scalar_tensor(expected, x)
            differs = ~self._tracer.call_named("aclnnIsClose", x, expected, rounding, 0.0, True)
        at = self._tracer.origin()
        name = name or f"{PurePath(at.file).name}_line_{at.line}"
        self._differences[re.sub(r"(?a)\W", "_", name)].append(differs.reshape(-1))

    def finish(self) -> None:
        for name, differences in self._differences.items():
            joined = self._tracer.call_named("aclnnCat", differences, 0)
            count = self._tracer.call_named("aclnnReduceSum", joined, [0], False, dt.int64)
            self._tracer.data_sizes.append((dims.named(CHANGED + name), count.handle, None))
            self._tracer.conditions.append(f"{CHANGED}{name} == 0")
