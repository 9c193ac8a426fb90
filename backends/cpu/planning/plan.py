"""A graph made ready for inputs of certain shapes and strides."""

from __future__ import annotations

import array
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.backends.cpu.native.llvm import Processor
from opgraph.backends.cpu.native.outputs import allocate
from opgraph.backends.cpu.native.runtime import STACK_SCRATCH, WORKSPACE, runtime
from opgraph.backends.cpu.planning.binding import Binding
from opgraph.backends.cpu.planning.grid import TaskGrid, compiled_kernel
from opgraph.backends.cpu.planning.host import HostCall
from opgraph.backends.cpu.planning.nests import Region
from opgraph.ir.graph import Array
from opgraph.l0.core.structural import IndexOutOfRange
from opgraph.passes.fusion.launches import FAULT
from opgraph.passes.fusion.memory import ALIGNMENT, place_by_lifetime

_HEAVY_WORK = 30_000  # rough cycles that are worth releasing the GIL for


class NativeRun:
    """Grids that follow one another, with no Python between them."""

    def __init__(self, grids: Sequence[TaskGrid], pointers: int, target: Processor) -> None:
        self.kernels = []  # keeps their code alive
        words = [len(grids), pointers]
        for grid in grids:
            kernels = [compiled_kernel(call.body, call.variant, target) for call in grid.calls]
            self.kernels += kernels
            words += grid.words(kernels)
            if grid.threads > 1:
                runtime().need_pool()
        self.words = array.array("q", words)
        self.address = self.words.buffer_info()[0]


class Plan:
    """Compiled steps. If none is NumPy's, `native` holds the addresses of `run` and `context` in

        int64 run(void *context, void **data)

    `data` points to the inputs, the results and the workspace. The function is re-entrant, and
    returns 0, or else has written no input.
    """

    def __init__(
        self, binding: Binding, results: list[tuple[tuple[int, ...], np.dtype[Any]]]
    ) -> None:
        self.results = results
        actions = [action for _, action in binding.actions()]
        grids = [action for action in actions if isinstance(action, TaskGrid)]
        self.heavy = sum([grid.work for grid in grids]) >= _HEAVY_WORK
        fault = binding.places.get(FAULT)
        self._fault = fault.region if fault else None
        scratch = max([grid.scratch for grid in grids], default=0)
        self.workspace_size = _lay_out_workspace(actions, scratch if scratch > STACK_SCRATCH else 0)
        pointers = len(binding.schedule.inputs) + len(results)
        self._steps: list[NativeRun | HostCall] = []
        for kind, alike in itertools.groupby(actions, type):
            run: list[Any] = list(alike)
            self._steps += [NativeRun(run, pointers, binding.target)] if kind is TaskGrid else run
        self.native = None
        if len(self._steps) == 1 and isinstance(self._steps[0], NativeRun):
            self.native = (runtime().address, self._steps[0].address)

    def run(self, inputs: Sequence[Array], workspace: Array | None = None) -> list[Array]:
        results = [allocate(shape, dtype) for shape, dtype in self.results]
        if workspace is None:
            workspace = allocate((self.workspace_size,), np.dtype(np.uint8))
        pointers = array.array("Q", [x.ctypes.data for x in (*inputs, *results, workspace)])
        padding = -pointers[-1] % ALIGNMENT

        def address_of(region: Region) -> int:
            return pointers[region.base] + (region.offset + padding) * (region.base == WORKSPACE)

        for step in self._steps:
            if isinstance(step, HostCall):
                step.run(address_of)
            elif runtime().run(step.address, pointers.buffer_info()[0]):
                assert self._fault
                index, size = np.frombuffer(workspace, np.int64, 2, padding + self._fault.offset)
                raise IndexOutOfRange.at(int(index), int(size))
        return results


def _lay_out_workspace(actions: Sequence[TaskGrid | HostCall], scratch: int) -> int:
    """The caller's scratch comes first, then the intermediates, by their lifetimes."""
    touched = [[x for x in action.regions if x and x.base == WORKSPACE] for action in actions]
    size = 0
    if any(touched):
        placements, size = place_by_lifetime(touched, lambda region: region.size)
        for region, placement in placements.items():
            region.offset = scratch + placement.offset
    return scratch + size + ALIGNMENT if scratch + size else 0
