"""Fills the memory that the cpu back end hands its kernels, so that what they miss shows.

Left alone, a reused buffer often holds the last right answer. Poison is NaN in every float type.
It goes into each result and workspace when allocated, each intermediate when its life begins, and
the scratch before each task, or each run of tasks that share it. The last two happen in the plan's
own native code, so they reach the native entry and a workspace that the caller owns.
"""

import functools

import numpy as np

from opgraph.backends.cpu.native import outputs
from opgraph.backends.cpu.native.llvm import compile_ir
from opgraph.backends.cpu.native.runtime import WORKSPACE
from opgraph.backends.cpu.planning import plan
from opgraph.backends.cpu.planning.grid import IN_SCRATCH, KernelCall, TaskGrid
from opgraph.backends.cpu.planning.nests import Operand

POISON = 0xFF
INTEGER_POISON = 0xA5  # since -1 is a likely answer

# Without loops, a frame is the scratch, the block (here a count of bytes) and an address.
_FILL = f"""
declare ptr @memset(ptr, i32, i64)
define i64 @kernel(ptr %frame) {{
  %words = load {{ ptr, i64, ptr }}, ptr %frame
  %bytes = extractvalue {{ ptr, i64, ptr }} %words, 1
  %address = extractvalue {{ ptr, i64, ptr }} %words, 2
  call ptr @memset(ptr %address, i32 {POISON}, i64 %bytes)
  ret i64 0
}}
"""


@functools.cache
def poison_memory():
    """From now on, in this process."""
    lay_out, compiled_kernel, fill = (
        plan._lay_out_workspace,
        plan.compiled_kernel,
        compile_ir(_FILL),
    )

    def lay_out_and_poison(actions, scratch):
        size = lay_out(actions, scratch)
        actions[:] = list(_with_fills(actions))
        return size

    plan._lay_out_workspace = lay_out_and_poison
    plan.compiled_kernel = lambda body, *how: compiled_kernel(body, *how) if body else fill
    outputs._empty_fresh = _poisoning(outputs._empty_fresh)
    outputs._empty_reusing = _poisoning(outputs._empty_reusing)


def _poisoning(empty):
    def poisoned(shape, dtype):
        array = empty(shape, dtype)
        array.reshape(-1).view(np.uint8).fill(INTEGER_POISON if dtype.kind in "iu" else POISON)
        return array

    return poisoned


def _with_fills(actions):
    alive = set()
    for action in actions:
        for region in action.regions:
            if region and region.base == WORKSPACE and region not in alive:
                alive.add(region)
                yield TaskGrid((), (), [_filling(region, region.size)], 0, 0, 1)
        if isinstance(action, TaskGrid) and action.scratch:
            shared = [x.shared_from for x in action.calls if x.shared_from is not None]
            fill = _filling(IN_SCRATCH, action.scratch)
            fill = fill._replace(shared_from=min(shared, default=None))
            action = action._replace(calls=[fill, *action.calls])
        yield action


def _filling(region, size):
    return KernelCall(None, None, (), [Operand(region, 0, ())], block=size)
