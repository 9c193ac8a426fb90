"""The order in memory of each intermediate's axes. It changes no bit.

It is row-major, unless the graph has a depthwise convolution. That is quickest with its channels
side by side, and what is computed from such an image stays so, to spare transposing it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from opgraph.backends.cpu.planning.nests import SizesOf
from opgraph.passes.fusion.indexing import axes_of
from opgraph.passes.fusion.launches import Access, Launch, Schedule, Storage

_LEAST_CHANNELS = 8  # fewer would leave most of a vector empty


class AxisOrders:
    def __init__(self, schedule: Schedule, sizes_of: SizesOf) -> None:
        self.schedule, self.sizes_of = schedule, sizes_of
        self.innermost: dict[Storage, int] = {}
        for launch in filter(_convolves, schedule.launches):
            channels = _channels(launch)
            for image in _images(launch):
                is_depthwise = channels in axes_of(image.positions)
                if is_depthwise and sizes_of(launch.sizes)[channels] >= _LEAST_CHANNELS:
                    self._choose(image, channels)
        self.is_row_major = not self.innermost

    def of(self, storage: Storage) -> list[int]:
        """Its axes from the outermost in. The answer is final."""
        innermost = self.innermost.setdefault(storage, len(storage.shape) - 1)
        return sorted(range(len(storage.shape)), key=lambda axis: axis == innermost)

    def settle(self, launch: Launch, strides_of: Callable[[Access], Sequence[int]]) -> None:
        """Lay out what the launch writes like the largest tensor that it reads."""
        if self.is_row_major or (launch.contraction and not _convolves(launch)):
            return
        sizes = self.sizes_of(launch.sizes)
        reads = [x for slot, x in enumerate(launch.accesses) if slot not in launch.written]
        reads = _images(launch) if launch.contraction else [x for x in reads if x.storage]
        walks = [[(abs(x), n) for n, x in enumerate(strides_of(y)[:-1]) if x] for y in reads]
        largest = max(walks, key=lambda x: math.prod([sizes[n] for _, n in x]), default=None)
        if not largest:
            return
        _, loop = min(largest, key=lambda walk: (walk[0], -walk[1]))
        if launch.contraction and loop not in _pixels(launch):
            loop = _channels(launch)
        for slot in launch.written:
            self._choose(launch.accesses[slot], loop)

    def _choose(self, access: Access, loop: int) -> None:
        """Put innermost the axis that this loop walks, if the storage is still free to choose."""
        storage = access.storage
        if storage and storage.argument is None and storage not in self.schedule.flattened:
            for axis, position in enumerate(access.positions):
                if loop in dict(position.steps):
                    self.innermost.setdefault(storage, axis)


def _convolves(launch: Launch) -> bool:
    """Whether it has loops over channels, then over a depth, and then over an image's pixels."""
    if not (launch.contraction and launch.accumulation and launch.accumulation.reduced):
        return False
    return (
        launch.contraction.attrs["columns"] > 1 and bool(_pixels(launch)) and _channels(launch) >= 0
    )


def _channels(launch: Launch) -> int:
    assert launch.accumulation
    return launch.accumulation.reduced[0] - 1


def _pixels(launch: Launch) -> range:
    assert launch.accumulation
    return range(launch.accumulation.reduced[-1] + 1, len(launch.sizes))


def _images(launch: Launch) -> list[Access]:
    """The accesses that move along both the depth and the pixels."""
    along = {_channels(launch) + 1, _pixels(launch)[-1]}
    return [x for x in launch.accesses if x.storage and along <= axes_of(x.positions)]
