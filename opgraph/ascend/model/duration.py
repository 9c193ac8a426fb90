"""How long a kernel takes: a fixed cost, and then the slower of its data and its arithmetic.

The constants come from profiles of 910B cards, unless marked as assumed. Other chips differ only
by their figures in `chips.py`. The host's time to launch a kernel is left out.
"""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from opgraph.ascend.chips import Chip
from opgraph.ir import DType

_CORE_START_US = 0.1  # for each core that a kernel uses
_WIDE_DTYPE_US = 1.3  # more for 64-bit elements, which the vector unit lacks
_BYTES_PER_CORE = 16 * 1024  # a kernel takes one more core for this much data
_CORE_BYTES_PER_CYCLE = 18  # what one core streams
_MEMORY_EFFICIENCY = 0.75  # of the peak bandwidth, for data that does not fit the L2 cache
_CUBE_EFFICIENCY = 0.75  # of the float16 peak
_CUBE_FLOAT32_SLOWDOWN = 4  # assumed
_AI_CPU_FLOOR_US = 100
_AI_CPU_BYTES_PER_US = 500  # for each AI CPU; assumed
_DSA_FLOOR_US = 0.9
_DSA_BYTES_PER_US = 15_900  # of dropout masks; assumed for other draws


class Pace(NamedTuple):
    """The speed of one kind of kernel on AI Core."""

    floor_us: float
    slowdown: float  # how many times longer than an Add it takes over the same bytes
    cube_slowdown: float = 1  # and than a plain product over the same arithmetic


_STREAMING = Pace(1.6, 1)
# The first pattern that is found in an op type gives its pace.
_PACES = {
    "Gcd": Pace(10, 300),  # loops over each element
    "ResizeBilinearV2": Pace(10, 2.4),  # short runs of 16 channels; chosen on its own profiles
    # These take one element at a time.
    "GatherElements|ScatterElements|Resize|Upsample|GridSample|^Sort|TopK": Pace(10, 14),
    "Index|Range|Scatter": Pace(10, 1),  # computes addresses or values in the scalar unit
    "Softmax|^(Sin|Cos|Tan)$": Pace(3, 4),  # many vector instructions for each element
    "^Transpose|AsStrided|StridedSlice|ViewCopy|Pool": Pace(3, 2.4),  # moves short runs
    "Attention": Pace(15, 1, 2.4),  # the cube unit waits for the softmax; the floor is assumed
    "Rotary": Pace(3, 1.6),  # moves half a head at a time
    "RmsNormGrad": Pace(3, 3),  # sums along both rows and columns
    "Reduce|Norm(?!al)|^Arg|MemSet": Pace(3, 1),  # its cores wait for each other
    "TensorMove|Memcpy": Pace(1.6, 0.5),  # bypasses the vector unit
}


@cache
def _pace_of(op: str) -> Pace:
    return next((pace for pattern, pace in _PACES.items() if re.search(pattern, op)), _STREAMING)


def ai_core_us(chip: Chip, op: str, dtype: DType, bytes_moved: int, flops: int) -> float:
    """`dtype` is that of the first operand, and `flops` those of the cube unit."""
    pace = _pace_of(op)
    cores = min(bytes_moved / _BYTES_PER_CORE, chip.vector_units)
    start = pace.floor_us + cores * _CORE_START_US + (dtype.itemsize >= 8) * _WIDE_DTYPE_US
    streaming = pace.slowdown * bytes_moved / (_CORE_BYTES_PER_CYCLE * chip.vector_units * chip.mhz)
    is_cached = bytes_moved <= chip.l2_mib * 2**20
    memory = 0 if is_cached else bytes_moved / (_MEMORY_EFFICIENCY * chip.memory_bytes_per_us)
    slowdown: float = _CUBE_FLOAT32_SLOWDOWN if dtype.itemsize > 2 else 1
    slowdown *= pace.cube_slowdown
    arithmetic = slowdown * flops / (_CUBE_EFFICIENCY * chip.cube_flops_per_us)
    return start + max(streaming, memory, arithmetic)


def ai_cpu_us(chip: Chip, bytes_moved: int) -> float:
    return _AI_CPU_FLOOR_US + bytes_moved / (_AI_CPU_BYTES_PER_US * chip.ai_cpus)


def dsa_us(bytes_moved: int) -> float:
    return _DSA_FLOOR_US + bytes_moved / _DSA_BYTES_PER_US
